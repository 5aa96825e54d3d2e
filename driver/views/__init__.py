"""Ways to read a run folder. Nothing here starts a turn."""

"""What operators do to a machine or a run: examine it, stop it, and recover it."""

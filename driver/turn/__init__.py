"""One turn: it is planned, spawned and watched, and its stream is folded into a record."""

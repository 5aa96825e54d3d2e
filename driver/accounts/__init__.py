"""Who pays for a turn: the sign-ins and keys that are there, and the choice among them."""

"""The checks that say whether a turn has done its stage's work."""

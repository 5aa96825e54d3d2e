"""Stages that run several parts side by side: `for_each` and `best_of`."""

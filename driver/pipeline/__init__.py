"""Stages in order: reading a pipeline, filling in its values, validating it and running it."""

"""Stages: a pure policy that picks the next step, checks, and pipelines."""

"""Bytes to lines to events to a TurnResult: the same fold live and on replay."""

"""Ruling on a turn's tool calls before they run: `on_tool`, `ask_before` and `questions`.

All three are one hook in the CLI. `hook.py` connects it, and `rulings.py` decides. A turn that uses
none of them has no hook, and nothing here runs.
"""

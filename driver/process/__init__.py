"""Starting, watching and ending processes. Knows no file format and no engine."""

"""The _driver folder: its names, the sink, the journal and the lock."""

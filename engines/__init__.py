"""What each CLI means. Nothing here starts a process, reads a clock or imports `driver`."""

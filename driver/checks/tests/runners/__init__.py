"""One file for each test runner. `base.Runner` says what such a file holds."""

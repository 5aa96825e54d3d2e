"""The programs that the driver starts: finding, checking and installing them."""

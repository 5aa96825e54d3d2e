"""A lock on a file lasts while any process has that file open, so no forked child may keep one."""

from driver.process.forks import closed_in_forks

__all__ = ["closed_in_forks"]

"""The errors that turn-driver raises. All come before the spawn, so nothing was spent.

From the spawn on, a failure is a result and not an exception.
"""

from engines.request import ConfigError


class EngineNotFound(ConfigError):
    """No copy of the CLI was found."""


class BelowFloor(ConfigError):
    """The CLI is older than the oldest version that is accepted, or its version cannot be read."""


class RunFolderBusy(ConfigError):
    """Another driver holds the run folder."""

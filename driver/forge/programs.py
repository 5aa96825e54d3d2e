"""Running the two programs that hold the user's credentials for a forge: `git` and `gh`."""

from collections.abc import Mapping
from pathlib import Path

from driver.process.capture import Captured, capture
from driver.process.child import UNSEEN
from driver.process.supervisor import Program
from driver.programs.trusted import trusted_environment
from driver.secrets import Secrets, own_secrets
from driver.views import text
from engines.request import ConfigError

MOST_BYTES = 32 * 1024 * 1024
_SAID_CHARS = 600


class ForgeError(ConfigError):
    """A remote or a forge could not be reached, or refused. `status` is that of its HTTP reply."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


async def run_program(
    name: str,
    argv: list[str],
    env: Mapping[str, str],
    cwd: Path,
    timeout_s: float,
    stdin: bytes = b"",
) -> Captured:
    """Raises ForgeError, which calls the program `name`, unless it gave an exit code."""
    program = Program(argv, trusted_environment(env), cwd, stdin)
    ended = await capture(program, timeout_s, MOST_BYTES)
    if ended.stop:
        raise ForgeError(f"{name} gave no answer: {ended.stop.detail}")
    if ended.code is None:
        raise ForgeError(f"{name} gave no answer: {UNSEEN}")
    return ended


def in_one_line(said: str) -> str:
    """What a program or a server said, masked and fit for a message."""
    return text.one_line(Secrets(own_secrets()).mask(said), _SAID_CHARS)

"""The entries of a request's `hosts`."""

import re
from typing import NamedTuple

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ENTRY = re.compile(
    r"(\*|(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?"
)


class Host(NamedTuple):
    """A name, an address or a pattern. With no port, it stands for every port."""

    name: str
    port: int | None

    def allows(self, name: str, port: int) -> bool:
        """Whether it stands for this name, in lower case, and this port."""
        is_a_pattern = self.name.startswith("*")
        matches = name.endswith(self.name[1:]) if is_a_pattern else name == self.name
        return matches and self.port in (None, port)


def parse_host(entry: str) -> Host:
    """Raises ValueError."""
    found = _ENTRY.fullmatch(entry.strip().lower())
    if not found or not 0 < int(found[2] or 1) < 2**16:
        raise ValueError(
            f"{entry!r} is no host; write example.com, example.com:8080, *.example.com or *"
        )
    host = Host(found[1].strip("[]"), int(found[2]) if found[2] else None)
    if host.name in LOOPBACK and host.port is None:
        raise ValueError(f"{entry!r} needs its port, as in localhost:5432")
    return host

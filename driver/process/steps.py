"""The steps that `mounts.py` takes, in a mount namespace of its own, before a program starts."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

SCRIPT = Path(__file__).with_name("mounts.py")


class Step(NamedTuple):
    """One step. A mount is left out if a source is missing, or if a link is in its way.

    | Kind | Sources | Does |
    |---|---|---|
    | `bind`, `read-only-bind` | a path | Shows it at the target |
    | `layer` | work, top, lower... | Shows them as one, and keeps what is written in `top` |
    | `private-layer` | the same | The same, but what is written need not be kept |
    | `read-only-layer` | lower... | Shows them as one |
    | `move` | a mount | Moves it to the target |
    | `unmount` | | Takes away the mount at the target, if there is one |
    | `shut` | | Makes the target, such as a socket, unusable |
    | `network` | ports | Leaves the machine's network. The target is the proxy's folder |
    | `network-beside` | ports | Makes a network that children can enter from that folder |
    | `keep-to-itself` | | Shuts signals and abstract sockets that lead outside |
    """

    kind: Literal[
        "bind",
        "read-only-bind",
        "layer",
        "private-layer",
        "read-only-layer",
        "move",
        "unmount",
        "shut",
        "network",
        "network-beside",
        "keep-to-itself",
    ]
    target: Path | str
    sources: Sequence[Path | str] = ()


def after_steps(steps: Sequence[Step], cwd: Path | str, argv: Sequence[str]) -> list[str]:
    """The words that take the steps, and then start the program in `cwd` as it is by then."""
    words = [sys.executable, "-I", "-S", str(SCRIPT), str(cwd)]
    for kind, target, sources in steps:
        words += [kind, str(target), str(len(sources)), *map(str, sources)]
    return [*words, "--", *argv]

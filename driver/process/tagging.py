"""Starting a program with its turn's tag already on it.

The driver can only tag a process once it runs, and on a busy machine it may have forked by then.
util-linux's `prlimit` sets the tag and then becomes the program, with the same pid.
"""

import os
import resource
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from driver.process import table

_PRLIMIT = "/usr/bin/prlimit"


def tagged_argv(argv: list[str], env: Mapping[str, str], cwd: Path | str, marker: str) -> list[str]:
    """Unchanged where that cannot be done, or would hide why the program does not start."""
    if not table.HAS_PROC or not os.access(_PRLIMIT, os.X_OK):
        return argv
    if resource.getrlimit(table.RLIMIT_LOCKS)[1] != resource.RLIM_INFINITY:
        return argv
    folders = [""] if "/" in argv[0] else os.get_exec_path(env)
    places = [os.path.join(cwd, folder, argv[0]) for folder in folders]
    program = next((place for place in places if os.path.isfile(place)), None)
    if program is None or not _will_start(program):
        return argv
    return [_PRLIMIT, f"--locks={int(marker, 16)}:", "--", *argv]


def _will_start(program: str) -> bool:
    with suppress(OSError, ValueError), open(program, "rb") as file:
        first_line = file.readline(256)
        interpreter = first_line[2:].removesuffix(b"\n").strip(b" \t").split(b" ")[0]
        is_script = first_line.startswith(b"#!") and os.access(interpreter, os.X_OK)
        return os.access(program, os.X_OK) and (is_script or first_line.startswith(b"\x7fELF"))
    return False

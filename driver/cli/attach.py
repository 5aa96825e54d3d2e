"""`turn-driver attach`: opening a session in its vendor's own CLI."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from driver.cli.common import RunDir, Work, note, print_lines, wait_for
from driver.ops.attach import attachment_for
from driver.runs.labels import CHOICE
from driver.store.folder import RunFolder
from driver.store.sessions import forget
from driver.views import text
from driver.views.targets import find_target
from engines.request import ConfigError


def attach(
    target: Work = ".",
    run_dir: RunDir = None,
    only_print: Annotated[bool, Option("--print", help="Print the command instead.")] = False,
) -> None:
    """Open a turn's session in Claude Code or Codex, in its folder and on its model."""
    stream = _stream_of(target, run_dir)
    found = wait_for(attachment_for(stream))
    for words in found.notes:
        note(words, "yellow")
    forget(RunFolder(stream.parents[2]), found.session_ref)  # its totals are about to change
    if only_print:
        variables = [f"{name}={shlex.quote(value)}" for name, value in found.variables.items()]
        command = " ".join([*variables, shlex.join(found.argv)])
        print_lines([text.clean(f"cd {shlex.quote(str(found.cwd))} && {command}")])
        return
    sys.stderr.flush()
    os.chdir(found.cwd)
    os.execve(found.argv[0], found.argv, os.environ | found.variables | {"PWD": str(found.cwd)})


def _stream_of(target: str, run_dir: Path | None) -> Path:
    """The latest attempt that did the work, where a judge's came after it."""
    if os.path.isfile(target):
        return Path(target).resolve()
    attempts = find_target(target, run_dir).attempts
    own = [each for each in attempts if each.owner == each.judged != f"{each.stage}.{CHOICE}"]
    with_a_session = [
        each for each in own or attempts if each.session_ref or each.state in ("running", "cut off")
    ]
    if not with_a_session:
        raise ConfigError(f"{target} has no session to open")
    return Path(with_a_session[-1].stream)

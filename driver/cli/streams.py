"""Finding the stream that `show` and `export` are asked for."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from driver.cli.common import (
    FAILED,
    complain,
)
from engines.request import ConfigError

if TYPE_CHECKING:
    from driver.views.masking import MaskedPlayback
    from driver.views.runs import Attempt, Run

Raw = Annotated[bool, typer.Option("--raw", help="Mask no secret.")]


def is_a_file(target: str) -> bool:
    """Whether the target is stdin or a file, and not something in a run folder."""
    return target == "-" or (os.path.exists(target) and not os.path.isdir(target))


def find_attempts(target: str, run_dir: Path | None) -> "tuple[Run, list[Attempt], bool]":
    """The run, the attempts that the target names, and whether it named the whole run.

    They are oldest first, with those that are running last. A stage may have had none.
    """
    from driver.views.runs import find_folder, read_run

    is_whole = target == "." or (os.path.isdir(target) and run_dir is None)
    try:
        run = read_run(find_folder(Path(target) if is_whole and run_dir is None else run_dir))
    except ConfigError as error:
        if is_whole:
            raise
        raise ConfigError(f"{target} is no file, and {error}") from None
    found = [each for each in run.attempts if is_whole or target in each.names]
    if not found:  # a stage whose parts had the turns
        found = [
            each
            for each in run.attempts
            if target in (each.stages[-1], f"{each.job}/{each.stages[-1]}")
        ]
    return run, sorted(found, key=lambda attempt: attempt.state == "running"), is_whole


def nothing_matches(target: str, run: "Run") -> ConfigError:
    """The error for a target that names nothing."""
    from driver.userfiles import nearest

    hint = nearest(target, {attempt.job or attempt.label for attempt in run.attempts})
    return ConfigError(f"no file or attempt matches {target!r}{hint}")


def latest_stream(target: str, run_dir: Path | None) -> Path | None:
    """The file that the target names, or its latest attempt's. None is stdin."""
    if is_a_file(target):
        return None if target == "-" else Path(target)
    run, attempts, _ = find_attempts(target, run_dir)
    if not attempts:
        raise nothing_matches(target, run)
    return Path(attempts[-1].stream)


def open_playback(file: Path | None, follow: bool, *, raw: bool) -> "MaskedPlayback":
    """For one of those streams. `follow` reads on while its attempt runs."""
    from driver.record.replay import unmarked_chunks
    from driver.views.follow import live_chunks
    from driver.views.masking import MaskedPlayback

    if file is None:
        chunks = unmarked_chunks(open(0, "rb", closefd=False))  # noqa: SIM115
        return MaskedPlayback(Path("/dev/stdin"), chunks, raw=raw)
    return MaskedPlayback(file, live_chunks(file) if follow else None, raw=raw)


def refuse_unrecognised(playback: "MaskedPlayback") -> None:
    """Ends the command with an error if the file was no engine's stream."""
    from driver.record.recorder import NOT_RECOGNISED

    if playback.recorder.decoder.name is None:
        complain(NOT_RECOGNISED)
        raise typer.Exit(FAILED)

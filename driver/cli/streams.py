"""Finding the stream that `show` and `export` are asked for."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from driver.cli.common import (
    FAILED,
    complain,
)
from driver.errors import ConfigError

if TYPE_CHECKING:
    from driver.record.replay import Playback


def find_streams(target: str, run_dir: Path | None) -> list[tuple[str, Path | None]]:
    """Each with its name, oldest first and those that are running last. None is stdin."""
    from driver.userfiles import nearest
    from driver.views.runs import find_folder, read_run

    if target == "-":
        return [("", None)]
    if os.path.exists(target) and not os.path.isdir(target):
        return [("", Path(target))]
    is_folder = os.path.isdir(target) and run_dir is None
    try:
        attempts = read_run(find_folder(Path(target) if is_folder else run_dir)).attempts
    except ConfigError as error:
        if is_folder:
            raise
        raise ConfigError(f"{target} is no file, and {error}") from None
    found = [attempt for attempt in attempts if is_folder or target in (".", *attempt.names)]
    if not found:
        hint = nearest(target, {attempt.label for attempt in attempts})
        raise ConfigError(f"no file or attempt matches {target!r}{hint}")
    found.sort(key=lambda attempt: attempt.state == "running")
    return [(attempt.name, Path(attempt.stream)) for attempt in found]


def open_playback(file: Path | None, follow: bool) -> "Playback":
    """For one of those streams. `follow` reads on while its attempt runs."""
    from driver.record.replay import Playback, unmarked_chunks
    from driver.views.follow import live_chunks

    if file is None:
        return Playback(Path("/dev/stdin"), unmarked_chunks(open(0, "rb", closefd=False)))
    return Playback(file, live_chunks(file) if follow else None)


def refuse_unrecognised(playback: "Playback") -> None:
    """Ends the command with an error if the file was no engine's stream."""
    from driver.record.recorder import NOT_RECOGNISED

    if playback.recorder.decoder.name is None:
        complain(NOT_RECOGNISED)
        raise typer.Exit(FAILED)

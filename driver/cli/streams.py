"""Finding the stream that `show` and `export` are asked for."""

import os
from pathlib import Path
from typing import Annotated

import typer

from driver.cli.common import FAILED, complain
from driver.record.recorder import NOT_RECOGNISED
from driver.record.replay import unmarked_chunks
from driver.views.follow import live_chunks
from driver.views.masking import MaskedPlayback
from driver.views.targets import find_target
from engines.request import ConfigError

Raw = Annotated[bool, typer.Option("--raw", help="Mask no secret.")]


def is_a_file(target: str) -> bool:
    """Whether the target is stdin or a file, and not something in a run folder."""
    return target == "-" or (os.path.exists(target) and not os.path.isdir(target))


def latest_stream(target: str, run_dir: Path | None) -> Path | None:
    """The file that the target names, or its latest attempt's. None is stdin."""
    if is_a_file(target):
        return None if target == "-" else Path(target)
    attempts = find_target(target, run_dir).attempts
    if not attempts:
        raise ConfigError(f"no file or attempt matches {target!r}")
    return Path(attempts[-1].stream)


def open_playback(file: Path | None, follow: bool, *, raw: bool) -> MaskedPlayback:
    """For one of those streams. `follow` reads on while its attempt runs."""
    if file is None:
        chunks = unmarked_chunks(open(0, "rb", closefd=False))  # noqa: SIM115
        return MaskedPlayback(Path("/dev/stdin"), chunks, raw=raw)
    return MaskedPlayback(file, live_chunks(file) if follow else None, raw=raw)


def refuse_unrecognised(playback: MaskedPlayback) -> None:
    """Ends the command with an error if the file was no engine's stream."""
    if playback.recorder.decoder.name is None:
        complain(NOT_RECOGNISED)
        raise typer.Exit(FAILED)

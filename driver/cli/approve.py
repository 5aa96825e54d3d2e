"""`turn-driver approve` and `reject`: answering a stage that waits for a person."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from driver.cli.common import RunDir, note, print_lines
from driver.views import text
from engines.request import ConfigError

if TYPE_CHECKING:
    from driver.ops.approvals import Waiting

Target = Annotated[
    str | None,
    Argument(metavar="[TARGET]", help="A stage, a job or a folder. Default: the one that waits."),
]
Every = Annotated[bool, Option("--all", help="Answer every waiting stage that matches.")]


def approve(
    target: Target = None,
    run_dir: RunDir = None,
    words: Annotated[
        str, Option("--note", metavar="TEXT", help="For later stages, as ${label.note}.")
    ] = "",
    every: Every = False,
    only_list: Annotated[bool, Option("--list", help="Only list what waits.")] = False,
) -> None:
    """Approve a waiting stage. The same `stages` or `batch` command then goes on."""
    if only_list:
        waiting, name = _find(target, run_dir)
        print_lines(
            text.one_line(each.name) for each in waiting if name is None or name in each.names
        )
    else:
        _answer(target, run_dir, approved=True, words=words, every=every)


def reject(
    words: Annotated[str, Option("--note", metavar="TEXT", help="What the agent must change.")],
    target: Target = None,
    run_dir: RunDir = None,
    every: Every = False,
) -> None:
    """Send a waiting stage back for a repair, which the same command as before then makes."""
    if not words.strip():
        raise ConfigError("--note is empty; say what the agent must change")
    _answer(target, run_dir, approved=False, words=words, every=every)


def _find(target: str | None, run_dir: Path | None) -> "tuple[list[Waiting], str | None]":
    """What waits in the folder, and the target unless it named that folder."""
    from driver.ops.approvals import waiting_in
    from driver.views.runs import find_folder

    if target and run_dir is None and os.path.isdir(target):
        try:
            return waiting_in(find_folder(Path(target))), None
        except ConfigError:  # a stage or a job that is named like a folder
            pass
    return waiting_in(find_folder(run_dir)), None if target == "." else target


def _answer(
    target: str | None, run_dir: Path | None, *, approved: bool, words: str, every: bool
) -> None:
    from driver.ops.approvals import chosen_among, reply
    from driver.record.lines import valid_unicode

    waiting, name = _find(target, run_dir)
    for each in chosen_among(waiting, name, every=every):
        reply(each, approved=approved, note=valid_unicode(words).replace("\0", ""))
        print_lines([text.one_line(f"{each.name}: {'approved' if approved else 'rejected'}")])
    note("Run the same command as before to go on.", "dim")

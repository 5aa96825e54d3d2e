"""`turn-driver approve`, `reject` and `answer`: replying to a stage that waits for a person."""

import os
from typing import Annotated

from typer import Argument, Option

from driver.cli.common import RunDir, note, print_lines
from driver.stored_run import reply_to, waiting_in
from driver.views import text
from driver.views.targets import FoundStage, Target as Named, find_targets
from engines.request import ConfigError

Target = Annotated[
    str | None,
    Argument(metavar="[TARGET]", help="A stage, a job or a folder. Default: the one that waits."),
]
Every = Annotated[bool, Option("--all", help="Answer every waiting stage that matches.")]
OnlyList = Annotated[bool, Option("--list", help="Only list what waits.")]


def approve(
    target: Target = None,
    run_dir: RunDir = None,
    words: Annotated[
        str, Option("--note", metavar="TEXT", help="For later stages, as ${label.note}.")
    ] = "",
    every: Every = False,
    only_list: OnlyList = False,
) -> None:
    """Approve a waiting stage. The same `stages` or `batch` command then goes on."""
    found = find_targets(target, run_dir)
    if only_list:
        _list(found, for_an_answer=False)
    else:
        _tell_of(reply_to(found, approved=True, note=words, every=every), "approved")


def reject(
    words: Annotated[str, Option("--note", metavar="TEXT", help="What the agent must change.")],
    target: Target = None,
    run_dir: RunDir = None,
    every: Every = False,
) -> None:
    """Send a waiting stage back for a repair, which the same command as before then makes."""
    found = find_targets(target, run_dir)
    _tell_of(reply_to(found, approved=False, note=words, every=every), "rejected")


def answer(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[TARGET] TEXT", help="Your answer, after a stage, a job or a folder."),
    ] = None,
    run_dir: RunDir = None,
    every: Every = False,
    only_list: OnlyList = False,
) -> None:
    """Answer an agent's question. The same command as before then goes on."""
    words = words or []
    if only_list and len(words) < 2:
        _list(find_targets(next(iter(words), None), run_dir), for_an_answer=True)
        return
    if len(words) not in (1, 2):
        raise ConfigError("give your answer as one argument, in quotes")
    *target, said = words
    if not target and os.path.isdir(os.path.join(said, "_driver")):
        raise ConfigError(f"{said!r} is a run folder; give your answer after it")
    found = find_targets(next(iter(target), None), run_dir)
    is_a_target = any(Named(each.run, said).is_found for each in found)
    if not target and is_a_target:
        raise ConfigError(f"{said!r} names a stage or a job here; give your answer after it")
    _tell_of(
        reply_to(found, approved=True, note=said, every=every, is_an_answer=True),
        f"answered {said!r}",
    )


def _list(found: list[Named], *, for_an_answer: bool) -> None:
    for stage in waiting_in(found, for_an_answer=for_an_answer):
        print_lines(
            [text.one_line(stage.in_words if found[1:] else stage.name_to_reply_to)], flush=True
        )
        _show_what_waits(stage)


def _show_what_waits(stage: FoundStage) -> None:
    """On stderr, so that the names can be piped on."""
    for line in (stage.ending.waits_on or "").splitlines():
        note(f"  > {line}")


def _tell_of(stages: list[FoundStage], reply: str) -> None:
    for stage in stages:
        print_lines([text.one_line(f"{stage.in_words}: {reply}")], flush=True)
        _show_what_waits(stage)
    note("Run the same command as before to go on.", "dim")

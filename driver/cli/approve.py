"""`turn-driver approve` and `reject`: answering a stage that waits for a person."""

from typing import Annotated

from typer import Argument, Option

from driver.cli.common import RunDir, note, print_lines
from driver.stored_run import reply_to, waiting_in
from driver.views import text
from driver.views.targets import FoundStage, find_targets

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
    found = find_targets(target, run_dir)
    if only_list:
        print_lines(
            text.one_line(stage.in_words if found[1:] else stage.written_name)
            for stage in waiting_in(found)
        )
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


def _tell_of(stages: list[FoundStage], reply: str) -> None:
    print_lines(text.one_line(f"{stage.in_words}: {reply}") for stage in stages)
    note("Run the same command as before to go on.", "dim")

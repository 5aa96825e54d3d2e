"""`turn-driver prune`: freeing the disk that old runs take."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from driver.cli.common import FAILED, complain, print_lines
from driver.ops.prune import carry_out, verdicts_on
from driver.store.index import forget_removed_runs, known_runs
from driver.views import text
from driver.views.listing import size_of
from driver.views.targets import find_folders
from engines.request import ConfigError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def prune(
    older_than: Annotated[
        str, Option(metavar="AGE", help="Since it last changed, such as 30d, 12h or 2w.")
    ],
    target: Annotated[
        Path | None, Argument(metavar="[DIR]", help="One run or batch. Default: all of yours.")
    ] = None,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Remove them, and not only list them.")
    ] = False,
) -> None:
    """List the old runs that can be removed, and with --yes remove them."""
    age_s = _seconds_in(older_than)
    freed, failed = 0, False
    for run in find_folders(target, follow_the_index=False) if target else known_runs():
        verdicts = verdicts_on(run, age_s)
        size = sum(size_of(path) for verdict in verdicts for path in verdict.paths)
        lines = [f"spared {each.folder.run_dir}: {each.spared}" for each in verdicts if each.spared]
        if any(verdict.paths or not verdict.spared for verdict in verdicts):
            try:
                if yes:
                    carry_out(run, verdicts)
            except (ConfigError, OSError) as error:
                complain(f"could not remove {run.run_dir}: {error}")
                failed = True
                continue
            freed += size
            lines.append(
                f"{'removed' if yes else 'would remove'} {text.size(size)} in {run.run_dir}"
            )
        print_lines(text.clean(line).replace("\n", "\\n") for line in lines)
    if yes:
        forget_removed_runs()
    ending = "were freed" if yes else "can be freed; add --yes to remove them"
    print_lines([f"{text.size(freed)} {ending}" if freed else "nothing to remove"])
    raise typer.Exit(FAILED if failed else 0)


def _seconds_in(age: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age.strip())
    if found is None:
        raise ConfigError(f"--older-than {age!r}: give a number and s, m, h, d or w, such as 30d")
    return float(found[1]) * _SECONDS[found[2]]

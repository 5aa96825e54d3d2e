"""`turn-driver publish`: pushing passed branches, and opening their pull requests."""

import sys
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

from driver.cli.common import BLOCKED, AsJson, RunDir, note, print_json, print_lines, wait_for
from driver.forge.publish import Options, Publication
from driver.stored_run import publish_target
from driver.views import text
from driver.views.targets import find_target

# Each step as it is told afterwards, and in a dry run.
_STEPS = {
    "push": ("pushed to {remote}", "would push to {remote}"),
    "replace": ("replaced its own commits on {remote}", "would replace its own on {remote}"),
    "open": ("opened a pull request", "would open a pull request"),
    "update": ("updated its pull request", "would update its pull request"),
    "ready": ("marked it ready", "would mark it ready"),
}


def publish(
    target: Annotated[
        str | None,
        Argument(
            metavar="[TARGET]",
            help="A branch, a job or a folder. Default: the newest run or batch.",
        ),
    ] = None,
    no_pr: Annotated[bool, Option("--no-pr", help="Only push.")] = False,
    ready: Annotated[bool, Option("--ready", help="Ready for review, and not a draft.")] = False,
    remote: Annotated[
        str | None, Option(metavar="NAME", help="Default: remote.pushDefault, or origin.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be done.")] = False,
    run_dir: RunDir = None,
    as_json: AsJson = False,
) -> None:
    """Push each passed branch, and open or update its draft pull request."""
    options = Options(pr=not no_pr, ready=ready, remote=remote, dry_run=dry_run)
    tell = partial(tell_of, dry_run=dry_run, on_stdout=not as_json)
    results = wait_for(publish_target(find_target(target, run_dir), options, tell))
    if as_json:
        print_json([result.model_dump(mode="json") for result in results])
    failed = sum(bool(result.error) for result in results)
    if failed and results[1:]:
        note(f"not published: {failed:,} of {len(results):,}; the same command tries again", "red")
    raise typer.Exit(BLOCKED if failed else 0)


def tell_of(
    result: Publication, done: int, total: int, *, dry_run: bool = False, on_stdout: bool = False
) -> None:
    """Prints what became of one branch, as soon as that is known."""
    said = [_STEPS[step][dry_run].format(remote=result.remote) for step in result.steps]
    if result.error:
        said.append(f"{'then failed' if said else 'not published'}: {result.error}")
    count = f"[{done}/{total}] " if total > 1 else ""
    name = f"{result.job} ({result.branch})" if result.job else result.branch
    lines = [f"{count}{name}: {', '.join(said) or 'nothing to do'}"]
    lines += [f"  {words}" for words in (result.pull_request, *result.notes) if words]
    style = "red" if result.error else None
    if on_stdout:
        screen = text.Screen(sys.stdout)
        print_lines(screen.paint(text.clean(line), style) for line in lines)
    else:
        note("\n".join(lines), style)

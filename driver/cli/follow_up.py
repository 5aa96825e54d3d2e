"""`turn-driver follow-up`: more work on a delivered branch, or on each of a batch's."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from driver.cli.common import (
    BLOCKED,
    RunDir,
    complain,
    ending_its_events,
    note,
    print_json,
    wait_for,
)
from driver.cli.plans import print_plan
from driver.cli.progress import watcher_for
from driver.cli.publish import tell_of
from driver.cli.request_flags import field_flag, given_fields, read_stdin, with_request_flags
from driver.cli.run_flags import RunFlags, take_run_flags, with_run_flags
from driver.cli.stages import print_run
from driver.cli.workspace_flags import take_workspace, with_workspace_flags, words_of
from driver.follow_up import run
from driver.follow_up.plan import FollowedBranch, Wanted
from driver.stages.model import Stage
from driver.store.folder import RunFolder
from driver.views.targets import find_targets
from driver.words import some_of
from engines.request import ConfigError

_NOT_GIVEN_AGAIN = ("label", "run_dir", "attempt", "repair", "resume", "output_schema")


@with_request_flags(*_NOT_GIVEN_AGAIN)
@with_workspace_flags("branch", "base")
@with_run_flags("fresh", "rehearse")
def follow_up(
    target: Annotated[
        str | None,
        Argument(metavar="[TARGET]", help="A branch, a job or a folder. Default: the only one."),
    ] = None,
    run_dir: RunDir = None,
    message: Annotated[
        str | None, Option(metavar="TEXT", help="What to change, or - to read it from stdin.")
    ] = None,
    from_pr: Annotated[
        bool,
        Option("--from-pr", help="Deal with the pull request's failed checks and open threads."),
    ] = False,
    merge: Annotated[
        str | None, Option(metavar="REF", help="Merge this in first, such as origin/main.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Follow up every branch that matches.")] = False,
    check: Annotated[
        list[str] | None,
        Option(metavar="COMMAND", help="Use this in place of the run's checks. Repeatable."),
    ] = None,
    expect_changes: Annotated[
        bool | None, Option(help="Require a change to some file. Default: on.")
    ] = None,
    must_fix: Annotated[bool | None, field_flag("must_fix", "--must-fix", of=Stage)] = None,
    allow_failing: Annotated[
        bool | None, field_flag("allow_failing", "--allow-failing", of=Stage)
    ] = None,
    allow_test_edits: Annotated[bool | None, field_flag("allow_test_edits", of=Stage)] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Also take up what earlier follow-ups have done.")
    ] = False,
    **flags: Any,
) -> None:
    """Do more work on a delivered branch, under the same checks. Run it again to continue."""
    workspace = take_workspace(flags)
    flags |= {"fresh": fresh, "rehearse": None}
    how = take_run_flags(flags)
    flags["check"] = [{"command": words_of(each, "--check")} for each in check] if check else None
    flags |= {"expect_changes": expect_changes, "must_fix": must_fix}
    flags |= {"allow_failing": allow_failing, "allow_test_edits": allow_test_edits}
    words = read_stdin("the message") if message == "-" else message
    fields, notify = given_fields(flags), how.notify_command
    wanted = Wanted(words, from_pr, merge, fields, workspace, None, fresh, how.publish, notify)
    run.require_a_request(wanted)
    branches = _branches_in(target, run_dir, every)
    codes = []
    for folder, branch in branches:
        if every:
            note(f"{branch}, in {folder.run_dir}:")
        try:
            codes.append(_follow_up_one(folder, branch, wanted, how))
        except ConfigError as error:
            if not every:
                raise
            complain(str(error))
            codes.append(BLOCKED)
    raise typer.Exit(max(codes))  # a graver outcome has a higher code


def _follow_up_one(folder: RunFolder, branch: str, wanted: Wanted, how: RunFlags) -> int:
    if how.dry_run:
        planned = wait_for(FollowedBranch(folder, branch, wanted).plan())
        if planned:
            print_plan(planned.pipeline, folder.run_dir, fresh=how.fresh, as_json=how.as_json)
            return 0
    else:
        with ending_its_events(how.as_events), watcher_for(how.as_events) as watcher:
            result = wait_for(run.follow_up(folder, branch, wanted, watcher, tell_of))
        if result:
            return print_run(result, how, is_task=True)
    note(f"there is nothing to do for {branch}")
    if how.as_json:
        print_json(None)
    return 0


def _branches_in(name: str | None, run_dir: RunDir, every: bool) -> list[tuple[RunFolder, str]]:
    """Raises ConfigError unless it is plain which is meant."""
    targets = find_targets(name, run_dir)
    found: dict[tuple[str, str], RunFolder] = {}
    for target in targets:
        delivered = {each.name for each in target.run.jobs if each.branch}
        delivered |= {each.branch for each in target.run.runs if each.branch}
        for stage in target.stages:
            branch = stage.ending.for_branch
            if branch and (stage.job or branch) in delivered:
                found[str(stage.folder.run_dir), branch] = RunFolder(stage.folder.run_dir)
    branches = [(folder, branch) for (_, branch), folder in found.items()]
    if not branches:
        raise ConfigError(f"no branch was delivered by {name or 'a run here'}")
    if len(branches) > 1 and not every:
        names = some_of(list(dict.fromkeys(branch for _, branch in branches)))
        raise ConfigError(
            f"{len(branches)} branches were delivered here: {names}. Name one or its job, or give "
            "--all"
        )
    return branches

"""`turn-driver stages`: running a pipeline file, or showing its plan."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace
from typer import Option

from driver.cli.common import (
    BLOCKED,
    EXIT_CODES,
    PipelineFile,
    Values,
    ending_its_events,
    note,
    pairs,
    print_lines,
    print_result,
    spending_line,
    wait_for,
)
from driver.cli.plans import print_plan
from driver.cli.progress import watcher_for
from driver.cli.publish import tell_of
from driver.cli.run_flags import REHEARSED, RunFlags, take_run_flags, with_run_flags
from driver.cli.workspace_flags import take_workspace, with_workspace_flags
from driver.events import Decided, Event, OnEvent, StageEnded
from driver.pipeline.load import load
from driver.pipeline.model import Pipeline
from driver.pipeline.publish import publish_result, require_publishable
from driver.pipeline.run import prepare, run_prepared
from driver.record.changes import Changes
from driver.runs.outcomes import AWAITING_A_PERSON
from driver.runs.results import PipelineResult, StageResult
from driver.views import text
from driver.views.changes import stat_lines
from driver.views.overview import command_for
from driver.views.runs import Ending
from driver.views.status import ending, named_tests, work_line
from driver.views.text import STYLES, Screen


@with_workspace_flags()
@with_run_flags()
def stages(
    file: PipelineFile,
    run_dir: Annotated[Path | None, Option(help="Store the run in this folder.")] = None,
    values: Values = None,
    **flags: Any,
) -> None:
    """Run a pipeline's stages in order. Run it again to continue."""
    pipeline = load(file).given(pairs(values, "--set"), None, take_workspace(flags))
    run_and_print(pipeline, run_dir, take_run_flags(flags))


def run_and_print(
    pipeline: Pipeline, run_dir: Path | None, how: RunFlags, *, is_task: bool = False
) -> None:
    """Ends the command, with the pipeline's exit code."""
    pipeline = replace(pipeline, notify=how.notify_command or pipeline.notify)
    with ExitStack() as stack:
        if how.rehearse:
            from driver.rehearsal.scratch import rehearsal

            scratch = stack.enter_context(rehearsal(how.rehearse))
            pipeline, run_dir = scratch.of(pipeline), scratch.run_dir
        if how.dry_run:
            if how.publish:
                plan = wait_for(prepare(pipeline, run_dir, warn=False))
                wait_for(require_publishable(plan, fresh=how.fresh))
            print_plan(pipeline, run_dir, fresh=how.fresh, as_json=how.as_json)
            return
        stack.enter_context(ending_its_events(how.as_events))
        plan = wait_for(prepare(pipeline, run_dir))
        if how.publish:
            wait_for(require_publishable(plan, fresh=how.fresh))
        with watcher_for(how.as_events) as watcher:
            # A program gets the true label. A person has just typed the task, and needs none.
            on_event = _calling_it_task(watcher) if is_task and not how.as_events else watcher
            result = wait_for(run_prepared(plan, fresh=how.fresh, on_event=on_event))
        if how.publish:
            wait_for(publish_result(result, tell_of))
    raise typer.Exit(print_run(result, how, is_task=is_task))


def _calling_it_task(watcher: OnEvent) -> OnEvent:
    """A task's label is made from its message, and would take half of each line of progress."""

    def on_event(event: Event) -> object:
        has_label = isinstance(event, Decided | StageEnded)
        return watcher(replace(event, label="task") if has_label else event)

    return on_event


def print_run(result: PipelineResult, how: RunFlags, *, is_task: bool) -> int:
    """Prints the result, and what to type next. Returns the exit code."""
    if how.as_json or how.as_events:
        print_result(result, as_events=how.as_events)
    else:
        print_lines(_result_lines(result, is_task))
    if result.checkout:
        note(f"the checkout is kept in {result.checkout}", "dim")
    note(f"run folder: {result.run_dir}", "dim")
    if how.rehearse:
        note(REHEARSED, "yellow")
    stopped = [stage for stage in result.stages if stage.outcome in ("failed", "blocked")]
    if stopped:
        note(f"next: {command_for('show', stopped[0].label, result.run_dir, '--errors')}")
    if how.publish and result.publish_error:
        note(f"next: {command_for('publish', str(result.branch), result.run_dir)}")
        return BLOCKED
    return EXIT_CODES[result.outcome]


def _result_lines(result: PipelineResult, is_task: bool) -> Iterator[str]:
    screen = Screen(sys.stdout)
    if screen.is_terminal:
        yield ""  # sets the result apart from the progress above it
    for stage in result.stages:
        if is_task and stage.outcome == "passed" and stage.text.strip():
            yield f"{text.clean(stage.text.strip())}\n"
        # A task's change is listed in full below, so its stage need not count it too.
        is_listed_below = is_task and _size_of(stage.changes) == _size_of(result.changes)
        yield from _stage_lines(stage, screen, with_changes=not is_listed_below)
    if result.changes and is_task:
        yield from stat_lines(result.changes)[:-1]
    if result.changes:
        base = text.base(result.base, result.base_commit)
        yield text.one_line(work_line(result.changes, result.branch, base))
    if result.pull_request:
        yield f"pull request: {text.one_line(result.pull_request)}"
    if result.detail:
        yield screen.paint(text.one_line(result.detail), "red")
    yield spending_line(result)


def _size_of(changes: Changes | None) -> str | None:
    return text.changed(changes) if changes else None


def _stage_lines(stage: StageResult, screen: Screen, *, with_changes: bool) -> Iterator[str]:
    end = Ending.of(stage.label, stage)
    if not with_changes:
        end.changes = None
    what_to_type: list[str] = []
    if stage.cause in AWAITING_A_PERSON:
        end.detail, *what_to_type = (stage.detail or "").split("\n")
    line = text.one_line(ending(end))
    if stage.reused:
        line += " (kept from an earlier run)"
    yield screen.paint(line, STYLES[stage.outcome])
    if end.tests and stage.outcome == "passed":
        yield from (f"  {text.one_line(line)}" for line in named_tests(end.tests))
    for part in stage.parts:
        line = text.one_line(ending(Ending.of(part.label, part)))
        chosen = " (chosen)" if part.label == stage.chosen else ""
        yield screen.paint(f"  {line}{chosen}", STYLES[part.outcome])
    yield from (f"  {text.clean(line)}" for line in (*what_to_type, *stage.advice))

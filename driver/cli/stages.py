"""`turn-driver stages`: running a pipeline file, or showing its plan."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from typer import Option

from driver.cli.common import (
    EXIT_CODES,
    AsJson,
    BranchName,
    DryRun,
    Fresh,
    PipelineFile,
    Values,
    Verbose,
    note,
    pairs,
    print_json,
    print_lines,
    spending_line,
    wait_for,
    workspace_for,
)
from driver.views import text
from driver.views.text import Screen

if TYPE_CHECKING:
    from driver.pipeline.load import Pipeline
    from driver.pipeline.run import PipelineResult
    from driver.stages.model import Stage


class _PlannedStage(msgspec.Struct, kw_only=True):
    """What `--dry-run` shows of a stage, with its secrets masked."""

    label: str
    message: str
    cwd: str
    access: str
    attempts: int
    repairs: int
    rungs: list[str]
    checks: list[str]


def stages(
    file: PipelineFile,
    run_dir: Annotated[Path | None, Option(help="Where _driver/ goes.")] = None,
    values: Values = None,
    branch: BranchName = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Run a pipeline's stages in order. Run it again to continue."""
    from driver.cli.progress import Progress
    from driver.pipeline.load import load
    from driver.pipeline.run import run_pipeline

    given = pairs(values, "--set")
    workspace = workspace_for(branch)
    if dry_run:
        _print_plan(load(file).given(given, None, workspace), run_dir, as_json)
        return
    with Progress() as progress:
        work = run_pipeline(
            file, run_dir=run_dir, values=given, workspace=workspace, fresh=fresh, on_event=progress
        )
        result = wait_for(work)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_result(result)
    if result.checkout:
        note(f"the checkout is kept in {result.checkout}", "dim")
    note(f"run folder: {result.run_dir}", "dim")
    raise typer.Exit(EXIT_CODES[result.outcome])


def _print_result(result: "PipelineResult") -> None:
    from driver.views.runs import Ending
    from driver.views.status import STYLES, ending, work_line

    screen = Screen(sys.stdout)
    lines = []
    for stage in result.stages:
        line = text.one_line(ending(Ending.of(stage.label, stage)))
        if stage.reused:
            line += " (kept from an earlier run)"
        lines.append(screen.paint(line, STYLES[stage.outcome]))
    if result.changes:
        lines.append(text.one_line(work_line(result.changes, result.branch)))
    if result.detail:
        lines.append(screen.paint(text.one_line(result.detail), "red"))
    print_lines([*lines, spending_line(result)])


def _print_plan(pipeline: "Pipeline", run_dir: Path | None, as_json: bool) -> None:
    from driver.pipeline.run import prepare

    plan = wait_for(prepare(pipeline, run_dir))
    branch = pipeline.workspace().branch
    planned = [_planned(stage) for stage in plan.stages]
    if as_json:
        place = {"run_dir": str(plan.folder.run_dir), "branch": branch}
        print_json(place | {"stages": msgspec.to_builtins(planned)})
        return
    lines = [line for stage in planned for line in _plan_lines(stage)]
    if branch:
        lines.append(f"in a private checkout, for the branch {branch}")
    print_lines(map(text.clean, [*lines, f"run folder: {plan.folder.run_dir}"]))


def _planned(stage: "Stage") -> _PlannedStage:
    from driver.stages.identity import secrets_of
    from driver.stages.model import rungs_of

    rungs = rungs_of(stage)
    mask = secrets_of(rungs, stage.check).mask
    checks = [f"{file} is written" for file in stage.expect_files]
    if stage.expect_changes:
        checks.append("some file is changed")
    if stage.output_schema is not None:
        checks.append("the answer meets its schema")
    for check in stage.check:
        if check.command:
            checks.append(shlex.join(map(mask, check.command)))
        else:
            checks.append(mask(f"judge: {check.judge}"))
    return _PlannedStage(
        label=stage.label,
        message=mask(stage.message),
        cwd=str(stage.cwd),
        access=stage.access,
        attempts=stage.attempts,
        repairs=stage.repairs,
        rungs=[f"{rung.engine} ({rung.model or 'its default model'})" for rung in rungs],
        checks=checks or ["the answer is not empty"],
    )


def _plan_lines(stage: _PlannedStage) -> list[str]:
    return [
        f"{stage.label}: {', then '.join(stage.rungs)}",
        f"  message: {text.fit(text.one_line(stage.message), 200)}",
        f"  {stage.access} access in {stage.cwd}",
        f"  attempts on each rung: {stage.attempts}; repairs in each: {stage.repairs}",
        *(f"  check: {check}" for check in stage.checks),
    ]

"""`stages`, `batch` and `stop`."""

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from typer import Argument, Option

from driver.cli.common import (
    EXIT_CODES,
    FAILED,
    AsJson,
    note,
    pairs,
    print_json,
    print_lines,
    wait_for,
)
from driver.views import text
from driver.views.text import Screen
from engines.fields import Json

if TYPE_CHECKING:
    from driver.batch.run import BatchResult
    from driver.pipeline.run import PipelineResult
    from driver.stages.model import Stage

PipelineFile = Annotated[Path, Argument(metavar="PIPELINE.toml", help="The pipeline.")]
Values = Annotated[list[str] | None, Option("--set", help="NAME=VALUE for ${NAME}; repeatable.")]
DryRun = Annotated[bool, Option("--dry-run", help="Validate, print the plan, and spend nothing.")]


def stages(
    file: PipelineFile,
    run_dir: Annotated[Path | None, Option(help="Where _driver/ goes.")] = None,
    values: Values = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run a pipeline's stages in order. Run it again to continue."""
    from driver.cli.progress import Progress
    from driver.pipeline.load import load
    from driver.pipeline.run import prepare, run_pipeline

    given = pairs(values, "--set")
    if dry_run:
        planned, folder = wait_for(prepare(load(file).given(given), run_dir))
        plan = [_plan_of(stage) for stage in planned]
        if as_json:
            return print_json({"run_dir": str(folder.run_dir), "stages": plan})
        lines = [line for stage in plan for line in _plan_lines(stage)]
        print_lines(map(text.clean, [*lines, f"run folder: {folder.run_dir}"]))
        return None
    with Progress() as progress:
        result = wait_for(run_pipeline(file, run_dir=run_dir, values=given, on_event=progress))
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        print_stages(result)
    note(f"run folder: {result.run_dir}", "dim")
    raise typer.Exit(EXIT_CODES[result.outcome])


def batch(
    file: PipelineFile,
    jobs_file: Annotated[Path, Argument(metavar="JOBS", help="CSV or JSON Lines, with an id.")],
    out: Annotated[Path, Option(help="The batch's folder.")],
    jobs: Annotated[int | None, Option(min=1, help="How many at once.")] = None,
    max_cost_usd: Annotated[float | None, Option(help="A budget over all jobs.")] = None,
    max_tokens: Annotated[int | None, Option(help="A budget over all jobs.")] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Redo failed jobs too.")] = False,
    dask: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")] = None,
    values: Values = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run a pipeline for each job in a file. Run it again to continue."""
    from driver.batch.jobs import read_jobs
    from driver.batch.preflight import survey, validate_samples
    from driver.batch.run import make_batch, run_batch
    from driver.cli.progress import Progress

    given = pairs(values, "--set")
    if dry_run:
        planned, listed = (
            make_batch(file, out, max_cost_usd, max_tokens, given),
            read_jobs(jobs_file),
        )
        samples = survey(planned, listed, jobs_file).samples
        if not dask:
            wait_for(validate_samples(planned, samples))
        rows = [job.values | ({"cwd": job.cwd} if job.cwd else {}) for job in listed]
        if as_json:
            return print_json(rows)
        lines = (
            "  ".join(f"{key}={row[key]!r}" for key in sorted(row, key=lambda k: (k != "id", k)))
            for row in rows
        )
        print_lines(map(text.clean, [*lines, text.counted(len(rows), "job")]))
        return None
    work = partial(
        run_batch,
        parallel=jobs,
        max_cost_usd=max_cost_usd,
        max_tokens=max_tokens,
        retry_failed=retry_failed,
        dask=dask,
        values=given,
    )
    with Progress("batch") as progress:
        result = wait_for(work(file, jobs_file, out, on_event=progress))
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        counts = ", ".join(f"{n:,} {outcome}" for outcome, n in result.counts.items())
        print_lines([f"{text.counted(len(result.jobs), 'job')}: {counts}", _spending(result)])
    if resets := [job.resets_at for job in result.jobs if job.resets_at]:
        note(f"come back at {text.clock(max(resets))}", "yellow")
    note(f"results: {result.out / 'results.csv'}", "dim")
    gravest = ("parked", "blocked", "not_run", "failed")
    raise typer.Exit(EXIT_CODES[next((word for word in gravest if result.counts[word]), "passed")])


def stop(directory: Annotated[Path | None, Argument(metavar="[DIR]")] = None) -> None:
    """End a run's driver and its turns."""
    from driver.ops.stop import stop_run
    from driver.views.runs import find_folder

    said = list(stop_run(find_folder(directory)))
    print_lines(map(text.clean, said or ["nothing was running"]))
    raise typer.Exit(FAILED if any(line.startswith("could not") for line in said) else 0)


def print_stages(result: "PipelineResult") -> None:
    from driver.views.runs import Ending
    from driver.views.status import STYLES, ending

    screen, lines = Screen(sys.stdout), []
    for stage in result.stages:
        end = msgspec.convert({**stage.model_dump(), "name": stage.label}, Ending)
        line = text.one_line(ending(end)) + " (kept from an earlier run)" * stage.reused
        lines.append(screen.paint(line, STYLES[stage.outcome]))
    print_lines([*lines, _spending(result)])


def _spending(result: "PipelineResult | BatchResult") -> str:
    usage = result.usage
    used = text.tokens(usage.total, at_least=usage.basis != "turn") if usage else "unknown"
    return f"{used} tokens, cost {text.dollars(result.cost_usd)}"


def _plan_of(stage: "Stage") -> Json:
    from driver.stages.model import rungs_of

    checks = [f"{file} is written" for file in stage.expect_files]
    checks += ["the answer meets its schema"] * (stage.output_schema is not None)
    checks += [shlex.join(c.command) if c.command else f"judge: {c.judge}" for c in stage.check]
    return {
        **stage.model_dump(
            mode="json", include={"label", "message", "cwd", "access", "attempts", "repairs"}
        ),
        "rungs": [
            f"{rung.engine} ({rung.model or 'its default model'})" for rung in rungs_of(stage)
        ],
        "checks": checks or ["the answer is not empty"],
    }


def _plan_lines(plan: Json) -> list[str]:
    return [
        f"{plan['label']}: {', then '.join(plan['rungs'])}",
        f"  message: {text.fit(text.one_line(plan['message']), 200)}",
        f"  {plan['access']} access in {plan['cwd']}",
        f"  attempts on each rung: {plan['attempts']}; repairs in each: {plan['repairs']}",
        *(f"  check: {check}" for check in plan["checks"]),
    ]

"""`turn-driver batch`: running a pipeline for each job in a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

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

if TYPE_CHECKING:
    from driver.batch.job import Batch
    from driver.batch.jobs import Job


_GRAVEST_FIRST = ("parked", "blocked", "not_run", "failed", "passed")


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
    branch: BranchName = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Run a pipeline for each job in a file. Run it again to continue."""
    from driver.batch.run import make_batch, run_batch
    from driver.cli.progress import Progress

    given = pairs(values, "--set")
    workspace = workspace_for(branch)
    if dry_run:
        budget = {"max_cost_usd": max_cost_usd, "max_tokens": max_tokens}
        planned = make_batch(file, out, budget, given, None, workspace)
        _print_jobs(planned, jobs_file, as_json, runs_here=not dask)
        return
    with Progress("batch") as progress:
        work = run_batch(
            file,
            jobs_file,
            out,
            parallel=jobs,
            max_cost_usd=max_cost_usd,
            max_tokens=max_tokens,
            retry_failed=retry_failed,
            dask=dask,
            values=given,
            workspace=workspace,
            fresh=fresh,
            on_event=progress,
        )
        result = wait_for(work)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        counts = ", ".join(f"{n:,} {outcome}" for outcome, n in result.counts.items())
        delivered = sum(bool(job.branch) for job in result.jobs)
        branches = f"; branches delivered: {delivered:,}" if delivered else ""
        jobs_line = f"{text.counted(len(result.jobs), 'job')}: {counts}{branches}"
        print_lines([jobs_line, spending_line(result)])
    resets = [job.resets_at for job in result.jobs if job.resets_at]
    if resets:
        note(f"come back at {text.clock(max(resets))}", "yellow")
    over_budget = [job for job in result.jobs if job.cause == "limit_reached"]
    if over_budget:
        note(f"{over_budget[-1].id}: {over_budget[-1].detail}", "yellow")
    note(f"results: {result.out / 'results.csv'}", "dim")
    gravest = next(outcome for outcome in _GRAVEST_FIRST if result.counts[outcome])
    raise typer.Exit(EXIT_CODES[gravest])


def _print_jobs(planned: "Batch", jobs_file: Path, as_json: bool, *, runs_here: bool) -> None:
    from driver.batch.jobs import read_jobs
    from driver.batch.preflight import preflight, validate_samples

    jobs = read_jobs(jobs_file)
    samples = preflight(planned, jobs, jobs_file).samples
    if runs_here:
        wait_for(validate_samples(planned, samples))
    rows = [_shown(job) for job in jobs]
    if as_json:
        print_json(rows)
        return
    lines = ["  ".join(f"{name}={value!r}" for name, value in row.items()) for row in rows]
    print_lines(map(text.clean, [*lines, text.counted(len(rows), "job")]))


def _shown(job: "Job") -> dict[str, str]:
    """Its columns as they were read, with the id first."""
    columns = job.values | {"cwd": job.cwd} if job.cwd else job.values
    return {"id": job.id} | dict(sorted(columns.items()))

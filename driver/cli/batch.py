"""`turn-driver batch`: running a pipeline for each job in a file."""

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from msgspec.structs import replace
from typer import Argument, Option

from driver.batch.job import Batch
from driver.batch.jobs import Job, read_jobs
from driver.batch.preflight import preflight, validate_samples
from driver.batch.publish import publish_batch, require_publishable
from driver.batch.run import make_batch, run_jobs
from driver.batch.selection import Terms, outlooks_of, selected_among
from driver.cli.batch_progress import BatchProgress
from driver.cli.common import (
    BLOCKED,
    EXIT_CODES,
    PipelineFile,
    Values,
    ending_its_events,
    note,
    pairs,
    print_json,
    print_lines,
    print_result,
    spending_line,
    wait_for,
)
from driver.cli.event_lines import EventLines
from driver.cli.plans import base_in, in_words
from driver.cli.publish import tell_of
from driver.cli.run_flags import REHEARSED, RunFlags, take_run_flags, with_run_flags
from driver.cli.workspace_flags import take_workspace, with_workspace_flags
from driver.pipeline.workspace import Base
from driver.runs.outcomes import AWAITING_ANSWER, AWAITING_APPROVAL
from driver.views import text
from engines.request import ConfigError


@with_workspace_flags()
@with_run_flags()
def batch(
    file: PipelineFile,
    jobs_file: Annotated[
        Path, Argument(metavar="JOBS", help="A CSV or JSON file of jobs, each with an id.")
    ],
    out: Annotated[Path, Option(help="Store the batch in this folder.")],
    jobs: Annotated[int | None, Option(min=1, help="How many jobs run at once.")] = None,
    max_cost_usd: Annotated[
        float | None, Option(metavar="DOLLARS", help="A budget for all the jobs together.")
    ] = None,
    max_tokens: Annotated[
        int | None, Option(help="A budget of tokens for all the jobs together.")
    ] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Redo failed jobs too.")] = False,
    only: Annotated[
        list[str] | None,
        Option(metavar="failed|ID,ID", help="Run just these jobs, and keep the others' results."),
    ] = None,
    dask: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run the jobs on the cluster of this Dask scheduler."),
    ] = None,
    values: Values = None,
    **flags: Any,
) -> None:
    """Run a pipeline for each job in a file. Run it again to continue."""
    how = take_run_flags(flags)
    budget = {"max_cost_usd": max_cost_usd, "max_tokens": max_tokens}
    planned = make_batch(
        file, out, budget, pairs(values, "--set"), None, take_workspace(flags), how.notify_command
    )
    terms = Terms(retry_failed=retry_failed, fresh=how.fresh, only=only)
    with ExitStack() as stack:
        if how.rehearse:
            from driver.rehearsal.scratch import rehearsal

            if dask:
                raise ConfigError("a rehearsal runs on this machine; leave out --dask")
            if only:  # an outcome picks its jobs by the real batch's rows
                picked = selected_among(planned, read_jobs(jobs_file), terms)
                terms.only = [job.id for job in picked]
            scratch = stack.enter_context(rehearsal(how.rehearse))
            planned = replace(planned, pipeline=scratch.of(planned.pipeline), out=scratch.run_dir)
        if how.dry_run:
            _print_jobs(planned, jobs_file, terms, how, runs_here=not dask)
            return
        watcher = EventLines() if how.as_events else BatchProgress()
        stack.enter_context(ending_its_events(how.as_events))
        with watcher:
            given = (planned, jobs_file, terms, jobs, dask, watcher, watcher.of_job)
            result = wait_for(run_jobs(*given, publish=how.publish))
        if how.publish:
            result = wait_for(publish_batch(result, tell_of))
    if how.as_json or how.as_events:
        print_result(result, as_events=how.as_events)
    else:
        counts = ", ".join(f"{n:,} {outcome}" for outcome, n in result.counts.items())
        delivered = sum(bool(job.branch) for job in result.jobs)
        branches = f"; branches delivered: {delivered:,}" if delivered else ""
        opened = sum(bool(job.pull_request) for job in result.jobs)
        branches += f"; pull requests: {opened:,}" if opened else ""
        jobs_line = f"{text.counted(len(result.jobs), 'job')}: {counts}{branches}"
        print_lines([jobs_line, spending_line(result)])
    resets = [job.resets_at for job in result.jobs if job.resets_at]
    if resets:
        note(f"come back at {text.clock(max(resets))}", "yellow")
    over_budget = [job for job in result.jobs if job.cause == "limit_reached"]
    if over_budget:
        note(f"{over_budget[-1].id}: {over_budget[-1].detail}", "yellow")
    note(f"results: {result.out / 'results.csv'}", "dim")
    for cause, word in ((AWAITING_APPROVAL, "approve"), (AWAITING_ANSWER, "answer")):
        waiting = sum(job.cause == cause for job in result.jobs)
        if waiting:
            listing = shlex.join(["turn-driver", word, "--list", "--run-dir", str(result.out)])
            what = "approval" if cause == AWAITING_APPROVAL else "an answer"
            note(f"waiting for {what}: {waiting:,}; see {listing}", "yellow")
    if how.rehearse:
        note(REHEARSED, "yellow")
    if any(job.outcome in ("failed", "blocked") for job in result.jobs):
        note(f"next: {shlex.join(['turn-driver', 'status', str(result.out)])}")
    chosen = [job for job in result.jobs if result.selected is None or job.id in result.selected]
    unpublished = sum(bool(job.publish_error) for job in chosen) if how.publish else 0
    if unpublished:
        again = shlex.join(["turn-driver", "publish", str(result.out)])
        note(f"not published: {unpublished:,}; put that right, and then: {again}", "red")
    is_blocked = unpublished and result.outcome != "parked"
    raise typer.Exit(BLOCKED if is_blocked else EXIT_CODES[result.outcome])


def _print_jobs(
    planned: Batch, jobs_file: Path, terms: Terms, how: RunFlags, *, runs_here: bool
) -> None:
    jobs = read_jobs(jobs_file)
    selected = selected_among(planned, jobs, terms)
    found = preflight(planned, selected, jobs_file)
    if runs_here:
        wait_for(validate_samples(planned, found.samples))
    if how.publish:
        wait_for(require_publishable(found))
    outlooks = outlooks_of(planned, jobs, found.inputs, terms)
    bases: dict[str, Base] = {}
    for job in selected:
        pipeline = msgspec.structs.replace(planned.pipeline_of(job), env_known=False)
        base = base_in(pipeline, planned.folder.job(job.id), outlooks.get(job.id, []))
        bases |= {job.id: base} if base else {}
    if how.as_json:
        plans = {name: {"_plan": msgspec.to_builtins(each)} for name, each in outlooks.items()}
        for name, base in bases.items():
            plans.setdefault(name, {})["_base"] = base._asdict()
        print_json([_shown(job) | plans.get(job.id, {}) for job in jobs])
        return
    lines = []
    for job in jobs:
        lines.append("  ".join(f"{name}={value!r}" for name, value in _shown(job).items()))
        if job.id in bases:
            lines.append(f"  its branch starts from {text.base(*bases[job.id])}")
        for each in outlooks.get(job.id, ()):
            lines.append(f"  {each.label or 'its row'} {in_words(each.will_be, each.why)}")
    print_lines(map(text.clean, [*lines, text.counted(len(jobs), "job")]))


def _shown(job: Job) -> dict[str, str]:
    """Its columns as they were read, with the id first."""
    columns = job.values | {"cwd": job.cwd} if job.cwd else job.values
    return {"id": job.id} | dict(sorted(columns.items()))

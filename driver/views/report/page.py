"""Putting the page together, as one file that makes no request.

The template escapes every value, and writes control characters out. Only our own style sheet and
script go in as they are, and the page's policy lets no other script run.
"""

import base64
import hashlib
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import jinja2

from driver.views import status, text
from driver.views.attempts import Attempt, Totals, totals_of
from driver.views.overview import headline, rows_of
from driver.views.report.diffs import share_out
from driver.views.report.groups import Group, sections_of
from driver.views.report.jobs import Job, Turn, read_jobs
from driver.views.report.timeline import Axis
from driver.views.report.transcripts import Transcripts
from driver.views.runs import Run, Wait

MOST_JOBS_BUILT_AT_ONCE = 100  # Past this, the browser builds a job only when it is opened.
_HERE = Path(__file__).parent
_ROOM_FOR_DIFFS_TO_READ = 4_000_000
_ROOM_FOR_OTHER_DIFFS = 3_000_000
_MOST_TOOLS = 100


class _Bar(NamedTuple):
    """One row of the timeline."""

    started_at: float
    seconds: float
    turn: Turn | None = None
    wait: Wait | None = None


def render(run: Run, *, raw: bool = False) -> str:
    """The whole page. It reads every stream and patch, and masks them unless `raw` is given."""
    transcripts = Transcripts(len(run.attempts) or len(run.jobs), raw=raw)
    script = (_HERE / "page.js").read_text("utf-8")
    with ExitStack() as stack:
        jobs, other_turns = read_jobs(run, transcripts, stack)
        sections = sections_of(jobs) if run.jobs else {}
        turns = [*(turn for job in jobs for turn in job.turns()), *other_turns]
        _bound_the_diffs(jobs, [group for each in sections.values() for group in each], turns)
        bars = _bars_of(turns, run.waits)
        timed = [(bar.started_at, bar.started_at + bar.seconds) for bar in bars if bar.started_at]
        tools = transcripts.calls.most_common(_MOST_TOOLS)
        return _template().render(
            run=run,
            headline=headline(run, rows_of(run)),
            totals=totals_of(run.attempts),
            began_at=min((start for start, _ in timed), default=None),
            ended_at=max((end for _, end in timed), default=None),
            written_at=time.time(),
            jobs=jobs,
            is_packed=len(jobs) > MOST_JOBS_BUILT_AT_ONCE,
            sections=sections,
            other_turns=other_turns,
            by_stage=_totals_by_stage(run.attempts),
            tools=[(name, calls, transcripts.errors[name]) for name, calls in tools],
            bars=bars,
            axis=Axis(timed),
            style=(_HERE / "page.css").read_text("utf-8"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.clean(value) if type(value) is str else value,
    )
    environment.globals.update(text=text, status=status)
    return environment.get_template("page.html")


def _bound_the_diffs(jobs: list[Job], groups: list[Group], turns: list[Turn]) -> None:
    """Each change that a reviewer has to read gets its room first, whatever repeats it."""
    repeats = [job for group in groups if group.change for job in group.jobs]
    names = {job.row.name for job in repeats}
    to_read = [job.change for job in jobs if job.row.name not in names]
    to_read += [group.change for group in groups]
    others = [job.change for job in repeats] + [turn.change for turn in turns]
    others += [stage.change for job in jobs for stage in job.stages]
    share_out(list(filter(None, to_read)), _ROOM_FOR_DIFFS_TO_READ)
    share_out(list(filter(None, others)), _ROOM_FOR_OTHER_DIFFS)


def _bars_of(turns: list[Turn], waits: list[Wait]) -> list[_Bar]:
    bars = [_Bar(wait.started_at, wait.wait_s, wait=wait) for wait in waits]
    bars += [_Bar(each.attempt.started_at or 0, each.attempt.wall_s or 0, each) for each in turns]
    return sorted(bars, key=lambda bar: bar.started_at)


def _totals_by_stage(attempts: list[Attempt]) -> dict[str, Totals]:
    by_label: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        by_label.setdefault(attempt.label, []).append(attempt)
    return {label: totals_of(own) for label, own in by_label.items()}

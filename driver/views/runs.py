"""A run folder, or a batch's, as the views show it. Nothing here decides how anything ended.

That comes from the runs' records, from which the runner's own result is made too. A folder may hold
several runs. Each stage is shown as the newest run that has it left it.
"""

from contextlib import suppress

import msgspec
from msgspec import Struct

from driver.record.changes import Changes, ChangesFields
from driver.record.tests import Tests, TestsFields
from driver.runs.history import RunHistory, StageJournal
from driver.runs.inferred import runs_in
from driver.runs.outcomes import AWAITING_A_PERSON, AWAITING_ANSWER, State, gravest, state_of
from driver.runs.record import RunRecord
from driver.runs.results import PartResult, StageResult
from driver.store import journal, lock, rows
from driver.store.folder import RunFolder, safe_name
from driver.store.published import last_published
from driver.store.run_rows import JobRow, RunEnded
from driver.views import text
from driver.views.attempts import Attempt, attempts_in

_PUBLISHED = ("pull_request", "publish_error")


class Ending(Struct, kw_only=True):
    """How a run, a job, a stage or a part stands."""

    name: str
    outcome: State  # for one that has not ended: `running`, `stopped` or `cut off`
    cause: str | None = None
    detail: str | None = None
    passed_after: list[str] = []
    resets_at: float | None = None
    changes: ChangesFields | None = None
    tests: TestsFields | None = None
    branch: str | None = None
    for_branch: str | None = None  # that a run or its stage is to deliver, whether or not it has
    base: str | None = None  # its name and commit
    pull_request: str | None = None
    publish_error: str | None = None
    follow_up: str | None = None  # how a job's last one stands, unless it has passed
    stage: str | None = None  # at which a job stopped, or that a part belongs to
    is_part: bool = False
    asks: str | None = None  # the digest of what it shows, if it waits for a person's reply
    waits_on: str | None = None  # the question or the call, if it waits in the middle of its work
    is_a_question: bool = False
    replied_to: str | None = None  # what `asks` was, while the reply can still be changed
    reply: str | None = None  # such as `approved`, where no run has acted on that yet

    @classmethod
    def of(
        cls, name: str, end: rows.EndRow | JobRow | RunEnded | StageResult | PartResult
    ) -> "Ending":
        """From a row or a result, each of which has only some of the fields."""
        ending = cls(name=name, outcome=end.outcome, cause=end.cause, detail=end.detail)
        if end.outcome == "not_run":
            ending.outcome = state_of(end.outcome, end.cause)
        for field in ("passed_after", "resets_at", "branch", "stage", *_PUBLISHED):
            setattr(ending, field, getattr(end, field, getattr(ending, field)))
        ending.changes = end.changes.fields() if isinstance(end.changes, Changes) else end.changes
        tests = getattr(end, "tests", None)
        ending.tests = tests.fields() if isinstance(tests, Tests) else tests
        ending.base = text.base(getattr(end, "base", None), getattr(end, "base_commit", None))
        return ending

    @property
    def state(self) -> State:
        """Its outcome, or `waiting` where it is parked until a person replies."""
        return "waiting" if self.cause in AWAITING_A_PERSON and not self.reply else self.outcome


class Wait(Struct):
    """A stage's wait for a limit or a service."""

    name: str
    started_at: float
    wait_s: float
    why: str


class Run(Struct):
    """All that the views know of a folder."""

    run_dir: str
    active: bool = False
    attempts: list[Attempt] = []
    runs: list[Ending] = []  # by their ids, the newest last
    stages: list[Ending] = []
    jobs: list[Ending] = []  # of a batch, with or without a row
    stages_of_jobs: dict[str, list[Ending]] = {}
    waits: list[Wait] = []
    problems: list[str] = []

    @property
    def state(self) -> str:
        """That of the batch, or of the newest run, or else of the last lone turn."""
        if self.active:
            return "running"
        of_lone_turns = self.attempts[-1].state if self.attempts else "empty"
        return gravest(each.state for each in self.jobs or self.runs[-1:]) or of_lone_turns


def read_run(folder: RunFolder, run_id: str | None = None) -> Run:
    """With a run's id or branch, only that run is in it. What cannot be read is in `problems`."""
    folder = RunFolder(folder.run_dir, read_only=True)
    run = Run(str(folder.run_dir), active=bool(lock.claims(folder)))
    if folder.throttle.exists():
        _read_batch(folder, run)
    else:
        run.runs, run.stages = _read_folder(folder, None, run, run_id)
    run.attempts.sort(key=lambda attempt: attempt.started_at or 0)
    run.active |= any(attempt.state == "running" for attempt in run.attempts)
    return run


def _read_batch(folder: RunFolder, run: Run) -> None:
    """A job has no row while it runs, so its own folder says how it stands."""
    ended: dict[str, Ending] = {}
    try:
        results = journal.read_results(folder)
        run.problems += results.problems(folder.results)
        ended = {row.id: Ending.of(row.id, row) for row in results.rows}
    except OSError as error:
        run.problems.append(f"{folder.results}: {error.strerror}")
    ids = {safe_name(name): name for name in (*listed_jobs(folder), *ended)}
    latest: dict[str, list[Ending]] = {}
    for job in folder.jobs():
        name = ids.get(job.run_dir.name, job.run_dir.name)
        latest[name], run.stages_of_jobs[name] = _read_folder(job, name, run, None)
    for name in ids.values():
        stages = [stage for stage in run.stages_of_jobs.get(name, []) if not stage.is_part]
        own = latest[name][-1] if latest.get(name) else None
        job_end = ended.get(name) or Ending(
            name=name, outcome="queued" if run.active else "not_run"
        )
        if own and (own.outcome == "running" or (own.outcome == "cut off" and name not in ended)):
            at = next((stage.name for stage in stages if stage.outcome == own.outcome), None)
            job_end = msgspec.structs.replace(own, name=name, stage=at)
        if own and own.branch and own.branch == job_end.branch:  # its row gets these only later
            job_end.pull_request, job_end.publish_error = own.pull_request, own.publish_error
        if own and latest[name][1:] and own.outcome not in ("passed", "running") and job_end.branch:
            job_end.follow_up = own.state
        job_end.waits_on = next(
            (each.waits_on for each in run.stages_of_jobs.get(name, []) if each.waits_on), None
        )
        job_end.reply = next(filter(None, (stage.reply for stage in stages)), None)
        run.jobs.append(job_end)


def listed_jobs(folder: RunFolder) -> list[str]:
    """The ids that the batch was last run with. Without that list, its folders stand for them."""
    with suppress(OSError, ValueError):
        return msgspec.json.decode(folder.job_list.read_bytes(), type=list[str])
    ids = {safe_name(row.id): row.id for row in journal.read_results(folder).rows}
    return list(({job.run_dir.name: job.run_dir.name for job in folder.jobs()} | ids).values())


def _read_folder(
    folder: RunFolder, job: str | None, run: Run, run_id: str | None
) -> tuple[list[Ending], list[Ending]]:
    """Adds its attempts to `run`. Returns its runs, and their stages with each one's parts."""
    stems = folder.stems()
    history = RunHistory(folder)
    attempts = attempts_in(history, stems, job)
    records = [each for each in runs_in(history) if each.answers_to(run_id)]
    runs: list[Ending] = []
    stages: dict[str, list[Ending]] = {}
    for record in records:
        end = record.end(history)
        published = last_published(folder, end.branch, end.base_commit)
        runs.append(Ending.of(record.began.id, end))
        runs[-1].pull_request, runs[-1].publish_error = published.pull_request, published.error
        runs[-1].for_branch = record.branch
        for reached in record.stages(history):
            stages.pop(reached.end.label, None)
            stages[reached.end.label] = own = _with_its_parts(reached.end, record, history)
            # A run that was stopped or cut off just as a stage parked keeps its own cause.
            if own[0].cause in AWAITING_A_PERSON and not end.cause:
                runs[-1].cause, runs[-1].reply = own[0].cause, own[0].reply
    run.attempts += [each for each in attempts if run_id is None or each.stage in stages]
    run.problems += history.problems
    for row in (row for each in history.journals() for row in each.rows):
        if isinstance(row, rows.WaitRow):
            name = f"{job}/{row.label}" if job else row.label
            run.waits.append(Wait(name, row.at, row.wait_s, row.why))
    return runs, [ending for own in stages.values() for ending in own]


def _with_its_parts(end: rows.EndRow, record: RunRecord, history: RunHistory) -> list[Ending]:
    whole = Ending.of(end.label, end)
    whole.for_branch = record.branch
    found = [(whole, history.journal(end.label))]
    if end.cause == "earlier_stage":
        whole.outcome = "queued" if record.is_running else "not_run"
        _note_the_question(*found[0])  # a person may answer what it asked in an earlier run
    if end.outcome == "skipped" or end.cause == "earlier_stage":
        return [whole]
    parts = [part for part in history.parts_of(end.label) if part.state.start]
    for part in sorted(parts, key=lambda part: part.state.start.at if part.state.start else 0):
        ending = Ending.of(part.label, part.state.end or record.row_so_far(part.label, history))
        ending.is_part, ending.stage, ending.for_branch = True, whole.name, record.branch
        found.append((ending, part))
    if end.cause in AWAITING_A_PERSON or end.outcome == "not_run":
        for ending, own in found:
            _note_the_question(ending, own)
            whole.reply = whole.reply or ending.reply
    return [ending for ending, _ in found]


def _note_the_question(ending: Ending, own: StageJournal) -> None:
    state = own.state
    ending.is_a_question = bool(state.waits_on and state.waits_on.ruling == AWAITING_ANSWER)
    if state.asked and state.awaits_reply:
        ending.asks = state.asked.shown
        ending.waits_on = state.waits_on.call if state.waits_on else None
    elif state.reply and state.end and state.end.cause in AWAITING_A_PERSON:
        ending.replied_to = state.reply.shown
        ending.reply = "approved" if state.reply.approved else "rejected"
        ending.reply = "answered" if ending.is_a_question else ending.reply

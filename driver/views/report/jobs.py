"""All that the page says of one job: its facts, its change, and its stages with their attempts.

A run outside a batch is shown as a job too, and so are the turns that belong to no stage. How each
stands comes from `views/runs.py`. What is read here beyond that is masked here.
"""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from driver.git_layout import root_of
from driver.record.changes import ChangesFields
from driver.record.meta import header_of
from driver.record.tests import of_several_stages
from driver.runs.answers import stored_answer
from driver.runs.history import RunHistory, StageJournal
from driver.runs.inferred import runs_in
from driver.runs.outcomes import AWAITING_A_PERSON, NEED_A_PERSON, first_not_passed
from driver.secrets import mask_found
from driver.store import rows
from driver.store.folder import RunFolder, safe_name
from driver.views.attempts import Attempt
from driver.views.changes import changes_of
from driver.views.masking import known_secrets
from driver.views.overview import Row, command_at, row_of
from driver.views.report.diffs import Change, read_change
from driver.views.report.journals import (
    Fate,
    chosen_among,
    fate_of,
    last_work,
    standing_verdicts,
    verdicts_on,
)
from driver.views.report.room import excerpt, excerpt_of_file
from driver.views.report.transcripts import Transcript, Transcripts
from driver.views.runs import Ending, Run, read_run
from driver.views.targets import Target
from engines.request import ConfigError

# A stage that waits has stored such lines. The page has its own, which hold after a move too.
_STORED_COMMAND = re.compile(r"\n\w[\w ]*: +turn-driver .*")


class Check(Struct):
    """One check's verdict, and what it said."""

    row: rows.CheckRow
    said: str


class Turn(Struct):
    """One attempt."""

    attempt: Attempt
    anchor: str
    fate: Fate
    transcript: Transcript
    checks: list[Check]
    change: Change | None  # None also where it is its stage's whole change
    command: str  # that prints the whole transcript


class Stage(Struct):
    """One stage or part."""

    row: Row
    anchor: str
    is_chosen: bool = False  # among the candidates of a `best_of`
    checks: list[Check] = []
    answer: str = ""
    output: str = ""  # of a command stage
    change: Change | None = None  # None also where it is its job's whole change
    turns: list[Turn] = []


class Job(Struct):
    """A job of a batch, or a run."""

    row: Row
    anchor: str
    repositories: list[str] = []
    for_branch: str | None = None
    advice: list[str] = []
    commands: list[str] = []  # what to type next
    change: Change | None = None
    stages: list[Stage] = []
    other_turns: list[Turn] = []  # of the stages that it no longer has

    def turns(self) -> list[Turn]:
        """All of them."""
        return [*(turn for stage in self.stages for turn in stage.turns), *self.other_turns]


def read_jobs(run: Run, transcripts: Transcripts, stack: ExitStack) -> tuple[list[Job], list[Turn]]:
    """Also the turns of no job. The patch of work that goes on lasts as long as the stack."""
    folder = RunFolder(Path(run.run_dir), read_only=True)
    if run.jobs:
        return list(_jobs_of_a_batch(run, folder, transcripts, stack)), []
    history = RunHistory(folder)
    reader = _Reader(run, history, None, run.attempts, transcripts)
    labels = {record.began.id: record.began.labels for record in runs_in(history)}
    jobs, unclaimed = [], run.stages
    for end in reversed(run.runs):  # A label that several runs have had is the newest one's.
        own = [each for each in unclaimed if (each.stage or each.name) in labels.get(end.name, ())]
        unclaimed = [each for each in unclaimed if each not in own]
        jobs.append(reader.job(_as_a_job(end, own), own, stack))
    return jobs, reader.other_turns()


def _jobs_of_a_batch(
    run: Run, folder: RunFolder, transcripts: Transcripts, stack: ExitStack
) -> Iterator[Job]:
    attempts: dict[str | None, list[Attempt]] = {}
    for attempt in run.attempts:
        attempts.setdefault(attempt.job, []).append(attempt)
    for end in run.jobs:
        history = RunHistory(folder.job(end.name))
        reader = _Reader(run, history, end.name, attempts.get(end.name, []), transcripts)
        job = reader.job(end, run.stages_of_jobs.get(end.name, []), stack)
        job.other_turns = reader.other_turns()
        yield job


def _as_a_job(end: Ending, stages: list[Ending]) -> Ending:
    """Unlike a job's, a run's ending has neither its tests nor the stage at which it stopped."""
    written = [stage for stage in stages if not stage.is_part]
    stopped = first_not_passed(written)
    end = replace(end, tests=of_several_stages(stage.tests for stage in written))
    end.stage = stopped.name if stopped else None
    if stopped and not end.detail:
        end.cause, end.detail, end.resets_at = stopped.cause, stopped.detail, stopped.resets_at
    return end


class _Reader:
    """Reads one run folder. `job` is its id, in a batch."""

    def __init__(
        self,
        run: Run,
        history: RunHistory,
        job: str | None,
        attempts: list[Attempt],
        transcripts: Transcripts,
    ) -> None:
        self._run, self._history, self._job = run, history, job
        self._folder = history.folder
        self._attempts, self._transcripts = attempts, transcripts
        # Each attempt is shown in its part, or else in its stage.
        listed = {each.name for each in (run.stages_of_jobs.get(job, []) if job else run.stages)}
        self._unread: dict[str, list[Attempt]] = {}
        for attempt in attempts:
            label = attempt.judged if attempt.judged in listed else attempt.stage
            self._unread.setdefault(label, []).append(attempt)
        self._known = []
        if not transcripts.raw:
            headers = [header_of(Path(attempt.stream)) for attempt in attempts]
            self._known = known_secrets(headers or [None], *_places_of(history.journals()))

    def job(self, end: Ending, endings: list[Ending], stack: ExitStack) -> Job:
        labels = {each.name for each in endings}
        row = self._row(end, [each for each in self._attempts if self._job or each.stage in labels])
        job = Job(row, f"{'job' if self._job else 'run'}-{safe_name(row.name)}")
        journals = [self._history.journal(each.name) for each in endings if not each.is_part]
        places = _places_of(journals)
        job.repositories = list(dict.fromkeys(str(root_of(each) or each) for each in places))
        job.for_branch = next(filter(None, (each.for_branch for each in endings)), None)
        stopped = self._history.journal(row.stage).state.end if row.stage else None
        job.advice = mask_found(stopped.advice, self._known) if stopped else []
        job.commands = list(self._commands(row, endings))
        edited = row.tests.edited if row.tests else []
        fields = row.changes or self._so_far(row, stack)
        job.change = self._change(fields, Path(self._run.run_dir), row.name, edited)
        job.stages = [self._stage(ending, job.change) for ending in endings]
        return job

    def other_turns(self) -> list[Turn]:
        """Those that no stage has shown."""
        attempts = [attempt for each in self._unread.values() for attempt in each]
        attempts.sort(key=lambda attempt: attempt.started_at or 0)
        return [self._turn(attempt, None) for attempt in attempts]

    def _row(self, end: Ending, attempts: list[Attempt]) -> Row:
        detail = mask_found(end.detail or "", self._known)
        if end.cause in AWAITING_A_PERSON:
            detail = _STORED_COMMAND.sub("", detail)
        row = row_of(replace(end, detail=detail), attempts)
        row.publish_error = mask_found(row.publish_error, self._known)
        row.detail = excerpt(detail, self._transcripts.room)
        return row

    def _so_far(self, row: Row, stack: ExitStack) -> ChangesFields | None:
        if row.state not in ("running", "stopped", "cut off"):
            return None
        target = (
            Target(self._run, row.name) if self._job else Target(read_run(self._folder, row.name))
        )
        with suppress(ConfigError, OSError):  # Its changes are not tracked, or its folder is gone.
            return stack.enter_context(changes_of(target))[0][1].fields()
        return None

    def _commands(self, row: Row, endings: list[Ending]) -> Iterator[str]:
        for ending in endings:
            if ending.asks and ending.is_a_question:
                yield f"{self._command('answer', self._named(ending.name))} 'TEXT'"
            elif ending.asks:
                yield self._command("approve", self._named(ending.name))
                yield self._command("reject", self._named(ending.name), "--note", "What to change")
        if row.publish_error:
            yield self._command("publish", self._job or row.branch or ".")
        if row.state in (*NEED_A_PERSON, "parked") and row.state != "waiting":
            # A run's id may be the name of a file, which these commands would open.
            target = self._job or row.stage or "."
            yield self._command("show", target, "--errors")
            had_a_turn = self._job or any(each.stage == target for each in row.attempts)
            if row.session_ref and had_a_turn and not self._run.active:
                yield self._command("attach", target)

    def _stage(self, ending: Ending, whole: Change | None) -> Stage:
        charged = [each for each in self._attempts if ending.name in (each.stage, each.judged)]
        stage = Stage(self._row(ending, charged), self._anchor("stage", safe_name(ending.name)))
        journal = self._history.journal(ending.name)
        stage.is_chosen = chosen_among(journal, self._history) == ending.name
        # The journal of a stage that this run did not take tells of an earlier time.
        if ending.outcome != "skipped" and ending.cause != "earlier_stage":
            stage.checks = list(map(self._check, standing_verdicts(journal, self._history)))
            work = last_work(journal)
            stage.output = self._in_file(work.log) if work and work.log else ""
            stage.answer = "" if stage.output else self._answer_of(journal)
        edited = ending.tests.edited if ending.tests else []
        own = self._change(ending.changes, self._folder.run_dir, self._named(ending.name), edited)
        stage.change = _unless_like(own, whole)
        stage.turns = [self._turn(attempt, own) for attempt in self._unread.pop(ending.name, [])]
        return stage

    def _turn(self, attempt: Attempt, whole: Change | None) -> Turn:
        journal = self._history.journal(attempt.label)
        verdicts = verdicts_on(journal, (attempt.attempt, attempt.repair))
        edited = [file.path for file in whole.files if file.role == "edited test"] if whole else []
        return Turn(
            attempt=attempt,
            anchor=self._anchor("turn", Path(attempt.stream).stem),
            fate=fate_of(attempt, self._history),
            transcript=self._transcripts.read(attempt),
            checks=list(map(self._check, verdicts)),
            change=_unless_like(self._change(attempt.changes, Path(), attempt.name, edited), whole),
            command=self._command("show", attempt.name, "--full"),
        )

    def _check(self, row: rows.CheckRow) -> Check:
        """The row of a check that failed already holds the start and the end of its output."""
        output = self._in_file(row.output) if row.output and row.verdict == "pass" else ""
        return Check(row, f"{self._bounded(row.detail)}\n{output}".strip())

    def _answer_of(self, journal: StageJournal) -> str:
        answer = journal.state.end and stored_answer(self._folder, journal.state.end)
        if not answer:
            return ""
        if answer.output is None:
            return self._bounded(answer.text)
        # It is masked as a value, since JSON would write a secret's odd characters as escapes.
        masked = mask_found(answer.output, self._known)
        return self._bounded(json.dumps(masked, ensure_ascii=False, indent=2))

    def _change(
        self, fields: ChangesFields | None, run_dir: Path, target: str, edited: list[str]
    ) -> Change | None:
        if fields is None:
            return None
        command = self._command("diff", target)
        return read_change(
            fields, run_dir, job=self._job, edited=edited, known=self._known, command=command
        )

    def _bounded(self, words: str) -> str:
        return excerpt(mask_found(words, self._known), self._transcripts.room)

    def _in_file(self, name: str) -> str:
        return excerpt_of_file(self._folder.run_dir / name, self._transcripts.room, self._known)

    def _command(self, word: str, target: str, *flags: str) -> str:
        return command_at(word, target, self._run.run_dir, *flags)

    def _named(self, label: str) -> str:
        return f"{self._job}/{label}" if self._job else label

    def _anchor(self, kind: str, name: str) -> str:
        """It is made of names, so that a link still holds when the page is written again."""
        return f"job-{safe_name(self._job)}/{kind}-{name}" if self._job else f"{kind}-{name}"


def _places_of(journals: list[StageJournal]) -> list[Path]:
    """The folders of the user's in which these stages worked."""
    identities = (journal.state.identity for journal in journals if not journal.whole)
    return list(dict.fromkeys(Path(each.place.cwd) for each in identities if each))


def _unless_like(change: Change | None, whole: Change | None) -> Change | None:
    """Keeps the page from showing one change twice in a row."""
    if change and whole and change.fields.files == whole.fields.files and not change.unlike(whole):
        return None
    return change

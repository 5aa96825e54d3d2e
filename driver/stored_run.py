"""`open_run`: a stored run for Python. The commands that act on a run are built on this too.

A `StoredRun` holds nothing but its place. Each call reads the folder anew, so it also serves for a
run that is still going on. Only a reply, and what was published, is written. Every call blocks.
"""

import time
from pathlib import Path

from driver.batch.publish import publish_jobs
from driver.batch.results import BATCH, BatchResult, batch_result, job_result, read_results
from driver.forge.publish import OnPublished, Options, Publication, Wanted, publish_all
from driver.process import table
from driver.process.blocking import block_on
from driver.record.lines import valid_unicode
from driver.runs.history import RunHistory
from driver.runs.inferred import runs_in
from driver.runs.outcomes import CUT_OFF, RUNNING
from driver.runs.record import RunRecord, read_record
from driver.runs.results import PipelineResult
from driver.store import journal, lock
from driver.store.folder import RunFolder
from driver.store.rows import ReplyRow
from driver.userfiles import nearest
from driver.views.changes import changes_of
from driver.views.runs import listed_jobs, read_run
from driver.views.targets import FoundStage, Target, find_folders
from engines.fields import Json
from engines.inputs import PathLike
from engines.request import ConfigError


class StoredRun:
    """One run, or a batch. Get one from `open_run`.

    A `target` is the name of a job, a stage, a part or an attempt, as the commands take it. Without
    one it is the whole run. Each method raises ConfigError where its command would refuse.
    """

    def __init__(self, run_dir: Path, id: str) -> None:
        self.run_dir = run_dir
        self.id = id
        self._folder = RunFolder(run_dir, read_only=True)

    def result(self) -> PipelineResult | BatchResult:
        """What the runner returned. One that has not ended is `not_run`, with a cause."""
        if self._folder.throttle.exists():
            return self._batch_result()
        return record_of(self).result(RunHistory(self._folder), {})

    def stages(self) -> list[Json]:
        """Its stages as they were written, with their values filled in and with no secret.

        It is empty for a batch, whose jobs each have a run, and for a run of an earlier release.
        """
        record = read_record(self._folder, self._folder.run_record(self.id))
        return record.began.definition.stages if record and record.began.definition else []

    def approve(self, target: str | None = None, note: str = "") -> None:
        """Approves the stage that waits. The same pipeline, run again, then goes on."""
        reply_to([self._target(target)], approved=True, note=note)

    def reject(self, target: str | None, note: str) -> None:
        """Sends the stage that waits back. The note tells the agent what to change."""
        reply_to([self._target(target)], approved=False, note=note)

    def answer(self, target: str | None, text: str) -> None:
        """Answers the agent's question. The same pipeline, run again, then goes on."""
        reply_to([self._target(target)], approved=True, note=text, is_an_answer=True)

    def diff(self, target: str | None = None) -> str:
        """The patch of what it has changed, so far. `os.fsencode` gives back the exact bytes."""
        with changes_of(self._target(target)) as found:
            patches = [changes.patch.read_bytes() for _, changes in found]
        return b"".join(patches).decode(errors="surrogateescape")

    def publish(
        self,
        target: str | None = None,
        *,
        pr: bool = True,
        ready: bool = False,
        remote: str | None = None,
        dry_run: bool = False,
    ) -> list[Publication]:
        """Pushes each passed branch, and opens or updates its pull request, as the command does.

        A branch that could not be published has an `error`. From async code, call it in a thread.
        """
        options = Options(pr=pr, ready=ready, remote=remote, dry_run=dry_run)
        return block_on(publish_target(self._target(target), options))

    def _target(self, name: str | None) -> Target:
        return Target(read_run(self._folder, self.id), name).or_refuse()

    def _batch_result(self) -> BatchResult:
        folder, rows = self._folder, read_results(self._folder)
        cause = RUNNING if lock.claims(folder) else CUT_OFF
        ids = listed_jobs(folder)
        jobs = [rows.get(name) or job_result(folder, name, "not_run", cause) for name in ids]
        record = read_record(folder, folder.run_record(BATCH))
        return batch_result(folder, jobs, record.began.selected if record else None)


def open_run(folder: PathLike = ".", id: str | None = None) -> StoredRun:
    """Opens the newest run in a folder, or the batch there. It writes nothing.

    Args:
        folder: A run folder, a batch's folder, or a project whose default run folder is meant.
        id: Another run's `id` or branch, or the id of one of the batch's jobs.

    Raises:
        ConfigError: There is no such run.
    """
    folders = [RunFolder(each.run_dir, read_only=True) for each in find_folders(Path(folder))]
    if folders[0].throttle.exists():
        if id is None:
            return StoredRun(folders[0].run_dir, BATCH)
        folders, id = [folders[0].job(id)], None
    record = _record_among(folders, id)
    return StoredRun(record.folder.run_dir, record.began.id)


def record_of(run: StoredRun) -> RunRecord:
    """Raises ConfigError for a batch, whose jobs each have a record."""
    folder = RunFolder(run.run_dir, read_only=True)
    if folder.throttle.exists():
        raise ConfigError(f"{run.run_dir} is a batch; open one of its jobs, by its id")
    return read_record(folder, folder.run_record(run.id)) or _record_among([folder], run.id)


async def publish_target(
    target: Target, options: Options, on_published: OnPublished | None = None
) -> list[Publication]:
    """Publishes the jobs that it names, or else its newest run's branch. Raises ConfigError."""
    run, folder = target.run, RunFolder(Path(target.run.run_dir))
    results = []
    if run.jobs:
        ids = {job.name for job in target.jobs} | {str(stage.job) for stage in target.stages}
        results = await publish_jobs(folder, ids, options, on_published)
    elif folder.records_of_its_batch():
        batch = RunFolder(folder.run_dir.parent.parent)
        ids = {name for name in listed_jobs(batch) if batch.job(name).run_dir == folder.run_dir}
        results = await publish_jobs(batch, ids, options, on_published)
    else:
        ends = [stage.ending for stage in target.stages] if target.name else run.runs
        branch = ends and (ends[-1].branch or ends[-1].for_branch)
        if branch and any(each.branch == branch for each in run.runs):
            results = await publish_all([Wanted(folder, branch)], options, on_published)
    if not results:
        what = repr(target.name) if target.name else f"the newest run in {folder.run_dir}"
        raise ConfigError(f"nothing to publish: {what} has not passed and delivered a branch")
    return results


def waiting_in(targets: list[Target], *, for_an_answer: bool = False) -> list[FoundStage]:
    """The stages and parts that wait for approval, or else for an answer, and have no reply."""
    waiting = [stage for target in targets for stage in target.stages if stage.ending.asks]
    return [stage for stage in waiting if stage.ending.is_a_question == for_an_answer]


def reply_to(
    targets: list[Target],
    *,
    approved: bool,
    note: str,
    every: bool = False,
    is_an_answer: bool = False,
) -> list[FoundStage]:
    """Journals a person's reply, on which the next run acts. Returns those that got it."""
    if not approved and not note.strip():
        raise ConfigError("the note is empty; say what the agent must change")
    if is_an_answer and not note.strip():
        raise ConfigError("the answer is empty")
    chosen = _chosen_in(targets, every, is_an_answer)
    if table.is_inside_a_turn():
        raise ConfigError(
            "a process inside a turn or a check cannot answer, or give or refuse approval"
        )
    for stage in chosen:
        shown = str(stage.ending.asks or stage.ending.replied_to)
        row = ReplyRow(label=stage.ending.name, shown=shown, approved=approved)
        row.note, row.at = valid_unicode(note).replace("\0", ""), round(time.time(), 3)
        journal.append(stage.folder.journal(row.label), row)
    return chosen


def _chosen_in(targets: list[Target], every: bool, is_an_answer: bool) -> list[FoundStage]:
    """Raises ConfigError unless it is plain which is meant."""
    found, target = waiting_in(targets, for_an_answer=is_an_answer), targets[0]
    if not found and target.name and not target.run.active:  # so a mistake can be put right
        replied = [stage for stage in target.stages if stage.ending.replied_to]
        found = [stage for stage in replied if stage.ending.is_a_question == is_an_answer]
    what = "an answer" if is_an_answer else "approval"
    if not found and waiting_in(targets, for_an_answer=not is_an_answer):
        instead = "`approve` or `reject`" if is_an_answer else "`answer`"
        raise ConfigError(f"it does not wait for {what}, but for {instead}")
    if not found and waiting_in([Target(target.run)], for_an_answer=is_an_answer):
        raise ConfigError(f"{target.name!r} does not wait for {what}")
    if not found:
        raise ConfigError(f"nothing waits for {what} here")
    exact = [each for each in found if target.name and target.name in (each.written_name, each.job)]
    if every or len(found) == 1:
        return found
    # The others asked in an earlier run, and `status` does not show them as waiting.
    reached = [each for each in found if each.ending.cause != "earlier_stage"]
    if len(reached) == 1 and not exact:
        return reached
    if len(exact) != 1:
        names = "\n".join(f"  {each.in_words}" for each in found)
        raise ConfigError(
            f"{len(found)} stages wait for {what}. Name one or its branch, or give --all:\n{names}"
        )
    return exact


def _record_among(folders: list[RunFolder], name: str | None) -> RunRecord:
    """The newest that has this id or branch."""
    records = [record for folder in folders for record in runs_in(RunHistory(folder))]
    found = [record for record in records if record.answers_to(name)]
    if not found:
        hint = f" {name!r}{nearest(name, [each.began.id for each in records])}" if name else ""
        raise ConfigError(f"{folders[0].run_dir} has no run{hint}")
    return max(found, key=lambda record: record.began.at)

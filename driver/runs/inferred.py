"""All the runs of a folder: those with a record, and those that only their stages' journals show.

A record may have been lost, and a folder that an earlier release left has none. Such a run is put
together in memory from its journals, until it is next taken up and gets a record of its own.
"""

from driver.runs.history import RunHistory, StageJournal
from driver.runs.labels import JUDGE_SUFFIX
from driver.runs.record import RunRecord, read_record
from driver.store import lock, rows
from driver.store.delivery import read_delivery
from driver.store.run_rows import RunBegan, RunEnded, StageReached


def runs_in(history: RunHistory) -> list[RunRecord]:
    """The newest comes last. It reads every journal, so it blocks."""
    folder = history.folder
    stored = list(filter(None, (read_record(folder, file) for file in folder.run_records())))
    recorded = {label for run in stored for label in (*run.began.labels, *run.began.former_labels)}
    groups: dict[object, list[StageJournal]] = {}
    for journal in history.journals():
        is_a_stage = not journal.whole and not journal.label.endswith(JUDGE_SUFFIX)
        if is_a_stage and _began_at(journal) and journal.label not in recorded:
            groups.setdefault(_pipeline_of(journal), []).append(journal)
    # Nothing says whose a stage was that never had a round, so it goes with the latest run.
    unowned = groups.pop(None, [])
    latest = max(groups.values(), key=lambda group: max(map(_changed_at, group)), default=None)
    if latest:
        latest += unowned
    inferred = [_run_of(group, history) for group in (groups.values() or filter(None, [unowned]))]
    return sorted([*stored, *inferred], key=lambda run: run.began.at)


def labels_once_in(pipeline: str, history: RunHistory) -> list[str]:
    """Those of the stages whose journals name this pipeline."""
    labels = []
    for journal in history.journals():
        identities = [getattr(row, "identity", None) for row in journal.rows]
        if any(identity and identity.pipeline == pipeline for identity in identities):
            labels.append(history.stage_of(journal.label))
    return list(dict.fromkeys(labels))


def _run_of(journals: list[StageJournal], history: RunHistory) -> RunRecord:
    journals.sort(key=_began_at)
    last = max(journals, key=_changed_at)
    # A run goes no further than a stage that does not pass, so any other such stage was replaced.
    current = [each for each in journals if each is last or _has_passed(each)]
    run_id = _pipeline_of(journals[0]) or journals[0].label
    began = RunBegan(id=run_id, at=_changed_at(last), labels=[each.label for each in current])
    began.former_labels = [each.label for each in journals if each not in current]
    record = RunRecord(history.folder, began)
    record.is_running = any(claim.run == run_id for claim in lock.claims(history.folder))
    for end in filter(None, map(_end_of, current)):
        record.take(StageReached(end=end))
    if last.label in record.reached:
        record.take(record.with_its_cost(_end_after(last, record), history))
    return record


def _end_after(last: StageJournal, record: RunRecord) -> RunEnded:
    delivery = read_delivery(record.folder.delivery(record.began.id))
    outcome = record.reached[last.label].end.outcome
    end = RunEnded(outcome="passed" if outcome == "skipped" else outcome)
    end.changes, end.branch = delivery.changes, delivery.branch
    end.base, end.base_commit = delivery.base, delivery.base_commit
    is_undelivered = delivery.commits and not (delivery.branch or delivery.unchanged)
    if end.outcome == "passed" and last.state.checkpoint and is_undelivered:
        end.outcome, end.cause = "blocked", "branch"
        end.detail = "its branch was not delivered; run it again"
    return end


def _pipeline_of(journal: StageJournal) -> str | None:
    """Stages that were given in code have no name in common, and so each stands for itself."""
    identity = journal.state.identity
    return (identity.pipeline or journal.label) if identity else None


def _end_of(journal: StageJournal) -> rows.EndRow | None:
    if isinstance(journal.rows[-1], rows.NotNeededRow):
        return rows.EndRow(label=journal.label, outcome="skipped")
    return journal.state.end


def _has_passed(journal: StageJournal) -> bool:
    end = _end_of(journal)
    return end is not None and end.outcome in ("passed", "skipped")


def _began_at(journal: StageJournal) -> float:
    """Zero for plain turns, and for a stage that has not run since --fresh."""
    if isinstance(journal.rows[-1], rows.NotNeededRow):
        return journal.state.changed_at
    first = journal.state.start or journal.state.end
    return first.at if first else 0.0


def _changed_at(journal: StageJournal) -> float:
    return journal.state.end.at if journal.state.end else journal.state.changed_at

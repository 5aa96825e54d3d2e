"""Bringing what earlier releases stored up to today's rows. No other file knows their ways.

Only the user's pipeline can say which stage a stored round belongs to. So each stage is offered
here just before its journal is looked at, under the run's lock. A round that is shown to be that
stage's gets one `upgraded` row, so a crash leaves it either upgraded or untouched. One that cannot
be matched gets none, and is done again. In a folder that is only read, the row stays in memory.

- Release 0.1.0 kept one hash of all of a stage's fields. It is computed here exactly as it was
  then.
- Release 0.2.0 left out of its digests whatever it masked, such as the value of `ISSUE_KEY`.
"""

import functools
import hashlib
import inspect
import json
import os
import re
from pathlib import Path

from msgspec.structs import replace

from driver import secrets
from driver.checks import files
from driver.process.leftovers import remove
from driver.record.meta import Header, header_of
from driver.runs.history import RunHistory, StageJournal
from driver.runs.state import StageState
from driver.stages.identity import EARLIER_STAGE, Digester, Task, changed_fields, digest
from driver.stages.model import Check, Stage
from driver.stages.prepare import digest_checks
from driver.stages.prepared import PreparedStage
from driver.store.rows import CheckRow, EndRow, TurnRow, UpgradeRow, WorkRow

_EFFORT_FIELDS = {
    *("attempts", "repairs", "backoff_s", "max_wait_s", "max_cost_usd", "max_tokens", "max_time_s"),
    *("timeout_s", "stall_s", "tool_timeout_s", "run_dir"),
    *("track_changes", "confine", "hosts", "show"),  # which that release did not have
}
_SECRET_NAME = re.compile(r"(?i)KEY|TOKEN|SECRET|PASSW|CREDENTIAL")
_MOST_CHECKS = 100
_AS_MASKED = Digester(secrets.looks_like_a_secret, also_in_prompts=True)


class Upgrade:
    """Offer it the stages of one run, in order. Everything here blocks."""

    def __init__(self, history: RunHistory) -> None:
        self._history = history
        self._seen: list[StageJournal] = []
        self._masked_commands: dict[str, Task] = {}  # as release 0.2.0 saw them, by label

    def __call__(self, stage: PreparedStage, journal: StageJournal) -> None:
        state = journal.state
        if state.identity:
            row = self._from_digests(stage, journal, state.identity.task)
        else:
            row = self._from_a_hash(stage, journal)
        if row:
            journal.write_now(row)
        self._seen.append(journal)

    def _from_digests(
        self, stage: PreparedStage, journal: StageJournal, stored: Task
    ) -> UpgradeRow | None:
        assert journal.state.identity
        if not stage.asks_a_model:
            self._masked_commands[journal.label] = stage.task_by(_AS_MASKED)
        changed = set(changed_fields(stored, stage.identity.task))
        if not changed:
            return None
        excused = {EARLIER_STAGE} if self._follows_the_same_command(stage, stored) else set()
        if changed - excused:
            if set(changed_fields(stored, stage.task_by(_AS_MASKED))) - excused:
                return None
            if not self._had_the_same_values(stage):
                return None
        identity = replace(journal.state.identity, task=stage.identity.task)
        return UpgradeRow(label=journal.label, identity=identity)

    def _had_the_same_values(self, stage: PreparedStage) -> bool:
        """The digests cannot tell, but a turn's header has a fingerprint of all that it masked."""
        turns = [turn for each in self._history.family([stage.stage.label]) for turn in each.turns]
        headers = filter(None, map(self._header_of, turns[-1:]))
        fingerprints = [fingerprint for header in headers for fingerprint in header.secrets]
        credentials = Digester().left_out_of(stage.rungs, []).values
        fields = str([rung.model_dump() for rung in stage.rungs])
        prompts = str([(rung.message, rung.system_prompt) for rung in stage.rungs])
        in_doubt = [
            value
            for value in _AS_MASKED.left_out_of(stage.rungs, []).values
            if value and value in (prompts if value in credentials else fields)
        ]
        is_known = [secrets.mask_found(value, fingerprints) == secrets.MASK for value in in_doubt]
        return stage.asks_a_model and all(is_known)

    def _follows_the_same_command(self, stage: PreparedStage, stored: Task) -> bool:
        """Nothing shows what a command was given, so it runs again and its results decide."""
        for journal in self._seen:
            now, masked = journal.state.work, self._masked_commands.get(journal.label)
            if now is None or masked is None or now.name != stage.earlier:
                continue
            ends = [row for row in journal.rows if isinstance(row, EndRow) and row.identity]
            names = [
                row.work
                for row in ends
                if row.identity and not changed_fields(row.identity.task, masked)
            ]
            for then in (row for row in journal.rows if isinstance(row, WorkRow)):
                if then.name in names and digest(then.name) in stored.get(EARLIER_STAGE, ()):
                    same_files = now.span is None or now.span.after == now.span.before
                    same_files = same_files or now.span == then.span
                    return same_files and now.answer_sha256 == then.answer_sha256
        return False

    def _from_a_hash(self, stage: PreparedStage, journal: StageJournal) -> UpgradeRow | None:
        state = journal.state
        if not _hash_of(state) or not self._has_that_hash(stage, state):
            return None
        if not self._history.folder.is_read_only:
            self._take_over_overlays(stage)
        digest_checks(stage)
        before = state.start.files if state.start else {}
        return UpgradeRow(
            label=journal.label,
            identity=stage.identity,
            checks_kept=_checks_that_stand(stage, journal),
            # That release named an expected file by its whole path.
            files={name: before.get(str(stage.cwd / name)) for name in stage.files},
            released=self._taken_by_a_later_stage(stage, state),
        )

    def _has_that_hash(self, stage: PreparedStage, state: StageState) -> bool:
        """Here, or where its last turn ran. The hash also covered what the stage built on."""
        afters = [""]
        if stage.earlier:
            afters = [f"{_hash_of(each.state)} {stage.earlier}" for each in self._seen]
            # A judge built on a stream, and on the number of its check.
            afters += [f"{stage.earlier.split()[0]} {number}" for number in range(_MOST_CHECKS)]
        places = [None, self._move_since(stage, state)]
        hashes = (inputs_hash(stage.stage, after, moved) for after in afters for moved in places)
        return str(_hash_of(state)) in hashes

    def _move_since(self, stage: PreparedStage, state: StageState) -> tuple[Path, Path] | None:
        """None where the turn ran in another project, and not in this one before it was moved."""
        header = self._header_of(state.turns[-1]) if state.turns else None
        if header is None:
            return None
        cwd, run_dir = (Path(str(header.request.get(key))) for key in ("cwd", "run_dir"))
        layout = os.path.relpath(stage.cwd, self._history.folder.run_dir)
        if layout != os.path.relpath(cwd, run_dir) and os.path.exists(cwd):
            return None
        return stage.cwd, cwd

    def _take_over_overlays(self, stage: PreparedStage) -> None:
        """That release kept the trusted files under the numbers of their checks."""
        kept = self._history.folder.stage_files(stage.stage.label) / "overlays"
        for number, check in enumerate(stage.stage.check):
            for index, source in enumerate(check.overlay.values()):
                trusted, former = stage.overlays.trusted[source], kept / f"{number}-{index}"
                if former.exists() and source.is_relative_to(stage.cwd) and not trusted.exists():
                    trusted.take_from(former)
                    remove(former)
        stage.overlays.update([])

    def _taken_by_a_later_stage(self, stage: PreparedStage, state: StageState) -> list[str]:
        """That release did not note who removed a file, so any later turn gets the blame."""
        missing = [name for name in stage.files if files.why_gone(name, stage.cwd, state)]
        if state.accepted is None or not missing:
            return []
        busy = [turn.started_at or 0 for turn in self._history.turns() if turn.tool_calls]
        return missing if max(busy, default=0) > state.accepted.at else []

    def _header_of(self, turn: TurnRow) -> Header | None:
        return header_of(self._history.folder.run_dir / turn.stream.file)


def hash_of_a_job(stages: list[Stage]) -> str:
    """The `inputs_sha256` that release 0.1.0 put into a batch's row."""
    return functools.reduce(lambda after, stage: inputs_hash(stage, after), stages, "")


def inputs_hash(stage: Stage, after: str, moved: tuple[Path, Path] | None = None) -> str:
    """`after` stands for the stage before it. `moved` is a folder's path now, and back then."""
    asked = stage.model_dump(exclude=_EFFORT_FIELDS, exclude_defaults=True)
    holders = [asked, *asked.get("mcp_servers", {}).values(), *asked.get("fallback", ())]
    for holder in holders:
        holder.pop("headers", None)
        env = holder.get("env")
        if isinstance(env, dict):
            holder["env"] = {name: v for name, v in env.items() if not _SECRET_NAME.search(name)}
    written = json.dumps([asked, after], sort_keys=True, default=_describe)
    if moved:
        now, then = (json.dumps(str(path)).strip('"') for path in moved)
        written = written.replace(now, then)
    return hashlib.sha256(written.encode()).hexdigest()


def _hash_of(state: StageState) -> str | None:
    row = state.start or state.end
    return row.inputs_sha256 if row else None


def _checks_that_stand(stage: PreparedStage, journal: StageJournal) -> list[str]:
    """The hash covered the checks. Of an open round, only the judges' passes are worth keeping."""
    end = journal.state.end
    if end and not end.open:
        unsure = [each.digest for each in stage.checks if _has_bound_values(each.check)]
        return [digest for digest in stage.all_checks if digest not in unsure]
    passed, has_ended = 0, False
    for row in journal.rows:
        if isinstance(row, TurnRow) or (has_ended and isinstance(row, CheckRow)):
            passed, has_ended = 0, False  # a rerun began again at the first check
        has_ended |= isinstance(row, EndRow)
        passed += isinstance(row, CheckRow) and (row.name, row.verdict) == ("judge", "pass")
    return stage.paid_checks[:passed]


def _has_bound_values(check: Check) -> bool:
    """The hash covered a function's source, and not the values that were bound to it."""
    is_a_closure = bool(getattr(check.call, "__closure__", None))
    return is_a_closure or isinstance(check.call, functools.partial)


def _describe(value: object) -> str:
    if not callable(value):
        return str(value)
    function = getattr(value, "func", value)  # a partial
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return str(getattr(function, "__qualname__", type(function).__qualname__))

"""Noticing when a stage takes away a file that another stage passed with.

A rerun takes a missing expected file for lost work, and does the stage again. That would be wrong
where a later stage removed it on purpose, so such a file is *released* in its owner's journal.

The owner may belong to any run in the folder, as with a ladder of `run_stage` calls. One list names
all their files, so that a journal is only read when one of its files has changed. The list is a
shortcut, and is made again from the journals if it is missing. Everything here blocks.
"""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from driver.checks.files import time_and_size, why_gone
from driver.private_files import write_private
from driver.runs.history import RunHistory, StageJournal
from driver.shortage import unless_short
from driver.store import journal
from driver.store.rows import ReleaseRow


class _Expected(NamedTuple):
    label: str
    cwd: str
    name: str

    def stamp(self) -> tuple[int, int] | None:
        return time_and_size(os.path.join(self.cwd, self.name))


class FileWatch:
    """For a run that works in place."""

    def __init__(self, history: RunHistory) -> None:
        self._history = history
        self._list = history.folder.work / "expected-files.jsonl"
        self._stamps = {file: file.stamp() for file in self._listed()}

    def watch(self, owner: StageJournal, cwd: Path) -> None:
        """Call it when a stage has ended."""
        for file in _files_of(owner, str(cwd)):
            if file not in self._stamps:
                journal.append(self._list, file)
            self._stamps[file] = file.stamp()

    def forget(self, label: str) -> None:
        """Stops watching one stage's files."""
        self._stamps |= {file: None for file in self._stamps if file.label == label}

    def look_after(self, label: str) -> None:
        """Call it when this stage has run a turn or its checks."""
        self.forget(label)
        for file, stamp in self._stamps.items():
            # A file that was already gone was not taken by a stage.
            if stamp is None or file.stamp() == stamp:
                continue
            self._stamps[file] = file.stamp()
            owner = self._history.journal(file.label)
            is_expected = file in _files_of(owner, file.cwd)
            if is_expected and why_gone(file.name, Path(file.cwd), owner.state):
                owner.write_now(ReleaseRow(label=owner.label, files=[file.name], by=label))

    def _listed(self) -> list[_Expected]:
        with unless_short(OSError, ValueError):
            return msgspec.json.Decoder(_Expected).decode_lines(self._list.read_bytes())
        found = []
        for owner in self._history.journals():
            if owner.state.identity and not owner.whole and owner.state.checkpoint is None:
                found += _files_of(owner, owner.state.identity.place.cwd)
        write_private(self._list, msgspec.json.Encoder().encode_lines(found))
        return found


def _files_of(owner: StageJournal, cwd: str) -> list[_Expected]:
    state = owner.state
    names = state.accepted.files.keys() - state.released if state.accepted else ()
    return [_Expected(owner.label, cwd, name) for name in sorted(names)]

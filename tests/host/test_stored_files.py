"""The files of a run folder, in a host that is short of descriptors or that forks."""

import errno
import os
import threading
from pathlib import Path

import pytest

from driver.process import forks
from driver.record.meta import read_meta
from driver.runs.answers import stored_answer
from driver.store.delivery import read_delivery
from driver.store.folder import RunFolder, sha256_of
from driver.store.published import last_published
from driver.store.rows import WorkRow
from driver.store.sessions import remembered

READERS = {
    "claims": lambda folder: folder.claim_files(),
    "journals": lambda folder: folder.journal_names(),
    "digest": lambda folder: sha256_of(folder.run_dir / "file"),
    "meta": lambda folder: read_meta(folder.streams / "a.attempt1.jsonl").header,
    "answer": lambda folder: stored_answer(folder, WorkRow(label="a", answer="answer.json")),
    "delivery": lambda folder: read_delivery(folder.delivery("a")).commits,
    "published": lambda folder: last_published(folder, "b", "c").commit,
    "session": lambda folder: remembered(folder, "ref"),
}


@pytest.mark.parametrize("name", READERS)
def test_a_shortage_is_not_read_as_nothing_stored(name, tmp_path, monkeypatch):
    def short(*args, **options):
        raise OSError(errno.EMFILE, "Too many open files")

    folder = RunFolder(tmp_path)
    assert not READERS[name](folder)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Too many open files"):
        patch.setattr(os, "listdir", short)
        patch.setattr(Path, "open", short)
        READERS[name](folder)


def test_a_fork_that_comes_as_a_file_is_opened_does_not_keep_it(tmp_path):
    opened, codes = [], []

    def fork():
        if (pid := os.fork()) == 0:
            os._exit(os.path.samestat(os.fstat(opened[0].fileno()), os.stat(tmp_path / "lock")))
        codes.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    def open_it():
        opened.append((tmp_path / "lock").open("wb"))
        forker.start()
        forker.join(0.3)
        return opened[0]

    forker = threading.Thread(target=fork)
    with forks.closed_in_forks(open_it):
        forker.join()
    assert codes == [0]

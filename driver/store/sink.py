"""The files of one attempt. None is ever overwritten, and a full disk never fails the turn."""

import fcntl
import hashlib
import io
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import msgspec

from driver.private_files import private
from driver.process.forks import open_privately
from driver.record.meta import Header, Row
from driver.store.folder import RunFolder, Stem, safe_name
from engines.request import ConfigError

MAX_STDERR_BYTES = 16 * 1024 * 1024
_STDERR_END_BYTES = 64 * 1024


class _File:
    """Stops at the first failed write, so that what it holds is an exact prefix."""

    def __init__(self, path: Path) -> None:
        self.raw = open_privately(path, "x+b")
        self.path = path
        self.size = 0
        self.error: str | None = None

    def write(self, data: bytes) -> memoryview:
        """Returns the part that was kept."""
        view, done = memoryview(data), 0
        try:
            while done < len(view) and not self.error:
                done += self.raw.write(view[done:])
        except OSError as error:
            self.error = (
                f"{self.path.name} was kept up to byte {self.size + done}: {error.strerror}"
            )
        self.size += done
        return view[:done]

    def put_back(self) -> None:
        """An open file outlives its name, so one that was removed can be written out again."""
        if not os.path.lexists(self.path):
            self.raw.seek(0)
            with open(self.path, "xb", opener=private) as again:
                shutil.copyfileobj(self.raw, again)


class Sink:
    """Holds a lock on its `.meta` file, which tells others that the attempt is running."""

    def __init__(self, folder: RunFolder, stem: Stem, header: Header, message: bytes) -> None:
        self.path = folder.stream(stem)
        self.sha256 = hashlib.sha256()
        self.stderr_end = b""
        self._stderr_seen = 0
        with ExitStack() as undo:

            def create(path: Path, content: bytes = b"") -> _File:
                file = _File(path)
                undo.callback(path.unlink)
                undo.callback(file.raw.close)
                if content and file.raw.write(content) != len(content):
                    raise OSError(0, "No space left on device")
                return file

            self._dispatch = create(folder.dispatch(stem), message)
            self._meta = create(self.path.with_suffix(".meta"), _line(header))
            fcntl.flock(self._meta.raw, fcntl.LOCK_EX)
            self._stderr = create(self.path.with_suffix(".stderr"))
            self._stdout = create(self.path)
            self._journal_path = folder.journal(header.label)
            # It is opened now, so that the row needs no descriptor once the turn is paid for.
            self.journal = open_privately(self._journal_path, "a+b")
            undo.pop_all()
        self._files = (self._dispatch, self._meta, self._stderr, self._stdout)

    @property
    def size(self) -> int:
        """How many bytes of stdout were kept."""
        return self._stdout.size

    def stdout(self, chunk: bytes) -> None:
        """Appends to the stream, and to its hash."""
        self.sha256.update(self._stdout.write(chunk))

    def stderr(self, chunk: bytes) -> None:
        """Appends to the stderr file, up to its limit."""
        self._stderr.write(chunk[: max(0, MAX_STDERR_BYTES - self._stderr_seen)])
        self._stderr_seen += len(chunk)
        self.stderr_end = (self.stderr_end + chunk[-_STDERR_END_BYTES:])[-_STDERR_END_BYTES:]

    def note(self, row: Row) -> None:
        """Appends a row to the `.meta` file."""
        self._meta.write(_line(row))

    def end_stderr(self) -> None:
        """Past its limit, stderr keeps its start and its end."""
        over = self._stderr_seen - MAX_STDERR_BYTES
        if over > 0:
            if over > _STDERR_END_BYTES:
                self._stderr.write(f"\n[{over - _STDERR_END_BYTES} bytes not kept]\n".encode())
            self._stderr.write(self.stderr_end[-over:])

    def not_kept(self) -> str | None:
        """What was lost and why, if anything was."""
        errors = [file.error for file in (self._stdout, self._stderr, self._meta) if file.error]
        lost = self._stderr_seen - MAX_STDERR_BYTES - _STDERR_END_BYTES
        if lost > 0:
            errors.append(f"{lost} bytes from the middle of stderr were not kept")
        return "; ".join(errors) or None

    def put_back(self, folder: RunFolder) -> None:
        """For an agent that runs `git clean`, or worse, where the run folder is."""
        folder.create()
        for file in self._files:
            file.put_back()
        if not _is_at(self.journal, self._journal_path):
            self.journal.close()
            self.journal = open_privately(self._journal_path, "a+b")

    def close(self) -> None:
        """Closes the files, which tells others that the attempt is over."""
        for file in self._files:
            file.raw.close()
        self.journal.close()


def claim(folder: RunFolder, header: Header, message: bytes) -> Sink:
    """Takes `header.attempt`, or fills in the next free number where that is 0."""
    folder.create()
    pinned = bool(header.attempt or header.repair)
    while True:
        if not pinned:
            header.attempt = folder.next_attempt(header.label)
        elif not header.attempt:  # a repair of the latest attempt
            header.attempt = max(1, folder.next_attempt(header.label) - 1)
        stem = Stem(safe_name(header.label), header.attempt, header.repair)
        try:
            return Sink(folder, stem, header, message)
        except FileExistsError as error:
            raced = Path(error.filename) == folder.dispatch(stem)
            if pinned or not raced:
                raise ConfigError(f"{error.filename} exists, and is never overwritten") from None
        except OSError as error:
            raise folder.unwritable(error) from None


def is_running(stream: Path) -> bool:
    """Whether a driver, on any machine, still holds this attempt."""
    try:
        with stream.with_suffix(".meta").open("rb") as meta:
            fcntl.flock(meta, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _is_at(file: io.FileIO, path: Path) -> bool:
    try:
        return not file.closed and os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _line(row: Row) -> bytes:
    return msgspec.json.encode(row) + b"\n"

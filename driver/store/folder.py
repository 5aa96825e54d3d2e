"""The one place that makes the names inside `_driver/`."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

import platformdirs

from engines.request import ConfigError

_DISPATCH = ".dispatch.txt"
_PLAIN = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}")
_STEM = re.compile(r"(.+)\.attempt(\d+)(?:\.repair(\d+))?")


def safe_name(text: str) -> str:
    """Any text as a file name. Distinct texts stay distinct where a disk ignores case."""
    if _PLAIN.fullmatch(text) and not re.search(r"\.attempt\d|\.\.", text):
        return text
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:60] or "x"
    return f"{readable}~{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:12]}"


def default_run_dir(cwd: Path) -> Path:
    """Outside the project, where `git clean` cannot reach it."""
    resolved = cwd.resolve()
    digest = hashlib.sha256(os.fsencode(resolved)).hexdigest()[:12]
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", resolved.name)[:40]
    return platformdirs.user_state_path("turn-driver") / "runs" / f"{readable}-{digest}"


class Stem(NamedTuple):
    name: str  # a label, made safe
    attempt: int
    repair: int

    def __str__(self) -> str:
        return f"{self.name}.attempt{self.attempt}" + (f".repair{self.repair}" * bool(self.repair))


class RunFolder:
    def __init__(self, run_dir: Path) -> None:
        self.run_dir = run_dir
        self.root = run_dir / "_driver"
        self.streams = self.root / "streams"

    @property
    def lock(self) -> Path:
        return self.root / "lock"

    def create(self) -> None:
        if self.streams.is_dir():
            return
        try:
            self.run_dir.mkdir(parents=True, exist_ok=True)
            self.root.mkdir(0o700, exist_ok=True)
            write_private(self.root / ".gitignore", b"*\n")
            self.streams.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise self.unwritable(error) from None

    def unwritable(self, error: OSError) -> ConfigError:
        return ConfigError(f"cannot write the run folder {self.run_dir}: {error.strerror}")

    def journal(self, label: str) -> Path:
        return self.root / f"{safe_name(label)}.jsonl"

    def journals(self) -> list[Path]:
        return [self.root / name for name in _names(self.root) if name.endswith(".jsonl")]

    def dispatch(self, stem: Stem) -> Path:
        return self.root / f"{stem}{_DISPATCH}"

    def stream(self, stem: Stem) -> Path:
        return self.streams / f"{stem}.jsonl"

    def stems(self) -> list[Stem]:
        streams = (name[:-6] for name in _names(self.streams) if name.endswith(".jsonl"))
        found = filter(None, map(_STEM.fullmatch, streams))
        return [Stem(match[1], int(match[2]), int(match[3] or 0)) for match in found]

    def next_attempt(self, label: str) -> int:
        """A free number just past a taken one, found without listing a large folder."""
        name = safe_name(label)

        def taken(attempt: int) -> bool:
            stem = Stem(name, attempt, 0)
            files = (f"{self.root}/{stem}{_DISPATCH}", f"{self.streams}/{stem}.jsonl")
            return any(map(os.path.lexists, files))

        low, high = 0, 1
        while taken(high):
            low, high = high, high * 2
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if taken(middle) else (low, middle)
        return high

    def next_repair(self, label: str, attempt: int, repair: int) -> int:
        """A driver that died while it made a repair's files has used up that number."""
        while os.path.lexists(self.dispatch(Stem(safe_name(label), attempt, repair))):
            repair += 1
        return repair

    def stage_files(self, label: str) -> Path:
        return self.root / "stages" / safe_name(label)

    def job(self, job_id: str) -> "RunFolder":
        return RunFolder(self.run_dir / "jobs" / safe_name(job_id))

    def jobs(self) -> list["RunFolder"]:
        """The run folders of a batch's jobs; none if this is no batch folder."""
        names = _names(self.run_dir / "jobs") if self.brakes.exists() else []
        return [RunFolder(self.run_dir / "jobs" / name) for name in names]

    @property
    def brakes(self) -> Path:
        return self.root / "brakes.json"

    @property
    def results(self) -> Path:
        return self.run_dir / "results.jsonl"

    def relative(self, file: Path) -> str:
        return str(file).removeprefix(f"{self.run_dir}/")


def write_private(file: Path, data: bytes) -> None:
    """Replaces a file whole or not at all."""
    partial = file.with_name(f"{file.name}.{os.urandom(4).hex()}.part")
    try:
        with open(partial, "xb", opener=private) as opened:
            opened.write(data)
        partial.replace(file)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def private(path: str, flags: int) -> int:
    """An opener for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def dispatch_of(stream: Path) -> Path:
    return stream.parent.parent / f"{stream.stem}{_DISPATCH}"

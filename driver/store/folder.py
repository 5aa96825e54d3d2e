"""The one place that makes the names inside `_driver/`. CONTRACT.md shows the whole layout."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from driver.private_files import write_private
from driver.shortage import unless_short
from engines.request import ConfigError

_DISPATCH = ".dispatch.txt"
_PLAIN = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}")
_STREAM = re.compile(r"(.+)\.attempt(\d+)(?:\.repair(\d+))?\.jsonl")


def safe_name(text: str) -> str:
    """Any text as a file name. Distinct texts stay distinct where a disk ignores case."""
    if _PLAIN.fullmatch(text) and not re.search(r"\.attempt\d|\.\.", text):
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return f"{_readable(text)}~{digest[:12]}"


def starts_of_names(starts: Iterable[str]) -> tuple[str, ...]:
    """How the `safe_name` can begin of a text that begins with one of these."""
    return tuple(form for start in starts for form in (start, _readable(start)))


def _readable(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:60] or "x"


class Stem(NamedTuple):
    """What the names of one attempt's files begin with."""

    name: str  # a label, made safe
    attempt: int
    repair: int

    def __str__(self) -> str:
        repair = f".repair{self.repair}" if self.repair else ""
        return f"{self.name}.attempt{self.attempt}{repair}"


class RunFolder:
    """The paths in one run folder. Making one touches no file."""

    def __init__(self, run_dir: Path, *, read_only: bool = False) -> None:
        self.run_dir = run_dir
        self.root = run_dir / "_driver"
        self.streams = self.root / "streams"
        self.runs = self.root / "runs"  # one file for each run
        self.claims = self.root / "claims"  # one file for each run that is running
        self.lock = self.root / "lock"  # held while a claim is made
        self.kept = self.root / "kept"  # old bytes and stray commits, which `prune` spares
        self.work = self.root / "work"  # snapshots of the working folder, patches and deliveries
        self.users_files = self.work / "users-files"  # copies and layers of them during a turn
        self.checkouts = run_dir / "_checkouts"
        # Only a batch's folder has these: what its jobs share, their ids, and their rows.
        self.throttle = self.root / "brakes.json"
        self.job_list = self.root / "jobs.json"
        self.results = run_dir / "results.jsonl"
        self.is_read_only = read_only  # so new rows are only held in memory
        self.new_work = self.work  # where new snapshots and patches go

    @contextmanager
    def only_read(self) -> Iterator["RunFolder"]:
        """The same folder, for a look that takes snapshots and must leave nothing here."""
        with tempfile.TemporaryDirectory(prefix="turn-driver-look-") as scratch:
            folder = RunFolder(self.run_dir, read_only=True)
            folder.new_work = Path(scratch)
            yield folder

    @property
    def objects(self) -> Path:
        """The git objects of the snapshots, and of a branch's commits."""
        return self.new_work / "objects"

    @property
    def lfs_objects(self) -> Path:
        """The contents of their Git LFS files."""
        return self.new_work / "lfs"

    @property
    def own_work_folder(self) -> Path | None:
        """Where a batch's job works if nothing names a `cwd` for it. None if this is no job's."""
        return self.run_dir / "work" if self.run_dir.parent.name == "jobs" else None

    def checkout(self, pipeline: str) -> Path:
        """A pipeline's private checkout. It is outside `_driver/`, which no agent may write."""
        name = re.sub("[.~]", "-", safe_name(pipeline))  # build tools name projects after folders
        return self.checkouts / name

    def part_checkout(self, pipeline: str | None, label: str) -> Path:
        """The checkout of one part or candidate."""
        return self.checkout(f"{pipeline or ''}-{label}".lstrip("-"))

    def delivery(self, pipeline: str) -> Path:
        """What a pipeline last changed and delivered."""
        return self.work / "runs" / f"{safe_name(pipeline)}.json"

    def published(self, branch: str) -> Path:
        """What `publish` has done with a branch."""
        return self.root / "published" / f"{safe_name(branch)}.jsonl"

    def create(self) -> None:
        """Makes the folder if it is not there. Raises ConfigError."""
        if self.streams.is_dir():
            return
        try:
            self.run_dir.mkdir(parents=True, exist_ok=True)
            write_private(self.root / ".gitignore", b"*\n")
            self.streams.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise self.unwritable(error) from None

    def unwritable(self, error: OSError) -> ConfigError:
        """The refusal to raise for this error."""
        return ConfigError(f"cannot write the run folder {self.run_dir}: {error.strerror or error}")

    def journal(self, label: str) -> Path:
        """The journal of one label."""
        return self.root / f"{safe_name(label)}.jsonl"

    def journal_names(self) -> list[str]:
        """The file names of the journals that exist."""
        return [name for name in _names(self.root) if name.endswith(".jsonl")]

    def journals(self) -> list[Path]:
        """Their paths."""
        return [self.root / name for name in self.journal_names()]

    def claim_files(self) -> list[Path]:
        """Those of the drivers that run here, and of any that died."""
        return [self.claims / name for name in _names(self.claims)]

    def run_records(self) -> list[Path]:
        """The file of each run."""
        return [self.runs / name for name in _names(self.runs) if name.endswith(".jsonl")]

    def run_record(self, run_id: str) -> Path:
        """When one run last began, what it was, and how it ended."""
        return self.runs / f"{safe_name(run_id)}.jsonl"

    def dispatch(self, stem: Stem) -> Path:
        """An attempt's message."""
        return self.root / f"{stem}{_DISPATCH}"

    def stream(self, stem: Stem) -> Path:
        """An attempt's stdout."""
        return self.streams / f"{stem}.jsonl"

    def session(self, ref: str) -> Path:
        """What is remembered of one session."""
        return self.root / "sessions" / f"{safe_name(ref)}.json"

    def stage_files(self, label: str) -> Path:
        """The folder of a stage's answers, check outputs and overlays."""
        return self.root / "stages" / safe_name(label)

    def ignored_files(self, label: str) -> Path:
        """Those of a stage's expected files that git ignores, which no commit holds."""
        return self.stage_files(label) / "ignored"

    def stems(self) -> list[Stem]:
        """Every attempt that has a stream."""
        found = filter(None, map(_STREAM.fullmatch, _names(self.streams)))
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
            if taken(middle):
                low = middle
            else:
                high = middle
        return high

    def next_repair(self, label: str, attempt: int, repair: int) -> int:
        """A driver that died while it made a repair's files has used up that number."""
        while os.path.lexists(self.dispatch(Stem(safe_name(label), attempt, repair))):
            repair += 1
        return repair

    def for_branch(self, branch: str) -> "RunFolder":
        """The run folder of a branch whose stages are busy here for another branch."""
        return RunFolder(self.run_dir / "branches" / safe_name(branch))

    def with_its_branches(self) -> list["RunFolder"]:
        """This folder, and those."""
        branches = self.run_dir / "branches"
        return [self, *(RunFolder(branches / name) for name in _names(branches))]

    def job(self, job_id: str) -> "RunFolder":
        """The run folder of one job of this batch."""
        return RunFolder(self.run_dir / "jobs" / safe_name(job_id), read_only=self.is_read_only)

    def changed_at(self) -> float:
        """When a record here was last written, in epoch seconds."""
        times = [0.0]
        for file in (*self.journals(), self.streams, self.runs, self.results):
            with suppress(OSError):
                times.append(file.lstat().st_mtime)
        return max(times)

    def batch_records(self) -> list[Path]:
        """All that a batch keeps here. Its jobs' own working folders lie inside one of them."""
        return [self.root, self.run_dir / "jobs", self.results, self.results.with_suffix(".csv")]

    def records_of_its_batch(self) -> list[Path]:
        """Those of the batch that this is a job of. None if it is no job's."""
        batch = RunFolder(self.run_dir.parent.parent)
        return batch.batch_records() if self.own_work_folder and batch.throttle.exists() else []

    def jobs(self) -> list["RunFolder"]:
        """The run folders of a batch's jobs; none if this is no batch folder."""
        names = _names(self.run_dir / "jobs") if self.throttle.exists() else []
        jobs = self.run_dir / "jobs"
        return [RunFolder(jobs / name, read_only=self.is_read_only) for name in names]

    def relative(self, file: Path) -> str:
        """A path as rows hold it, so that they stay true when the folder moves."""
        return str(file).removeprefix(f"{self.run_dir}/")


def dispatch_of(stream: Path) -> Path:
    """The message file that goes with a stream."""
    return stream.parent.parent / f"{stream.stem}{_DISPATCH}"


def sha256_of(file: Path) -> str | None:
    """None if the file cannot be read."""
    with unless_short(OSError), file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
    return None


def _names(folder: Path) -> list[str]:
    with unless_short(OSError):
        return sorted(os.listdir(folder))
    return []

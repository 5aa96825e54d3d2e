"""A stage's expected files: were they written, and are they still there on a rerun?

After a pass, a file that is gone, or is back as it was before the stage, means that the work is
gone. That is not so if a later stage did it, which `stages/file_watch.py` notices.

A name with `*` or `?` is a pattern, which one written file satisfies.
"""

import glob
import os
import stat
from pathlib import Path

from driver.checks.finding import Finding
from driver.runs.state import StageState
from driver.store.folder import sha256_of
from driver.store.rows import FileState, StartRow

_CLOCK_SLACK_S = 0.02  # file times come from a coarser clock than ours


def names_of(files: list[Path], cwd: Path) -> list[str]:
    """The names that rows use: relative to `cwd` where they can be, so that they survive a move."""
    return [str(file.relative_to(cwd) if file.is_relative_to(cwd) else file) for file in files]


def states_of(names: list[str], cwd: Path) -> dict[str, FileState]:
    """Those of the files that exist. It reads them whole, so it blocks."""
    states = {}
    for name in names:
        seen = time_and_size(cwd / name)
        if seen:
            states[name] = FileState(*seen, sha256_of(cwd / name))
    return states


def present(names: list[str], cwd: Path) -> list[str]:
    """The files that these names and patterns find now."""
    found = [match for name in names for match in _matches(name, cwd)]
    return [name for name in dict.fromkeys(found) if time_and_size(cwd / name)]


def baseline(
    names: list[str], cwd: Path
) -> tuple[dict[str, tuple[int, int] | None], dict[str, str]]:
    """Each file's time and size, and its SHA-256, as a round's first row holds them."""
    states = states_of(present(names, cwd), cwd)
    times: dict[str, tuple[int, int] | None] = dict.fromkeys(names)
    times |= {name: (state.mtime_ns, state.size) for name, state in states.items()}
    return times, {name: state.sha256 for name, state in states.items() if state.sha256}


def written(name: str, cwd: Path, state: StageState) -> list[str]:
    """The files of this name or pattern that were written since the round began."""
    before = state.start.files if state.start else {}
    found = []
    for match in _matches(name, cwd):
        seen = time_and_size(cwd / match)
        is_new = name in before and match not in before
        if seen and (is_new or not _is_from_before(match, cwd, seen, state)):
            found.append(match)
    return found


def check_written(names: list[str], cwd: Path, state: StageState) -> Finding:
    """Whether each file was written since the round began."""
    passed = state.accepted
    accepted = {*passed.files, *passed.matches, *state.released} if passed else set()
    problems = []
    for name in names:
        if name in accepted or written(name, cwd, state):
            continue
        if present([name], cwd):
            problems.append(f"{name} is unchanged from before the stage")
        else:
            problems.append(f"{name} was not written")
    return Finding.of("expect_files", "; ".join(problems))


def why_gone(name: str, cwd: Path, state: StageState) -> str | None:
    """Why a file that the stage passed with no longer shows its work. None if it still does."""
    seen = time_and_size(cwd / name)
    if seen is None:
        return f"{name} is gone"
    passed = state.accepted.files.get(name) if state.accepted else None
    before = state.start.contents.get(name) if state.start else None
    if passed is None or before in (None, passed.sha256):
        return None
    if seen != (passed.mtime_ns, passed.size) and sha256_of(cwd / name) == before:
        return f"{name} is back as it was before the stage"
    return None


def _matches(name: str, cwd: Path) -> list[str]:
    if not {"*", "?"}.intersection(name) or os.path.isfile(cwd / name):
        return [name]
    pattern = name.replace("[", "[[]")  # as in `pages/[id]/`, brackets are part of a name
    found = glob.glob(pattern, root_dir=cwd, recursive=True)
    return sorted(match for match in found if "_driver/" not in match)


def _is_from_before(name: str, cwd: Path, seen: tuple[int, int], state: StageState) -> bool:
    start = state.start or StartRow(label="")
    if name not in start.files:  # it was added to the stage later
        return seen[0] < (start.at - _CLOCK_SLACK_S) * 1e9
    if seen == start.files[name]:
        return True
    # A copy of the folder has new times, which do not show that anything was written.
    copied = start.identity and state.identity and start.identity.place != state.identity.place
    return bool(copied) and name in start.contents and sha256_of(cwd / name) == start.contents[name]


def time_and_size(file: Path | str) -> tuple[int, int] | None:
    """None unless it is a regular file."""
    try:
        found = os.stat(file)
    except OSError:
        return None
    return (found.st_mtime_ns, found.st_size) if stat.S_ISREG(found.st_mode) else None

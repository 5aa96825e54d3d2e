"""Finding a copy of a CLI that meets its floor."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from driver.config import EngineRow, config_file, engines_dir, file_identity
from driver.errors import BelowFloor, EngineNotFound
from driver.process.capture import Captured
from driver.programs import answer_cache, trusted
from driver.programs.questions import FRESH_S, Question, ask
from engines.request import ConfigError

_VERSION = r"v?(\d+\.\d+(?:\.\d+)?(?:-[\w.-]+)?)(?:\+[\w.-]+)?"


class Copy(NamedTuple):
    """One copy of a CLI on this machine."""

    path: str
    version: str | None
    problem: str | None  # None if it can be used


@lru_cache(maxsize=64)
def meets(version: str, floor: str) -> bool:
    """Whatever follows a dash makes a pre-release, as it does on npm."""
    release, _, suffix = version.partition("-")
    return Version(release) > Version(floor) if suffix else Version(release) >= Version(floor)


def managed_path(name: str, row: EngineRow) -> Path:
    """Where `install` puts the program."""
    return engines_dir() / name / "node_modules" / ".bin" / row.program


def pinned(row: EngineRow) -> tuple[str, str] | None:
    """The path that the user chose, and where they chose it."""
    path = os.environ.get(row.path_variable or "")
    if row.path_variable and path:
        return os.path.abspath(os.path.expanduser(path)), row.path_variable
    return (row.path, f"`path` in {config_file()}") if row.path else None


async def inspect(path: str, row: EngineRow, env: Mapping[str, str]) -> Copy:
    """Asks a program for its version, and holds that against the floor."""

    def good_version_in(said: Captured) -> str | None:
        version = _version_in(said, row.program)
        return version if version and meets(version, row.floor) else None

    question = Question(
        argv=(path, "--version"),
        env=env,
        depends_on=(path, file_identity(path), trusted.trusted_path(), row.floor),
        kind=str,
        good_answer_in=good_version_in,
        on_disk_s=answer_cache.LONGEST_S if _is_installed_copy(path, row) else FRESH_S,
    )
    answer = await ask(question)
    if not isinstance(answer, Captured):
        return Copy(path, answer, None)
    if answer.stop:
        return Copy(path, None, f"did not tell its version (--version: {answer.stop.detail})")
    version = _version_in(answer, row.program)
    if version:
        return Copy(path, version, f"is version {version}")
    said = answer.output.strip()[-200:] or "nothing"
    return Copy(path, None, f"gave no version (--version exited {answer.code}, saying {said!r})")


async def search(name: str, row: EngineRow, env: Mapping[str, str]) -> list[Copy]:
    """Every copy that was tried, in order. Only the last can be usable."""
    copies = []
    for path in _candidates(name, row):
        copies.append(await inspect(path, row, env))
        if copies[-1].problem is None:
            break
    return copies


async def locate(name: str, row: EngineRow, env: Mapping[str, str]) -> Copy:
    """The first usable copy. Raises EngineNotFound or BelowFloor."""
    copies = await search(name, row, env)
    if not copies or copies[-1].problem:
        raise refusal(name, row, copies)
    return copies[-1]


def refusal(name: str, row: EngineRow, copies: list[Copy]) -> ConfigError:
    """The error for an engine none of whose copies can be used, with the cure."""
    mend = f"run `turn-driver install {name}`"
    chosen = pinned(row)
    if chosen:
        mend = f"point {chosen[1]} at a good copy, or remove it and {mend}"
    if not copies:
        searched = f"on PATH or in {engines_dir()}{trusted.passed_over(row.program)}"
        where = f"at {chosen[0]}" if chosen else searched
        return EngineNotFound(f"{row.program} was not found {where}. To mend it, {mend}.")
    found = "; ".join(f"{copy.path} {copy.problem}" for copy in copies)
    return BelowFloor(f"{found}. The floor is {row.floor}: {row.why}. To mend it, {mend}.")


def _candidates(name: str, row: EngineRow) -> Iterator[str]:
    chosen = pinned(row)
    if chosen:
        if os.path.isfile(chosen[0]):
            yield chosen[0]
        return
    seen = set()
    for path in (*trusted.trusted_copies(row.program), str(managed_path(name, row))):
        if os.access(path, os.X_OK) and os.path.isfile(path) and file_identity(path) not in seen:
            seen.add(file_identity(path))
            yield path


def _is_installed_copy(path: str, row: EngineRow) -> bool:
    """Whether an upgrade replaces this very file, as it does not replace a shim or a wrapper."""
    real = os.path.realpath(path)
    return f"/node_modules/{row.package}/" in real or f"/{row.program}/versions/" in real


def _version_in(said: Captured, program: str) -> str | None:
    """A warning may hold a version too, so only a line that is a version counts."""
    named = rf"(?:[\w-]*{re.escape(program)}[\w-]*(?: code| cli)?(?: version)?:? )?"
    found = re.findall(rf"(?im)^\s*{named}{_VERSION}(?: \(.*\))?\s*$", said.output)
    return str(found[-1]) if found and said.code == 0 else None

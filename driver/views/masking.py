"""Masking what a view shows of a stream. The stream on disk stays as the CLI wrote it.

Events are masked as they are read, so that no view can cut, wrap or escape a secret first.
"""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from driver.record.meta import Header, header_of
from driver.record.output import too_deep
from driver.record.replay import Playback
from driver.record.result import TurnResult
from driver.secrets import Fingerprint, Secrets, mask_found, own_secrets
from driver.store.folder import RunFolder, safe_name
from driver.workspace.secret_files import secrets_around
from engines.events import Event


def known_secrets(headers: Iterable[Header | None], *projects: Path) -> list[Fingerprint]:
    """What these turns knew, and what this process, their projects and any others hold now.

    A turn may have made a secret itself, and an older release read no `.env` file.
    """
    values, stored = own_secrets(), []
    for project in projects:
        values += _in_project(str(project))
    for header in headers:
        values += _in_project(_project_of(header))
        stored += header.secrets if header else []
    known = Secrets(values)
    salts = {fingerprint.salt for fingerprint in stored}
    repeated = {fingerprint for salt in salts for fingerprint in known.fingerprints(salt)}
    found = (set(stored) - repeated).union(known.fingerprints(salt=""))
    # A short secret may be a part of a longer one, which could then no longer be found.
    return sorted(found, key=lambda fingerprint: (-fingerprint.length, fingerprint))


def secrets_of_stage(folder: RunFolder, label: str) -> list[Fingerprint]:
    """Those of its own turns and of its parts', whose answers it may have taken over."""
    name = safe_name(label)
    stems = [stem for stem in folder.stems() if f"{stem.name}.".startswith(f"{name}.")]
    return known_secrets([header_of(folder.stream(stem)) for stem in stems] or [None])


class MaskedPlayback(Playback):
    """A playback whose events and record hold no known secret. With `raw` they are as stored."""

    def __init__(
        self,
        file: Path,
        chunks: Iterable[tuple[bytes, int | None]] | None = None,
        *,
        raw: bool = False,
    ) -> None:
        super().__init__(file, chunks)
        self.known = [] if raw else known_secrets([self.meta.header])

    def __iter__(self) -> Iterator[tuple[list[Event], int | None]]:
        for events, at_ms in super().__iter__():
            yield (list(map(self._masked, events)) if self.known else events), at_ms

    def finish(self) -> TurnResult:
        result = super().finish()
        result.text, result.output = self.mask(result.text), self.mask(result.output)
        result.stderr_tail = self.mask(result.stderr_tail)
        if result.fail:
            result.fail.detail = self.mask(result.fail.detail)
        return result

    def mask(self, value: Any) -> Any:
        """Any JSON value. One that is nested too deeply to be searched becomes None."""
        if not self.known:
            return value
        return None if too_deep(value) else mask_found(value, self.known)

    def _masked(self, event: Event) -> Event:
        fields = asdict(event)
        texts = [name for name, value in fields.items() if type(value) in (str, dict, list)]
        return replace(event, **{name: self.mask(fields[name]) for name in texts})


def _project_of(header: Header | None) -> str:
    """A stream that was saved elsewhere names none, and is most likely of the current folder."""
    if header and header.view:
        return header.view.at
    return (header and header.cwd) or os.getcwd()


@lru_cache(maxsize=16)
def _in_project(folder: str) -> tuple[str, ...]:
    return secrets_around(Path(folder)).values

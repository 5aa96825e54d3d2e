"""Working out the command that opens a turn's session in its vendor's interactive CLI."""

import os
from pathlib import Path

from msgspec import Struct

from driver.config import adapter_of, row_of
from driver.process.steps import after_steps
from driver.programs.environment import cli_home, without_credentials
from driver.programs.locate import locate
from driver.record.meta import Header, Meta, read_meta
from driver.record.replay import replay
from driver.store import journal, lock, rows
from driver.store.folder import RunFolder
from driver.store.sink import is_running
from engines.request import ConfigError


class Attachment(Struct, kw_only=True):
    """The command, and where to run it."""

    session_ref: str
    argv: list[str]
    cwd: Path
    variables: dict[str, str]  # to add to the person's own environment
    notes: list[str]


async def attachment_for(stream: Path) -> Attachment:
    """Raises ConfigError for a turn that has no session, or whose session is in use."""
    folder, meta = RunFolder(stream.parents[2]), read_meta(stream)
    header = meta.header
    result = replay(stream) if header and stream.is_file() else None
    if header is None or result is None or result.session_ref is None:
        raise ConfigError(f"{stream.stem} has no session to open")
    ref = result.session_ref
    _refuse_a_running_session(folder, ref)
    if ref.startswith("-"):
        raise ConfigError(f"{ref!r} is no session id")
    row = row_of(header.engine)
    engine = adapter_of(row)
    copy = await locate(header.engine, row, without_credentials(engine.account, {}))
    cwd, notes = _folder_of(header, meta, folder)
    is_gone = bool(notes)
    if header.request.get("confine"):
        notes.append("the turn was confined, and this session is not")
    if header.request.get("base_url"):
        notes.append("the turn went to a gateway, and this session uses your own set-up")
    effort = row.efforts.get(header.request.get("effort") or "")
    # The session knows the checkout by the user's own path, so it must find the checkout there.
    view = header.view if header.view and header.view.is_mounted and not is_gone else None
    seen = view.seen(cwd) if view else cwd
    argv = [copy.path, *engine.attach_args(ref, header.model or result.model_wire, effort, seen)]
    argv = after_steps(view.steps(), seen, argv) if view else argv
    moved = Path(header.cli_home) != cli_home(engine.account, os.environ)
    variables = {engine.account.home_variable: header.cli_home} if moved else {}
    return Attachment(session_ref=ref, argv=argv, cwd=cwd, variables=variables, notes=notes)


def _refuse_a_running_session(folder: RunFolder, ref: str) -> None:
    """Two processes must not write to one session. A stage that runs may resume it at any time."""
    for stream in filter(is_running, journal.streams_without_row(folder)):
        header = read_meta(stream).header
        if ref in (header and header.request.get("resume"), replay(stream).session_ref):
            raise ConfigError(
                f"session {ref} is running; follow it with `turn-driver show -f`, or stop it"
            )
    if lock.claims(folder):
        raise ConfigError(
            f"the run in {folder.run_dir} is still running, and may resume session {ref}"
        )


def _folder_of(header: Header, meta: Meta, folder: RunFolder) -> tuple[Path, list[str]]:
    """Where it worked or, if that is gone, the nearest thing to it."""
    given = header.cwd or (meta.tracking.cwd if meta.tracking else header.request.get("cwd"))
    if given and os.path.isabs(given) and os.path.isdir(given):
        return Path(given), []
    stored = journal.read(folder.journal(header.label)).rows
    stages = [
        row.identity.place for row in stored if isinstance(row, rows.StartRow) and row.identity
    ]
    nearby = [folder.run_dir / meta.tracking.cwd_from_run] if meta.tracking else []
    nearby += [Path(place.cwd) for place in stages[-1:]]
    cwd = next((Path(os.path.realpath(path)) for path in nearby if path.is_dir()), Path.cwd())
    return cwd, [f"its folder {given or ''} is gone or unknown, so it opens in {cwd}"]

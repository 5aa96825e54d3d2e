"""Codex's rollout files have what its stdout lacks: one turn's own tokens, and error classes.

There is one file for each thread, and a resumed turn appends to it. So a turn's rows are those
written since its spawn.
"""

import re
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from engines.codex.failures import ERROR_CLASSES
from engines.codex.reader import tokens_of
from engines.contract import Facts, SideFiles
from engines.events import FailKind, Tokens, Window
from engines.fields import Json, amount, mapping, string, word

_TURNED_AWAY = r"_exceeded|overloaded|unauthorized|http_connection_failed|internal_server_error"
_SANDBOXED_TOOLS = ("exec_command", "apply_patch", "shell")
_WINDOW_NAMES: dict[float, str] = {5 * 60: "five_hour", 7 * 24 * 60: "seven_day"}
_WANTED = ("token_usage_record", "task_complete", "resets_at", "spawn_agent", *_SANDBOXED_TOOLS)


class _Thread(Struct):
    tokens_by_turn: dict[str | None, Tokens] = {}
    fail: FailKind | None = None
    resets_at: float | None = None
    quota: tuple[Window, ...] = ()
    turned_away: bool = False
    delegated: bool = False  # in any of its turns
    needed_sandbox: bool = False

    @property
    def tokens(self) -> Tokens:
        return sum(self.tokens_by_turn.values(), Tokens())


def facts(thread_id: str, started_at: float, files: SideFiles) -> Facts:
    """What the thread, and the threads that it started, did since `started_at`."""
    paths = files.find(f"sessions/*/*/*/rollout-*{thread_id}.jsonl")
    if not paths:
        return Facts()
    own = _read(paths[0], started_at, files)
    threads = [own]
    if own.delegated:
        children = _descendants(thread_id, started_at, files)
        threads += [_read(child, started_at, files) for child in children]
    # Zero is a fact only for a turn that the server turned away: a broken reply has no count.
    counted = bool(own.tokens_by_turn) or own.turned_away
    return Facts(
        tokens=sum((thread.tokens for thread in threads), Tokens()) if counted else None,
        fail=own.fail,
        resets_at=own.resets_at,
        quota=own.quota,
        needed_sandbox=any(thread.needed_sandbox for thread in threads),
    )


def _read(path: Path, started_at: float, files: SideFiles) -> _Thread:
    thread = _Thread()
    for row in files.rows(path, *_WANTED):
        payload = mapping(row.get("payload"))
        call = f"{payload.get('name')} {payload.get('input')}"
        if "spawn_agent" in call:
            thread.delegated = True
        if not _written_since(row, started_at):
            continue
        tokens = tokens_of(mapping(payload.get("turn_token_usage")))
        if tokens:
            thread.tokens_by_turn[word(payload.get("turn_id"))] = tokens
        elif payload.get("type") == "task_complete":
            error_class = mapping(payload.get("error")).get("codex_error_info")
            thread.fail = ERROR_CLASSES.get(word(error_class) or "")
            thread.turned_away = bool(re.search(_TURNED_AWAY, str(error_class)))
        elif "rate_limits" in payload:
            thread.resets_at = latest_reset(mapping(payload["rate_limits"]))
            thread.quota = _windows_in(mapping(payload["rate_limits"])) or thread.quota
        elif re.search(rf"\b({'|'.join(_SANDBOXED_TOOLS)})(_command)?\b", call):
            thread.needed_sandbox = True
    return thread


def _written_since(row: Json, started_at: float) -> bool:
    try:
        return datetime.fromisoformat(string(row.get("timestamp")) or "").timestamp() >= started_at
    except ValueError:
        return False


def latest_reset(limits: Json) -> float | None:
    """Work can go on once every window that is full has reset."""
    windows = [mapping(limits.get(name)) for name in ("primary", "secondary")]
    full = [window for window in windows if (amount(window.get("used_percent")) or 0) >= 100]
    resets = [amount(window.get("resets_at")) for window in full]
    return max(filter(None, resets), default=None)


def _windows_in(limits: Json) -> tuple[Window, ...]:
    """The usual two get the names that Claude Code has for them."""
    windows = []
    for key in ("primary", "secondary"):
        window = mapping(limits.get(key))
        percent, minutes = amount(window.get("used_percent")), amount(window.get("window_minutes"))
        if percent is not None:
            name = _WINDOW_NAMES.get(minutes or 0, key)
            windows.append(Window(name, round(percent / 100, 6), amount(window.get("resets_at"))))
    return tuple(windows)


def _descendants(thread_id: str, started_at: float, files: SideFiles) -> list[Path]:
    children: dict[str | None, list[tuple[str | None, Path]]] = {}
    for path in files.find("sessions/*/*/*/rollout-*.jsonl", changed_since=started_at):
        first_row = next(files.rows(path, ""), {})
        head = mapping(first_row.get("payload"))
        child = (word(head.get("id")), path)
        children.setdefault(word(head.get("parent_thread_id")), []).append(child)
    found = children.pop(thread_id, [])
    for child_id, _ in found:  # grows as it is walked
        if child_id:
            found += children.pop(child_id, [])
    return [path for _, path in found]

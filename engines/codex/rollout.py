"""Codex's rollout files have what its stdout lacks: one turn's own tokens, and error codes."""

import re
from datetime import datetime
from pathlib import Path

from engines.codex.reader import tokens_of
from engines.contract import Facts, SideFiles
from engines.events import FailKind, Tokens
from engines.fields import Json, amount, mapping, string, word

_ERRORS = {
    "rate_limit_exceeded": FailKind.RATE_LIMITED,
    "server_overloaded": FailKind.OVERLOADED,
    "context_window_exceeded": FailKind.CONTEXT_OVERFLOW,
    "cyber_policy": FailKind.REFUSED,
    "invalid_prompt": FailKind.REFUSED,
    "internal_server_error": FailKind.API_ERROR,
    # `usage_limit_exceeded` is absent: it also stands for an empty account, and the words differ.
}
_REJECTED = r"_exceeded|overloaded|unauthorized|http_connection_failed|internal_server_error"
_WANTED = ("token_usage_record", "task_complete", "resets_at", "spawn_agent")


def facts(thread: str, started_at: float, files: SideFiles) -> Facts:
    paths = files.find(f"sessions/*/*/*/rollout-*{thread}.jsonl")
    if not paths:
        return Facts()
    own, delegated = _read(paths[0], started_at, files)
    tokens = own.tokens
    if delegated and tokens is not None:
        for child in _descendants(thread, started_at, files):
            tokens += _read(child, started_at, files)[0].tokens or Tokens()
    return Facts(tokens, own.fail, own.resets_at)


def _read(path: Path, started_at: float, files: SideFiles) -> tuple[Facts, bool]:
    """One thread's facts since the spawn, and whether it ever started a child thread."""
    by_turn: dict[str | None, Tokens] = {}
    fail, resets_at, delegated, rejected = None, None, False, False
    for row in files.rows(path, *_WANTED):
        payload = mapping(row.get("payload"))
        delegated |= "spawn_agent" in f"{payload.get('name')} {payload.get('input')}"
        if not _written_since(row, started_at):
            continue
        if tokens := tokens_of(mapping(payload.get("turn_token_usage"))):
            by_turn[word(payload.get("turn_id"))] = tokens
        elif payload.get("type") == "task_complete":
            code = mapping(payload.get("error")).get("codex_error_info")
            fail, rejected = _ERRORS.get(word(code) or ""), bool(re.search(_REJECTED, str(code)))
        elif "rate_limits" in payload:
            resets_at = _latest_reset(mapping(payload["rate_limits"]))
    # Zero is a fact only for a turn that the server turned away: a broken reply has no count.
    known = by_turn or rejected
    return Facts(sum(by_turn.values(), Tokens()) if known else None, fail, resets_at), delegated


def _written_since(row: Json, started_at: float) -> bool:
    try:
        return datetime.fromisoformat(string(row.get("timestamp")) or "").timestamp() >= started_at
    except ValueError:
        return False


def _latest_reset(limits: Json) -> float | None:
    windows = (mapping(limits.get(name)) for name in ("primary", "secondary"))
    full = (w for w in windows if (amount(w.get("used_percent")) or 0) >= 100)
    return max(filter(None, (amount(window.get("resets_at")) for window in full)), default=None)


def _descendants(thread: str, started_at: float, files: SideFiles) -> list[Path]:
    children: dict[str | None, list[tuple[str | None, Path]]] = {}
    for path in files.find("sessions/*/*/*/rollout-*.jsonl", changed_since=started_at):
        head = mapping(next(files.rows(path, ""), {}).get("payload"))
        child = (word(head.get("id")), path)
        children.setdefault(word(head.get("parent_thread_id")), []).append(child)
    found = children.pop(thread, [])
    for child_id, _ in found:  # grows as it is walked
        found += children.pop(child_id, []) if child_id else []
    return [path for _, path in found]

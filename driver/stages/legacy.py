"""Recognising a stage in the journal of release 0.1.0, which kept one hash of all its fields.

The hash is computed here exactly as that release did, and must never change. A stage that is
recognised gets a row with its identity, and is judged by that from then on.
"""

import functools
import hashlib
import inspect
import json
import os
import re
from pathlib import Path

from driver.record.meta import Header, rows_of
from driver.stages.model import Check, Stage
from driver.store.folder import RunFolder

_EFFORT_FIELDS = {
    *("attempts", "repairs", "backoff_s", "max_wait_s", "max_cost_usd", "max_tokens", "max_time_s"),
    *("timeout_s", "stall_s", "tool_timeout_s", "run_dir"),
    *("track_changes", "confine", "hosts", "show"),  # which that release did not have
}
_SECRET_NAME = re.compile(r"(?i)KEY|TOKEN|SECRET|PASSW|CREDENTIAL")


def inputs_hash(stage: Stage, after: str, moved: tuple[Path, Path] | None = None) -> str:
    """`after` stands for the stage before it. `moved` is a folder's path now, and back then."""
    asked = stage.model_dump(exclude=_EFFORT_FIELDS, exclude_defaults=True)
    holders = [asked, *asked.get("mcp_servers", {}).values(), *asked.get("fallback", ())]
    for holder in holders:
        holder.pop("headers", None)
        env = holder.get("env")
        if isinstance(env, dict):
            holder["env"] = {name: v for name, v in env.items() if not _SECRET_NAME.search(name)}
    written = json.dumps([asked, after], sort_keys=True, default=_describe)
    if moved:
        now, then = (json.dumps(str(path)).strip('"') for path in moved)
        written = written.replace(now, then)
    return hashlib.sha256(written.encode()).hexdigest()


def is_same_stage(stage: Stage, after: str, stored: str, folder: RunFolder, stream: str) -> bool:
    """Whether `stored` is this stage's hash, here or where the turn with this stream ran."""
    if inputs_hash(stage, after) == stored:
        return True
    header = next(rows_of(folder.run_dir / stream), None) if stream else None
    if not isinstance(header, Header) or stage.cwd is None:
        return False
    old_cwd, old_run_dir = (Path(str(header.request.get(key))) for key in ("cwd", "run_dir"))
    layout = os.path.relpath(stage.cwd, folder.run_dir)
    if layout != os.path.relpath(old_cwd, old_run_dir) and os.path.exists(old_cwd):
        return False  # another project, and not the same one moved
    return inputs_hash(stage, after, moved=(stage.cwd, old_cwd)) == stored


def hash_misses_part_of(check: Check) -> bool:
    """The hash covered a function's source, and not the values that were bound to it."""
    return isinstance(check.call, functools.partial) or bool(
        getattr(check.call, "__closure__", None)
    )


def _describe(value: object) -> str:
    if not callable(value):
        return str(value)
    function = getattr(value, "func", value)  # a partial
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return str(getattr(function, "__qualname__", type(function).__qualname__))

"""What a stage *is*, which decides whether an earlier run's work still counts.

A stage has three parts, and a change to each costs something different:

| Part                                    | A change costs                              |
|-----------------------------------------|---------------------------------------------|
| The task: what the agent is asked       | New turns, for this stage and those after   |
| The checks                              | Running the changed check on the old answer |
| The effort: timers, attempts, budgets   | Nothing                                     |

Secrets, the label and the folder's path are no part of any. Each field of the task has a digest of
its own, so that a stage that is redone can say why.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from driver import secrets
from driver.checks.function import describe_function
from driver.stages.model import Check, Stage, rungs_of
from driver.stages.parts import candidates_of
from driver.store.folder import RunFolder
from driver.store.places import folder_id
from driver.store.rows import Place
from driver.turn.recorded import given_secrets
from engines.request import TurnRequest, name_of_tool

EARLIER_STAGE = "the stage before it"
_NO_PART_OF_THE_TASK = {
    *("label", "cwd", "run_dir", "attempt", "repair"),
    *("timeout_s", "stall_s", "tool_timeout_s", "max_cost_usd", "track_changes"),
    *("hosts", "show"),
}
_COMMAND_FIELDS = {"env", "access", "confine", "add_dirs", "protect", "hide", EARLIER_STAGE}
_TASK_FIELDS = set(TurnRequest.model_fields) - _NO_PART_OF_THE_TASK


def task_of_stage(stage: Stage, earlier: str) -> dict[str, list[str]]:
    """As `task_of`, for a stage of any kind.

    A stage with parts counts their checks too. That costs nothing, since each part is kept or
    checked again by its own identity.
    """
    rungs = rungs_of(stage)
    task = task_of(rungs, earlier)
    more: dict[str, object] = {}
    if stage.command:
        task = {name: value for name, value in task.items() if name in _COMMAND_FIELDS}
        more["command"] = _without_secret_arguments(stage.command)
    if stage.for_each is not None:
        more["for_each"] = stage.for_each
    if stage.has_parts:
        checks = [*stage.check, *stage.merged_check]
        more["checks"] = [check_digest(check, stage, list(check.overlay)) for check in checks]
        more["expectations"] = [stage.expect_files, stage.expect_changes, stage.approve]
        more["choose"] = stage.choose
    known = secrets_of(rungs, [])
    task |= {name: _digests(value, stage.cwd or Path(), known) for name, value in more.items()}
    for number, candidate in enumerate(candidates_of(stage), 1):
        for name, value in task_of(rungs_of(candidate), "").items():
            task[f"best_of {number}: {name}"] = value
    return task


def task_of(rungs: list[TurnRequest], earlier: str) -> dict[str, list[str]]:
    """The digests of each field. `earlier` names the answer that this stage builds on.

    A field has a digest as it is written, and one with `cwd` and our secrets taken out. So a path
    that moved with the project is no change, and nor is one that stayed where it was.
    """
    fields, *fallbacks = map(_asked_in, rungs)
    # Only what a fallback changes, so that an edit to the stage's message is not blamed on it.
    changes = [_differences(fields, fallback) for fallback in fallbacks]
    if changes:
        fields["fallback"] = changes
    if earlier:
        fields[EARLIER_STAGE] = earlier
    cwd = rungs[0].cwd or Path()
    known = secrets_of(rungs, [])
    return {name: _digests(value, cwd, known) for name, value in fields.items()}


def changed_fields(before: dict[str, list[str]], now: dict[str, list[str]]) -> list[str]:
    """The fields of the task that differ."""
    # Stored runs have a digest of `confine`, but to turn it on or off is no reason to pay again.
    names = [name for name in {**now, **before} if not name.endswith("confine")]
    return [name for name in names if set(before.get(name, ())).isdisjoint(now.get(name, ()))]


def check_digest(check: Check, stage: Stage, overlay: list[str]) -> str:
    """`overlay` holds the digests of the trusted files that the check lays over its copy."""
    cwd = stage.cwd or Path()
    fields = check.model_dump(exclude={"timeout_s", "call", "overlay"}, exclude_defaults=True)
    _drop_secret_variables(fields)
    if check.overlay:
        fields["overlay"] = dict(zip(check.overlay, overlay, strict=True))
    if check.call:
        fields["call"] = describe_function(check.call)
    return digest(_portable(fields, cwd, secrets_of([stage], [check])))


def place_of(cwd: Path, folder: RunFolder) -> Place:
    """Where a stage is about to work."""
    return Place(str(cwd), folder_id(cwd), str(folder.run_dir), folder_id(folder.root))


def secrets_of(rungs: list[TurnRequest], checks: list[Check]) -> secrets.Secrets:
    """Those that a stage is given. Its digests depend on them, so no file's secrets are here."""
    values = secrets.own_secrets()
    for rung in rungs:
        values += given_secrets(rung, rung.env)
    for check in checks:
        values += secrets.secrets_in(check.env)
        values += secrets.secrets_in_arguments(check.command or ())
    return secrets.Secrets(values)


def digest(value: object) -> str:
    """A short name for any JSON value."""
    written = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(written.encode()).hexdigest()[:16]


def _digests(value: object, cwd: Path, known: secrets.Secrets) -> list[str]:
    return sorted({digest(value), digest(_portable(value, cwd, known))})


def _asked_in(rung: TurnRequest) -> dict[str, Any]:
    # Defaults are left out, so that a field added by a later release reruns nothing.
    fields = rung.model_dump(include=_TASK_FIELDS, exclude_defaults=True)
    _drop_secret_variables(fields)
    if not rung.confine:
        fields.pop("confine", None)
    if rung.tools:  # by what the agent sees of them; their code is like any file that it reads
        fields["tools"] = list(map(name_of_tool, rung.tools))
    if rung.extra_args:
        fields["extra_args"] = _without_secret_arguments(rung.extra_args)
    for server in fields.get("mcp_servers", {}).values():
        server.pop("headers", None)
        server.pop("startup_timeout_s", None)
        _drop_secret_variables(server)
        server["args"] = _without_secret_arguments([server.pop("url", ""), *server.get("args", ())])
    return fields


def _drop_secret_variables(fields: dict[str, Any]) -> None:
    given: dict[str, str] = fields.pop("env", {})
    names = [name for name, value in given.items() if not secrets.is_secret(name, value)]
    if names:
        values = _without_secret_arguments([given[name] for name in names])
        fields["env"] = dict(zip(names, values, strict=True))


def _without_secret_arguments(args: list[str]) -> list[str]:
    found = secrets.Secrets(secrets.secrets_in_arguments(args))
    return [found.mask(arg) for arg in args]


def _differences(own: dict[str, Any], fallback: dict[str, Any]) -> dict[str, Any]:
    names = own.keys() | fallback.keys()
    return {name: fallback.get(name) for name in names if fallback.get(name) != own.get(name)}


def _portable(value: Any, cwd: Path, known: secrets.Secrets) -> Any:
    if isinstance(value, dict):
        return {key: _portable(item, cwd, known) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_portable(item, cwd, known) for item in value]
    if isinstance(value, Path):
        return os.path.relpath(cwd / value, cwd)
    if isinstance(value, str):
        return known.mask(value.replace(str(cwd), "${cwd}") if cwd.name else value)
    return value

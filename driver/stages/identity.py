"""What a stage *is*, which decides whether an earlier run's work still counts.

A stage has three parts, and a change to each costs something different:

| Part                                    | A change costs                              |
|-----------------------------------------|---------------------------------------------|
| The task: what the agent is asked       | New turns, for this stage and those after   |
| The checks                              | Running the changed check on the old answer |
| The effort: timers, attempts, budgets   | Nothing                                     |

The label and the folder's path are no part of any. Nor are the credentials among its variables and
arguments, which change without changing the work. That is far less than what output is masked for:
to mask a harmless value costs little, but to overlook a change would pass an old answer as new.

Each field of the task has a digest of its own, so that a stage that is redone can say why. Stored
runs hold these digests, so a change to how one is made needs a step in `pipeline/upgrade.py`.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from driver import secrets
from driver.secrets.credentials import is_credential
from driver.stages.model import Check, Stage
from engines.fields import Json
from engines.request import TurnRequest, name_of_tool
from engines.traits import Trait, fields_with

EARLIER_STAGE = "the stage before it"
Task = dict[str, list[str]]  # the digests of each field

_PROMPTS = ("message", "system_prompt")


class Digester(NamedTuple):
    """Makes the digests, leaving out the values that `is_left_out` picks by name and value."""

    is_left_out: Callable[[str, str], bool] = is_credential
    also_in_prompts: bool = False

    def task_of(self, rungs: list[TurnRequest], earlier: str) -> Task:
        """`earlier` names the answer that this stage builds on."""
        fields, *fallbacks = map(self._asked_in, rungs)
        # Only what a fallback changes, so that an edit to the stage's message is not blamed on it.
        changes = [_differences(fields, fallback) for fallback in fallbacks]
        if changes:
            fields["fallback"] = changes
        if earlier:
            fields[EARLIER_STAGE] = earlier
        return self.of_fields(fields, rungs)

    def of_fields(self, fields: Mapping[str, object], rungs: list[TurnRequest]) -> Task:
        """A field has a digest as it is written, and one with `cwd` and credentials taken out.

        So a path that moved with the project is no change, and nor is one that stayed where it was.
        """
        cwd, known = rungs[0].cwd or Path(), self.left_out_of(rungs, [])
        return {
            name: sorted({digest(value), digest(self._portable(value, cwd, known, name))})
            for name, value in fields.items()
        }

    def of_check(self, check: Check, stage: Stage, more: Json) -> str:
        """`more` stands for what its fields only point to, such as a function's code."""
        fields = check.model_dump(exclude={"timeout_s", "call", "overlay"}, exclude_defaults=True)
        self._drop_variables(fields)
        known = self.left_out_of([stage], [check])
        return digest(self._portable(fields | more, stage.cwd or Path(), known))

    def arguments(self, args: list[str]) -> list[str]:
        """The same arguments, with a mask for each value that is left out."""
        found = secrets.Secrets(secrets.secrets_in_arguments(args, self.is_left_out))
        return [found.mask(arg) for arg in args]

    def left_out_of(self, rungs: list[TurnRequest], checks: list[Check]) -> secrets.Secrets:
        """The values that it leaves out of such a stage, wherever they stand."""
        values = secrets.secrets_in(os.environ, self.is_left_out)
        for env in [rung.env for rung in rungs] + [check.env for check in checks]:
            values += secrets.secrets_in(env, self.is_left_out)
        arguments = [check.command or [] for check in checks]
        for rung in rungs:
            arguments.append(rung.extra_args)
            for server in rung.mcp_servers.values():
                values += [*server.env.values(), *server.headers.values()]
                arguments.append([*server.args, server.url or ""])
        for args in arguments:
            values += secrets.secrets_in_arguments(args, self.is_left_out)
        return secrets.Secrets(values)

    def _asked_in(self, rung: TurnRequest) -> Json:
        # Defaults are left out, so that a field added by a later release reruns nothing.
        asked = set(TurnRequest.model_fields) - set(fields_with(TurnRequest, Trait.NOT_ASKED))
        fields = rung.model_dump(include=asked, exclude_defaults=True)
        self._drop_variables(fields)
        if not rung.confine:
            fields.pop("confine", None)
        if rung.tools:  # by what the agent sees of them; their code is like any file that it reads
            fields["tools"] = list(map(name_of_tool, rung.tools))
        if rung.extra_args:
            fields["extra_args"] = self.arguments(rung.extra_args)
        for server in fields.get("mcp_servers", {}).values():
            server.pop("headers", None)
            server.pop("startup_timeout_s", None)
            self._drop_variables(server)
            server["args"] = self.arguments([server.pop("url", ""), *server.get("args", ())])
        return fields

    def _drop_variables(self, fields: Json) -> None:
        given: dict[str, str] = fields.pop("env", {})
        names = [name for name, value in given.items() if not self.is_left_out(name, value)]
        if names:
            values = self.arguments([given[name] for name in names])
            fields["env"] = dict(zip(names, values, strict=True))

    def _portable(self, value: Any, cwd: Path, known: secrets.Secrets, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self._portable(item, cwd, known, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._portable(item, cwd, known, name) for item in value]
        if isinstance(value, Path):
            return os.path.relpath(cwd / value, cwd)
        if not isinstance(value, str):
            return value
        text = value.replace(str(cwd), "${cwd}") if cwd.name else value
        return text if name in _PROMPTS and not self.also_in_prompts else known.mask(text)


def changed_fields(before: Task, now: Task) -> list[str]:
    """The fields of the task that differ."""
    # Stored runs have a digest of `confine`, but to turn it on or off is no reason to pay again.
    names = [name for name in {**now, **before} if not name.endswith("confine")]
    return [name for name in names if set(before.get(name, ())).isdisjoint(now.get(name, ()))]


def secrets_of(rungs: list[TurnRequest], checks: list[Check]) -> secrets.Secrets:
    """Those that a stage is given, which its output is masked for."""
    return Digester(secrets.is_secret).left_out_of(rungs, checks)


def digest(value: object) -> str:
    """A short name for any JSON value."""
    written = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(written.encode()).hexdigest()[:16]


def _differences(own: Json, fallback: Json) -> Json:
    names = own.keys() | fallback.keys()
    return {name: fallback.get(name) for name in names if fallback.get(name) != own.get(name)}

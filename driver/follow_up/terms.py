"""The terms of a stored run: its engine, its grant and its checks, as a follow-up takes them over.

A record names a variable, a function or an MCP server without holding it, and masks each secret.
Variables come back from the caller's environment. For the rest the follow-up is refused until the
caller gives them again, since a check that was dropped in silence could pass wrong work.
"""

import json
import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from driver.runs.history import RunHistory
from driver.runs.record import RunRecord
from driver.secrets import MASK
from driver.stages.kinds.registry import kind_for
from driver.stages.model import Stage
from engines.fields import Json
from engines.request import ConfigError
from engines.traits import Trait, fields_with

# These say what one stage was asked, and not how the work on its branch is done.
_OF_ONE_TASK = (
    *("label", "message", "message_file", "images", "output_schema", "resume", "when", "run_dir"),
    *("expect_files", "expect_changes", "must_fix", *fields_with(Stage, Trait.OF_THE_WHOLE)),
)
_HELD_BY_NAME = ("tools", "on_tool", "mcp_servers")


class Terms(NamedTuple):
    """Each stage is a table of fields, with no label."""

    agent: Json  # the last stage in which an agent could write, with every stage's checks
    installs: list[Json]  # the command stages that made ignored files, which a checkout lacks
    task: str  # what the agents were asked
    workspace: Json
    budget: Json


def terms_of(record: RunRecord, history: RunHistory, given: Mapping[str, Any]) -> Terms:
    """`given` has the stage's and workspace's fields that the caller lays over them.

    Raises ConfigError where the record lacks something that the caller does not give.
    """
    definition = record.began.definition
    stages = [each.stage for each in record.reached.values() if each.stage]
    if definition is None or not stages:
        raise ConfigError(
            "this run was stored without its checks. Run its own command again, which pays for "
            "nothing, and then follow it up"
        )
    asked = [stage for stage in stages if kind_for(stage).asks_a_model]
    writers = [stage for stage in asked if stage.get("access") != "read"]
    if not writers:
        raise ConfigError("no agent wrote in this run, so it names no engine to go on with")
    agent = _without(writers[-1], _OF_ONE_TASK)
    agent["fallback"] = [_without(rung, _OF_ONE_TASK) for rung in agent.get("fallback", [])]
    agent["check"] = _every_check(stages, agent)
    agent["approve"] = any(stage.get("approve") for stage in stages)
    installs = [
        _without(stage, (*_OF_ONE_TASK, "check"))
        for stage in stages
        if stage not in asked and _made_ignored_files(stage["label"], history)
    ]
    return Terms(
        agent=_restored(agent, given),
        installs=[_restored(stage, given) for stage in installs],
        task="\n\n".join(stage["message"] for stage in writers),
        workspace=_restored(definition.workspace, given),
        budget=definition.budget,
    )


def _every_check(stages: list[Json], agent: Json) -> list[Json]:
    """Each once, and with the folder and variables of its own stage.

    One that only read was checked for its answer, and a follow-up gives no such answer.
    """
    checks = []
    for stage in stages:
        for check in stage["check"]:
            if "command" in check:
                check = _as_in_its_stage(check, stage, agent)
            is_of_an_answer = stage.get("access") == "read" and "command" not in check
            if not is_of_an_answer and check not in checks:
                checks.append(check)
    return checks


def _as_in_its_stage(check: Json, stage: Json, agent: Json) -> Json:
    check = dict(check)
    if stage["cwd"] != agent["cwd"]:
        own_cwd = os.path.join(stage["cwd"], check.get("cwd") or "")
        check["cwd"] = os.path.relpath(own_cwd, agent["cwd"])
    lacking = [name for name in stage.get("env", []) if name not in agent.get("env", [])]
    if lacking:
        check["env"] = [*check.get("env", []), *lacking]
    return check


def _made_ignored_files(label: str, history: RunHistory) -> bool:
    work = history.journal(label).state.work
    return work is not None and work.left_ignored


def _restored(stored: Json, given: Mapping[str, Any]) -> Json:
    """The fields with their variables' values, less those that the caller replaces."""
    empty = [key for key in _HELD_BY_NAME if not stored.get(key)]
    fields = _without(stored, {*given.keys() - {"env"}, *empty})
    for key, value in fields.items():
        if key == "check" and any("call" in check for check in value):
            raise ConfigError(
                "a check of this run is a Python function, which cannot be stored. Give the checks "
                "again, with --check or as `check` in the overrides"
            )
        if key in _HELD_BY_NAME or MASK in json.dumps(value):
            raise ConfigError(
                f"the run's `{key}` was stored without its secrets or functions. Give it again, as "
                "a flag or in the overrides"
            )
    for key in fields.keys() & {"check", "fallback"}:
        fields[key] = [_with_variables(table, given) for table in fields[key]]
    return _with_variables(fields, given)


def _with_variables(table: Json, given: Mapping[str, Any]) -> Json:
    known = os.environ | dict(given.get("env", {}))
    names = table.get("env", [])
    unset = [name for name in names if name not in known]
    if unset:
        raise ConfigError(
            f"the run had {', '.join(unset)} in its `env`, and values are never stored. Set each "
            f"again, as in --env {unset[0]}=VALUE"
        )
    return table | {"env": {name: known[name] for name in names}} if "env" in table else table


def _without(table: Json, keys: Collection[str]) -> Json:
    return {key: value for key, value in table.items() if key not in keys}

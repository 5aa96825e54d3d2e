"""A stage: a request, the checks that say it is done, and how hard to try."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from driver.config import row_of
from driver.record.result import Record, Usage
from driver.secrets import is_secret_name
from driver.userfiles import build
from engines.request import Argument, FileName, Input, Name, Positive, TurnRequest, Words

Outcome = Literal["passed", "failed", "blocked", "parked", "not_run"]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
JUDGE_SUFFIX = ".judge"

# How hard to try is no part of what was asked, so changing it reruns nothing.
_EFFORT_FIELDS = {
    *("attempts", "repairs", "backoff_s", "max_wait_s", "max_cost_usd", "max_tokens", "max_time_s"),
    *("timeout_s", "stall_s", "tool_timeout_s", "run_dir"),
}
_SAME_ON_EVERY_RUNG = {"label", "cwd", "run_dir", "attempt", "repair", "max_cost_usd"}


def _inside(path: str) -> str:
    pure = PurePosixPath(path)
    if pure.is_absolute() or ".." in pure.parts or not pure.parts or "\0" in path:
        raise ValueError(f"{path!r} must be a path inside the working folder")
    return path


def overlay_table(given: object) -> object:
    """A list of paths lays each over the same path in the copy."""
    return {str(path): path for path in given} if isinstance(given, list) else given


class Budget(Input):
    max_cost_usd: Positive | None = None
    max_tokens: int | None = Field(default=None, gt=0)
    max_time_s: Positive | None = None


class Check(Input):
    """One of: a `command`, a `judge` with its question, or a Python function to `call`."""

    command: list[Argument] | None = Field(default=None, min_length=1)
    on_copy: bool = False
    overlay: dict[Annotated[str, AfterValidator(_inside)], Path] = {}
    judge: Words | None = Field(default=None, min_length=1)
    engine: str | None = None
    model: Name | None = None
    call: Callable[..., Any] | None = None
    timeout_s: Positive = 1800

    @model_validator(mode="before")
    @classmethod
    def _bare_function(cls, given: object) -> object:
        return {"call": given} if callable(given) else given

    @field_validator("overlay", mode="before")
    @classmethod
    def _same_paths(cls, given: object) -> object:
        return overlay_table(given)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.command, self.judge, self.call].count(None) != 2:
            raise ValueError("give exactly one of `command`, `judge` and `call`")
        if (self.on_copy or self.overlay) and not self.command:
            raise ValueError("`on_copy` and `overlay` go with `command`")
        if (self.engine or self.model) and not self.judge:
            raise ValueError("`engine` and `model` go with `judge`")
        return self


class Stage(TurnRequest):
    """Every request field, and these. Here `max_cost_usd` is the whole stage's budget."""

    expect_files: list[FileName] = []
    check: list[Check] = []
    attempts: int = Field(default=2, ge=1)
    repairs: int = Field(default=1, ge=0)
    backoff_s: Seconds = 10
    fallback: list[dict[str, Any]] = []
    max_wait_s: Seconds = 6 * 3600
    max_tokens: int | None = Field(default=None, gt=0)
    max_time_s: Positive | None = None

    @field_validator("fallback")
    @classmethod
    def _rung_fields(cls, rungs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        fixed = _SAME_ON_EVERY_RUNG | (set(cls.model_fields) - set(TurnRequest.model_fields))
        if found := sorted(key for rung in rungs for key in rung if key in fixed):
            raise ValueError(f"{', '.join(found)} cannot differ from rung to rung")
        return rungs

    @model_validator(mode="after")
    def _ladder_names_the_files(self) -> Self:
        if self.attempt or self.repair:
            raise ValueError(
                "a stage numbers its own attempts; did you mean `attempts`, `repairs`?"
            )
        return self


class StageResult(Record):
    label: str
    outcome: Outcome
    cause: str | None = None
    detail: str | None = None
    resets_at: float | None = None
    passed_after: list[str] = []
    reused: bool = False
    text: str = ""
    output: Any = None
    engine: str | None = None
    session_ref: str | None = None
    stream: str | None = None
    turns: int = 0
    usage: Usage | None = None
    cost_usd: float | None = None


def inherit(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """The child's fields over the parent's. What only one vendor understands stays behind."""
    kept = dict(parent)
    if parent.get("engine") not in (None, child.get("engine") or parent.get("engine")):
        if str(kept.get("model")) not in row_of(str(child["engine"])).tiers:
            kept.pop("model", None)
        for name in ("extra_args", "resume"):
            kept.pop(name, None)
    merged = {**kept, **child}
    if isinstance(parent.get("env"), dict) and isinstance(child.get("env"), dict):
        merged["env"] = {**parent["env"], **child["env"]}
    return merged


def request_fields(request: TurnRequest) -> dict[str, Any]:
    return {name: getattr(request, name) for name in TurnRequest.model_fields}


def rungs_of(stage: Stage) -> list[TurnRequest]:
    own = request_fields(stage) | {"max_cost_usd": None}
    return [
        build(TurnRequest, inherit(own, rung), f"stage {stage.label!r}, fallback {number}")
        for number, rung in enumerate([{}, *stage.fallback])
    ]


def inputs_hash(stage: Stage, after: str) -> str:
    """Covers what was asked, and through `after` the run of the stage before it."""
    # Defaults are left out, so that a field added by a later release reruns nothing.
    asked = stage.model_dump(exclude=_EFFORT_FIELDS, exclude_defaults=True)
    holders = [asked, *asked.get("mcp_servers", {}).values(), *asked.get("fallback", ())]
    for holder in holders:  # nor does a new key
        holder.pop("headers", None)
        if isinstance(env := holder.get("env"), dict):
            holder["env"] = {name: v for name, v in env.items() if not is_secret_name(name)}
    written = json.dumps([asked, after], sort_keys=True, default=_describe)
    return hashlib.sha256(written.encode()).hexdigest()


def _describe(value: object) -> str:
    if not callable(value):
        return str(value)
    import inspect

    function = getattr(value, "func", value)  # a partial
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return str(getattr(function, "__qualname__", type(function).__qualname__))

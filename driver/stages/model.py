"""A stage and its checks, as a user writes them.

Both are flat: the keys of every kind stand side by side, and the validators refuse a mixture. What
each kind does is in `stages/kinds/` and `checks/`.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from driver.config import row_of
from driver.record.result import TurnResult
from driver.runs.ledger import Budget
from driver.userfiles import build
from engines.fields import mappings
from engines.inputs import (
    Argument,
    Coerced,
    Environment,
    FileName,
    Input,
    Name,
    PathLike,
    Positive,
    Words,
    default,
)
from engines.request import TurnRequest
from engines.traits import Trait as T, fields_with

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
MAX_PARTS = 200


def _inside(path: str) -> str:
    pure = PurePosixPath(path)
    if pure.is_absolute() or ".." in pure.parts or not pure.parts or "\0" in path:
        raise ValueError(f"{path!r} must be a path inside the working folder")
    return path


def overlay_table(given: object) -> object:
    """A list of paths lays each over the same path in the copy."""
    return {str(path): path for path in given} if isinstance(given, list | tuple) else given


class Check(Input):
    """One test of a turn's work: a `command`, a `judge` with its question, or a function to `call`.

    In `Stage(check=[...])` a bare function stands for `Check(call=function)`.
    """

    ONE_OF: ClassVar[tuple[str, ...]] = ("command", "judge", "call")

    command: list[Argument] | None = Field(default=None, min_length=1)
    """A program and its arguments. It passes if it exits with 0. No shell runs it."""
    cwd: Coerced[FileName | None, PathLike | None] = default(None)
    """Where the command runs, relative to the stage's `cwd`."""
    env: Annotated[Environment, T.SECRET] = Field(default={}, repr=False)
    """Variables for the command alone, over the stage's. The agent does not get them."""
    on_copy: bool = False
    """Whether the command runs on a throwaway copy of the stage's folder."""
    overlay: Coerced[
        dict[Annotated[str, AfterValidator(_inside)], FileName],
        Mapping[str, PathLike] | Sequence[PathLike],
    ] = default({})
    """Trusted files to lay over that copy: a table from each target to its source, or a list of
    paths that are both."""
    judge: Words | None = Field(default=None, min_length=1)
    """What must be true of the work. A read-only turn answers `pass` or `fail`, with a reason."""
    engine: str | None = None
    """The judge's engine. By default it is the one that did the work."""
    model: Name | None = None
    """The judge's model. By default it is the one that did the work."""
    call: SkipJsonSchema[Callable[..., Any] | None] = None
    """A function of the TurnResult, which may be async. `True` passes. `False`, a string that says
    why, or an `AssertionError` fails."""
    timeout_s: Positive = 1800
    """How long the check may take, in seconds."""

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
        if sum(getattr(self, key) is not None for key in self.ONE_OF) != 1:
            raise ValueError("give exactly one of `command`, `judge` and `call`")
        if (self.on_copy or self.overlay) and not self.command:
            raise ValueError("`on_copy` and `overlay` go with `command`")
        if (self.cwd or self.env) and not self.command:
            raise ValueError("`cwd` and `env` go with `command`")
        if (self.engine or self.model) and not self.judge:
            raise ValueError("`engine` and `model` go with `judge`")
        if (self.on_copy or self.overlay) and self.cwd and self.cwd.parts:
            _inside(str(self.cwd))
        return self


GivenChecks = Sequence[Check | Callable[[TurnResult], object] | Mapping[str, Any]]


class Stage(TurnRequest):
    """A request, the checks that say it is done, and how hard to try. Give it to `run_stage`.

    It takes every field of a TurnRequest except `attempt` and `repair`. Here `max_cost_usd` is the
    whole stage's budget, and works on any engine that has a price.
    """

    ONE_OF: ClassVar[tuple[str, ...]] = ("message", "message_file", "command")

    engine: Annotated[str, T.FOR_JUDGES, T.PICKS_THE_CLI, T.PICKS_THE_PAYER] = ""
    """`claude`, `codex`, or an engine from your config. A command needs none."""
    message: Annotated[Words, T.TAKES_ANSWERS, T.TAKES_THE_ITEM, T.NO_DEFAULT_FOR_COMMANDS] = ""
    """What the agent is asked. A command has none."""
    message_file: Annotated[
        Coerced[FileName | None, PathLike | None], T.NO_DEFAULT_FOR_COMMANDS
    ] = default(None)
    """A file that holds the message. `${names}` in it are filled in like any others."""
    command: Annotated[list[Argument] | None, T.TAKES_ANSWERS] = Field(default=None, min_length=1)
    """A program and its arguments, to run in place of a model. Its stdout is the stage's `text`,
    and also its `output` if that is JSON."""
    when: Annotated[bool | str, T.TAKES_ANSWERS] = True
    """Whether the stage is needed, most often as `${label.output.key}`. If not, it is `skipped`
    and the pipeline goes on."""
    approve: Annotated[bool, T.OF_THE_WHOLE] = False
    """Whether a person must approve the work once its checks have passed. Until then the stage
    is `parked`."""
    for_each: Annotated[
        list[Any] | str | None, T.TAKES_ANSWERS, T.NO_DEFAULT_FOR_COMMANDS, T.OF_THE_WHOLE
    ] = None
    """A list, or a reference to one. The stage runs once for each `${item}`, each time in a
    checkout of its own, and the parts' changes are merged."""
    merged_check: Annotated[
        Coerced[list[Check], GivenChecks],
        T.TAKES_ANSWERS,
        T.NO_DEFAULT_FOR_COMMANDS,
        T.OF_THE_WHOLE,
        T.CHECKS,
    ] = default([])
    """Checks on the parts' work once it is merged."""
    best_of: Annotated[
        list[dict[str, Any]], T.PICKS_THE_CLI, T.NO_DEFAULT_FOR_COMMANDS, T.OF_THE_WHOLE, T.REQUESTS
    ] = Field(default=[], max_length=MAX_PARTS)
    """Candidates, each a table of request fields laid over the stage's. Each works in a checkout
    of its own, and one's work is kept."""
    choose: Annotated[Words | None, T.TAKES_ANSWERS, T.NO_DEFAULT_FOR_COMMANDS, T.OF_THE_WHOLE] = (
        Field(default=None, min_length=1)
    )
    """What makes a candidate the best. A judge picks among those that passed. Without it the
    first to pass wins."""
    parallel: int = Field(default=4, ge=1, le=MAX_PARTS)
    """How many parts or candidates run at once."""
    expect_files: Annotated[
        Coerced[list[FileName], Sequence[PathLike]],
        T.TAKES_ANSWERS,
        T.TAKES_THE_ITEM,
        T.NO_DEFAULT_FOR_COMMANDS,
        T.OF_THE_PARTS,
    ] = default([])
    """Files, relative to `cwd`, that this stage must write. One that is unchanged from before the
    stage does not pass. A pattern, such as `docs/**/*.md`, needs one file that matches it."""
    expect_changes: Annotated[bool, T.NO_DEFAULT_FOR_COMMANDS, T.OF_THE_PARTS] = False
    """Whether the stage must change some file that git does not ignore."""
    check: Annotated[
        Coerced[list[Check], GivenChecks],
        T.TAKES_ANSWERS,
        T.TAKES_THE_ITEM,
        T.NO_DEFAULT_FOR_COMMANDS,
        T.OF_THE_PARTS,
        T.CHECKS,
    ] = default([])
    """The checks. They run in order, up to the first that does not pass."""
    attempts: Annotated[int, T.ONLY_FOR_TURNS] = Field(default=2, ge=1)
    """How many attempts each rung gets. A rung is the stage's own request, or one of its
    fallbacks."""
    repairs: Annotated[int, T.ONLY_FOR_TURNS] = Field(default=1, ge=0)
    """How many times in each attempt the session is resumed with what a check said."""
    backoff_s: Seconds = 10
    """The first wait after an API fault. It doubles, up to 15 minutes, plus up to a quarter of
    jitter."""
    fallback: Annotated[
        list[dict[str, Any]], T.PICKS_THE_CLI, T.NO_DEFAULT_FOR_COMMANDS, T.REQUESTS
    ] = []
    """Further rungs, each a table of request fields laid over the stage's. On another engine a
    tier carries over; a model id, `resume` and `extra_args` do not."""
    max_wait_s: Seconds = 6 * 3600
    """How long one run waits for usage limits in a row before it parks."""
    max_tokens: int | None = Field(default=None, gt=0)
    """The stage's budget in tokens."""
    max_time_s: Positive | None = None
    """The stage's budget in seconds of turns and checks."""

    @field_validator("fallback", "best_of")
    @classmethod
    def _rung_fields(cls, rungs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        of_stages_only = set(cls.model_fields) - set(TurnRequest.model_fields)
        given = {key for rung in rungs for key in rung}
        fixed = sorted(given & of_stages_only.union(fields_with(cls, T.FIXED)))
        if fixed:
            raise ValueError(
                f"{', '.join(fixed)} cannot differ from rung to rung, or among candidates"
            )
        return rungs

    @property
    def every_check(self) -> list[Check]:
        """Those on its own work or its parts', and those on their merge."""
        return [*self.check, *self.merged_check]

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_its_kind(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("command"):  # set-up is the user's own, and mostly needs the network
            return {"access": "run", **given}
        first = next(iter(mappings(given.get("best_of"))), {})
        return {"engine": first["engine"], **given} if first.get("engine") else given

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        has_parts = self.for_each is not None or bool(self.best_of)
        if sum(bool(getattr(self, key)) for key in self.ONE_OF) != 1:
            raise ValueError("give exactly one of `message`, `message_file` and `command`")
        if not self.engine and (self.message or self.message_file):
            raise ValueError('name its `engine`, such as engine = "claude"')
        if self.command and (has_parts or self.fallback or self.output_schema):
            raise ValueError(
                "`for_each`, `best_of`, `fallback` and `output_schema` need a model, and not a "
                "`command`"
            )
        if self.for_each is not None and self.best_of:
            raise ValueError("give `for_each` or `best_of`, and not both")
        if self.merged_check and self.for_each is None:
            raise ValueError("`merged_check` goes with `for_each`")
        if self.choose and not self.best_of:
            raise ValueError("`choose` goes with `best_of`")
        if has_parts and self.resume:
            raise ValueError("parts that run at once cannot `resume` one session")
        if isinstance(self.for_each, list) and len(self.for_each) > MAX_PARTS:
            raise ValueError(f"for_each has {len(self.for_each):,} items; the most is {MAX_PARTS}")
        return self

    @model_validator(mode="after")
    def _can_see_changes(self) -> Self:
        if self.expect_changes and (self.access == "read" or self.track_changes is False):
            raise ValueError("`expect_changes` needs `track_changes`, and access to write")
        return self

    @model_validator(mode="after")
    def _numbers_its_own_attempts(self) -> Self:
        if self.attempt or self.repair:
            raise ValueError(
                "a stage numbers its own attempts; did you mean `attempts`, `repairs`?"
            )
        return self


def inherit(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """The child's fields over the parent's. What only one vendor understands stays behind."""
    kept = dict(parent)
    engine = child.get("engine")
    if engine and parent.get("engine") not in (None, engine):
        if str(kept.get("model")) not in row_of(str(engine)).tiers:
            kept.pop("model", None)
        for name in fields_with(TurnRequest, T.OF_ONE_VENDOR):
            kept.pop(name, None)
    merged = {**kept, **child}
    if isinstance(parent.get("env"), dict) and isinstance(child.get("env"), dict):
        merged["env"] = {**parent["env"], **child["env"]}
    return merged


def request_fields(request: TurnRequest) -> dict[str, Any]:
    """The fields that a plain request has, also of a stage."""
    return {name: getattr(request, name) for name in TurnRequest.model_fields}


def rungs_of(stage: Stage) -> list[TurnRequest]:
    """The stage's own request, and then each fallback's. Raises ConfigError."""
    own = request_fields(stage) | {"max_cost_usd": None}
    return [
        build(TurnRequest, inherit(own, rung), f"stage {stage.label!r}, fallback {number}")
        for number, rung in enumerate([{}, *stage.fallback])
    ]


def budget_of(stage: Stage) -> Budget:
    """The stage's own three bounds."""
    return Budget(
        max_cost_usd=stage.max_cost_usd, max_tokens=stage.max_tokens, max_time_s=stage.max_time_s
    )

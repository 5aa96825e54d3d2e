"""The stages that a `for_each` or a `best_of` is made of. Each is an ordinary stage of its own.

The stage that the user wrote is the *whole*. It gives its message and its checks to its parts, and
keeps the budget, the merged answer and the commit.
"""

from typing import Any

from driver.stages.model import Stage, inherit, request_fields, rungs_of
from driver.userfiles import build
from engines.request import TurnRequest

# The last word of each kind of part's label, before its number.
PART, CANDIDATE, CONFLICT, MERGE, CHOICE = "part", "candidate", "conflict", "merge", "choice"
PART_LABEL = rf"\.({PART}|{CANDIDATE}|{CONFLICT}|{MERGE}|{CHOICE})\d*"
_OF_THE_WHOLE: dict[str, Any] = {
    "for_each": None,
    "merged_check": [],
    "best_of": [],
    "choose": None,
    "approve": False,
}
_NO_CHECKS: dict[str, Any] = {"check": [], "expect_files": [], "expect_changes": False}


def labels_of_parts(stage: Stage) -> list[str]:
    """One for each item or candidate. A plain stage has none."""
    count = len(stage.for_each) if isinstance(stage.for_each, list) else len(stage.best_of)
    kind = CANDIDATE if stage.best_of else PART
    return [f"{stage.label}.{kind}{number}" for number in range(1, count + 1)]


def as_a_part(stage: Stage, label: str) -> Stage:
    """The stage, which has one item filled in, as the part for that item."""
    return stage.model_copy(update={**_OF_THE_WHOLE, "label": label})


def candidates_of(stage: Stage) -> list[Stage]:
    """Raises ConfigError."""
    candidates = []
    for label, table in zip(labels_of_parts(stage), stage.best_of, strict=False):
        request = build(TurnRequest, inherit(request_fields(stage), table), f"stage {label!r}")
        candidates.append(
            as_a_part(stage, label).model_copy(update=request_fields(request) | {"label": label})
        )
    return candidates


def every_rung_of(stage: Stage) -> list[TurnRequest]:
    """Its own rungs, or those of all its candidates. Raises ConfigError."""
    return [rung for each in candidates_of(stage) or [stage] for rung in rungs_of(each)]


def writes(stage: Stage) -> bool:
    """Whether any of its turns may change a file."""
    return any(rung.access != "read" for rung in every_rung_of(stage))


def as_the_whole(stage: Stage) -> Stage:
    """Less what its parts see to. Where they only read, there is no merge to check or approve."""
    if writes(stage) or stage.best_of:
        return stage.model_copy(update={**_NO_CHECKS, "approve": False})
    return stage.model_copy(update={**_NO_CHECKS, "check": stage.merged_check})


def helper_of(stage: Stage, label: str, message: str) -> Stage:
    """A part that works on the others' results, on the stage's own engine and terms."""
    fallback = [_without_the_task(rung) for rung in stage.fallback]
    update = {"message": message, "output_schema": None, "fallback": fallback}
    return as_a_part(stage, label).model_copy(update=_NO_CHECKS | update)


def _without_the_task(rung: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in rung.items() if key not in ("message", "output_schema")}

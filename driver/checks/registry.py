"""The kinds of check that a user can write."""

from driver.checks.base import CheckKind
from driver.checks.command import CommandCheck
from driver.checks.function import FunctionCheck
from driver.checks.judge import JudgeCheck
from driver.stages.identity import Digester
from driver.stages.model import Check, Stage
from driver.userfiles import build
from engines.fields import mapping

CHECK_KINDS: list[type[CheckKind]] = [CommandCheck, FunctionCheck, JudgeCheck]


def kind_of_check(check: Check) -> CheckKind:
    """The check, with what its kind does."""
    kind = next(kind for kind in CHECK_KINDS if getattr(check, kind.key, None) is not None)
    return kind(check)


def check_from(written: object, where: str) -> object:
    """Builds a table whose kind has a model of its own. `Stage` builds the rest."""
    for kind in CHECK_KINDS:
        if kind.model is not Check and kind.key in mapping(written):
            return build(kind.model, mapping(written), where)
    return written


def check_digest(check: Check, stage: Stage, overlay: list[str], digester: Digester) -> str:
    """`overlay` stands for each of the trusted files that the check lays over its copy."""
    more = kind_of_check(check).identity()
    if check.overlay:
        more["overlay"] = dict(zip(check.overlay, overlay, strict=True))
    return digester.of_check(check, stage, more)

"""What `--dry-run` prints: each stage as it would run, and what is kept of earlier runs."""

import shlex
from collections.abc import Callable
from pathlib import Path

import msgspec

from driver.checks.registry import kind_of_check
from driver.cli.common import print_json, print_lines, wait_for
from driver.pipeline.definition import secrets_in_stages
from driver.pipeline.model import Pipeline
from driver.pipeline.outlook import Outlook, outlook_of
from driver.pipeline.run import prepare
from driver.pipeline.workspace import Base, planned_base
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Stage, rungs_of
from driver.store.folder import RunFolder
from driver.views import text


class _PlannedStage(msgspec.Struct, kw_only=True):
    """With its secrets masked."""

    label: str
    message: str
    cwd: str
    access: str
    attempts: int
    repairs: int
    rungs: list[str]
    checks: list[str]
    command: str | None
    parts: str | None
    will_be: str
    why: str | None


def print_plan(pipeline: Pipeline, run_dir: Path | None, *, fresh: bool, as_json: bool) -> None:
    """Validates the pipeline first. Raises ConfigError."""
    plan = wait_for(prepare(pipeline, run_dir))
    branch = pipeline.workspace().branch
    outlooks = outlook_of(pipeline, plan.folder, fresh=fresh)
    mask = secrets_in_stages(plan.stages, pipeline).mask
    planned = [
        _planned(stage, each, mask) for stage, each in zip(plan.stages, outlooks, strict=True)
    ]
    base = base_in(pipeline, plan.folder, outlooks)
    if as_json:
        name, commit = base or (None, None)
        place = {"run_dir": str(plan.folder.run_dir), "branch": branch}
        place |= {"base": name, "base_commit": commit}
        print_json(place | {"stages": msgspec.to_builtins(planned)})
        return
    lines = [line for stage in planned for line in _plan_lines(stage)]
    if base:
        lines.append(f"in a private checkout, for the branch {branch}, from {text.base(*base)}")
    lines += [
        f"set up with: {shlex.join(map(mask, words))}" for words in pipeline.workspace().setup
    ]
    print_lines(map(text.clean, [*lines, f"run folder: {plan.folder.run_dir}"]))


def base_in(pipeline: Pipeline, folder: RunFolder, outlooks: list[Outlook]) -> Base | None:
    """What the branch will start from, given what will become of each stage."""
    first = next((each.will_be for each in outlooks if each.will_be != "skipped"), "run")
    return planned_base(pipeline, folder, fresh=first in ("run", "redone"))


def in_words(will_be: str, why: str | None) -> str:
    """An outlook, such as "will be redone: message changed"."""
    return f"will be {will_be}: {why}" if why else f"will be {will_be}"


def _planned(stage: Stage, outlook: Outlook, mask: Callable[[str], str]) -> _PlannedStage:
    kind = kind_of(stage)
    checks = [f"{file} is written" for file in stage.expect_files]
    if stage.expect_changes:
        checks.append("some file is changed")
    if stage.only_paths:
        checks.append(f"it changes only {', '.join(stage.only_paths)}")
    if stage.max_changed_lines:
        checks.append(f"it changes at most {stage.max_changed_lines:,} lines")
    if stage.output_schema is not None:
        checks.append("the answer meets its schema")
    checks += [kind_of_check(check).in_words(mask) for check in stage.check]
    if stage.must_fix:
        checks.append("some test fails on the old code and passes on the new")
    checks += [
        f"once merged, {kind_of_check(check).in_words(mask)}" for check in stage.merged_check
    ]
    checks = checks or ["the answer is not empty" if kind.asks_a_model else "it exits with 0"]
    rungs = rungs_of(stage) if kind.asks_a_model else []
    parts = kind.parts_in_words()
    return _PlannedStage(
        label=stage.label,
        message=mask(stage.message),
        cwd=str(stage.cwd),
        access=stage.access,
        attempts=stage.attempts,
        repairs=stage.repairs,
        rungs=[f"{rung.engine} ({rung.model or 'its default model'})" for rung in rungs],
        checks=[*checks, "a person approves"] if stage.approve else checks,
        command=None if kind.asks_a_model else kind.in_words(mask),
        parts=parts and text.fit(mask(parts), 200),
        will_be=outlook.will_be,
        why=outlook.why,
    )


def _plan_lines(stage: _PlannedStage) -> list[str]:
    lines = [f"{stage.label}: {stage.command or ', then '.join(stage.rungs)}"]
    if stage.message:
        lines.append(f"  message: {text.fit(text.one_line(stage.message), 200)}")
    if stage.parts:
        lines.append(f"  parts: {text.one_line(stage.parts)}")
    lines.append(f"  {stage.access} access in {stage.cwd}")
    if not stage.command:
        lines.append(f"  attempts per model: {stage.attempts}; repairs in each: {stage.repairs}")
    lines += [f"  check: {check}" for check in stage.checks]
    return [*lines, f"  {in_words(stage.will_be, stage.why)}"]

"""What the user can do about a check that fails here, though it may pass at their own prompt.

A check gets only some of the user's variables and ignored files. These lines say which it did not
get, and the flag that gives them. They are for the user: the agent could do nothing about them.
"""

import os
import shutil
from pathlib import Path

from driver.config import is_confined
from driver.process.view import CONTAINER_SOCKETS
from driver.programs.environment import withheld
from driver.runs.state import StageState
from driver.sandbox.causes import words_for_a_host
from driver.stages.context import RunContext
from driver.stages.model import Check
from driver.stages.policy import shut_out_in
from driver.stages.prepared import PreparedStage
from driver.words import some_of
from driver.workspace.ignored import is_manifest

_HOSTS_NAMED = 5
_THE_SANDBOX = (
    "The work ran in a sandbox. If it needs more of your home, give --show PATH. For a host or a "
    "service of yours, give --hosts HOST or --hosts localhost:PORT."
)
_IF_THE_TEST_WAS_WRONG = (
    "A test that was failing still does not pass as it was written. If the agent was right to "
    "change the tests, run it again with --allow-test-edits, or `allow_test_edits`: the same work "
    "is then checked for free."
)
_IF_THEY_MAY_FAIL = (
    "Those tests failed before the work too. If they may go on failing, run it again with "
    "--allow-failing, or `allow_failing`: the same work is then checked for free."
)


def after_a_failed_check(
    stage: PreparedStage, state: StageState, context: RunContext
) -> tuple[str, ...]:
    """It blocks."""
    if state.tries and state.tries[-1].edits_a_red_test:
        return (_IF_THE_TEST_WAS_WRONG,)
    refused = [host for turn in state.turns[-1:] for host in turn.refused_hosts or ()]
    lines = shut_out_in(state.tries[-1].detail) if state.tries else []
    lines += [f"The sandbox {words_for_a_host(host)}." for host in refused[:_HOSTS_NAMED]]
    in_general = [_THE_SANDBOX] if not lines and any(map(is_confined, stage.rungs)) else []
    proofs = state.proofs_of(stage.all_checks)
    if not stage.stage.allow_failing and any(proof.was_failing for proof in proofs):
        lines.append(_IF_THEY_MAY_FAIL)
    return tuple(dict.fromkeys([*lines, *_about_a_command(stage, state, context), *in_general]))


def _about_a_command(stage: PreparedStage, state: StageState, context: RunContext) -> list[str]:
    check = next((each.check for each in stage.checks if each.digest not in state.passes), None)
    failed_earlier = stage.expectations and stage.expectations not in state.passes
    if check is None or not check.command or failed_earlier or not state.tries:
        return []
    last = state.tries[-1]
    lines = _about_the_checkout(stage, state, context, last.detail) if stage.in_checkout else []
    names = withheld(stage.rungs[last.step.rung].env | check.env)
    if names:
        names.sort(key=lambda name: name not in last.detail)
        lines.append(
            f"The check did not get these variables of yours: {some_of(names)}. Give it one with "
            "--env NAME=VALUE, or `env`."
        )
    return lines


def why_a_check_cannot_start(stage: PreparedStage, context: RunContext) -> str | None:
    """Names a check's program that is missing, and that no turn could bring. It blocks."""
    if any(check.is_setup for check in stage.checks):
        return None
    checks = [check for check in stage.stage.check if check.command]
    for check in checks:
        program = (check.command or [""])[0]
        if _is_missing(program, check, stage, context, is_first=check is checks[0]):
            cure = "Install it, or write its whole path"
            if stage.in_checkout:
                cure += ". If the project installs or builds it, use `setup` (--setup) or `copy`"
            return f"the check's program {program!r} is not there, so no turn was taken. {cure}"
    return None


def _is_missing(
    program: str, check: Check, stage: PreparedStage, context: RunContext, *, is_first: bool
) -> bool:
    view = context.view_for(stage)
    if "/" not in program:
        if not stage.in_checkout and any(rung.access == "run" for rung in stage.rungs):
            return False  # the task may be to install it
        env = {**os.environ, **stage.rungs[0].env, **check.env}
        path = view.environment(env).get("PATH") if view else env.get("PATH")
        folders = [stage.cwd / (check.cwd or "") / each for each in (path or "").split(os.pathsep)]
        shown = [real for each in folders for real in (view.sources_of(each) if view else [each])]
        return not any(shutil.which(program, path=folder) for folder in shown)
    # A turn can write a file that is not ignored, and an earlier check can build any.
    if view is None or context.checkout is None or not is_first or stage.files or check.overlay:
        return False
    file = view.real(Path(os.path.normpath(stage.cwd / (check.cwd or "") / view.word(program))))
    if not file.is_relative_to(view.folder) or any(map(os.path.lexists, view.sources_of(file))):
        return False
    return context.checkout.ignores(file.relative_to(view.folder))


def _about_the_checkout(
    stage: PreparedStage, state: StageState, context: RunContext, output: str
) -> list[str]:
    assert context.checkout and context.site
    lines = []
    changes = context.workplace.changes(stage, state)
    manifests = [file.path for file in changes.files if is_manifest(file.path)] if changes else []
    if manifests and not context.workspace.setup:
        lines.append(
            f"The work changes {some_of(manifests)}, and nothing installed that for the checks. "
            "Run it again with --setup COMMAND, or `setup`: the same work is then checked for free."
        )
    left_behind = list(map(str, context.checkout.not_given()))
    if left_behind:
        lines.append(
            "Git ignores these files of the agent's, so the checks did not get them: "
            f"{some_of(left_behind)}."
        )
    held_back = list(map(str, context.checkout.supplies.held_back()))
    if held_back:
        held_back.sort(key=lambda name: os.path.basename(name) not in output)
        lines.append(
            f"The checkout lacks these ignored files of yours: {some_of(held_back)}. Give it one "
            "with --copy PATH, or `copy`, and the same work is checked for free."
        )
    if context.site.is_mounted and any(Path(name).name in output for name in CONTAINER_SOCKETS):
        lines.append(
            "A container would be given your own folder in place of the checkout, so its daemon "
            "cannot be reached. Use --no-mount with --no-confine."
        )
    return lines

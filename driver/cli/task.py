"""`turn-driver task`: one stage with no file."""

import hashlib
import re
from typing import Annotated, Any

from typer import Option

from driver.cli.request_flags import Message, field_flag, request_fields_of, with_request_flags
from driver.cli.run_flags import take_run_flags, with_run_flags
from driver.cli.stages import run_and_print
from driver.cli.workspace_flags import take_workspace, with_workspace_flags, words_of
from driver.config import is_confined
from driver.pipeline.load import of_stages
from driver.pipeline.model import Pipeline
from driver.pipeline.outlook import defaults_that_go_on
from driver.stages.model import Stage
from driver.userfiles import build
from engines.request import ConfigError

_LABEL_CHARS = 30


@with_request_flags("attempt", "repair", "max_cost_usd")
@with_workspace_flags()
@with_run_flags()
def task(
    message: Message = "-",
    check: Annotated[
        list[str] | None,
        Option(
            metavar="COMMAND",
            help="A command that the work must pass, run with no shell. Repeatable.",
        ),
    ] = None,
    check_timeout_s: Annotated[
        float | None, Option(metavar="SECONDS", help="How long a check may take. Default: 1800.")
    ] = None,
    judge: Annotated[
        list[str] | None,
        Option(
            metavar="QUESTION", help="Have a model judge the work by this question. Repeatable."
        ),
    ] = None,
    fallback: Annotated[
        list[str] | None,
        Option(metavar="ENGINE", help="Let this engine take over from one that fails. Repeatable."),
    ] = None,
    attempts: Annotated[int | None, field_flag("attempts", of=Stage)] = None,
    repairs: Annotated[int | None, field_flag("repairs", of=Stage)] = None,
    max_cost_usd: Annotated[
        float | None,
        Option(
            metavar="DOLLARS",
            help="A budget for the whole task, on any engine that has a price.",
        ),
    ] = None,
    max_tokens: Annotated[int | None, field_flag("max_tokens", of=Stage)] = None,
    max_time_s: Annotated[float | None, field_flag("max_time_s", of=Stage)] = None,
    expect_changes: Annotated[
        bool | None, Option(help="Require a change to some file. Default: on, if it may write.")
    ] = None,
    only_paths: Annotated[
        list[str] | None, field_flag("only_paths", how="Repeatable.", of=Stage)
    ] = None,
    max_changed_lines: Annotated[int | None, field_flag("max_changed_lines", of=Stage)] = None,
    must_fix: Annotated[bool | None, field_flag("must_fix", "--must-fix", of=Stage)] = None,
    allow_failing: Annotated[
        bool | None, field_flag("allow_failing", "--allow-failing", of=Stage)
    ] = None,
    allow_test_edits: Annotated[
        bool | None, field_flag("allow_test_edits", "--allow-test-edits", of=Stage)
    ] = None,
    test_paths: Annotated[
        list[str] | None, field_flag("test_paths", how="Repeatable.", of=Stage)
    ] = None,
    junit: Annotated[
        list[str] | None,
        Option(
            metavar="PATTERN",
            help="The JUnit XML that the last --check writes, for an unknown runner. Repeatable.",
        ),
    ] = None,
    tests: Annotated[
        bool,
        Option(
            help="Also run the checks with the old tests, to catch bent ones. Default: on.",
        ),
    ] = True,
    **flags: Any,
) -> None:
    """Get one checked change, with repairs and fallbacks. Run it again to continue."""
    workspace, how = take_workspace(flags), take_run_flags(flags)
    flags |= {
        "attempts": attempts,
        "repairs": repairs,
        "max_cost_usd": max_cost_usd,
        "max_tokens": max_tokens,
        "max_time_s": max_time_s,
        "expect_changes": expect_changes,
        "only_paths": only_paths,
        "max_changed_lines": max_changed_lines,
        "must_fix": must_fix,
        "allow_failing": allow_failing,
        "allow_test_edits": allow_test_edits,
        "test_paths": test_paths,
    }
    fields = request_fields_of(message, flags)
    fields.setdefault("label", _label_for(fields["message"]))
    fields["check"] = [{"command": words_of(command, "--check")} for command in check or ()]
    if check_timeout_s is not None:
        fields["check"] = [each | {"timeout_s": check_timeout_s} for each in fields["check"]]
    if not tests:
        fields["check"] = [each | {"tests": False} for each in fields["check"]]
    if junit:
        if not check:
            raise ConfigError("--junit goes with --check")
        fields["check"][-1]["junit"] = junit
    fields["check"] += [{"judge": question} for question in judge or ()]
    fields["fallback"] = [{"engine": engine} for engine in fallback or ()]

    def pipeline_with(defaults: dict[str, Any]) -> Pipeline:
        stage = build(Stage, defaults | fields, "task")
        return of_stages([stage], literal=True).given(None, None, workspace)

    defaults = _defaults_for(fields, is_confined(pipeline_with({}).stages()[0]))
    if not (how.fresh or how.rehearse):
        defaults = defaults_that_go_on(defaults, pipeline_with)
    run_and_print(pipeline_with(defaults), None, how, is_task=True)


def _defaults_for(fields: dict[str, Any], is_confined: bool) -> dict[str, Any]:
    """Where a task differs from a stage."""
    may_change = fields.get("access") != "read" and fields.get("track_changes") is not False
    defaults: dict[str, Any] = {"expect_changes": may_change}
    # A sandbox is what makes a shell safe to give, and a coding task mostly needs one.
    if is_confined and "access" not in fields:
        defaults |= {"access": "run", "hosts": []}
    return defaults


def _label_for(message: str) -> str:
    """The same message gets the same label, and so the same journal and budget."""
    words = re.sub(r"[^a-z0-9]+", "-", message.lower())[:_LABEL_CHARS].strip("-")
    digest = hashlib.sha256(message.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{words or 'task'}-{digest}"

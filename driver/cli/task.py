"""`turn-driver task`: one stage with no file."""

import hashlib
import re
import shlex
from typing import Annotated, Any

from typer import Option

from driver.cli.common import (
    AsEvents,
    AsJson,
    BranchName,
    DryRun,
    Fresh,
    Rehearse,
    Verbose,
)
from driver.cli.request_flags import Message, field_flag, request_fields_of, with_request_flags
from driver.errors import ConfigError
from driver.stages.model import Stage

_SHELL_SIGNS = set("();<>|&")
_LABEL_CHARS = 30


@with_request_flags("attempt", "repair")
def task(
    message: Message = "-",
    check: Annotated[
        list[str] | None,
        Option(metavar="COMMAND", help="It must pass. No shell runs it. Repeatable."),
    ] = None,
    judge: Annotated[
        list[str] | None,
        Option(metavar="QUESTION", help="What a model must find true of the work."),
    ] = None,
    fallback: Annotated[
        list[str] | None, Option(metavar="ENGINE", help="One that takes over. Repeatable.")
    ] = None,
    branch: BranchName = None,
    attempts: Annotated[int | None, field_flag("attempts", of=Stage)] = None,
    repairs: Annotated[int | None, field_flag("repairs", of=Stage)] = None,
    max_tokens: Annotated[int | None, field_flag("max_tokens", of=Stage)] = None,
    max_time_s: Annotated[float | None, field_flag("max_time_s", of=Stage)] = None,
    expect_changes: Annotated[
        bool | None, Option(help="Whether some file must change. Default: with --branch.")
    ] = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
    rehearse: Rehearse = None,
    as_json: AsJson = False,
    as_events: AsEvents = False,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Get one checked change, with repairs and fallbacks. Run it again to continue."""
    from driver.cli.common import workspace_for
    from driver.cli.stages import run_and_print
    from driver.pipeline.load import of_stages
    from driver.userfiles import build

    fields = request_fields_of(message, flags)
    fields.setdefault("label", _label_for(fields["message"]))
    # A sandbox is what makes a shell safe to give, and a coding task mostly needs one.
    fields.setdefault("access", "run" if fields.get("confine") else "edit")
    fields["check"] = [{"command": _words_of(command)} for command in check or ()]
    fields["check"] += [{"judge": question} for question in judge or ()]
    fields["fallback"] = [{"engine": engine} for engine in fallback or ()]
    if expect_changes is None:
        expect_changes = bool(branch) and fields["access"] != "read"
    effort = {
        "attempts": attempts,
        "repairs": repairs,
        "max_tokens": max_tokens,
        "max_time_s": max_time_s,
    }
    fields |= {name: value for name, value in effort.items() if value is not None}
    stage = build(Stage, fields | {"expect_changes": expect_changes}, "task")
    pipeline = of_stages([stage], literal=True).given(None, None, workspace_for(branch))
    run_and_print(
        pipeline,
        None,
        fresh=fresh,
        dry_run=dry_run,
        script=rehearse,
        as_json=as_json,
        as_events=as_events,
        is_task=True,
    )


def _label_for(message: str) -> str:
    """The same message gets the same label, and so the same journal and budget."""
    words = re.sub(r"[^a-z0-9]+", "-", message.lower())[:_LABEL_CHARS].strip("-")
    digest = hashlib.sha256(message.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{words or 'task'}-{digest}"


def _words_of(command: str) -> list[str]:
    """Splits it as a shell would. Raises ConfigError for what only a shell could run."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise ConfigError(f"--check {command!r}: {str(error).lower()}") from None
    if not words:
        raise ConfigError("--check is empty")
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "x", command)
    needs_a_shell = any(set(word) <= _SHELL_SIGNS or word == "2>&1" for word in unquoted.split())
    if needs_a_shell or "&&" in unquoted or re.match(r"\w+=", words[0]):
        instead = shlex.quote(shlex.join(["sh", "-c", command]))
        raise ConfigError(
            f"--check {command!r} needs a shell, and none runs it. Give each command a --check of "
            f"its own, or write --check {instead}"
        )
    return words

"""The message of the commit that a stage becomes."""

import re
import shlex
import textwrap

from driver.stages.prepared import PreparedStage

_WIDTH = 72
_ANSWER_CHARS = 2000


def commit_message(stage: PreparedStage, answer: str, engine: str | None) -> str:
    """The task as its subject, then the agent's own account, and the checks that it passed."""
    command = stage.stage.command
    task = _plain(stage, f"Run {shlex.join(command)}" if command else stage.subject).strip()
    first_sentence = re.split(r"(?<=[.!?])\s+(?=[A-Z])|\n", task)[0].lstrip("#*- ").rstrip(".: ")
    subject = textwrap.shorten(first_sentence, _WIDTH, placeholder="...").lstrip(".")
    account = "" if command else _plain(stage, answer).strip()
    if len(account) > _ANSWER_CHARS:
        account = f"{account[:_ANSWER_CHARS]}..."
    lines = [
        textwrap.fill(line, _WIDTH, break_long_words=False, break_on_hyphens=False)
        for line in account.splitlines()
    ]
    commands = [shlex.join(check.command) for check in stage.written_checks if check.command]
    trailers = [f"Stage: {stage.stage.label}"]
    if engine:
        trailers.append(f"Engine: {engine}")
    trailers += [f"Checked-with: {command}" for command in commands]
    one_line_each = [" ".join(_plain(stage, trailer).split())[:200] for trailer in trailers]
    parts = [subject or f"Finish {one_line_each[0]}", "\n".join(lines), "\n".join(one_line_each)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _plain(stage: PreparedStage, text: str) -> str:
    """With no secret, and nothing that could steer the terminal of whoever reads the log."""
    masked = stage.secrets.mask(text).replace(f"{stage.cwd}/", "")
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "", masked)

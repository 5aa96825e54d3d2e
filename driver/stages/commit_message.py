"""The message of the commit that a stage becomes."""

import re
import shlex
import textwrap
from pathlib import PurePosixPath

from driver.record.changes import ChangesFields
from driver.stages.prepared import PreparedStage
from driver.store.rows import EndRow
from driver.words import some_of
from driver.workspace.commits import defused

_WIDTH = 72
_ANSWER_CHARS = 2000
_FILES_NAMED = 3
_TESTS_NAMED = 10
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|\n")
_COURTESY = re.compile(
    r"(?i)^(please|now|then|(can|could) you|i (want|need|would like) you to|your (task|job) is to"
    r"|task:)[\s,]+"
)
# A sentence that begins with one of these says what is to change. Others say how to behave.
_VERBS = (
    "add address adjust allow bump cache change clean convert correct create delete deprecate "
    "disable document drop enable escape extend extract finish fix format generate handle "
    "implement improve introduce log make mark merge migrate move optimise optimize port prevent "
    "raise reduce refactor reject remove rename repair replace resolve restore revert rewrite set "
    "simplify sort speed split support switch tidy translate update upgrade validate write"
)
_ASKS_FOR_A_CHANGE = re.compile(rf"(?i)({'|'.join(_VERBS.split())})\b(?! (sure|no)\b)")


def commit_message(stage: PreparedStage, answer: str, row: EndRow) -> str:
    """What changed as its subject, then the agent's own account, and the checks that it passed."""
    account = defused(_plain(stage, answer)).strip() if stage.asks_a_model else ""
    if len(account) > _ANSWER_CHARS:
        account = f"{account[:_ANSWER_CHARS]}..."
    lines = [
        textwrap.fill(line, _WIDTH, break_long_words=False, break_on_hyphens=False)
        for line in account.splitlines()
    ]
    commands = [shlex.join(check.command) for check in stage.written_checks if check.command]
    trailers = [f"Stage: {stage.stage.label}"]
    if row.engine:
        trailers.append(f"Engine: {row.engine}")
    trailers += [f"Checked-with: {command}" for command in commands]
    if row.tests:
        trailers.append(f"Tests: {row.tests.summary()}")
        named = {
            "Edited": row.tests.edited,
            "Broken": row.tests.broken,
            "Lost": row.tests.lost,
            "Fixed": row.tests.fixed,
        }
        for key, names in named.items():
            trailers += [f"{key}-test: {name}" for name in names[:_TESTS_NAMED]]
    one_line_each = [defused(_one_line(stage, trailer))[:200] for trailer in trailers]
    subject = given_subject(stage) or _subject(stage, row.changes)
    parts = [subject, defused("\n".join(lines)), "\n".join(one_line_each)]
    return "\n\n".join(filter(None, parts)) + "\n"


def given_subject(stage: PreparedStage) -> str | None:
    """The workspace's `subject`. These are the user's own words, so they are not reworded."""
    subject = stage.site.workspace.subject if stage.site else None
    return subject and _one_line(stage, subject)


def _subject(stage: PreparedStage, changes: ChangesFields | None) -> str:
    said = _request_in(_plain(stage, stage.subject)) if stage.asks_a_model else stage.subject
    for words in (said, _named_files(changes)):
        line = defused(_one_line(stage, words))
        subject = textwrap.shorten(line, _WIDTH, placeholder="...").lstrip(".")
        if subject:
            return subject
    return defused(_one_line(stage, f"Finish {stage.stage.label}"))[:_WIDTH]


def _request_in(task: str) -> str:
    """Its first sentence that asks for a change, and is not quoted. Empty if there is none."""
    own_words = re.sub(r"(?m)^>.*", "", task)
    for sentence in _SENTENCE_END.split(own_words):
        words = _COURTESY.sub("", sentence.strip().lstrip("#*- ")).rstrip(".:? ")
        if _ASKS_FOR_A_CHANGE.match(words):
            return words[0].upper() + words[1:]
    return ""


def _named_files(changes: ChangesFields | None) -> str:
    files = changes.files if changes else []
    if not files:
        return ""
    statuses = {file.status for file in files}
    verb = "Add" if statuses == {"added"} else "Remove" if statuses == {"deleted"} else "Update"
    names = [PurePosixPath(file.path).name for file in files]
    return f"{verb} {some_of(names, _FILES_NAMED)}"


def _one_line(stage: PreparedStage, text: str) -> str:
    return " ".join(_plain(stage, text).split())


def _plain(stage: PreparedStage, text: str) -> str:
    """With no secret, no local path, and nothing that could steer the terminal of a reader."""
    masked = stage.secrets.mask(text).replace(f"{stage.cwd}/", "")
    if stage.site:
        masked = masked.replace(f"{stage.site.in_source(stage.cwd)}/", "")
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "", masked)

"""The title and the body of a pull request: what changed, what was proven and what it cost.

Whatever an agent or a file name supplied is masked, and goes inside code, where it is no mention
and no markup. Words that close an issue are reworded even there, since a squash may copy the body
into a commit. Our part of the body stands between two marks, and the rest of it is left alone.
"""

import re
import shlex
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from driver.forge.passed import PassedBranch, PassedRun
from driver.record.meta import header_of
from driver.record.tests import TestsFields, of_several_stages
from driver.runs.answers import stored_answer
from driver.runs.history import RunHistory
from driver.secrets import mask_found
from driver.views import status, text
from driver.views.markdown import block, code, file_list
from driver.views.masking import known_secrets
from driver.workspace.commits import defused
from driver.workspace.git import users_git
from driver.workspace.repository import Repository
from engines.fields import Json, mappings

MOST_BYTES = 65_000  # GitHub takes 65,536 characters
BEGIN, END = "<!-- turn-driver: begin -->", "<!-- turn-driver: end -->"
_OURS = re.compile(f"(?s)(.*){BEGIN}.*?{END}(.*)")
_LEFT_OUT = "\nSome of this is left out for want of room. `turn-driver report` has all of it.\n"
_TITLE_CHARS = 200
_ACCOUNT_CHARS = 4000
_MOST_TESTS = 20
NO_WIDTH = "\u200b"


class Description(Struct):
    """A title, and the blocks of a body in the order of their importance."""

    title: str
    blocks: list[str]

    def body(self, earlier: str = "", most_bytes: int = MOST_BYTES) -> str:
        """The earlier body with our part replaced, or else with our part after it."""
        found = _OURS.fullmatch(earlier)
        before, after = found.groups() if found else (f"{earlier}\n\n" if earlier else "", "")
        room = most_bytes - len(f"{before}{BEGIN}\n{_LEFT_OUT}\n{END}{after}".encode())
        ours, warning = "", ""
        for each in self.blocks:
            if len(f"{ours}{each}".encode()) <= room:
                ours += each
            else:
                warning = _LEFT_OUT
        return f"{before}{BEGIN}\n{ours}{warning}\n{END}{after}"


def describe(work: PassedBranch, repository: Repository) -> Description:
    """It blocks."""
    folder, git = work.folder, users_git(repository.root)
    streams = [folder.run_dir / stage.stream for stage in work.stages if stage.stream]
    known = known_secrets([header_of(stream) for stream in streams] or [None], repository.root)
    mask = partial(mask_found, fingerprints=known)

    def masked(value: Any) -> Any:
        return msgspec.convert(mask(msgspec.to_builtins(value)), type(value))

    tests = masked(of_several_stages(stage.tests for stage in work.stages))
    accounts = [mask(_answer_of(run)).replace(f"{repository.root}/", "") for run in work.runs]
    first, *later = (text.fit(account.strip(), _ACCOUNT_CHARS) for account in accounts)
    blocks = [*_edits_to_tests(tests), *map(mask, _conflicts(work)), "\n### What changed\n"]
    changes, base = work.runs[-1].end.changes, text.base(work.base, work.newest_base)
    if changes:
        changes = masked(changes)
        blocks += [f"\n{text.changed(changes)}, from {code(base or '')}.\n", file_list(changes)]
    if first:
        blocks += ["\nThe agent's own account:\n", block(first)]
    blocks += [*_proof(work, tests), *_cost(work)]
    if any(later):
        blocks += [
            "\n### The agent's accounts of its follow-ups\n",
            *map(block, filter(None, later)),
        ]
    asked = ("--first-parent", "--reverse", "--format=%s", "--no-show-signature")
    subjects = git.text("log", *asked, f"{work.newest_base}..{work.commit}", "--")
    title = text.fit(text.one_line(mask(subjects.split("\n")[0])), _TITLE_CHARS) or work.name
    return Description(title.replace("@", f"@{NO_WIDTH}"), list(map(_harmless, blocks)))


def _answer_of(run: PassedRun) -> str:
    answers = [stored_answer(run.record.folder, stage) for stage in run.stages if stage.engine]
    texts = [each.text.strip() for each in answers if each and each.text.strip()]
    return "\n\n".join(texts if run.record.began.follows else texts[-1:])


def _conflicts(work: PassedBranch) -> Iterator[str]:
    follows = filter(None, (run.record.began.follows for run in work.runs))
    paths = list(dict.fromkeys(path for each in follows for path in each.conflicts))
    if paths:
        yield "\n### The agent resolved merge conflicts\n"
        yield block(text.fit("\n".join(map(text.one_line, paths)), _ACCOUNT_CHARS))


def _edits_to_tests(tests: TestsFields | None) -> Iterator[str]:
    if tests and (tests.edited or tests.broken or tests.lost):
        edits = TestsFields(edited=tests.edited, broken=tests.broken, lost=tests.lost)
        # To add a test to an old file is an edit too, and the commonest honest change.
        title = "Old tests were changed" if tests.broken or tests.lost else "Test files were edited"
        yield f"\n### {title}\n\nRead these first: the checks depend on them.\n"
        yield _named(edits)


def _proof(work: PassedBranch, tests: TestsFields | None) -> Iterator[str]:
    yield f"\n### What was proven\n\nThis is about commit {work.commit}, and no later one.\n\n"
    for run in work.runs:
        definition, passed = run.record.began.definition, {stage.label for stage in run.stages}
        for stage in definition.stages if definition else ():
            if stage.get("label") in passed:
                checks = ", ".join(map(code, _checks_of(stage))) or "no check of its own"
                yield f"- Stage {code(stage['label'])} passed, with {checks}.\n"
    if tests:
        yield f"\nThe tests: {tests.summary()}.\n"
        yield _named(msgspec.structs.replace(tests, edited=[], broken=[], lost=[]))


def _checks_of(stage: Json) -> Iterator[str]:
    """The stored definition is masked already."""
    for check in (stage, *mappings(stage.get("check")), *mappings(stage.get("merged_check"))):
        if check.get("command"):
            yield shlex.join(check["command"])
        yield from (f"{key}: {check[key]}" for key in ("judge", "call") if check.get(key))


def _cost(work: PassedBranch) -> Iterator[str]:
    """Follow-ups that did not pass were paid for too."""
    began = [record.began for record in (work.runs[0].record, *work.tried)]
    labels = [label for each in began for label in (*each.labels, *each.former_labels)]
    spent = RunHistory(work.folder).spent_by_run(labels)
    turns = text.counted(spent.turns, "turn")
    engines = sorted({code(stage.engine) for stage in work.stages if stage.engine})
    on = f" on {' and '.join(engines)}" if engines else ""
    usage, cost = spent.usage, text.dollars(spent.cost_usd)
    used = text.tokens(usage.total, at_least=usage.basis != "turn") if usage else "unknown"
    yield f"\n### What it cost\n\n{turns}{on}, {used} tokens, cost {cost}.\n"


def _named(tests: TestsFields) -> str:
    lines = status.named_tests(tests, _MOST_TESTS)
    return block("\n".join(map(text.one_line, lines))) if lines else ""


def _harmless(words: str) -> str:
    """With no copy of our marks, and no order to the forge."""
    return defused(words.replace("<!-- turn-driver", f"<!--{NO_WIDTH} turn-driver"))

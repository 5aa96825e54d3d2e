"""What a stage's journal adds to its transcripts: its checks, its commands and how it ended."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from driver.secrets import Fingerprint, mask_found
from driver.store import journal, rows
from driver.store.folder import RunFolder
from driver.views import text
from driver.views.attempts import Attempt
from driver.views.status import ending, named_tests
from driver.views.targets import FoundStage
from driver.views.text import STYLES, Screen
from driver.views.transcript import Shown, fold

_FOLDED_LINES = 30
_LOG_BYTES = 256 * 1024


def checks_of(attempt: Attempt) -> list[rows.CheckRow]:
    """The verdicts that this attempt got, oldest first."""
    folder = RunFolder(Path(attempt.stream).parents[2])
    stored = journal.read(folder.journal(attempt.label)).rows
    checks = [row for row in stored if isinstance(row, rows.CheckRow)]
    return [row for row in checks if (row.attempt, row.repair) == (attempt.attempt, attempt.repair)]


def check_lines(checks: list[rows.CheckRow], screen: Screen, shown: Shown) -> Iterator[str]:
    """A check that did not pass is shown with what it said."""
    for check in checks:
        if check.superseded:
            if not shown.errors:
                yield screen.line(f"↻ the checks start again on other files: {check.name}", "dim")
        elif check.verdict != "pass":
            words = "failed" if check.verdict == "fail" else "could not run"
            yield screen.line(f"✗ check {words}: {check.name}", "red")
            yield from _output(check.detail, screen, shown.full)
        elif not shown.errors:
            yield screen.line(f"✓ check passed: {check.name}", "green")


def stage_lines(
    found: FoundStage, screen: Screen, known: list[Fingerprint], shown: Shown
) -> Iterator[str]:
    """What it did without a turn, if anything, and then its end. `known` is what to mask."""
    folder, stage, name = found.folder, found.ending, found.name
    stored = journal.read(folder.journal(stage.name)).rows
    if stage.cause == "earlier_stage":  # its journal is of an earlier time
        return
    starts = [index for index, row in enumerate(stored) if isinstance(row, rows.StartRow)]
    last_round = stored[max(starts, default=0) :]
    work = next((row for row in reversed(last_round) if isinstance(row, rows.WorkRow)), None)
    if work and not (shown.errors and work.ok):
        yield screen.line(f"── {name} ──", "bold")
        words = mask_found(_words_of(work, folder, shown.full), known)
        yield from _output(words, screen, shown.full)
    checks = [row for row in last_round if isinstance(row, rows.CheckRow) and row.attempt == 0]
    yield from check_lines(checks, screen, shown)
    if not (shown.errors and stage.outcome in ("passed", "skipped")):
        line = ending(msgspec.structs.replace(stage, name=f"stage {name}"))
        yield screen.paint(text.one_line(line), STYLES.get(stage.outcome))
        for line in named_tests(stage.tests, _FOLDED_LINES) if stage.tests else ():
            yield f"    {text.one_line(line)}"
        if stage.state == "waiting" and (stage.tests or stage.waits_on):  # which says on what
            yield from _output((stage.detail or "").partition("\n")[2], screen, full=True)


def _words_of(work: rows.WorkRow, folder: RunFolder, full: bool) -> str:
    with suppress(OSError, ValueError, LookupError):
        if work.log:
            data = (folder.run_dir / work.log).read_bytes()
            return (data if full else data[-_LOG_BYTES:]).decode(errors="replace")
        if work.answer:
            return str(msgspec.json.decode((folder.run_dir / work.answer).read_bytes())["text"])
    return ""


def _output(words: str, screen: Screen, full: bool) -> Iterator[str]:
    for line in words.strip().split("\n") if full else fold(words, _FOLDED_LINES):
        if line.strip():
            yield f"    {text.clean(line)}" if full else screen.line(f"    {line}")

"""A run in one screen: its jobs or stages, the totals, what failed, and what to type next."""

import time
from collections.abc import Iterator

from driver.record.changes import Changes, ChangesFields
from driver.record.tests import TestsFields
from driver.views import text
from driver.views.attempt_table import attempt_table, change_cell
from driver.views.attempts import Attempt, Totals, totals_of
from driver.views.overview import Row, failure_groups, headline, next_commands, rows_of
from driver.views.reasons import reason_in
from driver.views.runs import Ending, Run
from driver.views.text import STYLES, Screen
from driver.words import some_of

_EXAMPLES = 3
_MOST_GROUPS = 10
_WIDEST_NAME = 20
_ROOM_FOR_CHANGES = 100


def status_lines(
    run: Run, screen: Screen, *, failed_only: bool = False, with_attempts: bool = False
) -> Iterator[str]:
    """The whole of `status`, cut to the width of the screen. A batch's attempts are optional."""
    rows, is_batch = rows_of(run), bool(run.jobs)
    fine = [("passed", None, None), ("skipped", None, None)]
    wrong = [row for row in rows if (row.state, row.publish_error, row.follow_up) not in fine]
    shown = wrong if failed_only else rows
    if rows:
        yield screen.line(headline(run, rows), STYLES.get(run.state))
    if is_batch:
        yield from _job_table(shown, screen, with_attempts, failed_only)
    elif rows:
        for row in shown:
            yield screen.line(stage_line(row), STYLES[row.state])
            yield from _what_waits(row)
        last = run.runs[-1]
        if last.changes:
            yield screen.line(work_line(last.changes, last.branch, last.base), "bold")
        yield from _published(last, screen, "")
        if last.outcome == "blocked" and last.detail:  # uncut, since it ends with the cure
            yield screen.paint(text.one_line(last.detail), "red")
    if rows:
        yield ""
    attempts = [] if is_batch else _chosen(run.attempts, failed_only)
    if attempts:
        yield from attempt_table(attempts, screen)
        yield screen.line("  c/r/e: classifier cuts, refusals, tool errors; +: at least", "dim")
        yield ""
    yield from _totals(run, screen)
    yield from _failures(run, screen)
    for problem in run.problems:
        yield screen.paint(text.one_line(problem), "yellow")
    commands = next_commands(run, rows)
    if commands:
        yield ""
        yield from (text.one_line(f"next: {command}") for command in commands)


def spending(totals: Totals) -> str:
    """Time, tokens and cost in one line."""
    used = text.tokens(totals.tokens, at_least=not totals.tokens_exact)
    return f"{time_of(totals)} in turns, {used} tokens, cost {cost(totals)}"


def cost(totals: Totals) -> str:
    """The known part of the cost, and how many attempts are not in it."""
    if totals.unknown_costs in (0, totals.attempts):
        return text.dollars(totals.cost_usd)
    return f"{text.dollars(totals.known_cost_usd)} and {totals.unknown_costs:,} unknown"


def ending(end: Ending) -> str:
    """How a stage or a job ended, in one line."""
    line = f"{end.name}: {end.outcome}"
    if end.passed_after:
        line += f" after {', '.join(end.passed_after)}"
    if end.cause:
        line += f" ({end.cause})"
    if end.tests:
        line += f" [{end.tests.summary()}]"
    if end.changes:
        line += f" [{work_line(end.changes, end.branch, end.base)}]"
    if end.resets_at:
        return f"{line}; come back at {text.clock(end.resets_at)}"
    return f"{line}: {reason_in(end.detail)}" if end.detail else line


def named_tests(tests: TestsFields, most: int = _EXAMPLES) -> list[str]:
    """A line for each list that is not empty, with those that a reader must know of first."""
    lists = {
        "tests edited in": tests.edited,
        "broken": tests.broken,
        "lost": tests.lost,
        "failing": tests.failing,
        "flaky": tests.flaky,
        "fixed": tests.fixed,
        "added": tests.added,
    }
    return [f"{title}: {some_of(names, most)}" for title, names in lists.items() if names]


def work_line(changes: Changes | ChangesFields, branch: str | None, base: str | None = None) -> str:
    """How much changed, the branch that has it, and what that starts from."""
    if branch:
        return f"{text.changed(changes)}, on branch {branch}" + (f" from {base}" if base else "")
    if base and not changes.files:
        return f"{text.changed(changes)} since {base}, so there is no branch"
    return text.changed(changes) + (f" since {base}" if base else "")


def time_of(totals: Totals) -> str:
    """With a plus, where some attempt's time is not known."""
    return text.duration(totals.wall_s) + ("" if totals.wall_exact else "+")


def short_cost(totals: Totals) -> str:
    """For a narrow column: the known part, with a plus where there is more."""
    if not totals.attempts or totals.unknown_costs == totals.attempts:
        return "?" if totals.attempts else "-"
    return text.dollars(totals.known_cost_usd) + ("+" if totals.unknown_costs else "")


def stage_line(row: Row) -> str:
    """A stage of a lone pipeline, or one of its parts."""
    line = f"{'  ' if row.is_part else ''}{row.name}: {row.state}"
    if row.passed_after:
        line += f" after {', '.join(row.passed_after)}"
    if row.tests and row.state == "passed":
        line += f" [{row.tests.summary()}]"
    facts = [change_cell(row.changes)] if row.changes and row.changes.files else []
    facts += [f"cost {cost(row.totals)}"] if row.totals.attempts else []
    if facts:
        line += f" [{', '.join(facts)}]"
    return f"{line}: {row.why}" if row.why else line


def why_of(row: Row) -> str:
    """The last column of a job's row: where it stands and why, or else its branch."""
    if row.state == "passed":
        if row.branch:
            return f"{row.branch} from {row.base}" if row.base else row.branch
        return "no file changed" if row.changes and not row.changes.files else ""
    return ": ".join(filter(None, [row.stage, row.why]))


def _job_table(
    rows: list[Row], screen: Screen, with_attempts: bool, failed_only: bool
) -> Iterator[str]:
    name_width = min(
        _WIDEST_NAME, max((text.cells(text.one_line(row.name)) for row in rows), default=0)
    )
    cost_width = max((len(short_cost(row.totals)) for row in rows), default=0)
    for row in rows:
        name = text.fit_end(text.one_line(row.name), name_width)
        name += " " * (name_width - text.cells(name))
        last = why_of(row)
        # On a narrow screen, why a job needs a person matters more than the size of its change.
        if row.changes and (row.state == "passed" or screen.width >= _ROOM_FOR_CHANGES):
            last = f"{change_cell(row.changes):<17} {last}"
        if row.tests and row.state == "passed":
            said = row.tests.summary()
            last = f"{said}; {last}" if row.tests.edited else f"{last}; {said}"
        line = f"{name}  {row.state:<7} {short_cost(row.totals):>{cost_width}}  {last}".rstrip()
        yield screen.line(line, STYLES[row.state])
        if row.follow_up:
            yield screen.line(f"  its last follow-up: {row.follow_up}", "yellow")
        yield from _what_waits(row)
        yield from _published(row, screen, "  ")
        attempts = _chosen(row.attempts, failed_only) if with_attempts else []
        if attempts:
            yield from attempt_table(attempts, screen)
            yield from [screen.line(f"  session: {row.session_ref or 'none'}", "dim"), ""]


def _what_waits(row: Row) -> Iterator[str]:
    """Uncut, since a person must see all of what they approve."""
    yield from (f"  > {text.clean(line)}" for line in (row.waits_on or "").splitlines())


def _published(end: Ending | Row, screen: Screen, indent: str) -> Iterator[str]:
    """Uncut, so that the address can be followed and the cure read."""
    if end.pull_request:
        yield f"{indent}pull request: {text.one_line(end.pull_request)}"
    if end.publish_error:
        yield screen.paint(f"{indent}not published: {text.one_line(end.publish_error)}", "red")


def _chosen(attempts: list[Attempt], failed_only: bool) -> list[Attempt]:
    return [each for each in attempts if not failed_only or each.state in ("failed", "cut off")]


def _totals(run: Run, screen: Screen) -> Iterator[str]:
    totals = totals_of(run.attempts)
    states = ", ".join(f"{n:,} {state}" for state, n in totals.states.items())
    yield screen.line(f"{text.counted(totals.attempts, 'attempt')}: {states or 'none yet'}", "bold")
    yield screen.line(spending(totals))
    times = [attempt.started_at for attempt in run.attempts if attempt.started_at]
    if times:
        words = (
            f"the first began at {text.clock(times[0])}, and the last at "
            if times[1:]
            else "it began at "
        )
        yield screen.line(words + text.clock(times[-1]), "dim")
    last = run.attempts[-1] if run.attempts else None
    if last and last.session_ref and not last.job:
        yield screen.line(f"the last session: {last.session_ref}", "dim")
    for engine, quota in {each.engine: each.quota for each in run.attempts if each.quota}.items():
        yield screen.line(f"{engine}'s quota, as last seen: {text.quota(quota)}", "dim")
    for wait in run.waits if run.active else ():
        left = wait.started_at + wait.wait_s - time.time()
        if left > 0:
            yield screen.line(f"{wait.name} waits {text.duration(left)} more: {wait.why}", "cyan")


def _failures(run: Run, screen: Screen) -> Iterator[str]:
    groups = failure_groups(run.attempts)
    if groups:
        yield ""
        yield screen.line("Failed attempts by cause", "bold")
    for group in groups[:_MOST_GROUPS]:
        names = some_of([attempt.name for attempt in group.attempts], _EXAMPLES)
        yield screen.line(f"{len(group.attempts):>5}  {group.cause}: {names}", "red")
        if group.why:
            yield screen.line(f"       {group.why}", "dim")
    if len(groups) > _MOST_GROUPS:
        yield screen.line(
            f"       and {len(groups) - _MOST_GROUPS:,} more; the report has all", "dim"
        )

"""A stored run is upgraded only by a run, one whole row at a time, and only where it matches."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from driver import open_run, run_batch, run_pipeline
from driver.runs import record
from driver.store import journal
from tests.helpers import cli, contents_of, rows
from tests.released import masked_values, on_a_branch
from tests.released.record import COMMANDS, EXIT_CODES
from tests.released.test_release import RELEASES, STILL_TO_PAY, calls_in, extract, unpack

OUTCOMES = {"judging": "parked", "cut-off": "not_run", "waiting": "parked", "delivered": "passed"}
STORED = [(each, kind, state) for each in RELEASES for kind in COMMANDS for state in EXIT_CODES]
BRANCHES = [(each, "branch", state) for each in RELEASES[1:] for state in on_a_branch.STATES]


class Crash(BaseException):
    pass


def go_on(project, kind):
    if kind == "pipeline":
        return asyncio.run(run_pipeline(project / "p.toml", run_dir=project / "run")).outcome
    batch = run_batch(project / "p.toml", project / "jobs.csv", project / "out", parallel=1)
    return {job.outcome for job in asyncio.run(batch).jobs}.pop()


@pytest.mark.parametrize(("release", "kind", "state"), STORED)
@pytest.mark.sample(4)
def test_it_goes_on_after_a_crash_at_each_write_of_the_upgrade(
    work, monkeypatch, release, kind, state
):
    """Each run gets one write further than the last, and then nothing more reaches the disk."""
    project = unpack(work, release, f"{kind}-{state}")
    before, append, write = len(calls_in(project)), journal.append, record.write_private

    def dying(function, is_of_the_upgrade):
        def call(file, row, *opened):
            left[0] -= is_of_the_upgrade(row)
            if left[0] < 0:
                raise Crash
            function(file, row, *opened)

        return call

    for allowed in count():
        left = [min(allowed, 1 + len(list(project.glob("out/jobs/*"))) + 1)]
        upgrades = dying(append, lambda row: type(row).__name__ == "UpgradeRow")
        monkeypatch.setattr(journal, "append", upgrades)
        monkeypatch.setattr(record, "write_private", dying(write, lambda row: True))
        with suppress(Crash, BaseExceptionGroup):
            assert go_on(project, kind) == "passed"
            break
        assert allowed < 20
    assert allowed > 0
    assert len(calls_in(project)) - before == len(STILL_TO_PAY[state])


@pytest.mark.parametrize(("release", "kind", "state"), STORED + BRANCHES)
def test_open_run_reads_it_as_it_ended(work, release, kind, state):
    project = unpack(work, release, f"{kind}-{state}")
    stored = contents_of(project, with_git=True)
    result = open_run(project / ("out" if kind == "batch" else "run")).result()
    ended = result.jobs[-1] if kind == "batch" else result
    assert ended.outcome == OUTCOMES.get(state, state)
    assert (ended.branch, ended.cost_usd != 0) == ("fix" if state == "delivered" else None, True)
    assert contents_of(project, with_git=True) == stored


# The slow ones repeat the others in other states.
LOOKED_AT = [
    pytest.param(*case, marks=() if case[2] == "cut-off" else pytest.mark.soak)
    for case in STORED + BRANCHES
]


@pytest.mark.parametrize(("release", "kind", "state"), LOOKED_AT)
@pytest.mark.sample(2)
def test_a_dry_run_and_the_views_write_nothing(work, release, kind, state):
    project = unpack(work, release, f"{kind}-{state}")
    folder = project / ("out" if kind == "batch" else "run")
    stored, names = contents_of(project, with_git=True), sorted(project.rglob("*"))
    plan = cli(*COMMANDS.get(kind, on_a_branch.COMMAND), "--dry-run", cwd=project).stdout
    assert "will be kept" in plan
    for view in (["status"], ["show"], ["approve", "--list"], ["report", "-o", work / "r.html"]):
        cli(*view, folder)
    with suppress(Exception):  # most of these runs tracked no changes
        open_run(folder).diff()
    assert (contents_of(project, with_git=True), sorted(project.rglob("*"))) == (stored, names)


@pytest.mark.parametrize(("value", "turns"), [(masked_values.VALUE, 0), ("WEB-9999", 1)])
@pytest.mark.parametrize("place", masked_values.STAGES)
def test_a_value_that_was_masked_is_paid_for_only_if_it_changed(
    work, monkeypatch, place, value, turns
):
    extract(masked_values.ARCHIVE, work)
    monkeypatch.setenv("ISSUE_KEY", value)
    for _ in range(2):
        assert go_on(work / place, "pipeline") == "passed"
        assert len(rows(work / place / "run")) == 1 + turns
    monkeypatch.setenv("ISSUE_KEY", "WEB-5555")
    go_on(work / place, "pipeline")
    assert len(rows(work / place / "run")) == 2 + turns

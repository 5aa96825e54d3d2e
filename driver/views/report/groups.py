"""Which of a batch's jobs go together on the page. Each job is listed once.

Jobs are sorted by how they stand. Work that is there to be reviewed is then grouped by its change,
with the rarest first, and every other job by its cause, with the commonest first.
"""

from collections.abc import Callable
from copy import copy

from msgspec import Struct

from driver.runs.outcomes import LISTED, State
from driver.views.reasons import likeness
from driver.views.report.diffs import Change
from driver.views.report.jobs import Job

_TO_BE_REVIEWED = ("waiting", "passed")


class Group(Struct):
    """Jobs that made one change, or stopped for one cause, or the jobs that are like no other."""

    kind: str  # `same`, `alone`, `unchanged`, `cause` or `plain`
    jobs: list[Job]
    change: Change | None = None  # the first job's, where they all made the same
    elsewhere: int = 0  # how many jobs in another state made it too


def sections_of(jobs: list[Job]) -> dict[State, list[Group]]:
    """In the order in which the page lists them."""
    reviewed = [job for job in jobs if job.row.state in _TO_BE_REVIEWED]
    changed = [job for job in reviewed if job.change and job.change.files]
    alike = _grouped(changed, lambda job: job.change and job.change.likeness)
    if alike and len(alike[0]) > len(changed) / 2:
        usual = copy(alike[0][0].change)  # The copy is not bounded with the jobs that repeat it.
        for change in filter(None, (job.change for others in alike[1:] for job in others)):
            change.usual = usual
    sections = {}
    for state in LISTED:
        own = [job for job in jobs if job.row.state == state]
        if own:
            sections[state] = _by_change(own, alike) if state in _TO_BE_REVIEWED else _by_cause(own)
    return sections


def _by_change(jobs: list[Job], alike: list[list[Job]]) -> list[Group]:
    """`jobs` are those of one state, while `alike` has the like changes of every state."""
    state = jobs[0].row.state
    alone = [each[0] for each in alike if len(each) == 1 and each[0].row.state == state]
    groups = [Group("alone", sorted(alone, key=lambda job: not _edits_tests(job)))]
    for each in reversed(alike):
        own = [job for job in each if job.row.state == state]
        if own and len(each) > 1:
            groups.append(Group("same", own, copy(own[0].change), len(each) - len(own)))
    groups.sort(key=lambda group: not any(map(_edits_tests, group.jobs)))
    groups.append(Group("unchanged", [job for job in jobs if job.change and not job.change.files]))
    groups.append(Group("plain", [job for job in jobs if job.change is None]))
    return [group for group in groups if group.jobs]


def _by_cause(jobs: list[Job]) -> list[Group]:
    alike = _grouped(jobs, lambda job: (job.row.cause, likeness(job.row.why, job.row.name)))
    groups = [Group("cause", each) for each in alike if len(each) > 1 and each[0].row.cause]
    rest = [job for each in alike if len(each) == 1 or not each[0].row.cause for job in each]
    return [*groups, Group("plain", rest)] if rest else groups


def _grouped(jobs: list[Job], key: Callable[[Job], object]) -> list[list[Job]]:
    """The largest group comes first."""
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return sorted(groups.values(), key=lambda group: -len(group))


def _edits_tests(job: Job) -> bool:
    return bool(job.row.tests and job.row.tests.edited)

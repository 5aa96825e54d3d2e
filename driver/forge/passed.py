"""A branch that has passed, as its run folder tells of it. Everything here blocks.

One run delivered it, and follow-ups may have added to it. The commit to publish comes from their
records and never from the branch, to which anyone may have added since. The branch only says
whether the user has taken a follow-up off it again.
"""

from pathlib import Path

from msgspec import Struct

from driver.runs.history import RunHistory
from driver.runs.inferred import runs_in
from driver.runs.record import RunRecord
from driver.store.delivery import read_delivery
from driver.store.folder import RunFolder
from driver.store.rows import EndRow, StartRow
from driver.store.run_rows import RunEnded
from driver.workspace.git import Git, users_git
from engines.request import ConfigError


class PassedRun(Struct):
    """A run that delivered the branch."""

    record: RunRecord
    end: RunEnded
    stages: list[EndRow]  # those that passed
    commit: str


class PassedBranch(Struct, kw_only=True):
    """The newest run that delivered a branch from its base, and the follow-ups on that."""

    name: str
    base: str  # the name of what it starts from
    base_commit: str
    cwd: Path  # a folder of the user's repository
    delivered: list[str]  # every commit to which the first run has ever set the branch
    started_from: list[str]  # every commit that it has ever begun from, none of which is its own
    runs: list[PassedRun]  # the first, and then each follow-up that the branch still has
    tried: list[RunRecord]  # every follow-up, whatever became of it

    @property
    def commit(self) -> str:
        """The last that passed."""
        return self.runs[-1].commit

    @property
    def newest_base(self) -> str:
        """The newest commit of the base that the branch holds."""
        follows = self.runs[-1].record.began.follows
        return follows.newest_base if follows else self.base_commit

    @property
    def folder(self) -> RunFolder:
        """Where its runs are stored."""
        return self.runs[0].record.folder

    @property
    def stages(self) -> list[EndRow]:
        """Those that passed, of all its runs."""
        return [stage for run in self.runs for stage in run.stages]


def passed_branch(folder: RunFolder, branch: str) -> PassedBranch:
    """Raises ConfigError if no run here has delivered it."""
    history = RunHistory(RunFolder(folder.run_dir, read_only=True))
    records = runs_in(history)
    firsts = [each for each in records if _has_delivered(each, branch) and not each.began.follows]
    if not firsts:
        raise ConfigError(f"no run in {folder.run_dir} has passed and delivered {branch}")
    first = _passed_run(firsts[-1], history)
    journal = history.journal(first.stages[0].label)
    if not (first.end.base_commit and journal.state.identity):
        raise _not_whole(branch)
    cwd = Path(journal.state.identity.place.cwd)
    tried = [each for each in records if each.branch == branch and _follows(each, first.commit)]
    follow_ups = [_passed_run(each, history) for each in tried if _has_delivered(each, branch)]
    return PassedBranch(
        name=branch,
        base=first.end.base or "HEAD",
        base_commit=first.end.base_commit,
        cwd=cwd,
        delivered=read_delivery(folder.delivery(first.record.began.id)).commits[branch],
        started_from=[row.base for row in journal.rows if isinstance(row, StartRow) and row.base],
        runs=[first, *_still_on_the_branch(follow_ups, branch, cwd)],
        tried=tried,
    )


def _has_delivered(record: RunRecord, branch: str) -> bool:
    end = record.ended
    return end is not None and end.outcome == "passed" and end.branch == branch


def _follows(record: RunRecord, commit: str) -> bool:
    return record.began.follows is not None and record.began.follows.of == commit


def _passed_run(record: RunRecord, history: RunHistory) -> PassedRun:
    end = record.end(history)
    stages = [each.end for each in record.stages(history) if each.end.outcome == "passed"]
    commits = [stage.commit for stage in stages if stage.commit]
    delivery = read_delivery(record.folder.delivery(record.began.id))
    commit = delivery.finished.get(commits[-1], commits[-1]) if commits else ""
    if commit not in delivery.commits.get(str(end.branch), []):
        raise _not_whole(str(end.branch))
    return PassedRun(record, end, stages, commit)


def _still_on_the_branch(follow_ups: list[PassedRun], branch: str, cwd: Path) -> list[PassedRun]:
    """A remote may have been rebased, so each is looked for where the next one found the branch."""
    if not follow_ups:
        return []
    git, kept = users_git(cwd), []
    tip = git.object_of(f"refs/heads/{branch}") or None
    for run in reversed(follow_ups):
        if tip is None or git.lacking([tip]) or _holds(git, tip, run.commit):
            kept.append(run)
            tip = run.record.began.follows.replaces if run.record.began.follows else None
    return kept[::-1]


def _holds(git: Git, tip: str, commit: str) -> bool:
    return not git.lacking([commit]) and git.builds_on(tip, commit)


def _not_whole(branch: str) -> ConfigError:
    return ConfigError(
        f"the record of {branch} is not whole. Run its command again, which pays for nothing, and "
        "then this one"
    )

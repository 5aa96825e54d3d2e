"""Making the pipeline of a follow-up from the stored run, the branch and what is asked.

Its stages are the run's commands that install things, then a merge, then one message, each where it
is needed. Its id is a digest of where it starts and of what it is asked. So the same command goes
on with a follow-up that was cut off, and one with anything new is a run of its own.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from driver.checks.registry import check_from, kind_of_check
from driver.checks.tests.paths import TestPaths
from driver.follow_up import asks, start
from driver.follow_up.asks import Ask
from driver.follow_up.start import Merge, Start
from driver.follow_up.terms import terms_of
from driver.forge.feedback import feedback_on
from driver.forge.github import github_of
from driver.forge.passed import passed_branch
from driver.forge.preflight import require_a_way_to_publish
from driver.forge.programs import ForgeError
from driver.forge.remote import Remote, find_remote
from driver.pipeline.model import IN_CODE, Pipeline
from driver.process.blocking import in_a_thread
from driver.runs.history import RunHistory
from driver.runs.ledger import Budget
from driver.runs.record import RunRecord
from driver.stages.identity import digest
from driver.stages.model import Check
from driver.stages.prompts import what_conflicts
from driver.store.delivery import read_delivery
from driver.store.folder import RunFolder
from driver.store.published import last_published
from driver.store.run_rows import Follows
from driver.workspace.branch import Branch, source_of
from driver.workspace.git import users_git
from driver.workspace.merge import merge_commits
from driver.workspace.model import Workspace
from driver.workspace.trees import open_trees
from engines.fields import Json
from engines.request import ConfigError, TurnRequest

log = logging.getLogger("driver")


class Wanted(NamedTuple):
    """What the caller asks of a follow-up."""

    message: str | None = None
    from_pr: bool = False
    merge: str | None = None
    overrides: Mapping[str, Any] = {}  # a stage's fields
    workspace: Workspace | None = None
    budget: Budget | None = None
    fresh: bool = False
    publish: bool = False
    notify: Sequence[str] | None = None


class Planned(NamedTuple):
    """The next run."""

    pipeline: Pipeline
    is_all: bool  # or else it only brings in the remote's commits, and the rest comes after it


class FollowedBranch:
    """A delivered branch and its runs. Making one blocks. Everything here raises ConfigError."""

    def __init__(self, folder: RunFolder, branch: str, wanted: Wanted) -> None:
        self._folder, self._name, self._wanted = folder, branch, wanted
        self._work = passed_branch(folder, branch)
        self._published = last_published(folder, branch, self._work.base_commit)
        self._pushed = list(filter(None, [self._published.commit]))
        own_workspace = wanted.workspace.model_dump(exclude_unset=True) if wanted.workspace else {}
        if own_workspace.keys() & {"branch", "base"}:
            raise ConfigError(
                "a follow-up keeps its branch and its base; `merge` brings in another"
            )
        given = {**wanted.overrides, **own_workspace}
        self._terms = terms_of(self._work.runs[0].record, RunHistory(folder), given)
        self._cwd = Path(wanted.overrides.get("cwd") or self._terms.agent["cwd"]).absolute()
        self._source = source_of(self._cwd, folder)
        self._git = users_git(self._source.root)
        self._here = self._local_tip()

    async def plan(self) -> Planned | None:
        """None if there is nothing left to do. It fetches, and otherwise writes nothing."""
        remote = await in_a_thread(self._remote)
        if remote and await self._is_over(remote):
            return None
        tip = await start.remote_tip(remote, self._name, was_published=bool(self._pushed))
        there = Merge(f"{remote.name}/{self._name}", tip) if remote and tip else None
        begin = await in_a_thread(start.start_from, self._git, self._here, there, self._pushed)
        left = await self._asks_left(remote)
        merge = None
        if self._wanted.merge:
            merge = await start.find_merge(self._git, remote, self._wanted.merge)
            is_in = await in_a_thread(self._git.builds_on, begin.commit, merge.commit)
            merge = None if is_in else merge
        if not (left or merge):
            return None
        if self._wanted.publish:
            work = self._work
            await require_a_way_to_publish(self._cwd, work.name, work.base, work.newest_base)
        bases = await self._bases(remote)
        if begin.lacks:
            pipeline = await in_a_thread(self._pipeline, begin, begin.lacks, [], bases)
            return Planned(pipeline, is_all=False)
        return Planned(await in_a_thread(self._pipeline, begin, merge, left, bases), is_all=True)

    def _local_tip(self) -> str | None:
        """A follow-up that was killed just as it delivered goes on from where it began."""
        tip = Branch(self._source, self._name).tip()
        for run in (each for each in self._work.tried if not (each.ended and each.ended.branch)):
            delivered = read_delivery(self._folder.delivery(run.began.id)).commits
            if run.began.follows and tip in delivered.get(self._name, []):
                return run.began.follows.replaces
        return tip

    def _remote(self) -> Remote | None:
        try:
            return find_remote(self._source.root, self._published.remote)
        except ForgeError:
            if self._wanted.from_pr or self._pushed:
                raise
            return None

    async def _is_over(self, remote: Remote) -> bool:
        """Whether its pull request was merged or closed, so that no more work could reach it."""
        wanted, is_on_github = self._wanted, remote.project and remote.project.forge == "github"
        if not (self._published.pull_request and is_on_github):
            return False
        pulls = await (await github_of(remote)).pull_requests(self._name)
        if not pulls or any(pull.state == "open" for pull in pulls):
            return False
        how = "merged" if pulls[0].merged_at else "closed"
        said = f"the pull request of {self._name} was {how}"
        if wanted.message:
            raise ConfigError(f"{said}; give the new work to `task`, with another --branch")
        log.warning("%s", said)
        return True

    async def _asks_left(self, remote: Remote | None) -> list[Ask]:
        wanted = self._wanted
        found = [asks.of_the_user(wanted.message)] if wanted.message else []
        if wanted.from_pr and remote:
            found += asks.in_feedback(await feedback_on(await github_of(remote), self._name))
        earlier = [] if wanted.fresh else [run.record.began.follows for run in self._work.runs]
        done = {key for follows in earlier if follows for key in follows.asks}
        left = [ask for ask in found if ask.key not in done]
        fitting = asks.those_that_fit(left)
        if len(fitting) < len(left):
            more = len(left) - len(fitting)
            log.warning("%d more threads and failed checks are left for the next follow-up", more)
        return fitting

    async def _bases(self, remote: Remote | None) -> list[str]:
        """The base as it is now, here and on the remote, since either may have been merged in."""
        name = self._work.base
        if name == "HEAD":  # which was detached then, and may be anything now
            return []
        if remote is None or not self._pushed:
            return [name]
        there = await remote.fetch_tip(name.removeprefix(f"{remote.name}/"))
        return [name, there] if there else [name]

    def _pipeline(
        self, begin: Start, merge: Merge | None, left: list[Ask], bases: list[str]
    ) -> Pipeline:
        wanted, terms = self._wanted, self._terms
        keys = [ask.key for ask in left]
        run_id = f"follow-up-{digest([self._name, begin.commit, merge, keys])[:8]}"
        follows = self._follows(begin, merge, bases)
        follows.asks = keys
        stages = [
            stage | {"label": f"{run_id}-install{number}"}
            for number, stage in enumerate(terms.installs, 1)
        ]
        of_a_request = {k: v for k, v in wanted.overrides.items() if k in TurnRequest.model_fields}
        of_the_stage = {k: v for k, v in wanted.overrides.items() if k not in of_a_request}
        agent = terms.agent | of_the_stage
        if merge:
            stages.append(self._merging(agent, follows, merge) | {"label": f"{run_id}-merge"})
            follows.merges[stages[-1]["label"]] = merge.commit
        if left:
            task = {"message": asks.message_for(left, terms.task), "resume": self._session(agent)}
            stages.append({"expect_changes": True} | agent | task | {"label": run_id})
        pipeline = Pipeline(
            source=IN_CODE,
            base=self._cwd,
            written=stages,
            literal=True,
            name=run_id,
            budget=Budget(**terms.budget),
            written_workspace=terms.workspace | {"base": begin.commit},
            records=self._folder.records_of_its_batch(),
            follows=follows,
        )
        return pipeline.given(None, of_a_request, wanted.workspace, wanted.budget, wanted.notify)

    def _follows(self, begin: Start, merge: Merge | None, bases: list[str]) -> Follows:
        work, tips = self._work, [begin.commit, merge.commit] if merge else [begin.commit]
        return Follows(
            of=work.runs[0].commit,
            base=work.base,
            base_commit=work.base_commit,
            newest_base=start.newest_shared(self._git, work.newest_base, tips, bases),
            start=begin.commit,
            replaces=self._here,
        )

    def _merging(self, agent: Json, follows: Follows, merge: Merge) -> Json:
        """It notes the conflicts in `follows`. Only they, or a check that fails, cost a turn."""
        if not self._git.text("merge-base", follows.start, merge.commit, may_say_no=True):
            raise ConfigError(
                f"{merge.name} and {self._name} share no history here. In a shallow clone, run "
                "`git fetch --unshallow`"
            )
        with open_trees(self._source, RunFolder(self._folder.run_dir, read_only=True)) as trees:
            _, merged = merge_commits(trees, follows.start, merge.commit, merge.commit[:12])
        follows.conflicts = list(merged.conflicts)
        parts = [f"Merge {merge.name} into {self._name}."]
        if merged.conflicts:
            parts.append(f"Git has begun that. Resolve its conflicts. {what_conflicts(merged)}")
        else:
            parts.append("Git has done that. Make the merged files pass their checks.")
        parts.append(asks.background(self._terms.task))
        # A judge was asked about the task's answer, and is not paid again.
        checks = [Check.model_validate(check_from(each, "check")) for each in agent["check"]]
        checks = [check for check in checks if kind_of_check(check).runs_code]
        # No run shows whether a resolution has kept both sides' tests.
        tests = TestPaths(agent.get("test_paths", []))
        joins_tests = any(map(tests.holds_tests, merged.conflicts))
        approve = agent["approve"] or (joins_tests and not agent.get("allow_test_edits"))
        own = {"message": "\n\n".join(parts), "check": checks, "approve": approve}
        # A conflict may lie anywhere, and a clean merge needs no change.
        unbounded: Json = {"only_paths": [], "max_changed_lines": None}
        return agent | own | unbounded | {"expect_changes": False, "must_fix": False}

    def _session(self, agent: Json) -> str | None:
        """The last that wrote on the branch. If it is gone, the stage begins another."""
        engine = self._wanted.overrides.get("engine") or agent["engine"]
        for run in reversed(self._work.runs):
            for reached in reversed(run.record.reached.values()):
                end, stage = reached.end, reached.stage or {}
                has_written = end.session_ref and stage.get("access") != "read"
                if has_written and not end.work:
                    return end.session_ref if end.engine == engine else None
        return None


def branch_of(record: RunRecord) -> str:
    """The one that this run, or the run that it follows, is to deliver."""
    branch = record.branch or (record.ended and record.ended.branch)
    if not branch:
        raise ConfigError(f"{record.began.id} worked in place, so it has no branch to follow up")
    return branch

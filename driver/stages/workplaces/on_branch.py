"""Work in a private checkout whose commits are delivered as a branch when the pipeline passes."""

from contextlib import suppress

from driver.checks.tests.uncommitted import refuse_uncommitted_tests
from driver.events import Outcome
from driver.record.changes import Span
from driver.runs.history import StageJournal
from driver.runs.state import StageState
from driver.runs.tries import Step
from driver.stages.commit_message import given_subject
from driver.stages.prepared import PreparedStage
from driver.stages.workplaces.base import Remains
from driver.stages.workplaces.in_checkout import FirstSetup, InCheckout
from driver.store.delivery import Delivery, read_delivery, write_delivery
from driver.store.folder import RunFolder
from driver.store.rows import StartRow
from driver.store.run_rows import RunEnded
from driver.workspace.branch import Branch, base_commit, name_of_base
from driver.workspace.changes import describe, is_in_any
from driver.workspace.commits import Finisher
from driver.workspace.git import GitError, users_git
from driver.workspace.refs import Refs, read_refs, refs_of
from driver.workspace.site import Site
from driver.workspace.trees import Trees
from engines.request import ConfigError


class OnBranch(InCheckout):
    """A `Workplace`. Making one touches no file."""

    def __init__(self, folder: RunFolder, name: str, site: Site) -> None:
        super().__init__(folder, site)
        self._file = folder.delivery(name)
        self._branch = Branch(site.source, str(site.workspace.branch))
        self._base: str | None = None  # of the first stage
        self._tip: str | None = None  # the commit of the last stage that passed
        self._latest_tree: str | None = None  # with the work of one that did not
        self._own_commits: dict[str, str | None] = {}
        self._agent_has_committed = False
        self._may_deliver = False
        self._first_refs: Refs | None = None  # the user's, when the first stage began in this run

    def remains(self, stage: PreparedStage, state: StageState) -> Remains:
        remains = super().remains(stage, state)
        if remains is not Remains.THERE:
            return remains
        base = self._built_on(state)
        if self._tip not in (None, base):
            # A person has edited an earlier stage's work, and this stage's commit lacks the edit.
            with self._trees() as trees:
                if trees.tree_of(base) != trees.tree_of(str(self._tip)):
                    return Remains.GONE
        return remains

    def begin_round(self, stage: PreparedStage, journal: StageJournal, row: StartRow) -> None:
        if self._tip is None:  # so it starts from the user's own commit
            refuse_uncommitted_tests(self._site, stage.stage.test_paths)
        super().begin_round(stage, journal, row)

    def before_turn(self, stage: PreparedStage, journal: StageJournal, step: Step) -> None:
        self._require_a_way_to_deliver()
        super().before_turn(stage, journal, step)

    def first_setup(self, base: str) -> FirstSetup | None:
        return self._setup_on(self._base or base, is_the_users_own=True)

    def stage_ended(self, stage: PreparedStage, state: StageState) -> None:
        if state.start is None or state.checkpoint is None:
            return
        self._base = self._base or state.start.base
        self._latest_tree = state.checkpoint.tree
        if state.accepted:
            self._tip = state.accepted.commit
            self._agent_has_committed |= state.checkpoint.head != state.start.base
            if self._tip and self._tip != state.checkpoint.head:
                self._own_commits[self._tip] = given_subject(stage)
            self.use_expected_files(stage.stage.label)
            self.checkout.supplies.use_made(self.made_by(stage.stage.label))

    def finish(self, outcome: Outcome) -> RunEnded:
        end, passed = RunEnded(outcome=outcome), outcome == "passed"
        if self._base is None or self._latest_tree is None:
            return end
        delivery = self._delivery()
        delivery.changes = delivery.branch = delivery.unchanged = None
        if delivery.base_commit != self._base:
            refs = self._first_refs
            delivery.base = name_of_base(self._source, self._workspace, self._base, refs)
            delivery.base_commit = self._base
        try:
            with self._trees() as trees:
                whole = Span(trees.tree_of(self._newest_base()), self._latest_tree)
                delivery.changes = describe(trees, whole)
                is_empty = whole.before == whole.after and not self._has_merged(trees)
                # An earlier run's branch is still moved, or its work would pass for this run's.
                if passed and is_empty and self._branch.tip() is None:
                    delivery.unchanged = self._tip
                elif passed and self._tip:
                    self._deliver(trees, delivery, self._tip)
            write_delivery(self._file, delivery)
        except (ConfigError, OSError) as error:
            if passed:
                end.outcome, end.cause, end.detail = "blocked", "branch", _with_the_cure(error)
        if delivery.branch or delivery.unchanged:
            with suppress(OSError):  # it only takes room, and the next run tries again
                self._free()
        end.changes, end.branch = delivery.changes, delivery.branch
        end.base, end.base_commit = delivery.base, self._base
        if self.checkout.exists():
            end.checkout = self._folder.relative(self.checkout.path)
        return end

    def was_merged(self, states: list[StageState]) -> bool:
        delivery = read_delivery(self._file)
        passed = [state.accepted.commit for state in states if state.accepted]
        if not (passed and passed[-1] and delivery.base_commit and delivery.branch):
            return False
        commit, began = passed[-1], delivery.base_commit
        is_its_own = self._branch.has(delivery.finished.get(commit, commit))
        if is_its_own and self._branch.name in delivery.commits:
            return False  # the same command once more, which has nothing left to do
        with suppress(GitError), self._trees() as trees:
            # A merge may have squashed or rebased it, so its files are looked for, and not its id.
            since = f"{began}..{base_commit(self._source, self._workspace)}"
            work = Span(trees.tree_of(began), trees.tree_of(commit))
            return is_in_any(
                trees, work, users_git(self._source.root).run("rev-list", since).split()
            )
        return False

    def is_delivered(self, state: StageState) -> bool:
        commit = state.accepted.commit if state.accepted else None
        if commit is None:
            return False
        delivery = read_delivery(self._file)
        return commit == delivery.unchanged or self._branch.has(
            delivery.finished.get(commit, commit)
        )

    def _has_merged(self, trees: Trees) -> bool:
        """A rebase or a merge of the user's other commits is work, even if no file differs."""
        if not (self._agent_has_committed and self._base and self._tip):
            return False
        users = [self._base, *refs_of(self._source).values()]
        return trees.commits_in(self._tip, users) != trees.commits_in(self._tip, [self._base])

    def _deliver(self, trees: Trees, delivery: Delivery, tip: str) -> None:
        finisher, known = Finisher(trees, self._workspace), self._commits_of_the_user()
        if delivery.terms != finisher.terms:
            delivery.terms, delivery.finished = finisher.terms, {}
        if finisher.terms or self._agent_has_committed:
            # An agent may have merged the user's other branches, whose commits stay as they are.
            delivered = {commit for commits in delivery.commits.values() for commit in commits}
            known += set(refs_of(self._source).values()) - delivered
            finisher.finish(trees.commits_in(tip, known), self._own_commits, delivery.finished)
        commit = delivery.finished.get(tip, tip)
        own = delivery.commits.setdefault(self._branch.name, [])
        if commit not in own:
            own.append(commit)
            write_delivery(self._file, delivery)
        self._branch.deliver(trees, known, commit, own)
        delivery.branch = self._branch.name

    def _delivery(self) -> Delivery:
        return read_delivery(self._file)

    def _newest_base(self) -> str:
        """The commit that the branch's whole change is shown from."""
        return str(self._base)

    def _commits_of_the_user(self) -> list[str]:
        """Those that the work builds on. They and their history are neither sent nor reworded."""
        return [str(self._base)]

    def _built_on(self, state: StageState) -> str:
        """The commit that the stages before this one had left when its round began."""
        return state.base

    def _next_base(self, stage: PreparedStage) -> str:
        refs = read_refs(self._source)
        self._require_a_way_to_deliver(refs)
        self.checkout.use_refs(refs)
        if self._tip:
            return self._tip
        self._first_refs = refs
        return base_commit(self._source, self._workspace, refs)

    def _free(self) -> None:
        if self._tip and self.checkout.exists() and not self._used_in_this_run:
            # It is from an earlier run, and a person may have edited it since.
            self._put_back_at(self._checkpoint_of(self._tip))
            if self.checkout.look(self._tip)[1]:
                return  # no patch can hold what is left, so the checkout stays
        self.checkout.free()

    def _require_a_way_to_deliver(self, refs: Refs | None = None) -> None:
        """Once, before the run's first turn. Raises ConfigError."""
        if not self._may_deliver:
            own = self._delivery().commits.get(self._branch.name, [])
            self._branch.require_movable(refs or read_refs(self._source), own)
            with self._trees() as trees:
                Finisher(trees, self._workspace).try_signing()
            self._may_deliver = True


def _with_the_cure(error: ConfigError | OSError) -> str:
    return f"{str(error).rstrip('. ')}. Put that right and run it again, which pays for nothing"

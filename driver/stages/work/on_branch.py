"""Work in a private checkout whose commits are delivered as a branch when the pipeline passes."""

from contextlib import suppress

from driver.errors import ConfigError
from driver.record.changes import Span
from driver.stages.journal import StageJournal
from driver.stages.prepared import PreparedStage
from driver.stages.state import StageState, Step
from driver.stages.work.base import RunWork
from driver.stages.work.in_checkout import InCheckout
from driver.store.delivery import read_delivery, write_delivery
from driver.store.folder import RunFolder
from driver.workspace.branch import Branch, base_commit
from driver.workspace.changes import describe
from driver.workspace.site import Site


class OnBranch(InCheckout):
    """A `Work`. Making one touches no file."""

    def __init__(self, folder: RunFolder, name: str, site: Site) -> None:
        super().__init__(folder, site)
        self._file = folder.delivery(name)
        self._branch = Branch(site.source, str(site.workspace.branch))
        self._base: str | None = None  # of the first stage
        self._tip: str | None = None  # the commit of the last stage that passed
        self._latest_tree: str | None = None  # with the work of one that did not
        self._may_deliver = False

    def before_turn(self, stage: PreparedStage, journal: StageJournal, step: Step) -> None:
        self._require_a_way_to_deliver()
        super().before_turn(stage, journal, step)

    def stage_ended(self, stage: PreparedStage, state: StageState) -> None:
        if state.start is None or state.checkpoint is None:
            return
        self._base = self._base or state.start.base
        self._latest_tree = state.checkpoint.tree
        if state.accepted:
            self._tip = state.accepted.commit

    def finish(self, passed: bool) -> RunWork:
        if self._base is None or self._latest_tree is None:
            return RunWork(None)
        delivery = read_delivery(self._file)
        delivery.changes, delivery.branch, problem = None, None, None
        try:
            with self._trees() as trees:
                whole = Span(trees.tree_of(self._base), self._latest_tree)
                delivery.changes = describe(trees, whole)
                if passed and self._tip:
                    own = delivery.commits.setdefault(self._branch.name, [])
                    if self._tip not in own:
                        own.append(self._tip)
                        write_delivery(self._file, delivery)
                    self._branch.deliver(trees, self._base, self._tip, own)
                    delivery.branch = self._branch.name
            write_delivery(self._file, delivery)
        except (ConfigError, OSError) as error:
            problem = str(error)
        if delivery.branch:
            with suppress(OSError):  # it only takes room, and the next run tries again
                self._free()
        kept = self._checkout.path if self._checkout.exists() else None
        return RunWork(delivery.changes, delivery.branch, problem, kept)

    def is_delivered(self, state: StageState) -> bool:
        commit = state.accepted.commit if state.accepted else None
        return commit is not None and self._branch.has(commit)

    def _next_base(self) -> str:
        self._require_a_way_to_deliver()
        return self._tip or base_commit(self._source, self._workspace)

    def _free(self) -> None:
        if self._tip and self._checkout.exists() and not self._used_in_this_run:
            # It is from an earlier run, and a person may have edited it since.
            self._checkout.put_at(self._checkpoint_of(self._tip), clean_git=False)
            if self._checkout.look(self._tip)[1]:
                return  # no patch can hold what is left, so the checkout stays
        self._checkout.free()

    def _require_a_way_to_deliver(self) -> None:
        """Once, before the run's first turn. Raises ConfigError."""
        if not self._may_deliver:
            delivered = read_delivery(self._file).commits
            self._branch.require_movable(delivered.get(self._branch.name, []))
            self._may_deliver = True

"""What the stages of one run share.

Each part gets a copy with a workplace and a checkout of its own, so whatever must be shared among
parts has to be an object that the copies all point to.
"""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, field

from driver.config import is_confined
from driver.events import Listener
from driver.process.view import View
from driver.runs.history import RunHistory, StageJournal
from driver.runs.ledger import Allowance, Ledger
from driver.runs.results import StageResult
from driver.runs.tries import Try
from driver.sandbox.layout import keep_own_folder
from driver.sandbox.neighbours import neighbours_of
from driver.sandbox.terms import Setting
from driver.stages.budget_shares import Sharing
from driver.stages.file_watch import FileWatch
from driver.stages.prepared import PreparedStage
from driver.stages.workplaces.base import Workplace
from driver.store.folder import RunFolder, safe_name
from driver.store.rows import TurnRow
from driver.workspace.checkout import Checkout
from driver.workspace.model import Workspace
from driver.workspace.site import Site
from engines.request import TurnRequest


class HeldBack(NamedTuple):
    """Why a turn does not start."""

    cause: Literal["paused", "breaker", "refused"]
    why: str
    until: float | None = None  # of a pause


class Throttle:
    """What holds across the jobs of a batch. This one is for a lone run, and holds nothing back."""

    async def admit(self, request: TurnRequest) -> HeldBack | None:
        """Waits until this turn may start, or says why it may not."""
        return None

    async def allowance(self) -> Allowance:
        """What the batch's budget has left."""
        return Allowance()

    async def turn_ended(self, turn: TurnRow, request: TurnRequest | None) -> None:
        """Takes note of a turn. One that a dead driver left has no request."""

    async def stage_ended(self, result: StageResult, tries: list[tuple[TurnRequest, Try]]) -> None:
        """Takes note of a stage, and of the turns that it took in this run."""


class RunContext(Struct, kw_only=True):
    """One run of one pipeline."""

    folder: RunFolder
    history: RunHistory
    ledger: Ledger
    pipeline: str | None  # None for stages given in code, which have no name in common
    dropped: list[StageJournal]  # of the stages that the pipeline once had
    file_watch: FileWatch | None  # in place
    upgrade: Callable[[PreparedStage, StageJournal], None]  # before a journal is looked at
    workplace: Workplace
    site: Site | None  # with a branch
    checkout: Checkout | None  # at that site
    workspace: Workspace
    records: list[Path]  # of the pipeline and its batch, which no agent may write
    is_a_follow_up: bool = False  # whose messages need no session, though it resumes one
    is_rehearsal: bool  # so commands get no network, and nobody is asked for approval
    throttle: Throttle
    listener: Listener
    # The command stages so far that may have set a checkout up. Each returns what failed.
    set_ups: list[Callable[[], Awaitable[str | None]]] = []
    sharing: Sharing = field(default_factory=Sharing)
    neighbours: dict[Path, list[Path]] = {}  # of each working folder, when it was first used
    kept_homes: Path | None = None  # see `Setting`; parts use those of the whole

    def __post_init__(self) -> None:
        in_place = self.folder.work / "homes" / safe_name(self.pipeline or "stages")
        own = self.checkout.made / "homes" if self.checkout else in_place
        self.kept_homes = self.kept_homes or own

    def setting_for(self, stage: PreparedStage) -> Setting:
        """The surroundings of its turns and commands. It blocks."""
        cwd = self.site.in_source(stage.cwd) if self.site else stage.cwd
        if cwd not in self.neighbours and any(map(is_confined, stage.rungs)):
            self.neighbours[cwd] = neighbours_of(cwd)
        return Setting(
            records=self.records,
            view=self.view_for(stage),
            neighbours=self.neighbours.get(cwd),
            kept_homes=self.kept_homes,
        )

    def own_home_for(self, stage: PreparedStage, *, is_a_check: bool) -> Path | None:
        """Where a command's private home goes, if it is to outlast the command.

        In a checkout it lasts for one round of checks, as their ignored files do.
        """
        if self.checkout and stage.in_checkout:
            return Path(self.checkout.view().work, "home")
        assert self.kept_homes
        return None if is_a_check else self.kept_homes / f"new-{safe_name(stage.stage.label)}"

    def keep_home_of(self, stage: PreparedStage) -> None:
        """Gives later turns and checks what its commands have just downloaded. It blocks."""
        own = self.own_home_for(stage, is_a_check=False)
        if own and self.kept_homes:
            keep_own_folder(own, self.kept_homes)

    def view_for(self, stage: PreparedStage) -> View | None:
        """How its turns and commands see the checkout. None in place. It blocks."""
        if self.checkout is None:
            return None
        return self.checkout.view() if stage.in_checkout else self.checkout.view().shared()

"""What the stages of one run share: their folder, their budget, the brakes and the listener."""

import logging
from typing import NamedTuple

from msgspec import Struct

from driver.stages.ledger import Allowance, Spent, spent_in
from driver.stages.model import JUDGE_SUFFIX, Budget, Outcome
from driver.store import journal
from driver.store.folder import RunFolder
from driver.turn.live import OnEvent
from engines.events import Event
from engines.fields import Json

log = logging.getLogger("driver")


class Decided(Event, tag="decision"):
    label: str
    engine: str
    action: str
    why: str
    wait_s: float


class Checked(Event, tag="check"):
    label: str
    name: str
    verdict: str
    detail: str


class StageEnded(Event, tag="stage"):
    label: str
    outcome: Outcome


class Closed(NamedTuple):
    why: str
    until: float | None  # None: for the rest of the run


class Brakes:
    """What holds across the jobs of a batch. These are the brakes of a lone run: none."""

    async def admit(self, engine: str) -> Closed | None:
        return None

    def allowance(self) -> Allowance:
        return Allowance()

    def saw(self, turn: Json) -> None:
        pass

    def engine_served(self, engine: str, served: bool) -> None:
        pass


class Context(Struct):
    folder: RunFolder
    labels: list[str]
    budget: Budget
    brakes: Brakes
    on_event: OnEvent | None

    def spent(self, *labels: str) -> Spent:
        """Over every run in this folder, judges included."""
        files = (self.folder.journal(label + end) for label in labels for end in ("", JUDGE_SUFFIX))
        return spent_in(row for file in files for row in journal.read(file).rows)

    def tell(self, event: Event) -> None:
        tell(self.on_event, event)


def tell(on_event: OnEvent | None, event: Event) -> None:
    try:
        if on_event:
            on_event(event)
    except Exception:
        log.exception("on_event failed; the work goes on")

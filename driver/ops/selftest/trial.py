"""One scenario's scripted model and scratch folders, and the way to say that it missed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from driver.events import Event
from driver.record.result import TurnResult
from driver.sandbox.terms import Setting
from driver.testing import ScriptedModel, Step
from driver.turn.run import run_journalled_turn
from engines.request import TurnRequest

TURN_S = 90.0


class Miss(Exception):
    """The contract does not hold. The message says what was seen instead."""


def expect(holds: object, otherwise: str) -> None:
    """Raises Miss unless it holds."""
    if not holds:
        raise Miss(otherwise)


class Trial:
    """Runs turns on one engine, and notes the events that its adapter does not know."""

    def __init__(self, engine: str) -> None:
        self.engine = engine
        self.unknown_events: set[str] = set()

    @contextmanager
    def model(self, script: Mapping[str, Sequence[Step]]) -> Iterator[ScriptedModel]:
        """A scripted model whose home holds an empty `work` folder."""
        with ScriptedModel(script) as model:
            work_of(model).mkdir()
            yield model

    async def turn(
        self, model: ScriptedModel, message: str, setting: Setting | None = None, **fields: Any
    ) -> TurnResult:
        """In the model's `work` folder, which is also the run folder."""
        place = {"cwd": work_of(model), "run_dir": work_of(model), "timeout_s": TURN_S}
        given = {"engine": self.engine, "message": message, "confine": True}
        request = TurnRequest.model_validate(given | place | model.options | fields)
        return (await run_journalled_turn(request, self._note, setting=setting)).result

    async def good_turn(self, model: ScriptedModel, message: str, **fields: Any) -> TurnResult:
        """Raises Miss if the turn fails."""
        result = await self.turn(model, message, **fields)
        if result.fail:
            raise Miss(f"the turn failed as {result.fail.kind}: {result.fail.detail}")
        return result

    def _note(self, event: Event) -> None:
        if event.kind == "unknown":
            self.unknown_events.add(event.type or "(no type)")


def work_of(model: ScriptedModel) -> Path:
    """The folder in which a trial's turns work."""
    return model.home.resolve() / "work"


def write_files(files: dict[Path, str]) -> None:
    """With the folders that they need."""
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

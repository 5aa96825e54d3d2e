"""One stage's rows and files: what lets a second run continue the first."""

import hashlib
import json
import time
from pathlib import Path
from typing import Any

from driver import secrets
from driver.stages import state as history
from driver.stages.checks.command import file_states
from driver.stages.checks.overlay import keep_overlays
from driver.stages.model import Stage, StageResult, inputs_hash
from driver.store import journal
from driver.store.folder import RunFolder, write_private
from driver.turn.plan import secret_values
from engines.fields import Json, mapping
from engines.request import TurnRequest


class Book:
    def __init__(
        self, stage: Stage, rungs: list[TurnRequest], folder: RunFolder, after: str
    ) -> None:
        self._stage, self._folder = stage, folder
        self._journal = folder.journal(stage.label)
        self.inputs = inputs_hash(stage, after)
        self.overlays = folder.stage_files(stage.label) / "overlays"
        self.round = history.latest_round(journal.read(self._journal).rows)
        self._secrets = secrets.fingerprints(
            (value for rung in rungs for value in secret_values(rung, secrets.known_env(rung.env))),
            "",
        )

    def passed_before(self) -> StageResult | None:
        end = self.round.end
        if not end or end.get("outcome") != "passed" or end.get("inputs_sha256") != self.inputs:
            return None
        try:
            stored = (self._folder.run_dir / str(end.get("answer"))).read_bytes()
        except OSError:
            return None
        if hashlib.sha256(stored).hexdigest() != end.get("answer_sha256"):
            return None
        return StageResult.model_validate({**end, **json.loads(stored), "reused": True})

    def open_round(self, cwd: Path) -> None:
        start, end = self.round.start, self.round.end
        same = start is not None and start.get("inputs_sha256") == self.inputs
        if same and (end is None or end.get("open")):
            return
        again = bool(same and end and end.get("outcome") != "passed")
        if start and again:
            files = start.get("files")  # what an earlier round wrote is this stage's own work
        else:
            files = file_states(cwd, self._stage.expect_files)
        keep_overlays(self._stage, self.overlays, tainted=cwd if again else None)
        row = self.write("stage_start", inputs_sha256=self.inputs, files=files)
        self.round = history.Round(start=row)

    @property
    def files_before(self) -> Json:
        return mapping(mapping(self.round.start).get("files"))

    def turn_row(self, attempt: int, repair: int) -> Json | None:
        rows = reversed(journal.read(self._journal).rows)
        wanted = {"type": "turn", "attempt": attempt, "repair": repair}.items()
        return next((row for row in rows if wanted <= row.items()), None)

    def masked(self, text: str | None) -> str | None:
        return text and str(secrets.mask(text, self._secrets))

    def write(self, type: str, **fields: Any) -> Json:
        for name in {"detail", "feedback", "name", "why"} & set(fields):
            fields[name] = self.masked(fields[name])
        row = {"label": self._stage.label, "at": round(time.time(), 3), **fields}
        return journal.append(self._journal, type, row)

    def close(self, result: StageResult, *, still_open: bool) -> None:
        fields = result.model_dump(mode="json", exclude={"text", "output", "reused"})
        if result.outcome == "passed":
            stored = result.model_dump_json(include={"text", "output"}).encode()
            name = Path(str(result.stream)).with_suffix(".json").name
            file = self._folder.stage_files(result.label) / name
            file.parent.parent.mkdir(0o700, exist_ok=True)
            file.parent.mkdir(0o700, exist_ok=True)
            write_private(file, stored)
            fields["answer"] = self._folder.relative(file)
            fields["answer_sha256"] = hashlib.sha256(stored).hexdigest()
        self.write("stage", **fields, inputs_sha256=self.inputs, open=still_open)

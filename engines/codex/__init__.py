"""Codex, as `codex exec --json`."""

import re
from pathlib import Path

from engines.codex import command, hook, reader, rollout, sandbox, saved
from engines.codex.account import ACCOUNT, provider_in, signed_in_with
from engines.contract import OPTIONS, Capabilities, Engine, Facts, Reader, SavedReader, SideFiles
from engines.events import FailKind
from engines.fields import Json, word


class Codex(Engine):
    """The adapter. `Engine` says what each method is for."""

    account = ACCOUNT
    capabilities = Capabilities(
        access=frozenset({"read", "edit", "run"}),
        options=OPTIONS - {"max_cost_usd"},  # it reports usage only when a turn ends
        sandboxes_commands=True,
        confines=True,
        hooks=True,
    )
    bulky_line = reader.ToolResultLine
    machine_probe = sandbox.MACHINE_PROBE
    hook_probe = command.hook_probe()

    command = staticmethod(command.build)
    ruling = staticmethod(hook.ruling)
    stored_sign_in = staticmethod(signed_in_with)
    provider_in = staticmethod(provider_in)
    sandbox_problem = staticmethod(sandbox.problem_in)

    def reader(self) -> Reader:
        return reader.CodexReader()

    def recognises(self, line: Json) -> bool:
        return word(line.get("type")) in reader.TYPES

    def saved_reader(self, line: Json) -> SavedReader | None:
        return saved.RolloutReader() if saved.is_a_saved_row(line) else None

    def attach_args(self, ref: str, model: str | None, effort: str | None, cwd: Path) -> list[str]:
        options = {"-C": str(cwd), "-m": model, "-c": effort and f"model_reasoning_effort={effort}"}
        given = [word for flag, value in options.items() if value for word in (flag, value)]
        return ["resume", *given, ref]

    def can_resume(self, ref: str) -> bool:
        return bool(re.fullmatch(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", ref))

    def kind_of_stderr(self, stderr: str) -> FailKind | None:
        if "no rollout found" in stderr:
            return FailKind.SESSION_LOST
        return FailKind.CONTEXT_OVERFLOW if "input_too_large" in stderr else None

    def facts(self, ref: str, started_at: float, files: SideFiles) -> Facts:
        return rollout.facts(ref, started_at, files) if self.can_resume(ref) else Facts()


ENGINE = Codex()

"""Codex, as `codex exec --json`."""

import re
import tomllib

from engines.codex import command, reader, rollout
from engines.contract import Account, Command, Engine, Facts, Launch, Reader, SideFiles
from engines.events import FailKind
from engines.fields import Json, word
from engines.request import Billing


class Codex(Engine):
    account = Account(
        home_variable="CODEX_HOME",
        home=".codex",
        status_args=("login", "status"),
        sign_in="codex login",
        sign_in_file="auth.json",
        settings_file="config.toml",
        variables={"subscription": (), "api-key": ("CODEX_API_KEY",)},
        key_aliases={"OPENAI_API_KEY": "CODEX_API_KEY"},
    )
    doc_names = ("AGENTS.override.md", "AGENTS.md")
    bulky_line = reader.ToolResultLine

    def command(self, launch: Launch) -> Command:
        return command.build(launch)

    def reader(self) -> Reader:
        return reader.CodexReader()

    def recognises(self, line: Json) -> bool:
        return word(line.get("type")) in reader.TYPES

    def stored_sign_in(self, code: int, output: str) -> Billing | None:
        if code == 0 and "API key" in output:
            return "api-key"
        return "subscription" if code == 0 and "Logged in" in output else None

    def other_provider(self, settings: str) -> str | None:
        try:
            config = tomllib.loads(settings)
        except tomllib.TOMLDecodeError:
            return None
        if config.get("model_provider", "openai") != "openai":
            return "model_provider"
        return "openai_base_url" if config.get("openai_base_url") else None

    def can_resume(self, ref: str) -> bool:
        return bool(re.fullmatch(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", ref))

    def kind_of_stderr(self, stderr: str) -> FailKind | None:
        if "no rollout found" in stderr:
            return FailKind.SESSION_LOST
        return FailKind.CONTEXT_OVERFLOW if "input_too_large" in stderr else None

    def facts(self, ref: str, started_at: float, files: SideFiles) -> Facts:
        return rollout.facts(ref, started_at, files) if self.can_resume(ref) else Facts()


ENGINE = Codex()

"""Claude Code in print mode."""

import glob
import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from engines.account import Provider
from engines.claude import command, hook, reader, shortcuts, transcript
from engines.claude.account import ACCOUNT, object_in, provider_in, signed_in_with
from engines.claude.failures import FAMILIES
from engines.claude.usage import saved_total
from engines.contract import OPTIONS, Capabilities, Engine, Reader, SavedReader, SideFiles
from engines.events import FailKind, Spend
from engines.fields import Json, word
from engines.request import Billing, TurnRequest


class Claude(Engine):
    """The adapter. `Engine` says what each method is for."""

    account = ACCOUNT
    capabilities = Capabilities(
        access=frozenset({"read", "edit", "run"}),
        options=OPTIONS,
        reports_cost=True,
        shows_reads=True,
        confines=True,
        hooks=True,
    )
    bulky_line = shortcuts.ToolResultLine

    command = staticmethod(command.build)
    ruling = staticmethod(hook.ruling)
    count_deltas = staticmethod(shortcuts.count_deltas)
    provider_in = staticmethod(provider_in)

    def runs_commands(self, request: TurnRequest) -> bool:
        tools = {rule.partition("(")[0] for rule in request.allowed_tools}
        may_have_hooks = bool(request.settings)
        return request.access == "run" or "Bash" in tools or may_have_hooks

    def reader(self) -> Reader:
        return reader.ClaudeReader()

    def recognises(self, line: Json) -> bool:
        return word(line.get("type")) in reader.TYPES

    def saved_reader(self, line: Json) -> SavedReader | None:
        return transcript.TranscriptReader() if transcript.is_a_session_row(line) else None

    def attach_args(self, ref: str, model: str | None, effort: str | None, cwd: Path) -> list[str]:
        options = {"--resume": ref, "--model": model, "--effort": effort}
        return [word for flag, value in options.items() if value for word in (flag, value)]

    def status_args(self, sources: Sequence[str], provider: Provider | None) -> tuple[str, ...]:
        if provider and "user" not in sources:
            return ("--setting-sources", "", *self.account.status_args)
        return self.account.status_args

    def stored_sign_in(self, code: int, output: str) -> Billing | None:
        return signed_in_with(output)

    def has_stored_key(self, output: str) -> bool:
        return "apiKeySource" in object_in(output)

    def sign_in_state(self, files: SideFiles) -> object:
        # Every turn rewrites this file, so only the Console key in it may count as a change.
        texts = (files.text(Path(folder, ".claude.json")) or "" for folder in (".", ".."))
        keys = re.findall(r'"primaryApiKey":\s*"[^"]*"', "".join(texts))
        return hashlib.sha256(ascii(keys).encode()).hexdigest()

    def model_behind(self, model: str, env: Mapping[str, str]) -> str:
        return env.get(f"ANTHROPIC_DEFAULT_{model.upper()}_MODEL") or model

    def family(self, model: str) -> str | None:
        found = re.search(rf"(?:^|[^a-z])({FAMILIES})(?![a-z])", model.lower())
        return found[1] if found else None

    def kind_of_stderr(self, stderr: str) -> FailKind | None:
        lost = re.search(r"No conversation found|--resume requires a valid session", stderr)
        return FailKind.SESSION_LOST if lost else None

    def sandbox_problem(self, output: str) -> str | None:
        said = output.strip()[-300:]
        return f"the sandbox cannot start, so no command can run. It said: {said}"

    def spent_before(self, ref: str, files: SideFiles) -> Spend | None:
        # The run folder cannot know what a killed turn, or a turn run elsewhere, left here.
        name = glob.escape(ref.replace("/", ""))
        transcripts = files.find(f"projects/*/{name}.jsonl")
        if not transcripts:
            return None
        spent: Spend | None = Spend(usd=0.0)
        for row in files.rows(transcripts[0], "cost-state"):
            if row.get("type") == "cost-state":
                spent = saved_total(row)
        return spent


ENGINE = Claude()

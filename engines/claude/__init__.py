"""Claude Code in print mode."""

import glob
import json
import re

from engines.claude import command, reader, shortcuts
from engines.claude.ending import spend_of
from engines.contract import Account, Command, Engine, Launch, Reader, SideFiles
from engines.events import FailKind, Spend
from engines.fields import Json, amount, mapping, word
from engines.request import Billing

_CLOUD_SWITCHES = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")


class Claude(Engine):
    account = Account(
        home_variable="CLAUDE_CONFIG_DIR",
        home=".claude",
        status_args=("auth", "status"),
        sign_in="claude auth login",
        sign_in_file=".credentials.json",
        settings_file="settings.json",
        variables={
            "subscription": ("CLAUDE_CODE_OAUTH_TOKEN",),
            "api-key": _KEYS,
            "cloud": (
                *_CLOUD_SWITCHES,
                "CLAUDE_CODE_SKIP_*_AUTH",
                "ANTHROPIC_BEDROCK_*",
                "ANTHROPIC_VERTEX_*",
                "ANTHROPIC_FOUNDRY_*",
                "ANTHROPIC_DEFAULT_*_MODEL",
                "AWS_*",
                "AZURE_*",
                "CLOUD_ML_REGION",
                "GOOGLE_*",
                "VERTEX_REGION_*",
            ),
        },
        cloud_switches=_CLOUD_SWITCHES,
        url_variable="ANTHROPIC_BASE_URL",
    )
    doc_names = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
    reports_cost = True
    shows_reads = True
    bulky_line = shortcuts.ToolResultLine

    def command(self, launch: Launch) -> Command:
        return command.build(launch)

    def reader(self) -> Reader:
        return reader.ClaudeReader()

    def recognises(self, line: Json) -> bool:
        return word(line.get("type")) in reader.TYPES

    def count_deltas(self, lines: list[bytes], start: int) -> int:
        return shortcuts.count_deltas(lines, start)

    def stored_sign_in(self, code: int, output: str) -> Billing | None:
        status = _object_in(output)
        if status.get("loggedIn") is not True:
            return None
        if status.get("apiProvider", "firstParty") != "firstParty":
            return "cloud"
        return "api-key" if "key" in str(status.get("authMethod")) else "subscription"

    def other_provider(self, settings: str) -> str | None:
        parsed = _object_in(settings)
        given = {**parsed, **mapping(parsed.get("env"))}
        names = (*_CLOUD_SWITCHES, *_KEYS, "apiKeyHelper", "ANTHROPIC_BASE_URL")
        return next((name for name in names if given.get(name) not in (None, "", "0", 0)), None)

    def family(self, model: str) -> str | None:
        found = re.search(r"(?:^|[^a-z])(opus|sonnet|haiku|fable|mythos)(?![a-z])", model.lower())
        return found[1] if found else None

    def kind_of_stderr(self, stderr: str) -> FailKind | None:
        lost = re.search(r"No conversation found|--resume requires a valid session", stderr)
        return FailKind.SESSION_LOST if lost else None

    def spent_before(self, ref: str, files: SideFiles) -> Spend | None:
        # The run folder cannot know what a killed turn, or a turn run elsewhere, left here.
        for transcript in files.find(f"projects/*/{glob.escape(ref.replace('/', ''))}.jsonl"):
            spent: Spend | None = Spend(usd=0.0)
            for row in files.rows(transcript, "cost-state"):
                if row.get("type") == "cost-state":
                    models = spend_of(row.get("modelUsage"))
                    spent = models and Spend(models.tokens, amount(row.get("totalCostUSD")))
            return spent
        return None


def _object_in(text: str) -> Json:
    try:
        return mapping(json.JSONDecoder().raw_decode(text, text.index("{"))[0])
    except (ValueError, RecursionError):
        return {}


ENGINE = Claude()

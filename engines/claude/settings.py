"""What still holds of the settings files that a turn does not load.

Loading a file would run its hooks and let it widen the grant. But a rule that only forbids, or a
choice not to send telemetry, should not depend on that, so those are carried over.
"""

import re
from pathlib import Path

from engines.claude.account import CERTIFICATES, OPT_OUTS, object_in
from engines.contract import Launch
from engines.fields import Json, mapping, strings

_MANAGED_FILES = (
    Path("/etc/claude-code/managed-settings.json"),
    Path("/Library/Application Support/ClaudeCode/managed-settings.json"),
)
# A path with one leading slash is relative to the place that its settings file belongs to.
_ANCHORED_RULE = re.compile(r"(Read|Edit|Write)\(/(?!/)(.*)\)", re.DOTALL)


def denied_rules(launch: Launch) -> list[str]:
    """Every `deny` rule, and the `ask` rules too, since nobody is there to be asked."""
    rules = []
    for file, base in _project_files(launch):
        rules += _rules_in(launch, file, base, ("deny", "ask"))
    # A person's `ask` is about their own sessions at the keyboard, unless the turn loads it.
    personal = ("deny", "ask") if "user" in launch.request.settings else ("deny",)
    rules += _rules_in(launch, launch.home / "settings.json", launch.home, personal)
    for file in _MANAGED_FILES:
        rules += _rules_in(launch, file, launch.cwd, ("ask",))
    return rules


def excluded_docs(launch: Launch) -> list[str]:
    """The instruction files that the repository tells the CLI to leave out."""
    files = [_read(launch, file) for file, _ in _project_files(launch)]
    return [pattern for settings in files for pattern in strings(settings.get("claudeMdExcludes"))]


def personal_variables(launch: Launch) -> dict[str, str]:
    """The opt-outs and client certificates that the user's settings put in the environment."""
    env = mapping(_read(launch, launch.home / "settings.json").get("env"))
    values = {name: env.get(name) for name in (*OPT_OUTS, *CERTIFICATES)}
    return {name: str(value) for name, value in values.items() if isinstance(value, str | int)}


def path_pattern(path: Path) -> str:
    """A path for a rule. It is escaped twice: as a gitignore pattern, then as a rule's inside."""
    pattern = re.sub(r"[\\*\[\]]", r"\\\g<0>", str(path).rstrip("/"))
    pattern = re.sub(r"\?|\s$", "?", pattern)  # these have no escape; `?` matches them
    return "/" + re.sub(r"[\\()]", r"\\\g<0>", pattern)


def _project_files(launch: Launch) -> list[tuple[Path, Path]]:
    """Each settings file from the repository's root down to `cwd`, with its folder."""
    names = ("settings.json", "settings.local.json")
    folders = [f for f in launch.project_folders if f / ".claude" != launch.home]
    return [(folder / ".claude" / name, folder) for folder in folders for name in names]


def _rules_in(launch: Launch, file: Path, base: Path, lists: tuple[str, ...]) -> list[str]:
    permissions = mapping(_read(launch, file).get("permissions"))
    rules = []
    for name in lists:
        for rule in strings(permissions.get(name)):
            anchored = _ANCHORED_RULE.fullmatch(rule)
            rules.append(f"{anchored[1]}({path_pattern(base)}/{anchored[2]})" if anchored else rule)
    return rules


def _read(launch: Launch, file: Path) -> Json:
    return object_in(launch.files.text(file) or "")

"""What still holds of the settings files that a turn does not load.

Loading a file would run its hooks and let it widen the grant. But a rule that only forbids, or a
choice not to send telemetry, should not depend on that, so those are carried over.
"""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from engines.claude.account import ACCOUNT, CERTIFICATES, OPT_OUTS, object_in
from engines.contract import Launch
from engines.fields import Json, mapping, strings

_MANAGED_FOLDERS = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_NAMES = ("settings.json", "settings.local.json")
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
    for file, _ in managed(launch):
        rules += _rules_in(launch, file, launch.cwd, ("ask",))
    return rules


def managed(launch: Launch) -> list[tuple[Path, Json]]:
    """The company's policies: those on this machine, and the copy of the one from its server."""
    files = [launch.home / "remote-settings.json"]
    for folder in _MANAGED_FOLDERS:
        files.append(folder / "managed-settings.json")
        files += sorted(launch.files.find("*.json", under=folder / "managed-settings.d"))
    policies = [(file, _read(launch, file)) for file in files]
    return [(file, policy) for file, policy in policies if policy]


def managed_servers_file(launch: Launch) -> Path | None:
    """The file by which a company decides alone which MCP servers there are."""
    files = [folder / "managed-mcp.json" for folder in _MANAGED_FOLDERS]
    return next((file for file in files if launch.files.text(file) is not None), None)


def loaded(launch: Launch) -> list[tuple[Path, Json]]:
    """The settings files that the turn loads."""
    files = [folder / name for folder in launch.loaded_folders(".claude") for name in _NAMES]
    return [(file, _read(launch, file)) for file in files]


def credentials_set(launch: Launch) -> list[str]:
    """The credentials that settings files put into the CLI's environment, by name."""
    patterns = [name for names in ACCOUNT.variables.values() for name in names]
    patterns += [*ACCOUNT.host_variables, *CERTIFICATES]
    files = [*managed(launch), *loaded(launch)]
    names = [name for _, given in files for name in mapping(given.get("env"))]
    return [name for name in names if any(fnmatchcase(name, each) for each in patterns)]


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
    folders = [f for f in launch.project_folders if f / ".claude" != launch.home]
    return [(folder / ".claude" / name, folder) for folder in folders for name in _NAMES]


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

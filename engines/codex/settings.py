"""What a Codex turn gets of the files that it does not load.

Codex reads a repository's AGENTS.md only where it would also start that repository's servers, and
the floor build then writes the trust into the user's config. So the instructions are gathered here
by Codex's own rules, and a test holds the result against the plain CLI.
"""

import re
from pathlib import Path

from engines.codex.account import parse_config
from engines.contract import Launch
from engines.fields import Json, mapping, strings

MAX_DOCS_BYTES = 96 * 1024  # Codex's own default is a third of this.
_DOC_NAMES = ("AGENTS.override.md", "AGENTS.md")
# Where the sign-in is kept, and whose it must be.
_SIGN_IN_KEYS = ("cli_auth_credentials_store", "forced_login_method", "forced_chatgpt_workspace_id")
_NARROWING = r"""\bdecision\s*=\s*["'](forbidden|prompt)["']"""
_OPT_OUTS = (
    ("analytics", "enabled", False),
    ("feedback", "enabled", False),
    ("otel", "metrics_exporter", "none"),
)


def project_docs(launch: Launch) -> str:
    """One file from each folder between the repository's root and `cwd`."""
    config = config_in(launch, launch.home / "config.toml")
    names = [*_DOC_NAMES, *strings(config.get("project_doc_fallback_filenames"))]
    root = launch.project_folders[0]
    parts = []
    for folder in launch.project_folders:
        for name in names:
            text = launch.files.text(folder / name, within=root)
            if text is None:
                continue
            if text.strip():
                place = (folder / name).relative_to(root)
                parts.append(f"# Project instructions ({place})\n\n{text}")
            break  # also after an empty override, which so turns a folder's instructions off
    docs = "\n\n".join(parts).replace("\0", "")
    return docs.encode()[:MAX_DOCS_BYTES].decode(errors="ignore")


def personal_config(launch: Launch) -> Json:
    """The keys of the user's config.toml that hold even where it is not loaded."""
    config = config_in(launch, launch.home / "config.toml")
    kept = {key: config[key] for key in _SIGN_IN_KEYS if isinstance(config.get(key), str | list)}
    for table, key, off in _OPT_OUTS:
        if mapping(config.get(table)).get(key) == off:
            kept[f"{table}.{key}"] = off
    return kept


def defines_agents(launch: Launch) -> bool:
    """Whether the settings that the turn loads define subagents, which should then be offered."""
    for folder in launch.loaded_folders(".codex"):
        roles = mapping(config_in(launch, folder / "config.toml").get("agents"))
        if any(map(mapping, roles.values())) or launch.files.find("agents/*.toml", under=folder):
            return True
    return False


def rules_may_load(launch: Launch) -> bool:
    """Whether Codex may read its command rules. It has one switch for the user's and the project's.

    A rule that allows a command takes it out of the sandbox, so the user's are read unasked only
    if every one of them forbids or prompts.
    """
    if "user" in launch.request.settings:
        return True
    return all(only_narrows(launch, file) for file in launch.files.find("rules/*.rules"))


def only_narrows(launch: Launch, file: Path) -> bool:
    """Whether each rule in the file forbids or prompts."""
    text = re.sub(r"(?m)^\s*#.*", "", launch.files.text(file) or "")
    rules = re.split(r"\b\w+_rule\s*\(", text)[1:]
    return all(re.search(_NARROWING, rule) for rule in rules)


def config_in(launch: Launch, file: Path) -> Json:
    """The table in a TOML file. It is empty if the file is missing or damaged."""
    return parse_config(launch.files.text(file) or "")

"""Why Codex might write outside the grant. With no such gap, the boundary is `enforced`.

Codex's sandbox holds its commands and its edits. A gap is whatever replaces or adds to the turn's
profile, or starts a program outside it: a flag, a settings file, or a company's policy.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from engines.codex import settings
from engines.contract import Launch
from engines.fields import Json, mapping
from engines.gaps import gaps_in_options

_REQUIREMENTS = Path("/etc/codex/requirements.toml")
_OVERRIDES = Path("/etc/codex/managed_config.toml")  # which outranks the command line
_WIDENING_ARG = r"^(-s|--sandbox|--dangerously|--yolo|--add-dir|--full-auto)|permissions|sandbox"
_UNCONFINED_ARG = (
    r"^(-p|--profile|-C|--cd|--worktree|--approve)|approval|landlock|mcp_servers|notify|hooks"
    r"|shell_environment_policy|plugins|projects"
)
_REPLACING_KEYS = ("sandbox_mode", "default_permissions")
_RUNS_OUTSIDE = ("mcp_servers", "hooks", "plugins", "profile")
# A repository's config is taken only if it holds nothing but these.
_HARMLESS_KEY = (
    r"model(_reasoning_\w+|_verbosity|_context_window|_auto_compact_\w+)?|project_doc_\w+"
    r"|developer_instructions|personality|web_search|review_model|approval_policy|tui"
    r"|name|description|nickname_candidates"
)


def gaps(launch: Launch) -> Iterator[str]:
    """Each one, in words."""
    request = launch.request
    required = settings.config_in(launch, _REQUIREMENTS)
    profiles = required.get("allowed_permission_profiles")
    if profiles is not None and not mapping(profiles).get("turn"):
        yield f"the policy in {_REQUIREMENTS} replaces our profile (allowed_permission_profiles)"
    for key in _replacing_keys(settings.config_in(launch, _OVERRIDES), _REPLACING_KEYS):
        yield f"the policy in {_OVERRIDES} replaces our profile ({key})"
    yield from gaps_in_options(request, _WIDENING_ARG, _UNCONFINED_ARG)
    for file, what in _widening_settings(launch) if request.confine else ():
        yield f"{file} can widen the grant ({what}); remove that, or leave it out of `settings`"


def _widening_settings(launch: Launch) -> Iterator[tuple[Path, str]]:
    for folder in launch.loaded_folders(".codex"):
        for file in (folder / "config.toml", *launch.files.find("agents/**/*.toml", under=folder)):
            config = settings.config_in(launch, file)
            if folder == file.parent == launch.home:  # the user's own config
                keys = _replacing_keys(config, _RUNS_OUTSIDE)
            else:
                keys = [key for key in config if not re.fullmatch(_HARMLESS_KEY, key)]
            yield from ((file, key) for key in keys)
        for file in launch.files.find("hooks.json", under=folder):
            yield file, "hooks"
        for file in launch.files.find("rules/*.rules", under=folder):
            if not settings.only_narrows(launch, file):
                yield file, "a rule that allows a command"


def _replacing_keys(config: Json, keys: tuple[str, ...]) -> list[str]:
    found = [key for key in keys if config.get(key)]
    return [*found, "permissions.turn"] if "turn" in mapping(config.get("permissions")) else found

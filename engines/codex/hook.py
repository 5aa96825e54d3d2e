"""A hook on every tool call, as a program that Codex starts for each.

Codex runs a hook only if it is given the hook's hash too. With a wrong one it goes on with no hook,
and says nothing. A build that cannot refuse a call when its hook fails makes another hash. So the
`PROBE` asks the CLI itself, before any turn, whether it trusts this very hook.
"""

import hashlib
import json
import re

from engines import hooks
from engines.contract import Command, Launch
from engines.events import CallAsked
from engines.fields import Json, mapping, mappings
from engines.request import ConfigError

_SCRIPT_VARIABLE = "TURN_DRIVER_HOOK"  # so the hook's words, and its hash, are always the same
_HOOK = {
    "type": "command",
    "command": f'exec /bin/sh "${_SCRIPT_VARIABLE}"',
    "timeout": hooks.TIMEOUT_S,
    "onFailure": "block",
}
_HASHED = {"event_name": "pre_tool_use", "matcher": ".*", "hooks": [_HOOK | {"async": False}]}
_HASH = hashlib.sha256(json.dumps(_HASHED, sort_keys=True, separators=(",", ":")).encode())
_KEY = "/<session-flags>/config.toml:pre_tool_use:0:0"
_ANSWER_ID = 2

CONFIG: Json = {
    "features.hooks": True,
    # With a terminal, the agent could type commands into a shell that the hook has let start.
    "features.unified_exec_tty": False,
    f"hooks.{hooks.EVENT}": [{"matcher": ".*", "hooks": [_HOOK]}],
    "hooks.state": {_KEY: {"trusted_hash": f"sha256:{_HASH.hexdigest()}", "enabled": True}},
}
PROBE_INPUT = b"".join(
    json.dumps(line).encode() + b"\n"
    for line in (
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "t", "version": "0"}}},
        {"method": "initialized"},
        {"id": _ANSWER_ID, "method": "hooks/list", "params": {"cwds": ["/"]}},
    )
)


def add_to(command: Command, launch: Launch) -> Json:
    """Returns the settings to add. Raises ConfigError for an argument that could undo them."""
    for arg in launch.request.extra_args:
        if re.search(r"hooks|unified_exec_tty|^features=", arg):
            raise ConfigError(
                f"extra_args: {arg.partition('=')[0]} could turn off the hook that `on_tool`, "
                "`ask_before` and `questions` need"
            )
    command.env[_SCRIPT_VARIABLE] = str(launch.hook_script)
    # The user's shell starts the hook outside the sandbox, and zsh would first read a file of the
    # home, which commands can write.
    command.env["ZDOTDIR"] = str(launch.private)
    return CONFIG


def holds(line: Json) -> bool | None:
    """See `HookProbe.holds`."""
    if line.get("id") != _ANSWER_ID:
        return None
    folders = mappings(mapping(line.get("result")).get("data"))
    listed = [hook for folder in folders for hook in mappings(folder.get("hooks"))]
    ours = [hook for hook in listed if hook.get("key") == _KEY]
    return any(hook.get("trustStatus") == "trusted" and hook.get("enabled") for hook in ours)


def ruling(call: CallAsked, denial: str | None) -> bytes:
    """See `Engine.ruling`."""
    return json.dumps(hooks.ruling(denial)).encode() + b"\n"

"""Confining Claude Code's commands.

On Linux the CLI hands every command, hook and MCP server to a *shell prefix*, a script that runs it
in the driver's sandbox. The CLI's own sandbox fills the working folder with placeholders that break
`git add -A` there, so that one is used on macOS alone.
"""

import shlex
from pathlib import Path

from msgspec.structs import replace

from engines.claude import settings
from engines.contract import OWN_PROGRAMS, Command, Launch
from engines.fields import Json
from engines.grant import Grant, Hidden
from engines.request import ConfigError

INSTRUCTIONS = (
    "Your commands run in a sandbox, and only what they write in the working folders is kept. "
    "Put temporary files in $TMPDIR, which your file tools can reach too."
)
_PREFIX = "confine.sh"
# With these a command could talk to the CLI, which is outside the sandbox.
_WAYS_TO_THE_CLI = ("CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN")


class Shell:
    """Gathers what a turn runs besides the model's commands, and then sets the sandbox up."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._uses_prefix = launch.sandbox is not None and not launch.is_macos
        self._by_name: dict[str, list[str]] = {}

    def own_program(self, argv: list[str]) -> list[str]:
        """What to tell the CLI so that it runs `argv` as it is, whatever the prefix does."""
        if not self._uses_prefix:
            return argv
        # The model's commands reach the prefix inside other text, so none can equal this name.
        name = f"turn-driver-program-{len(self._by_name)}"
        self._by_name[name] = argv
        return [name]

    def server(self, name: str) -> list[str]:
        """The same for an MCP server, which a confined turn runs in the sandbox."""
        return self.own_program(self._launch.server_argv(name, self._grant()))

    def confine(self, command: Command) -> Json:
        """Adds the prefix to the command. Returns the settings that go with it."""
        launch = self._launch
        if launch.sandbox is None or launch.temp is None:
            return {}
        pinned = {"CLAUDE_CODE_TMPDIR": str(launch.temp)}
        command.temp_folders.extend(self._cli_folders())
        if not self._uses_prefix:
            command.forced_env.update(pinned)
            return {"env": pinned, "sandbox": _own_sandbox(self._grant())}
        prefix = launch.private / _PREFIX
        if " -" in str(prefix):  # the CLI would read the rest as the prefix's options
            raise ConfigError(f"confine: Claude Code cannot run {prefix}; set another TMPDIR")
        pinned["CLAUDE_CODE_SHELL_PREFIX"] = str(prefix)
        command.files[_PREFIX] = self._script(launch.sandbox(self._grant()))
        # The CLI runs git itself, which would run whatever a command has set up in the repository.
        git = [*launch.sandbox(self._grant()), "git"]
        command.files[f"{OWN_PROGRAMS}/git"] = f'#!/bin/sh\nexec {shlex.join(git)} "$@"\n'
        command.forced_env.update(pinned)
        command.probe_program = [str(prefix), ":"]
        return {"env": pinned}  # since a settings file's `env` outranks the environment

    def _script(self, wrapper: list[str]) -> str:
        lines = ["#!/bin/sh", 'case "$1" in']
        lines += [f"  {name}) exec {shlex.join(argv)};;" for name, argv in self._by_name.items()]
        lines += ["esac", f'exec {shlex.join(wrapper)} bash -c "$1"', ""]
        return "\n".join(lines)

    def _cli_folders(self) -> list[Path]:
        """The CLI reads a command's output from here by name, and a link could lead it astray."""
        launch = self._launch
        names = (f"claude-{launch.user_id}", "cc-socks")
        return [launch.temp / name for name in names] if launch.temp else []

    def _grant(self) -> Grant:
        grant = self._launch.grant
        return replace(
            grant,
            hidden=[*grant.hidden, *(Hidden(path, is_folder=True) for path in self._cli_folders())],
            withheld=[*grant.withheld, *_WAYS_TO_THE_CLI, *settings.credentials_set(self._launch)],
        )


def _own_sandbox(grant: Grant) -> Json:
    mounts = grant.mounts()

    def paths(*modes: str) -> list[str]:
        return [str(path) for path, mode in mounts.items() if mode in modes]

    return {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
        "autoAllowBashIfSandboxed": False,
        "filesystem": {
            "allowWrite": paths("write"),
            "denyWrite": paths("read", "hide"),
            "denyRead": paths("hide"),
        },
        "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in grant.withheld]},
        "network": {
            "allowedDomains": ["*"] if grant.network else [],
            "strictAllowlist": True,
            "allowLocalBinding": True,
        },
    }

"""The paths that a confined command cannot read, even inside a folder that it is given.

The home is private, so these matter where the turn works in the home itself, or is shown all of it.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from driver import config
from driver.paths import entries_of, paths_below, real
from driver.programs.environment import cli_home, user_home
from engines.grant import Hidden, lies_in
from engines.request import ConfigError

# A neighbouring project is shown for its code, and not for its secrets.
IN_A_NEIGHBOUR = (".env", ".env.local", ".envrc", ".npmrc")
SESSION_BUS = "DBUS_SESSION_BUS_ADDRESS"
_IN_THE_HOME = (
    *(".ssh", ".aws", ".azure", ".gnupg", ".kube", ".password-store", ".git-credentials", ".netrc"),
    *(".claude.json", ".pypirc", ".docker/config.json", ".cargo/credentials.toml"),
    *(".local/share/keyrings", "Library/Keychains", ".pgpass", ".my.cnf", ".Xauthority"),
    *(".bash_history", ".zsh_history", ".python_history", ".psql_history", ".docker/run"),
)
_IN_THE_CONFIG_FOLDER = ("gh", "glab-cli", "gcloud", "op", "git/credentials", "anthropic")
# A read-only mount does not shut a socket, and each of these would run a command outside.
_SOCKETS = (
    *("/run/user/{uid}", "/tmp/tmux-{uid}", "/tmp/.X11-unix", "/run/screen", "/run/dbus"),
    *("/run/docker.sock", "/run/podman", "/run/containerd", "/run/systemd/private"),
    *("/var/run/docker.sock", "/run/libvirt", "/run/snapd.socket", "/var/lib/incus/unix.socket"),
)


def usual_paths(env: Mapping[str, str]) -> list[Path]:
    """Those of the driver's own user and, if `env` names another home, that one's too."""
    paths = []
    for each in (env, os.environ):
        home = user_home(each)
        for account in config.accounts():
            paths += [cli_home(account, each), home / account.home]
        paths += paths_below(home, _IN_THE_HOME)
        for folder in (each.get("XDG_CONFIG_HOME"), home / ".config"):
            paths += paths_below(Path(folder), _IN_THE_CONFIG_FOLDER) if folder else ()
        named: tuple[str, ...] = (
            "XDG_RUNTIME_DIR",
            "SSH_AUTH_SOCK",
            "GOOGLE_APPLICATION_CREDENTIALS",
        )
        named += ("GH_CONFIG_DIR", "GLAB_CONFIG_DIR")
        paths += [Path(each[name]) for name in named if each.get(name)]
        for name in ("DOCKER_HOST", "CONTAINER_HOST", SESSION_BUS, "TMUX"):
            paths += sockets_in(each.get(name, ""))
        if each.get("TMUX_TMPDIR"):
            paths.append(Path(each["TMUX_TMPDIR"], f"tmux-{os.getuid()}"))
    return [*paths, *(Path(name.format(uid=os.getuid())) for name in _SOCKETS)]


def sockets_in(address: str) -> list[Path]:
    """The files that an address of Docker, D-Bus or tmux names."""
    return list(map(Path, re.findall(r"(?:^|unix://|path=)(/[^,;]+)", address)))


def hidden_among(
    asked: list[Path], usual: list[Path], folders: list[Path], needed: list[Path]
) -> list[Hidden]:
    """Those that exist, less the ways to the turn's `folders`. Raises ConfigError.

    A usual path also leaves what is `needed` in it, such as a CLI that is installed in its home.
    """
    found: dict[Path, Hidden] = {}
    for path in asked:
        if path in folders:
            raise ConfigError(f"hide: {path} is a folder that the turn works in")
        for part in around(path, folders):
            found[part] = Hidden(part, os.path.isdir(part), asked_for=True)
    there = filter(os.path.exists, dict.fromkeys(usual))
    for path in dict.fromkeys(map(real, there)):
        for part in around(path, [*folders, *needed]):
            found.setdefault(part, Hidden(part, os.path.isdir(part)))
    return list(found.values())


def around(path: Path, needed: list[Path]) -> Iterator[Path]:
    """The path itself or, if something needed lies in it, its other parts."""
    if os.path.islink(path) or not os.path.exists(path) or path in needed:
        return
    inside = [each for each in needed if lies_in(each, [path])]
    if not inside:
        yield path
        return
    for part in entries_of(path):
        yield from around(part, inside)

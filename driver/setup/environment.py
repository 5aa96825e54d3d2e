"""What a child may see of our environment: an allow-list.

It holds what tools need to find themselves and their packages, and no credential. Those are added
by `billing.py`, for the one host that they were set up for.
"""

import os
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase, translate
from pathlib import Path
from zoneinfo import ZoneInfo

from driver.paths import absolute
from driver.secrets import is_secret_name
from engines.account import Account

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_NPM = [f"NPM_CONFIG_{name}" for name in ("REGISTRY", "CAFILE", "CACHE", "USERCONFIG", "OFFLINE")]
_NAMES = {
    # The user and the locale
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES", "LC_NUMERIC", "LC_TIME"),
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
    # The network
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
    *_PROXIES,
    *map(str.lower, _PROXIES),
    # Toolchains
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR", "VOLTA_HOME"),
    *("CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "GOPATH", "GOROOT", "GOCACHE", "GOMODCACHE"),
    *("JAVA_HOME", "GRADLE_USER_HOME", "PKG_CONFIG_PATH", "IN_NIX_SHELL", "LOCALE_ARCHIVE"),
    # Package indexes
    *("GOPROXY", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB", "CONDA_CHANNEL_ALIAS"),
    *("YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "YARN_CACHE_FOLDER", "COREPACK_NPM_REGISTRY"),
    *_NPM,
    *map(str.lower, _NPM),
    # Opt-outs
    *("DISABLE_TELEMETRY", "DO_NOT_TRACK", "OTEL_SDK_DISABLED"),
}
# Whole families, less the members whose names say that they hold a secret.
_FAMILIES = (
    *("NIX_*", "MISE_*", "__MISE_*", "ASDF_*", "PIP_*", "UV_*"),
    *("CARGO_REGISTRIES_*", "CARGO_REGISTRY_*", "CARGO_HTTP_*", "CARGO_NET_*"),
    *("*_TELEMETRY_OPTOUT", "*_TELEMETRY_DISABLED", "*_DISABLE_TELEMETRY", "*_NO_ANALYTICS"),
)
_IN_A_FAMILY = re.compile("|".join(map(translate, _FAMILIES)))


def inherited(*also: str) -> dict[str, str]:
    """The allowed part of this process's environment, and the variables named."""
    return {name: os.environ[name] for name in os.environ if name in also or _is_allowed(name)}


def without_credentials(account: Account, added: Mapping[str, str]) -> dict[str, str]:
    """The allowed environment with `added` over it, less every credential of this engine."""
    env = {**inherited(account.home_variable), **added}
    for patterns in account.variables.values():
        for name in matching(env, patterns):
            del env[name]
    return env


def for_the_cli(account: Account, added: Mapping[str, str]) -> dict[str, str]:
    """What the CLI gets whoever pays. Of `added` it takes only what could move its sign-in."""
    own = (account.home_variable, *account.own_variables)
    kept = {name: value for name, value in added.items() if name in own or _is_allowed(name)}
    return matching(os.environ, own) | without_credentials(account, kept)


def matching(env: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    """The variables that match and are set. An empty value counts as unset."""
    names: list[str] = []
    for pattern in patterns:
        if "*" in pattern:
            names += [name for name in env if fnmatchcase(name, pattern)]
        else:
            names.append(pattern)
    return {name: env[name] for name in names if env.get(name)}


def bypass_proxy(env: Mapping[str, str], host: str) -> dict[str, str]:
    """The variables that add `host` to those reached with no proxy."""
    so_far = env.get("NO_PROXY") or env.get("no_proxy")
    hosts = f"{so_far},{host}" if so_far else host
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def user_home(env: Mapping[str, str]) -> Path:
    """The home folder, as a child with this environment sees it."""
    return Path(env.get("HOME") or Path.home())


def cli_home(account: Account, env: Mapping[str, str]) -> Path:
    """Where the CLI keeps its sign-in, settings and sessions."""
    return Path(env.get(account.home_variable) or user_home(env) / account.home)


def temporary_folders(env: Mapping[str, str]) -> list[Path]:
    """On macOS both are links, and a CLI checks a path under each of its names."""
    named = [Path("/tmp"), Path(os.path.abspath(env.get("TMPDIR") or "/tmp"))]
    return list(dict.fromkeys([*named, *map(absolute, named)]))


def zone(env: Mapping[str, str]) -> str | int:
    """The child's time zone by name or, failing that, ours as an offset."""
    with suppress(KeyError, ValueError, OSError):
        name = env.get("TZ", "").lstrip(":") or os.readlink("/etc/localtime")
        return ZoneInfo(name.rpartition("zoneinfo/")[2]).key
    return time.localtime().tm_gmtoff


def _is_allowed(name: str) -> bool:
    return name in _NAMES or bool(_IN_A_FAMILY.match(name) and not is_secret_name(name))

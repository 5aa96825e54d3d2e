"""What a child may see of our environment: an allow-list.

It holds what tools need to find themselves and their packages, and no credential. Those are added
by `billing.py`, for the one host that they were set up for.
"""

import os
import re
import sys
import time
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase, translate
from pathlib import Path
from zoneinfo import ZoneInfo

from driver.paths import absolute, read_if_regular
from driver.secrets import is_secret_name
from driver.shortage import unless_short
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
    # How code is built, so that a check here means what it means at the user's own prompt
    *("CC", "CXX", "CPP", "AR", "LD", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"),
    *("SDKROOT", "MACOSX_DEPLOYMENT_TARGET", "DEVELOPER_DIR", "VCPKG_ROOT", "CUDA_HOME"),
    *("GOFLAGS", "GOOS", "GOARCH", "GOEXPERIMENT", "GOTOOLCHAIN", "GOWORK", "GO111MODULE"),
    *("GODEBUG", "RUSTFLAGS", "RUSTDOCFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUST_MIN_STACK"),
    *("CARGO_BUILD_TARGET", "CARGO_BUILD_JOBS", "CARGO_BUILD_RUSTFLAGS", "OPENSSL_DIR"),
    *("MAVEN_OPTS", "MAVEN_ARGS", "GRADLE_OPTS", "JAVA_OPTS", "JAVA_TOOL_OPTIONS", "CLASSPATH"),
    *("NODE_OPTIONS", "NODE_PATH", "NODE_ENV", "PNPM_HOME", "PYTHONPATH", "PYTHONWARNINGS"),
    *("PYTEST_ADDOPTS", "GEM_HOME", "GEM_PATH", "DOTNET_ROOT", "ANDROID_HOME"),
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
    *("CGO_*", "CMAKE_*", "CTEST_*", "CARGO_PROFILE_*"),
    *("CARGO_REGISTRIES_*", "CARGO_REGISTRY_*", "CARGO_HTTP_*", "CARGO_NET_*"),
    *("*_TELEMETRY_OPTOUT", "*_TELEMETRY_DISABLED", "*_DISABLE_TELEMETRY", "*_NO_ANALYTICS"),
)
_IN_A_FAMILY = re.compile("|".join(map(translate, _FAMILIES)))
_REGISTRY_TOKENS = (
    *("NPM_TOKEN", "NODE_AUTH_TOKEN", "YARN_NPM_AUTH_*", "NPM_CONFIG_*", "npm_config_*", "PIP_*"),
    *("UV_*", "POETRY_HTTP_BASIC_*", "CARGO_REGISTRY_TOKEN", "CARGO_REGISTRIES_*", "BUNDLE_*__*"),
)
# A build tool must not answer from a cache of results, or from a daemon outside the checkout.
_FOR_CHECKS = {
    "CI": "true",
    "TURBO_FORCE": "true",
    "NX_SKIP_NX_CACHE": "true",
    "NX_DAEMON": "false",
}
_FLAGS_FOR_CHECKS = {
    "GOFLAGS": "-count=1",
    "GRADLE_OPTS": "-Dorg.gradle.caching=false -Dorg.gradle.daemon=false",
}
# These describe a terminal or a login, and no test depends on them.
_OF_THE_SESSION = re.compile(
    r"_.*|(OLD)?PWD|SHLVL|HOSTNAME|MAIL|EDITOR|VISUAL|PAGER|LESS.*|MANPATH|INFOPATH|CI|PS\d|.*COLOR.*"
    r"|(SSH|XDG|TERM|TMUX|VTE|DBUS|GNOME|GTK|QT|KDE|VSCODE|SUDO|LC|HIST|TURN_DRIVER|MOTD).*"
    r"|.*DISPLAY|XAUTHORITY|WINDOWID|GPG_TTY|VIRTUAL_ENV_PROMPT|(ANTHROPIC|CLAUDE|OPENAI|CODEX).*"
)


def inherited(*also: str) -> dict[str, str]:
    """The allowed part of this process's environment, and the variables named."""
    return {name: os.environ[name] for name in os.environ if name in also or _is_allowed(name)}


def for_a_check(env: Mapping[str, str]) -> dict[str, str]:
    """With what makes a test runner behave as it does in CI, and really run the tests."""
    flags = {name: env.get(name) or "" for name in _FLAGS_FOR_CHECKS}
    flags["GOFLAGS"] = flags["GOFLAGS"] or _stored_go_flags(env)
    added = {name: f"{flags[name]} {more}".strip() for name, more in _FLAGS_FOR_CHECKS.items()}
    return _FOR_CHECKS | dict(env) | added


def registry_tokens() -> dict[str, str]:
    """The user's variables that sign in to a package registry."""
    found = matching(os.environ, _REGISTRY_TOKENS)
    return {name: value for name, value in found.items() if is_secret_name(name)}


def withheld(given: Mapping[str, str]) -> list[str]:
    """The names of the user's variables that a check lacks, and that it could have a use for."""
    names = [name for name in sorted(os.environ) if name not in given and not _is_allowed(name)]
    return [name for name in names if not _OF_THE_SESSION.fullmatch(name)]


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
    with unless_short(KeyError, ValueError, OSError):
        name = env.get("TZ", "").lstrip(":") or os.readlink("/etc/localtime")
        return ZoneInfo(name.rpartition("zoneinfo/")[2]).key
    return time.localtime().tm_gmtoff


def _stored_go_flags(env: Mapping[str, str]) -> str:
    """Those from `go env -w`, which Go ignores once the variable is set."""
    usual = "Library/Application Support" if sys.platform == "darwin" else ".config"
    file = Path(env.get("XDG_CONFIG_HOME") or user_home(env) / usual, "go", "env")
    return " ".join(re.findall(r"(?m)^GOFLAGS=(.*)$", os.fsdecode(read_if_regular(file))))


def _is_allowed(name: str) -> bool:
    return name in _NAMES or bool(_IN_A_FAMILY.match(name) and not is_secret_name(name))

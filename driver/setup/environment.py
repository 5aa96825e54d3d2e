"""What a child may see of our environment: an allow-list."""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from zoneinfo import ZoneInfo

from engines.contract import Account

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_ALLOWED = {
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES", "LC_NUMERIC", "LC_TIME"),
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "NVM_DIR", "VOLTA_HOME", "ASDF_DATA_DIR"),
    *("CARGO_HOME", "RUSTUP_HOME", "GOPATH", "GOROOT", "JAVA_HOME"),
    *("DISABLE_TELEMETRY", "DO_NOT_TRACK"),
    *_PROXIES,
    *map(str.lower, _PROXIES),
}


def inherited(*also: str) -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name in _ALLOWED or name in also}


def matching(env: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    """The variables that are set: an empty value counts as unset."""
    found: dict[str, str] = {}
    for pattern in patterns:
        names = (
            [name for name in env if fnmatchcase(name, pattern)] if "*" in pattern else [pattern]
        )
        found |= {name: value for name in names if (value := env.get(name))}
    return found


def bypass_proxy(env: Mapping[str, str], host: str) -> dict[str, str]:
    hosts = ",".join(filter(None, (env.get("NO_PROXY") or env.get("no_proxy"), host)))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def cli_home(account: Account, env: Mapping[str, str]) -> Path:
    return Path(
        env.get(account.home_variable) or Path(env.get("HOME") or Path.home(), account.home)
    )


def zone(env: Mapping[str, str]) -> str | int:
    """The child's time zone by name or, failing that, ours as an offset."""
    with suppress(KeyError, ValueError, OSError):
        name = env.get("TZ", "").lstrip(":") or os.readlink("/etc/localtime")
        return ZoneInfo(name.rpartition("zoneinfo/")[2]).key
    return time.localtime().tm_gmtoff

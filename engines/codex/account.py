"""How Codex is paid for, and what it says of its sign-in."""

import tomllib

from engines.account import Account, Provider
from engines.fields import Json, mapping, string
from engines.request import Billing

ACCOUNT = Account(
    home_variable="CODEX_HOME",
    home=".codex",
    status_args=("login", "status"),
    sign_in="codex login",
    sign_in_file="auth.json",
    settings_file="config.toml",
    variables={
        "subscription": ("CODEX_ACCESS_TOKEN",),
        "api-key": ("CODEX_API_KEY",),
        "cloud": ("AWS_*",),
    },
    key_aliases={"OPENAI_API_KEY": "CODEX_API_KEY"},
    alias_url_variable="OPENAI_BASE_URL",
    own_variables=("DBUS_SESSION_BUS_ADDRESS",),  # the way to the keyring
)


def signed_in_with(code: int, output: str) -> Billing | None:
    """Reads what `codex login status` printed."""
    if code != 0:
        return None
    if "Bedrock" in output:
        return "cloud"
    if "API key" in output or "workload identity" in output:
        return "api-key"
    return "subscription" if "Logged in" in output else None


def provider_in(settings: str) -> Provider | None:
    """Reads the user's config.toml."""
    config = parse_config(settings)
    name = string(config.get("model_provider")) or "openai"
    if name == "openai":
        url = string(config.get("openai_base_url"))
        return Provider("openai_base_url", url=url) if url else None
    if "bedrock" in name:
        return Provider("model_provider", "cloud")
    table = mapping(mapping(config.get("model_providers")).get(name))
    key = string(table.get("env_key"))
    named = [key, *mapping(table.get("env_http_headers")).values()]
    variables = tuple(filter(None, map(string, named)))
    if table.get("requires_openai_auth") and not key:
        return Provider("model_provider", url=string(table.get("base_url")), variables=variables)
    return Provider("model_provider", "api-key", variables=variables)


def parse_config(text: str) -> Json:
    """An empty table for a file that Codex itself could not read."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}

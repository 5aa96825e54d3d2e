"""How Claude Code is paid for, and what it says of its sign-in."""

import json

from engines.account import Account, Provider
from engines.fields import Json, mapping, string
from engines.request import Billing

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_CLOUD_SWITCHES = (
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
)
OPT_OUTS = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_GROWTHBOOK",
    "DO_NOT_TRACK",
)
CERTIFICATES = (
    "CLAUDE_CODE_CERT_STORE",
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CLIENT_KEY",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
)

ACCOUNT = Account(
    home_variable="CLAUDE_CONFIG_DIR",
    home=".claude",
    status_args=("auth", "status"),
    sign_in="claude auth login",
    sign_in_file=".credentials.json",
    settings_file="settings.json",
    project_settings_files=(".claude/settings.local.json", ".claude/settings.json"),
    variables={
        "subscription": ("CLAUDE_CODE_OAUTH_TOKEN",),
        "api-key": _KEYS,
        "cloud": (
            *_CLOUD_SWITCHES,
            "CLAUDE_CODE_SKIP_*_AUTH",
            "ANTHROPIC_AWS_*",
            "ANTHROPIC_BEDROCK_*",
            "ANTHROPIC_FOUNDRY_*",
            "ANTHROPIC_GOOGLE_CLOUD_*",
            "ANTHROPIC_VERTEX_*",
            "AWS_*",
            "AZURE_*",
            "CLOUD_ML_REGION",
            "CLOUDSDK_*",
            "GCLOUD_PROJECT",
            "GOOGLE_*",
            "VERTEX_REGION_*",
        ),
    },
    cloud_switches=_CLOUD_SWITCHES,
    switch_pattern="CLAUDE_CODE_USE_*",
    other_switches=(
        "CLAUDE_CODE_USE_CCR_V2",
        "CLAUDE_CODE_USE_COWORK_PLUGINS",
        "CLAUDE_CODE_USE_NATIVE_FILE_SEARCH",
        "CLAUDE_CODE_USE_POWERSHELL_TOOL",
    ),
    url_variable="ANTHROPIC_BASE_URL",
    host_variables=(
        "ANTHROPIC_BETAS",
        "ANTHROPIC_CUSTOM_*",
        "ANTHROPIC_DEFAULT_*",
        "ANTHROPIC_MODEL",
        "ANTHROPIC_SMALL_FAST_MODEL*",
        "API_TIMEOUT_MS",
        "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
        "CLAUDE_CODE_SUBAGENT_MODEL",
        "DISABLE_PROMPT_CACHING*",
    ),
    own_variables=(*OPT_OUTS, *CERTIFICATES),
    displaces_stored_key=("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"),
)


def signed_in_with(output: str) -> Billing | None:
    """Reads what `claude auth status` printed."""
    status = object_in(output)
    if status.get("loggedIn") is not True:
        return None
    if status.get("apiProvider", "firstParty") != "firstParty":
        return "cloud"
    return "subscription" if status.get("authMethod") in ("claude.ai", "oauth_token") else "api-key"


def provider_in(settings: str) -> Provider | None:
    """Reads a settings.json."""
    parsed = object_in(settings)
    given = {**parsed, **mapping(parsed.get("env"))}
    present = {name for name, value in given.items() if value not in (None, "", "0", "false", 0)}
    url = string(given.get("ANTHROPIC_BASE_URL")) or None
    for name in sorted(present):
        if name.startswith("CLAUDE_CODE_USE_") and name not in ACCOUNT.other_switches:
            return Provider(name, "cloud")
    for name in (*_KEYS, "apiKeyHelper"):
        if name in present:
            return Provider(name, "api-key", url)
    return Provider("ANTHROPIC_BASE_URL", url=url) if url else None


def object_in(text: str) -> Json:
    """The first JSON object in a text, or an empty one."""
    try:
        return mapping(json.JSONDecoder().raw_decode(text, text.index("{"))[0])
    except (ValueError, RecursionError):
        return {}

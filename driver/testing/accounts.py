"""Made-up credentials in a scratch home, so that the real CLIs believe that they are signed in."""

import base64
import json
import time
from datetime import UTC, datetime
from pathlib import Path

from engines.fields import Json

API_KEY = "made-up-key-for-a-scripted-model"
OAUTH_TOKEN = "made-up-token-of-a-scripted-subscription"
_ACCOUNT_ID = "made-up-account"
_VALID_S = 365 * 86400


def store_subscriptions(home: Path) -> None:
    """Writes the files that each CLI's own sign-in would have left in `home`."""
    expires_at = int(time.time()) + _VALID_S
    (home / ".claude/.credentials.json").write_text(json.dumps(_claude_sign_in(expires_at)))
    (home / ".codex/auth.json").write_text(json.dumps(_codex_sign_in(expires_at)))


def workspace_list() -> Json:
    """The answer to the question that Codex asks first on a ChatGPT sign-in."""
    workspace = {
        "id": _ACCOUNT_ID,
        "workspace_backend_origin": "NO_CONSTRAINT",
        "account_routing_override": "NO_CONSTRAINT",
    }
    return {"accounts": [workspace]}


def _claude_sign_in(expires_at: int) -> Json:
    sign_in = {
        "accessToken": OAUTH_TOKEN,
        "refreshToken": "made-up-refresh-token",
        "expiresAt": expires_at * 1000,
        "scopes": ["user:inference", "user:profile"],
        "subscriptionType": "max",
    }
    return {"claudeAiOauth": sign_in}


def _codex_sign_in(expires_at: int) -> Json:
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": _ACCOUNT_ID}
    claims = {"exp": expires_at, "https://api.openai.com/auth": account}
    # Codex reads the claims of the JWT, and leaves its signature to the server.
    token = ".".join([_encoded({"alg": "none"}), _encoded(claims), OAUTH_TOKEN])
    tokens = {
        "id_token": token,
        "access_token": token,
        "refresh_token": "made-up-refresh-token",
        "account_id": _ACCOUNT_ID,
    }
    return {"auth_mode": "chatgpt", "last_refresh": datetime.now(UTC).isoformat(), "tokens": tokens}


def _encoded(part: Json) -> str:
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")

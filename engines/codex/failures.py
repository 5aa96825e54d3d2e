"""Why a Codex turn failed. Its stdout has only words; its rollout file also has an error class.

The table lists every value of Codex's `CodexErrorInfo`, and a test holds it against the pinned
releases. None marks a class that stands for several causes, so that the words decide.
"""

import re

from engines.events import FailKind, Limit

ERROR_CLASSES: dict[str, FailKind | None] = {
    "active_turn_not_steerable": None,
    "api_key_spend_limit_exceeded": FailKind.BILLING,
    "bad_request": None,
    "bio_policy": FailKind.REFUSED,
    "context_window_exceeded": FailKind.CONTEXT_OVERFLOW,
    "cyber_policy": FailKind.REFUSED,
    "flex_unavailable": FailKind.OVERLOADED,
    "http_connection_failed": None,
    "inference_hook_denied": FailKind.REFUSED,
    "internal_server_error": FailKind.API_ERROR,
    "invalid_prompt": FailKind.REFUSED,
    "misalignment_policy_violation": FailKind.REFUSED,
    "model_not_found": FailKind.MODEL_UNAVAILABLE,
    "organization_spend_limit_exceeded": FailKind.BILLING,
    "other": None,
    "policy_capacity_unavailable": FailKind.OVERLOADED,
    "project_spend_limit_exceeded": FailKind.BILLING,
    "rate_limit_exceeded": FailKind.RATE_LIMITED,
    "response_stream_connection_failed": None,
    "response_stream_disconnected": None,
    "response_too_many_failed_attempts": None,
    "sandbox_error": FailKind.CANNOT_START,
    "server_overloaded": FailKind.OVERLOADED,
    "session_budget_exceeded": FailKind.LIMIT_REACHED,
    "thread_rollback_failed": FailKind.SESSION_LOST,
    "too_many_denials": FailKind.REFUSED,
    "unauthorized": FailKind.SIGNED_OUT,
    "usage_limit_exceeded": None,  # an empty account too
}
_ONE_MODEL = r"(?:hit your usage limit for (.{1,80}?)\. Switch|Rate limit reached for (\S+) in )"


def coverage_of(message: str) -> Limit | None:
    """What a usage limit covers. None where Codex does not say, as for a plain 429."""
    one_model = re.search(_ONE_MODEL, message[:500])
    if one_model:
        return Limit("model", (one_model[1] or one_model[2]).lower())
    return Limit("account") if "hit your usage limit" in message[:500] else None

"""Why a Claude Code turn failed, from the structured fields of its result.

Each table lists every value of one of the CLI's own types, and a test holds it against the pinned
releases. None marks a value that stands for several causes, so that the next field decides.
"""

import re

from engines import wording
from engines.events import FailKind, Limit
from engines.fields import Json, amount, count, word
from engines.resets import names_a_reset

Table = dict[str, FailKind | None]

SUBTYPES: Table = {
    "error_during_execution": None,
    "error_max_turns": FailKind.LIMIT_REACHED,
    "error_max_budget_usd": FailKind.LIMIT_REACHED,
    "error_max_structured_output_retries": FailKind.BAD_OUTPUT,
}
TERMINAL_REASONS: Table = {
    "aborted_streaming": FailKind.CANCELLED,
    "aborted_tools": FailKind.CANCELLED,
    "api_error": None,
    "background_requested": None,
    "blocking_limit": FailKind.CONTEXT_OVERFLOW,
    "budget_exhausted": FailKind.LIMIT_REACHED,
    "completed": None,
    "conversation_ended": FailKind.REFUSED,
    "five_hour_line_reached": FailKind.RATE_LIMITED,
    "hook_stopped": None,
    "image_error": None,
    "malformed_tool_use_exhausted": FailKind.ERROR,
    "max_turns": FailKind.LIMIT_REACHED,
    "model_error": None,
    "prompt_too_long": FailKind.CONTEXT_OVERFLOW,
    "rapid_refill_breaker": FailKind.CONTEXT_OVERFLOW,
    "stop_hook_prevented": None,
    "structured_output_retry_exhausted": FailKind.BAD_OUTPUT,
    "tool_deferred": None,
    "tool_deferred_unavailable": None,
    "turn_setup_failed": None,
}
STARTUP_REASONS: Table = {
    "bypass_root": FailKind.CANNOT_START,
    "cli_version_too_old": FailKind.MODEL_UNAVAILABLE,
    "config_file_invalid": FailKind.CANNOT_START,
    "consumer_terms_accept_on_web": FailKind.SIGNED_OUT,
    "consumer_terms_review_in_terminal": FailKind.SIGNED_OUT,
    "cwd_unavailable": FailKind.CANNOT_START,
    "gateway_access_denied": FailKind.SIGNED_OUT,
    "gateway_signin_required": FailKind.SIGNED_OUT,
    "initialize_fields_not_delivered": FailKind.CANNOT_START,
    "initialize_not_first": FailKind.CANNOT_START,
    "managed_settings_invalid": FailKind.CANNOT_START,
    "managed_settings_not_delivered": FailKind.CANNOT_START,
    "org_config_refused": FailKind.SIGNED_OUT,
    "org_config_required_unavailable": FailKind.API_ERROR,
    "org_pin_api_key_conflict": FailKind.SIGNED_OUT,
    "org_pin_mismatch": FailKind.SIGNED_OUT,
    "org_signin_ended": FailKind.SIGNED_OUT,
    "org_verify_failed": FailKind.SIGNED_OUT,
    "provider_not_allowed": FailKind.CANNOT_START,
    "proxy_invalid": FailKind.CANNOT_START,
    "remote_settings_required_unavailable": FailKind.API_ERROR,
    "resume_target_not_found": FailKind.SESSION_LOST,
    "sandbox_required_unavailable": FailKind.CANNOT_START,
    "session_held_by_background": FailKind.SESSION_LOST,
    "shell_tool_missing": FailKind.CANNOT_START,
    "sideload_flags_disabled": FailKind.CANNOT_START,
    "temp_dir_unusable": FailKind.CANNOT_START,
    "worktree_resume_refused": FailKind.SESSION_LOST,
    "worktree_unverified": FailKind.CANNOT_START,
}
API_ERRORS: Table = {
    "advisor_incompatible": FailKind.MODEL_UNAVAILABLE,
    "api_key_auth_disabled": FailKind.SIGNED_OUT,
    "autocompact_thrashing": FailKind.CONTEXT_OVERFLOW,
    "claude_code_version_too_old": FailKind.MODEL_UNAVAILABLE,
    "connection_failed": FailKind.API_ERROR,
    "consent_unanswered": FailKind.BILLING,
    "dlp_request_denied": FailKind.REFUSED,
    "effort_requires_thinking": FailKind.MODEL_UNAVAILABLE,
    "field_not_granted": FailKind.CANNOT_START,
    "gateway_content_type": FailKind.API_ERROR,
    "gateway_session_expired": FailKind.SIGNED_OUT,
    "gateway_signin_required": FailKind.SIGNED_OUT,
    "hook_denied": FailKind.REFUSED,
    "invalid_credential_header": FailKind.SIGNED_OUT,
    "long_context_credits_required": FailKind.BILLING,
    "max_output_tokens": FailKind.OUTPUT_LIMIT,
    "media_removed": None,
    "model_requires_usage_credits": FailKind.BILLING,
    "model_substitution_disabled": FailKind.MODEL_UNAVAILABLE,
    "network_edge_blocked": FailKind.API_ERROR,
    "no_allowed_fallback": FailKind.MODEL_UNAVAILABLE,
    "no_credential": FailKind.SIGNED_OUT,
    "no_response": FailKind.API_ERROR,
    "org_disabled_credential": FailKind.SIGNED_OUT,
    "pdf_password_protected": None,
    "pdf_too_large": None,
    "provider_credentials": FailKind.SIGNED_OUT,
    "request_forbidden": None,
    "request_too_large": FailKind.CONTEXT_OVERFLOW,
    "safety_monitor_blocked": FailKind.REFUSED,
    "tls_untrusted_ca": FailKind.API_ERROR,
    "tool_history_mismatch": FailKind.SESSION_LOST,
    "usage_limit_reached": None,  # a spend cap too, which no wait lifts
}
# The class on the CLI's own message before the result.
ERROR_CLASSES: Table = {
    "account_on_hold": FailKind.BILLING,
    "authentication_failed": FailKind.SIGNED_OUT,
    "billing_error": FailKind.BILLING,
    "cloud_credential_error": FailKind.SIGNED_OUT,
    "invalid_request": None,
    "max_output_tokens": FailKind.OUTPUT_LIMIT,
    "model_not_found": FailKind.MODEL_UNAVAILABLE,
    "oauth_org_not_allowed": FailKind.SIGNED_OUT,
    "overloaded": FailKind.OVERLOADED,
    "rate_limit": FailKind.RATE_LIMITED,
    "server_error": FailKind.API_ERROR,
    "unknown": None,
    "verification_required": FailKind.SIGNED_OUT,
}
# The CLI derives these from the HTTP status alone, so words that name a cause outrank them.
_CLASSES_FROM_STATUS = {"authentication_failed", "model_not_found", "rate_limit", "server_error"}
# What each window of a subscription covers.
LIMIT_WINDOWS = {
    "five_hour": Limit("account"),
    "overage": Limit("account"),
    "seven_day": Limit("account"),
    "seven_day_opus": Limit("model", "opus"),
    "seven_day_overage_included": Limit("model"),
    "seven_day_sonnet": Limit("model", "sonnet"),
}
FAMILIES = "opus|sonnet|haiku|fable|mythos"


def failure_kind(result: Json, error_class: str | None, limit: Json, words: str) -> FailKind | None:
    """None for a success. `limit` is the `rate_limit_info` that turned the turn away, or empty."""
    if result.get("stop_reason") == "refusal":
        return FailKind.REFUSED
    subtype = word(result.get("subtype"))
    stopped_as = _look_up(SUBTYPES, subtype) or _look_up(
        TERMINAL_REASONS, result.get("terminal_reason")
    )
    if stopped_as:
        return stopped_as
    # API failures have the subtype `success`, and some error subtypes have is_error false.
    if not result.get("is_error") and subtype in ("success", None):
        return FailKind.OUTPUT_LIMIT if result.get("stop_reason") == "max_tokens" else None
    return _from_fields(result, error_class) or _from_words(result, error_class, limit, words)


def reset_of(limit: Json) -> float | None:
    """Work can go on as soon as either the plan's window or the paid extra usage resets."""
    times = [amount(limit.get("resetsAt")), amount(limit.get("overageResetsAt"))]
    return min(filter(None, times), default=None)


def coverage_of(limit: Json, words: str) -> Limit | None:
    """What a usage limit covers. None where the CLI does not say, as for a plain 429."""
    window = LIMIT_WINDOWS.get(word(limit.get("rateLimitType")) or "")
    family = re.search(rf"(?i)\b({FAMILIES})\b[\w. -]{{0,12}} limit", words[:300])
    if window and (window.model or window.scope == "account"):
        return window
    if family:
        return Limit("model", family[1].lower())
    if window is None and re.search(r"(?i)(session|hour|weekly) limit|usage limits", words[:300]):
        return Limit("account")
    return window


def _from_fields(result: Json, error_class: str | None) -> FailKind | None:
    startup = word(result.get("startup_failure_reason"))
    if startup:
        return STARTUP_REASONS.get(startup, FailKind.CANNOT_START)
    exact_class = None if error_class in _CLASSES_FROM_STATUS else error_class
    return (
        _look_up(API_ERRORS, result.get("api_error"))
        or wording.API_CODES.get(word(result.get("api_error_code")) or "")
        or wording.API_CODES.get(word(result.get("api_error_type")) or "")
        or _look_up(ERROR_CLASSES, exact_class)
    )


def _from_words(result: Json, error_class: str | None, limit: Json, words: str) -> FailKind:
    status = count(result.get("api_error_status")) or wording.status_in(words)
    named = wording.named_cause(status, words)
    if named is FailKind.BILLING and (reset_of(limit) or names_a_reset(words)):
        return FailKind.RATE_LIMITED  # a cap that lifts by itself can be waited for
    if named is None and status == 529:
        return FailKind.OVERLOADED
    return (
        named
        or _look_up(ERROR_CLASSES, error_class)
        or wording.likely_cause(status, words)
        or FailKind.ERROR
    )


def _look_up(table: Table, code: object) -> FailKind | None:
    return table.get(word(code) or "")

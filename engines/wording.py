"""From an API error's code, words and status to a failure kind. For failed turns only.

Each adapter first asks its own CLI's structured fields. What those leave open comes here, and is
decided by the most exact evidence that there is:

1. an error code in a JSON body that the CLI passed through;
2. words that name one cause, since a single status stands for many (a 429 can be a spend cap);
3. the HTTP status;
4. words that only hint at a cause.

The phrases come from the vendors' lists: the error reference of Claude Code, the message prefixes
in its SDK's `sdk.d.ts`, and `protocol/src/error.rs` in Codex.
"""

import re

from engines.events import FailKind

_READ_CHARS = 2000

API_CODES = {
    "invalid_api_key": FailKind.SIGNED_OUT,
    "token_expired": FailKind.SIGNED_OUT,
    "token_invalidated": FailKind.SIGNED_OUT,
    "refresh_token_reused": FailKind.SIGNED_OUT,
    "account_deactivated": FailKind.SIGNED_OUT,
    "billing_error": FailKind.BILLING,
    "billing_hard_limit_reached": FailKind.BILLING,
    "billing_not_active": FailKind.BILLING,
    "budget_exceeded": FailKind.BILLING,
    "credits_required": FailKind.BILLING,
    "deactivated_workspace": FailKind.BILLING,
    "insufficient_quota": FailKind.BILLING,
    "usage_not_included": FailKind.BILLING,
    "usage_limit_reached": FailKind.RATE_LIMITED,
    "rate_limit_exceeded": FailKind.RATE_LIMITED,
    "overloaded_error": FailKind.OVERLOADED,
    "server_is_overloaded": FailKind.OVERLOADED,
    "slow_down": FailKind.OVERLOADED,
    "model_not_found": FailKind.MODEL_UNAVAILABLE,
    "unsupported_value": FailKind.MODEL_UNAVAILABLE,
    "unsupported_parameter": FailKind.MODEL_UNAVAILABLE,
    "invalid_json_schema": FailKind.CANNOT_START,
    "context_length_exceeded": FailKind.CONTEXT_OVERFLOW,
    "request_too_large": FailKind.CONTEXT_OVERFLOW,
    "string_above_max_length": FailKind.CONTEXT_OVERFLOW,
    "invalid_encrypted_content": FailKind.SESSION_LOST,
    "previous_response_not_found": FailKind.SESSION_LOST,
    "bio_policy": FailKind.REFUSED,
    "content_filter": FailKind.REFUSED,
    "content_policy_violation": FailKind.REFUSED,
    "cyber_policy": FailKind.REFUSED,
    "invalid_prompt": FailKind.REFUSED,
    "misalignment_policy_violation": FailKind.REFUSED,
}

# The first kind with a phrase that matches wins.
_CAUSES = {
    FailKind.REFUSED: (
        r"content.(filter|management polic)",
        r"usage polic",
        r"(cyber|bio)_policy|cybersecurity risk|biological risk|misalignment",
        r"(was|been|is) flagged|flagged (as|for|this|by)",
        r"for safety reasons|safety (monitor|system)",
        r"(hook|guardrails?) (blocked|denied|intervened)",
        r"data.loss.prevention",
    ),
    FailKind.SESSION_LOST: (
        r"no conversation found|--resume requires a valid",
        r"thinking.{0,80}cannot be modified|invalid .?signature.? in .?thinking",
        r"tool.use concurrency|tool_use.{0,40}without .?tool_result",
        r"unexpected .?tool_use_id|tool_use.? ids must be unique|duplicate tool_use",
        r"no tool (output|call) found for|was provided without its required",
        r"encrypted.content|item with id .{0,100} not found|no thread with id",
    ),
    FailKind.OUTPUT_LIMIT: (r"max_output_tokens|output token maximum",),
    FailKind.CONTEXT_OVERFLOW: (
        r"(prompt|input) is too long|conversation too long|input_too_large",
        r"context.(window|length|limit)|exceeds the available context",
    ),
    FailKind.BILLING: (
        r"credit balance|insufficient.(quota|credits|balance|funds)",
        r"quota exceeded\. check your plan|exceeded your current quota",
        r"out of (credits|(extra )?usage)|(credits|extra usage) (are |is )?required",
        r"draws? (from|on) (your )?extra usage",
        r"requires usage credits|seat type doesn't include|upgrade to plus: ",
        r"spend(ing)? (cap|limit)|budget has been exceeded",
        r"usage allocation has been disabled|usage limit is set to \$0",
        r"service is disabled for your org",
    ),
    FailKind.RATE_LIMITED: (
        r"usage.limit|(hit|reached) your .{0,30}limit|(hour|weekly|session) limit reached",
        r"temporarily limiting requests|^rate limit exceeded",
    ),
    FailKind.MODEL_UNAVAILABLE: (
        r"model.{0,80}(not supported|does not exist|not.found|requires a newer)",
        r"not support(ed)? (for |with )?this model|issue with the selected model",
        r"unsupported model|not available with the .{0,30} plan",
        r"(not|n't) have access to (the )?model|model identifier is invalid",
    ),
    FailKind.SIGNED_OUT: (
        r"not logged in|(invalid|incorrect) api key|missing environment variable",
        r"(log|sign) ?in again|refresh token|oauth token (has expired|revoked)|scope requirement",
        r"organization has (been )?disabled|accept (them|the .{0,30}terms)",
        r"workspace missing from routing",
    ),
    FailKind.OVERLOADED: (
        r"overloaded|at capacity|capacity (is )?unavailable|experiencing high load",
    ),
    FailKind.CANNOT_START: (
        r"invalid schema for|input_schema|extra inputs are not permitted",
        r"must be greater than .?thinking",
    ),
}
# A page from something between the CLI and the API, which says nothing of the account.
_PROXY_PAGE = r"<(!doctype|html)|cloudflare|attention required|just a moment|host.not.allowed|proxy"
_STATUSES = {
    401: FailKind.SIGNED_OUT,
    402: FailKind.BILLING,
    403: FailKind.SIGNED_OUT,
    404: FailKind.MODEL_UNAVAILABLE,
    407: FailKind.API_ERROR,
    408: FailKind.API_ERROR,
    413: FailKind.CONTEXT_OVERFLOW,
    429: FailKind.RATE_LIMITED,
    529: FailKind.OVERLOADED,
}
_HINTS = {
    FailKind.SIGNED_OUT: (r"unauthorized|run /login|authentication",),
    FailKind.RATE_LIMITED: (r"rate.limit|too many requests",),
    FailKind.BILLING: (r"quota exceeded",),
    FailKind.CONTEXT_OVERFLOW: (r"request too large",),
    FailKind.API_ERROR: (
        r"connection|disconnected|unable to connect|network|timed? ?out|high demand|certificate",
        r"error sending request|reading the server response|routing discovery|malformed response",
    ),
}


def kind_of_error(status: int | None, words: str) -> FailKind | None:
    """None for an error that nothing here knows."""
    return named_cause(status, words) or likely_cause(status, words)


def named_cause(status: int | None, words: str) -> FailKind | None:
    """The cause that the error's code or words name outright."""
    text = _normalised(words)
    for code in re.findall(r'"(?:code|type)": ?"(\w+)"', text):
        if code in API_CODES:
            return API_CODES[code]
    # The address that Codex appends may well be a proxy's.
    if status in (403, 404) and re.search(_PROXY_PAGE, text.partition(", url: ")[0]):
        return FailKind.API_ERROR
    return _first_match(_CAUSES, text)


def likely_cause(status: int | None, words: str) -> FailKind | None:
    """The usual cause of this status or, without one, of errors that sound like this."""
    if status in _STATUSES:
        return _STATUSES[status]
    if status and status >= 500:
        return FailKind.API_ERROR
    return _first_match(_HINTS, _normalised(words))


def status_in(words: str) -> int | None:
    """The HTTP status that an error's text mentions."""
    found = re.search(r'(?:status"?|API Error):? ?([45]\d\d)\b', words[:_READ_CHARS])
    return int(found[1]) if found else None


def _normalised(words: str) -> str:
    return words[:_READ_CHARS].lower().replace("\u2019", "'")


def _first_match(phrases_by_kind: dict[FailKind, tuple[str, ...]], text: str) -> FailKind | None:
    for kind, phrases in phrases_by_kind.items():
        if any(re.search(phrase, text) for phrase in phrases):
            return kind
    return None

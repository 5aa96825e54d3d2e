"""What a Claude Code result line says of failure and spending."""

from engines.events import FailKind, Spend, Tokens
from engines.fields import Json, amount, count, mapping, word
from engines.wording import kind_of_error, status_in

# Keyed by a result's subtype, terminal reason or start-up reason, or the error class before it.
_CODES = {
    "error_max_turns": FailKind.LIMIT_REACHED,
    "error_max_budget_usd": FailKind.LIMIT_REACHED,
    "error_max_structured_output_retries": FailKind.BAD_OUTPUT,
    "max_turns": FailKind.LIMIT_REACHED,
    "budget_exhausted": FailKind.LIMIT_REACHED,
    "aborted_tools": FailKind.CANCELLED,
    "aborted_streaming": FailKind.CANCELLED,
    "prompt_too_long": FailKind.CONTEXT_OVERFLOW,
    "blocking_limit": FailKind.CONTEXT_OVERFLOW,
    "resume_target_not_found": FailKind.SESSION_LOST,
    "authentication_failed": FailKind.SIGNED_OUT,
    "billing_error": FailKind.BILLING,
    "model_not_found": FailKind.MODEL_UNAVAILABLE,
    "rate_limit": FailKind.RATE_LIMITED,
    "overloaded": FailKind.OVERLOADED,
    "max_output_tokens": FailKind.OUTPUT_LIMIT,
}
_API_KEYS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)
_MODEL_KEYS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


def failure_kind(result: Json, error_class: str | None, words: str) -> FailKind | None:
    subtype, reason = word(result.get("subtype")), word(result.get("terminal_reason"))
    if result.get("stop_reason") == "refusal":
        return FailKind.REFUSED
    # API failures have the subtype `success`, and some error subtypes have is_error false.
    if not result.get("is_error") and subtype in ("success", None) and reason not in _CODES:
        return FailKind.OUTPUT_LIMIT if result.get("stop_reason") == "max_tokens" else None
    startup = word(result.get("startup_failure_reason"))
    for code in (subtype, reason, startup, error_class):
        if code in _CODES:
            return _CODES[code]
    if words.startswith("No conversation found") or "--resume requires a valid" in words:
        return FailKind.SESSION_LOST
    if startup:
        return FailKind.CANNOT_START
    status = count(result.get("api_error_status")) or status_in(words)
    if kind := kind_of_error(status, words):
        return kind
    on_the_wire = error_class == "server_error" or (reason == "api_error" and status is None)
    return FailKind.API_ERROR if on_the_wire else FailKind.ERROR


def tokens_of(usage: Json, keys: tuple[str, ...] = _API_KEYS) -> Tokens | None:
    given, output, read, written = map(count, map(usage.get, keys))
    if given is None and output is None:
        return None
    return Tokens(given or 0, output or 0, read or 0, written or 0)


def spend_of(by_model: object) -> Spend | None:
    if not isinstance(by_model, dict):
        return None
    tokens, costs = Tokens(), []
    for usage in map(mapping, by_model.values()):
        if (counted := tokens_of(usage, _MODEL_KEYS)) is None:
            return None
        tokens += counted
        costs.append(amount(usage.get("costUSD")))
    return Spend(tokens, None if None in costs else sum(filter(None, costs), 0.0))

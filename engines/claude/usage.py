"""Claude Code's token counts and costs, which it writes in two spellings."""

from engines.events import Spend, Tokens
from engines.fields import Json, amount, count, mapping

_API_KEYS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)
_MODEL_KEYS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


def tokens_of(usage: Json, keys: tuple[str, ...] = _API_KEYS) -> Tokens | None:
    """The counts in one usage object, or None if it has none."""
    given, output, read, written = map(count, map(usage.get, keys))
    if given is None and output is None:
        return None
    return Tokens(given or 0, output or 0, read or 0, written or 0)


def spend_of(by_model: object) -> Spend | None:
    """The sum over a table of usage by model."""
    if not isinstance(by_model, dict):
        return None
    total = Spend(usd=0.0)
    for usage in map(mapping, by_model.values()):
        tokens = tokens_of(usage, _MODEL_KEYS)
        if tokens is None:
            return None
        total += Spend(tokens, amount(usage.get("costUSD")))
    return total


def saved_total(row: Json) -> Spend | None:
    """What the session had used, by a `cost-state` row of its file."""
    models = spend_of(row.get("modelUsage"))
    return Spend(models.tokens, amount(row.get("totalCostUSD"))) if models else None


def cost_is_guessed(result: Json) -> bool:
    """For a model that it has no price for, the CLI charges its default model's rates."""
    tables = (result.get("modelUsage"), result.get("model_usage_since_last_result"))
    usages = [usage for table in tables for usage in mapping(table).values()]
    return any(mapping(usage).get("costBasis") == "unknown" for usage in usages)


def running_total(result: Json) -> Spend | None:
    """What the session has used, earlier turns included."""
    by_model = spend_of(result.get("modelUsage"))
    if by_model and by_model.tokens.total:
        tokens: Tokens | None = by_model.tokens
    else:
        tokens = tokens_of(mapping(result.get("usage")))  # all that old builds give
    if tokens is None:
        return None
    return Spend(tokens, None if cost_is_guessed(result) else amount(result.get("total_cost_usd")))

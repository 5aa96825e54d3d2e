"""This turn's own tokens and cost, out of running totals, side files and the price table.

The sources, best first: the CLI's own files; a result's figure for this process; a running total
less the session's total before the turn; and the counts seen in the stream, a lower bound.
"""

from msgspec.structs import astuple

from driver.record.fold import Fold
from driver.record.meta import Meta
from driver.record.result import Basis, TurnResult, Usage
from engines.events import FailKind, Spend


def add_spending(result: TurnResult, fold: Fold, meta: Meta) -> None:
    """Sets the result's usage and cost, as far as they are known."""
    spend, basis = _best_known(fold, meta)
    if spend is None:
        return
    result.usage = Usage.of(spend.tokens, basis)
    # A lower bound is no cost at all, and a running total is not this turn's.
    if basis == "streamed" or (basis == "session" and meta.header):
        return
    if spend.usd is not None:
        result.cost_usd, result.cost_basis = round(spend.usd, 9), "cli"
    elif meta.header and meta.header.price and not fold.swap:
        result.cost_usd, result.cost_basis = round(meta.header.price.of(spend.tokens), 9), "table"


def _best_known(fold: Fold, meta: Meta) -> tuple[Spend | None, Basis]:
    ending = None if fold.went_on else fold.last_final
    if meta.facts.tokens is not None:
        return Spend(meta.facts.tokens), "turn" if ending else "streamed"
    reported, basis = _reported(fold, meta)
    if ending and (ending.fail is not FailKind.CANCELLED or not fold.streamed):
        return reported, basis
    # Stopped in mid-reply, a CLI reports less than the stream has already shown.
    reported_tokens = reported.tokens.total if reported and basis == "turn" else 0
    if fold.streamed and fold.streamed.total > reported_tokens:
        return Spend(fold.streamed), "streamed"
    if ending is None and basis == "turn":  # the work went on after that report
        return reported, "streamed"
    return reported, basis


def _reported(fold: Fold, meta: Meta) -> tuple[Spend | None, Basis]:
    result = fold.last_final or fold.last
    if result is None:
        return None, "turn"
    if result.own or result.running is None:
        return result.own, "turn"
    running = result.running
    if not running.tokens.total:
        return running, "turn"
    baseline = meta.header.baseline if meta.header else None
    if baseline is None:
        return running, "session"
    tokens = running.tokens - baseline.tokens
    if min(astuple(tokens)) < 0:  # the baseline is not this session's
        return running, "session"
    if running.usd is None or baseline.usd is None:
        return Spend(tokens), "turn"
    return Spend(tokens, max(running.usd - baseline.usd, 0.0)), "turn"

"""This turn's own tokens and cost, out of running totals, side files and the price table."""

from typing import Any

from msgspec.structs import astuple

from driver.record.fold import Fold
from driver.record.meta import Meta
from driver.record.result import Basis, Usage
from engines.events import FailKind, Spend


def spending(fold: Fold, meta: Meta) -> dict[str, Any]:
    spend, basis = _spend(fold, meta)
    if spend is None:
        return {}
    usd, source = spend.usd, "cli"
    if usd is None and meta.header and meta.header.price and not fold.swap:
        pairs = zip(astuple(spend.tokens), astuple(meta.header.price), strict=True)
        usd, source = sum(tokens * price for tokens, price in pairs) / 1e6, "table"
    # A running total is not this turn's cost, and a lower bound is no cost at all.
    if usd is None or basis == "streamed" or (basis == "session" and meta.header):
        return {"usage": Usage.of(spend.tokens, basis)}
    return {"usage": Usage.of(spend.tokens, basis), "cost_usd": round(usd, 9), "cost_basis": source}


def _spend(fold: Fold, meta: Meta) -> tuple[Spend | None, Basis]:
    ending = None if fold.went_on else fold.last_final
    if meta.facts.tokens is not None:
        return Spend(meta.facts.tokens), "turn" if ending else "streamed"
    reported, basis = _reported(fold, meta)
    if ending and (ending.fail is not FailKind.CANCELLED or not fold.streamed):
        return reported, basis
    # Stopped in mid-reply, a CLI reports less than the stream has already shown.
    known = reported if reported and basis == "turn" else Spend()
    if fold.streamed and fold.streamed.total > known.tokens.total:
        return Spend(fold.streamed), "streamed"
    return reported, basis if ending or basis == "session" else "streamed"


def _reported(fold: Fold, meta: Meta) -> tuple[Spend | None, Basis]:
    result = fold.last_final or fold.last
    if result is None or result.own or result.running is None:
        return result.own if result else None, "turn"
    running = result.running
    baseline = meta.header.baseline if meta.header else None
    if not running.tokens.total:
        return running, "turn"
    if baseline is None or min(astuple(running.tokens - baseline.tokens)) < 0:
        return running, "session"
    usd = None if running.usd is None or baseline.usd is None else running.usd - baseline.usd
    return Spend(running.tokens - baseline.tokens, usd and max(usd, 0.0)), "turn"

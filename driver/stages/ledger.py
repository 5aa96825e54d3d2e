"""What has been spent, and what is left. An unknown cost is never counted as zero."""

import math
from collections.abc import Iterable

from msgspec import Struct

from driver.record.result import Usage
from driver.stages.model import Budget
from engines.events import Tokens
from engines.fields import Json, amount, count, mapping

# A turn that was killed reports no cost. Budgets charge it at these steep rates instead.
_ASSUMED_USD_PER_MILLION = {"input": 15, "output": 75, "cache_read": 1.5, "cache_write": 30}
_ASSUMED_LEAST_USD = 0.05


class Spent(Struct):
    tokens: Tokens = Tokens()
    usd: float = 0.0  # known
    assumed_usd: float = 0.0
    seconds: float = 0.0
    turns: int = 0
    measured: int = 0  # turns with a token count
    exact: bool = True

    def add(self, row: Json) -> None:
        if row.get("type") not in ("turn", "check"):
            return
        self.seconds += amount(row.get("wall_s")) or amount(row.get("seen_s")) or 0
        if row.get("type") == "check":
            return
        self.turns += 1
        if never_began(row):
            return
        usage = mapping(row.get("usage"))
        counts = {name: count(usage.get(name)) or 0 for name in _ASSUMED_USD_PER_MILLION}
        self.tokens += Tokens(**counts)
        self.measured += bool(usage)
        self.exact &= usage.get("basis") == "turn"
        if (usd := amount(row.get("cost_usd"))) is not None:
            self.usd += usd
        else:
            steep = sum(n * _ASSUMED_USD_PER_MILLION[name] for name, n in counts.items()) / 1e6
            self.assumed_usd += max(steep, _ASSUMED_LEAST_USD)

    @property
    def cost_usd(self) -> float | None:
        return None if self.assumed_usd else round(self.usd, 9)

    @property
    def usage(self) -> Usage | None:
        if not self.measured and not self.exact:
            return None
        return Usage.of(self.tokens, "turn" if self.exact else "streamed")


def never_began(row: Json) -> bool:
    """The CLI refused to start, so it is known to have asked no model."""
    kind = mapping(row.get("fail")).get("kind")
    began = row.get("usage") or mapping(row.get("session")).get("starts")
    return kind in ("cannot_start", "session_lost") and not began


def spent_in(rows: Iterable[Json]) -> Spent:
    spent = Spent()
    for row in rows:
        spent.add(row)
    return spent


class Allowance(Struct, frozen=True):
    usd: float = math.inf
    seconds: float = math.inf
    used_up: str | None = None  # says which budget, and by what


def allowance(whose: str, budget: Budget, spent: Spent) -> Allowance:
    charged = spent.usd + spent.assumed_usd
    usd = (budget.max_cost_usd or math.inf) - charged
    seconds = (budget.max_time_s or math.inf) - spent.seconds
    if usd < 1e-9:
        assumed = f", ${spent.assumed_usd:g} of it assumed for turns of unknown cost"
        why = f"max_cost_usd is {budget.max_cost_usd:g}, and ${charged:g} is spent"
        why += assumed if spent.assumed_usd else ""
    elif spent.tokens.total >= (budget.max_tokens or math.inf):
        why = f"max_tokens is {budget.max_tokens:,}, and {spent.tokens.total:,} are spent"
    elif seconds <= 0:
        why = f"max_time_s is {budget.max_time_s:g}, and {spent.seconds:.1f} s are spent"
    else:
        return Allowance(usd, seconds)
    return Allowance(0, 0, f"the {whose}'s {why}")


def tightest(*allowances: Allowance) -> Allowance:
    return Allowance(
        min(left.usd for left in allowances),
        min(left.seconds for left in allowances),
        next((left.used_up for left in allowances if left.used_up), None),
    )

"""What has been spent, and what is left. An unknown cost is never counted as zero.

What a stage *spent* is kept apart from what it *is*: an edit redoes a stage, and refunds nothing.
"""

import math
import threading
from collections.abc import Awaitable, Callable

from msgspec import Struct
from pydantic import Field

from driver.record.meta import Price
from driver.record.result import Usage
from driver.store.rows import TurnRow, UsageFields
from engines.events import FailKind, Tokens
from engines.inputs import Input, Positive

# A turn that was killed reports no cost. Budgets charge it at these steep rates instead.
_ASSUMED_PRICE = Price(input=15, output=75, cache_read=1.5, cache_write=30)
_ASSUMED_LEAST_USD = 0.05
_NOTHING_USD = 1e-9
_START_AGAIN = "Raise it, or start from zero with --fresh"


class Budget(Input):
    """Bounds on what a pipeline may spend, over all its runs in one run folder."""

    max_cost_usd: Positive | None = None
    """Dollars. Every engine and model that it covers must have a price."""
    max_tokens: int | None = Field(default=None, gt=0)
    """Tokens of all kinds."""
    max_time_s: Positive | None = None
    """Seconds in turns and checks. Waits do not count."""


class Spent(Struct, frozen=True):
    """What some turns and checks cost."""

    tokens: Tokens = Tokens()
    usd: float = 0.0  # known
    assumed_usd: float = 0.0
    seconds: float = 0.0
    turns: int = 0
    measured: int = 0  # turns with a token count
    exact: bool = True  # no count is a mere lower bound

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            tokens=self.tokens + other.tokens,
            usd=self.usd + other.usd,
            assumed_usd=self.assumed_usd + other.assumed_usd,
            seconds=self.seconds + other.seconds,
            turns=self.turns + other.turns,
            measured=self.measured + other.measured,
            exact=self.exact and other.exact,
        )

    @property
    def cost_usd(self) -> float | None:
        """The cost to report: None if any part had to be assumed."""
        return None if self.assumed_usd else round(self.usd, 9)

    @property
    def usage(self) -> Usage | None:
        """The tokens to report: None if turns ran and none was counted."""
        if not self.measured and not self.exact:
            return None
        return Usage.of(self.tokens, "turn" if self.exact else "streamed")

    @property
    def usage_fields(self) -> UsageFields | None:
        """The same, as a row holds it."""
        return UsageFields(**self.usage.model_dump()) if self.usage else None


NOTHING = Spent()
UNKNOWN_TURN = Spent(assumed_usd=_ASSUMED_LEAST_USD, turns=1, exact=False)


def cost_of_turn(row: TurnRow) -> Spent:
    """What budgets are charged for it."""
    seconds = row.wall_s or row.seen_s or 0.0
    if _never_began(row):
        return Spent(seconds=seconds, turns=1)
    usage = row.usage
    tokens = Tokens()
    if usage:
        tokens = Tokens(usage.input, usage.output, usage.cache_read, usage.cache_write)
    assumed = max(_ASSUMED_PRICE.of(tokens), _ASSUMED_LEAST_USD) if row.cost_usd is None else 0.0
    return Spent(
        tokens=tokens,
        usd=row.cost_usd or 0.0,
        assumed_usd=assumed,
        seconds=seconds,
        turns=1,
        measured=1 if usage else 0,
        exact=usage is not None and usage.basis == "turn",
    )


class Allowance(Struct, frozen=True):
    """What one or more budgets have left."""

    usd: float = math.inf
    seconds: float = math.inf
    used_up: str | None = None  # says which budget, and by what

    def __and__(self, other: "Allowance") -> "Allowance":
        return Allowance(
            min(self.usd, other.usd),
            min(self.seconds, other.seconds),
            self.used_up or other.used_up,
        )


AskAllowance = Callable[[], Awaitable[Allowance]]


def allowance(whose: str, budget: Budget, spent: Spent) -> Allowance:
    """`whose` names the budget in the words for one that is used up."""
    charged = spent.usd + spent.assumed_usd
    usd = (budget.max_cost_usd or math.inf) - charged
    seconds = (budget.max_time_s or math.inf) - spent.seconds
    if usd < _NOTHING_USD:
        why = f"max_cost_usd is {budget.max_cost_usd:g}, and ${charged:g} is spent"
        if spent.assumed_usd:
            why += f", ${spent.assumed_usd:g} of it assumed for turns of unknown cost"
    elif spent.tokens.total >= (budget.max_tokens or math.inf):
        why = f"max_tokens is {budget.max_tokens:,}, and {spent.tokens.total:,} are spent"
    elif seconds <= 0:
        why = f"max_time_s is {budget.max_time_s:g}, and {spent.seconds:.1f} s are spent"
    else:
        return Allowance(usd, seconds)
    return Allowance(usd, seconds, f"the {whose}'s {why}. {_START_AGAIN}")


class Ledger:
    """A pipeline's total. It is read from the journals once, and then charged row by row."""

    def __init__(self, budget: Budget, spent: Spent) -> None:
        self._budget = budget
        self.spent = spent
        self._lock = threading.Lock()

    def charge(self, cost: Spent) -> None:
        """Adds what one row cost."""
        with self._lock:  # parts that run at once write their rows from several threads
            self.spent += cost

    def allowance(self) -> Allowance:
        """What the pipeline's budget has left."""
        return allowance("pipeline", self._budget, self.spent)


def _never_began(row: TurnRow) -> bool:
    """The CLI refused to start, so it is known to have asked no model."""
    if row.fail is None or row.usage or (row.session and row.session.starts):
        return False
    return row.fail.known_kind in (FailKind.CANNOT_START, FailKind.SESSION_LOST)

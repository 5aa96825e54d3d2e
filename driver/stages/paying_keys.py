"""Keeping the key that pays for one rung from the other rungs' commands, and from the checks.

A stage has one `env` for all its rungs, so with a fallback it may hold two vendors' keys. Each CLI
hides its own key from its commands, but knows nothing of the other's.
"""

from collections.abc import Mapping

from driver.config import adapter_of, row_of
from driver.programs.environment import matching
from driver.stages.model import Stage
from engines.request import TurnRequest

KeysByEngine = Mapping[str, frozenset[str]]


def keys_by_engine(stage: Stage, rungs: list[TurnRequest]) -> KeysByEngine:
    """The variables in the stage's `env` that pay for each engine that it may run."""
    judges = [check.engine for check in stage.every_check if check.engine]
    keys: dict[str, frozenset[str]] = {}
    for rung in rungs:
        for engine in filter(None, (rung.engine, *judges)):
            account = adapter_of(row_of(engine)).account
            paying = matching(rung.env, [*account.keys, *account.tokens])
            # Beside the engine's own key, another tool's key is there for that tool.
            paying = paying or matching(rung.env, account.key_aliases)
            keys[engine] = keys.get(engine, frozenset()).union(paying)
    return keys


def env_for(engine: str | None, env: Mapping[str, str], keys: KeysByEngine) -> dict[str, str]:
    """`env` without the keys that pay only for other engines. A check has no engine."""
    own = keys.get(engine or "", frozenset())
    others = frozenset().union(*keys.values()) - own
    return {name: value for name, value in env.items() if name not in others}

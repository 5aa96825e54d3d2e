"""Applying a JSON Schema to a value.

A schema's regular expression can run for years on one sentence, and Python cannot interrupt that.
So this file also runs as a program, which the system ends when it has had its share of the CPU.
"""

import json
import signal
import sys
from typing import Any

CPU_LIMIT_S = 3.0


def validator_for(schema: dict[str, Any]) -> Any:
    """A validator of the schema's own draft, which fetches no `$ref`."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    return validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def violation(schema: dict[str, Any], value: object) -> str | None:
    """Why the value does not meet the schema, or None if it does."""
    from jsonschema.exceptions import best_match

    try:
        error = best_match(validator_for(schema).iter_errors(value))
    except Exception as broken:  # the library raises many kinds for a schema that it cannot use
        return f"the schema could not be applied: {broken}"
    if error is None:
        return None
    return f"the answer does not meet the schema at {error.json_path}: {error.message}"


def main() -> None:
    """Reads a module path, a schema and a value from stdin, and prints the violation."""
    module_path, schema, value = json.load(sys.stdin)
    sys.path[:] = module_path
    import jsonschema  # noqa: F401 (so that its import is not timed)

    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_LIMIT_S)
    print(json.dumps(violation(schema, value)))


if __name__ == "__main__":
    main()

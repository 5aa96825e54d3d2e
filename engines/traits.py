"""What the rest of the program must know of a field, declared on the field itself.

A field lists its traits in its annotation, as in `env: Annotated[Environment, Trait.SECRET]`. Code
that treats some fields alike asks `fields_with` for them, and keeps no list of its own. A field
with no trait is a part of what a stage asks, so a change to it has the stage done again.
"""

from enum import Enum, auto
from functools import cache

from pydantic import BaseModel


class Trait(Enum):
    """One thing that is true of a field."""

    NOT_ASKED = auto()
    """It says where the work is done, or how long it may take. A change to it redoes nothing."""
    FIXED = auto()
    """It is the same for all of a stage's fallbacks and candidates."""
    OF_ONE_VENDOR = auto()
    """It is left behind when a fallback goes to another engine."""
    SECRET = auto()
    """It is a table whose values may be secrets, so a record holds only its names."""
    PATHS = auto()
    """It is a list of paths, which in a pipeline file are relative to that file."""
    GRANT = auto()
    """It is a part of what a command may do, and so of what a command stage is."""
    FOR_JUDGES = auto()
    """A judge takes it over from the turn whose work it judges."""
    PICKS_THE_CLI = auto()
    """It can decide whether the CLI can run on this machine."""
    PICKS_THE_PAYER = auto()
    """It can decide which account pays."""
    NOT_REHEARSED = auto()
    """It could reach past a rehearsal's copy, or needs what only the user's home has."""
    TAKES_ANSWERS = auto()
    """It may use an earlier answer. An answer never decides where a stage runs, or its rights."""
    TAKES_THE_ITEM = auto()
    """It may use the `${item}` of a `for_each`."""
    NO_DEFAULT_FOR_COMMANDS = auto()
    """What `[defaults]` says of it is meant for the stages that ask a model."""
    ONLY_FOR_TURNS = auto()
    """It has no effect on a command."""
    OF_THE_WHOLE = auto()
    """A stage with parts keeps it for itself."""
    OF_THE_PARTS = auto()
    """It tests the work, and a stage with parts hands it on to them."""
    CHECKS = auto()
    """It is a list of checks."""
    REQUESTS = auto()
    """It is a list of tables, each with request fields to lay over the stage's."""


@cache
def fields_with(model: type[BaseModel], trait: Trait) -> tuple[str, ...]:
    """Their names, in the order in which they are declared."""
    return tuple(name for name, field in model.model_fields.items() if trait in field.metadata)


def defaults_of(model: type[BaseModel], trait: Trait) -> dict[str, object]:
    """An update that puts those fields back as if they had not been given."""
    fields = model.model_fields
    return {name: fields[name].get_default() for name in fields_with(model, trait)}

"""The names, arguments, fields and flags that there are, and those that a manual shows."""

import inspect
import re

import typer.main
from pydantic import BaseModel

import driver
import driver.testing
from driver.cli.dispatch import app
from engines.events import Event


def surface():
    """One line for each thing that a program could depend on."""
    lines = set()
    for module in (driver, driver.testing):
        for name in module.__all__:
            lines.add(f"{module.__name__}.{name}")
            lines.update(f"{name}{line}" for line in _inside(getattr(module, name)))
    for event in _subclasses(Event):
        tag = event.__struct_config__.tag
        lines.update(f"event {tag}.{field}" for field in ("kind", *event.__struct_fields__))
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            flags = (*parameter.opts, *parameter.secondary_opts)
            lines.update(f"turn-driver {name} {flag}" for flag in flags)
    return sorted(lines)


def shown_in(manual, lines):
    """Those of the lines whose every name the manual has, and all that its examples import."""
    words = set(re.findall(r"-*\w[\w-]*", manual))
    names_of = {line: set(re.findall(r"-*[A-Za-z_][\w-]*", line.split(" = ")[0])) for line in lines}
    shown = {line for line in lines if names_of[line] - {"keyword", "event"} <= words}
    for module, names in re.findall(r"(?m)^from ((?:driver|engines)[\w.]*) import (.+)", manual):
        shown.update(f"from {module} import {name}" for name in names.split(", "))
    return sorted(shown)


def _inside(thing):
    if inspect.isfunction(thing):
        yield from _arguments(thing)
    elif not inspect.isclass(thing):
        return
    elif issubclass(thing, BaseModel):
        yield from _fields(thing)
    elif issubclass(thing, Exception):
        yield from (f" is a {base.__name__}" for base in thing.__mro__[1:-2])
    elif thing is driver.FailKind:
        yield from (f".{kind.name} = {kind}" for kind in thing)
    elif not issubclass(thing, Event):
        yield from _arguments(thing)
        yield from (f".{name}" for name in vars(thing) if not name.startswith("_"))


def _arguments(function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"({where}: {parameter.name}{default})"


def _fields(model):
    model.model_rebuild()
    for name, field in model.model_fields.items():
        yield f".{name}" + ("" if field.is_required() else f" = {field.default!r}")
        for inner in _models_in(field.annotation):
            yield from (f".{name}{line}" for line in _fields(inner))


def _models_in(annotation):
    if inspect.isclass(annotation) and BaseModel in annotation.__mro__[1:]:
        yield annotation
    for inner in getattr(annotation, "__args__", ()):
        yield from _models_in(inner)


def _subclasses(base):
    for child in base.__subclasses__():
        yield child
        yield from _subclasses(child)

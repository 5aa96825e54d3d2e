"""A field's description is the docstring under it.

Editors show it, and the JSON Schemas, the manual's tables and the flags' help are made from it.
pydantic's own `use_attribute_docstrings` does the same, but searches every loaded module for each
class, which takes longer than all the rest of a command's imports of ours.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from pydantic import BaseModel

_OUR_PACKAGES = ("driver", "engines")


def describe_fields(model: type[BaseModel]) -> None:
    """Fills in the descriptions of one of our models. Call it before the model is first used."""
    if model.__module__.partition(".")[0] not in _OUR_PACKAGES:
        return
    for statement, following in pairwise(_class_bodies(model.__module__).get(model.__name__, [])):
        match statement, following:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(words))):
                model.model_fields[name].description = inspect.cleandoc(words)


@cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    try:
        source = inspect.getsource(sys.modules[module])
    except OSError:  # a program that ships without its source
        return {}
    classes = (each for each in ast.parse(source).body if isinstance(each, ast.ClassDef))
    return {each.name: each.body for each in classes}

"""The tests that lie inside Python source files: the examples in docstrings."""

import ast
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_HOLDERS = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


class _Docstring(NamedTuple):
    examples: str  # from its first prompt to its end
    start: int  # in the file's bytes
    end: int


def with_tests_of(code: bytes, tests: bytes) -> bytes:
    """The file `code`, with each docstring whose examples differ as the file `tests` has it."""
    try:
        own, wanted = _docstrings_in(code), _docstrings_in(tests)
    except (SyntaxError, ValueError, RecursionError):  # it is for a newer Python, or for none
        return tests if _prompts_in(code) != _prompts_in(tests) else code
    for name in sorted(own.keys() & wanted.keys(), key=lambda name: -own[name].start):
        here, there = own[name], wanted[name]
        if there.examples and here.examples != there.examples:
            code = code[: here.start] + tests[there.start : there.end] + code[here.end :]
    return code


def _docstrings_in(source: bytes) -> dict[str, _Docstring]:
    starts = [0]
    for line in source.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(source)
    found = {}
    for name, holder in _holders_in(module, ""):
        text = ast.get_docstring(holder)
        if text is not None:
            node = holder.body[0]
            start = starts[node.lineno - 1] + node.col_offset
            end = starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
            found[name] = _Docstring(text.partition(">>>")[2], start, end)
    return found


def _holders_in(node: ast.AST, name: str) -> Iterator[tuple[str, _HOLDERS]]:
    if isinstance(node, _HOLDERS):
        name = f"{name}.{getattr(node, 'name', '')}"
        yield name, node
    for child in ast.iter_child_nodes(node):
        yield from _holders_in(child, name)


def _prompts_in(source: bytes) -> list[tuple[bytes, bytes]]:
    """Each line with a prompt, and the line after it."""
    lines = [line.strip() for line in source.splitlines()]
    return [pair for pair in pairwise(lines) if pair[0].startswith(b">>>")]

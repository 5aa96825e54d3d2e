"""The tests that lie inside Rust source files: test modules, test functions and doctests.

They cannot be put back by path, so they are put back item by item. This is no parser: it blanks out
comments and strings, and then matches braces. If it errs, the old tests do not compile, and the
change waits for a person.
"""

import re
from collections import Counter
from typing import NamedTuple

_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_STRING = r"""\bb?r(\#*)".*?(?:"\1|\Z)|"(?:\\.|[^"\\])*+"?"""
_CHARACTER = r"'(?:\\.[^']{0,8}|[^'\\])'"
_NOT_CODE = re.compile(f"{_COMMENT}|{_STRING}|{_CHARACTER}", re.S)
_ATTRIBUTES = re.compile(r"(?:#\[(?:[^\[\]]|\[[^\[\]]*\])*+\]\s*)++")
_ITEM = re.compile(r"(?:pub(?:\([^)]*\))?\s+)?(?:async\s+)?((?:mod|fn)\s+\w+)")
_FOR_TESTS = re.compile(r"#\[(cfg\((all\([^\]]*)?(?<!not\()\btest\b|(\w+::)*(rs)?test\b)")
_BRACE_OR_END = re.compile(r"[{};]")
_DOCS = re.compile(r"(?m)(?:^[ \t]*//[/!].*\n)+")
_DOCUMENTED = re.compile(r"\b(?:fn|struct|enum|trait|mod|type|macro_rules!)\s+\w+")
_EXAMPLE = re.compile(r"(?s)```.*?```")
_LOOK_AHEAD_CHARS = 500


class _Piece(NamedTuple):
    name: str
    start: int
    end: int


def with_tests_of(code: str, tests: str) -> str:
    """The file `code`, with each test of the file `tests` in place of its own of that name."""
    own = _by_name(_test_items(code))
    replaced, missing = [], []
    for key, piece in _by_name(_test_items(tests)).items():
        text = tests[piece.start : piece.end]
        if key in own:
            replaced.append((own[key], text))
        else:
            missing.append(f"\n{text}\n")
    code = _replace(code, replaced) + "".join(missing)

    own = _by_name(_docs_with_other_examples(code, tests))
    wanted = _by_name(_docs_with_other_examples(tests, code))
    pairs = [(own[key], tests[each.start : each.end]) for key, each in wanted.items() if key in own]
    return _replace(code, pairs)


def _test_items(source: str) -> list[_Piece]:
    """The outermost, each with its attributes."""
    code = _NOT_CODE.sub(lambda found: " " * len(found[0]), source)
    pieces: list[_Piece] = []
    position = 0
    while attributes := _ATTRIBUTES.search(code, position):
        position = attributes.end()
        item = _ITEM.match(code, position)
        if item and _FOR_TESTS.search(attributes[0]):
            position = _end_of_item(code, item.end())
            pieces.append(_Piece(" ".join(item[1].split()), attributes.start(), position))
    return pieces


def _end_of_item(code: str, start: int) -> int:
    depth = 0
    for mark in _BRACE_OR_END.finditer(code, start):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth <= 0:
            return mark.end()
    return len(code)


def _docs_with_other_examples(source: str, other: str) -> list[_Piece]:
    """The doc comments with an example that the other file lacks, each named for its item."""
    known = {example for docs in _DOCS.findall(other) for example in _examples_in(docs)}
    pieces = []
    for docs in _DOCS.finditer(source):
        if not known.issuperset(_examples_in(docs[0])):
            item = _DOCUMENTED.search(source, docs.end(), docs.end() + _LOOK_AHEAD_CHARS)
            is_of_the_file = docs[0].lstrip().startswith("//!")
            pieces.append(_Piece(item[0] if item and not is_of_the_file else "", *docs.span()))
    return pieces


def _examples_in(docs: str) -> list[str]:
    return [" ".join(example.split()) for example in _EXAMPLE.findall(docs)]


def _by_name(pieces: list[_Piece]) -> dict[tuple[str, int], _Piece]:
    """Those of one name are told apart by their order."""
    seen: Counter[str] = Counter()
    named = {}
    for piece in pieces:
        seen[piece.name] += 1
        named[piece.name, seen[piece.name]] = piece
    return named


def _replace(source: str, replacements: list[tuple[_Piece, str]]) -> str:
    for piece, text in sorted(replacements, key=lambda each: -each[0].start):
        source = source[: piece.start] + text + source[piece.end :]
    return source

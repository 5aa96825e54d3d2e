"""Quick ways to read the two kinds of line that make up most of a stream.

A delta only shows progress, and a tool's result can hold megabytes that the record does not need.
These types name just the keys that matter, so such a line is checked as JSON but never built whole.
"""

from typing import Any, Literal, NotRequired, TypedDict

import msgspec

_GLANCE = 64  # lines at a time
_LONGEST_DELTA = 900  # too short to nest so deep that a full parse would give up


class _Delta(msgspec.Struct, gc=False):
    type: Literal["content_block_delta"]


class _DeltaLine(msgspec.Struct, gc=False):
    type: Literal["stream_event"]
    event: _Delta


class _Returned(TypedDict):
    type: Literal["tool_result"]
    tool_use_id: str
    is_error: NotRequired[Any]


class _Message(TypedDict):
    content: list[_Returned]


class ToolResultLine(TypedDict):
    """The keys of a tool's result that the record needs. Its output is not among them."""

    type: Literal["user"]
    session_id: NotRequired[Any]
    message: _Message


_check_delta = msgspec.json.Decoder(_DeltaLine).decode


def count_deltas(lines: list[bytes], start: int) -> int:
    """How many lines in a row, from `start` on, are plain deltas."""
    run = lines[start : start + _GLANCE]
    checked: list[_DeltaLine] = []
    try:
        checked.extend(map(_check_delta, run))
    except (ValueError, RecursionError):
        del run[len(checked) :]
    if run and max(map(len, run)) > _LONGEST_DELTA:
        return next(index for index, line in enumerate(run) if len(line) > _LONGEST_DELTA)
    return len(run)

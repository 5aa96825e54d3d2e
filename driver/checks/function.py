"""Checks that are Python functions: calling one, and telling when it has changed."""

import asyncio
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from driver.checks.base import CheckKind, Submission
from driver.checks.finding import Finding
from driver.process.blocking import in_a_daemon_thread
from driver.record.lines import valid_unicode
from driver.record.result import TurnResult
from engines.fields import Json

_DEEPEST = 12
_MOST_VALUES = 100_000


class FunctionCheck(CheckKind):
    """True passes. False, a string that says why, or an AssertionError fails."""

    key = "call"

    def identity(self) -> Json:
        """The function's code, and the values that are bound to it.

        It follows arguments, closures, objects, and the globals of the function's own module. It
        does not follow other modules, or files that the function reads.
        """
        return {"call": _Describer().describe(self.check.call, _DEEPEST)}

    async def run(self, work: Submission, seconds_left: float) -> Finding:
        assert self.check.call
        return await _run(self.check.call, work.result, min(self.check.timeout_s, seconds_left))


async def _run(call: Callable[..., Any], result: TurnResult, timeout_s: float) -> Finding:
    name = str(getattr(getattr(call, "func", call), "__name__", "function"))
    deadline = asyncio.timeout(timeout_s)
    try:
        async with deadline:
            answer = await in_a_daemon_thread(functools.partial(call, result))
            if inspect.isawaitable(answer):
                answer = await answer
    except AssertionError as error:
        answer = str(error) or False
    except Exception as error:
        if deadline.expired():
            why = f"{name} was still running after {timeout_s:g} s"
            return Finding(name, "error", why, timed_out=True)
        return Finding(name, "error", f"{name} raised {error!r}")
    if answer is True:
        return Finding(name, "pass")
    if answer is False:
        return Finding(name, "fail", f"{name} failed")
    if isinstance(answer, str) and answer:
        return Finding(name, "fail", valid_unicode(answer))
    return Finding(name, "error", f"{name} must return True, False or a reason, not {answer!r}")


class _Describer:
    def __init__(self) -> None:
        self._left = _MOST_VALUES
        self._open: list[object] = []  # what is being described, to stop at a circle

    def describe(self, value: object, depth: int) -> object:
        if value is None or isinstance(value, str | int | float):
            return value
        self._left -= 1
        if depth == 0 or self._left < 0 or any(value is outer for outer in self._open):
            return type(value).__qualname__
        self._open.append(value)
        try:
            return [self.describe(part, depth - 1) for part in self._parts(value, depth)]
        except Exception:  # a caller's object can raise on any look
            return type(value).__qualname__
        finally:
            self._open.pop()

    def _parts(self, value: object, depth: int) -> list[object]:
        match value:
            case functools.partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__func__, value.__self__]
            case FunctionType():
                return _parts_of_function(value)
            case CodeType():  # less its file and its lines, which change when it is moved
                return [value.co_code.hex(), value.co_consts, value.co_names]
            case ModuleType() | type():
                return [value.__name__]
            case PurePath():
                return [str(value)]
            case re.Pattern():
                return [value.pattern, value.flags]
            case Mapping():
                return [part for item in value.items() for part in item]
            case set() | frozenset():  # their order differs from run to run
                return [*sorted(str(self.describe(item, depth - 1)) for item in value)]
            case list() | tuple():
                return list(value)
        return _parts_of_object(value)


def _parts_of_function(function: FunctionType) -> list[object]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    used = {
        name: function.__globals__[name]
        for name in _names_in(function.__code__)
        if name in function.__globals__ and _is_followed(function.__globals__[name], function)
    }
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, used]


def _names_in(code: CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _is_followed(value: object, user: FunctionType) -> bool:
    if isinstance(value, FunctionType):
        return value.__module__ == user.__module__
    return type(value).__module__ != "logging"  # a logger leads to the whole program


def _parts_of_object(value: object) -> list[object]:
    kind = type(value)
    parts: list[object] = [kind.__qualname__, vars(kind).get("__call__")]
    fields = getattr(value, "__dict__", None)
    return [*parts, fields or re.sub(r" at 0x[0-9a-f]+", "", repr(value))]

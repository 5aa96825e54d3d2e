"""The checks that need no model. One that could not run is neither a pass nor a failure."""

import asyncio
import inspect
import os
import re
import shlex
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from driver.process.capture import capture
from driver.process.supervisor import Program
from driver.record.lines import valid_unicode
from driver.record.result import TurnResult
from driver.stages.checks.overlay import make_copy
from driver.stages.model import Check
from driver.stages.policy import Verdict
from engines.events import FailKind

_TOLD_CHARS = 6000
_SHELL_COULD_NOT_RUN = (126, 127)
_CHANGES_EVERY_RUN = (
    r"\d+(\.\d+)? ?(ms|s|seconds?)\b|0x[0-9a-f]+|\d\d?:\d\d:\d\d[.\d]*|pytest-\d+|/tmp\w{6,}"
)


class Finding(NamedTuple):
    name: str
    verdict: Verdict
    detail: str = ""

    @property
    def sameness(self) -> str:
        return re.sub(_CHANGES_EVERY_RUN, "", f"{self.name}\n{self.detail}")


def file_states(cwd: Path, files: list[Path]) -> dict[str, list[int] | None]:
    return {str(file): _state(cwd / file) for file in files}


def expected_files(cwd: Path, files: list[Path], before: dict[str, Any]) -> Finding:
    problems = [
        f"{name} was not written" if state is None else f"{name} is unchanged from before the stage"
        for name, state in file_states(cwd, files).items()
        if state is None or state == before.get(name)
    ]
    return Finding("expect_files", "fail" if problems else "pass", "; ".join(problems))


def _state(file: Path) -> list[int] | None:
    try:
        stat = file.stat()
    except OSError:
        return None
    return [stat.st_mtime_ns, stat.st_size] if file.is_file() else None


def some_answer(result: TurnResult) -> Finding:
    if result.text.strip() or result.output is not None:
        return Finding("answer", "pass")
    return Finding("answer", "fail", "the answer was empty")


async def command(
    check: Check, number: int, cwd: Path, env: dict[str, str], store: Path, timeout_s: float
) -> Finding:
    argv = check.command or []
    name = shlex.join(argv)[:200]
    if not check.on_copy and not check.overlay:
        return await _run(name, Program(argv, env, cwd), timeout_s)
    try:
        with tempfile.TemporaryDirectory(
            prefix="turn-driver-check-", ignore_cleanup_errors=True
        ) as scratch:
            copy = Path(os.path.realpath(scratch), cwd.name or "root")
            await asyncio.to_thread(make_copy, cwd, copy, list(check.overlay), store, number)
            found = await _run(name, Program(argv, env, copy, private=Path(scratch)), timeout_s)
    except OSError as error:
        return Finding(name, "error", f"could not copy the working folder: {error}"[:1000])
    return found._replace(detail=found.detail.replace(str(copy), str(cwd)))


async def _run(name: str, program: Program, timeout_s: float) -> Finding:
    code, output, stop = await capture(program, timeout_s)
    output = output.strip().replace("\0", "")[-_TOLD_CHARS:]
    if stop and stop.kind is FailKind.CANNOT_START:
        return Finding(name, "error", f"`{name}` {stop.detail}")
    if stop:  # most often the work under test hangs
        return Finding(name, "fail", f"`{name}` was {stop.detail}:\n{output}")
    if code == 0:
        return Finding(name, "pass")
    verdict: Verdict = "error" if code in _SHELL_COULD_NOT_RUN else "fail"
    return Finding(name, verdict, f"`{name}` exited with code {code}:\n{output}")


async def function(call: Callable[..., Any], result: TurnResult, timeout_s: float) -> Finding:
    """True passes. False, a string that says why, or an AssertionError fails."""
    name = str(getattr(call, "__name__", "function"))
    try:
        async with asyncio.timeout(timeout_s):
            answer = await _in_thread(call, result)
            if inspect.isawaitable(answer):
                answer = await answer
    except AssertionError as error:
        answer = str(error) or False
    except Exception as error:
        return Finding(name, "error", f"{name} raised {error!r}"[:_TOLD_CHARS])
    if answer is True:
        return Finding(name, "pass")
    if answer is False or (isinstance(answer, str) and answer):
        return Finding(name, "fail", valid_unicode(answer or f"{name} failed")[:_TOLD_CHARS])
    return Finding(name, "error", f"{name} returned {answer!r:.100}: not True, False or a reason")


async def _in_thread(call: Callable[..., Any], result: TurnResult) -> Any:
    """A daemon thread, so that a function that hangs cannot keep the driver alive."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call(result))
        except Exception as error:
            future.set_exception(error)
        except BaseException as error:  # sys.exit must not end the driver
            future.set_exception(RuntimeError(repr(error)))

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)

"""Crossing between plain code and the event loop, with no work left half done."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import Any, ParamSpec, TypeVar

from driver.process import handlers, threads
from driver.shortage import shortage_in
from engines.request import ConfigError

P = ParamSpec("P")
T = TypeVar("T")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A signal that the system hands to another thread does not wake the loop.
_LOOK_FOR_SIGNALS_S = 0.5


async def wait_despite_cancellation(work: asyncio.Future[Any]) -> asyncio.CancelledError | None:
    """Waits for the work's end. Returns a cancellation that came meanwhile, to be raised later."""
    cancellation = None
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError as error:
            cancellation = error
    return cancellation


async def in_a_thread(work: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
    """As `asyncio.to_thread`, but in the driver's own threads, which no host can fill or shut."""
    return await asyncio.wrap_future(threads.submit(partial(work, *args, **options)))


async def finish_despite_cancellation(work: Callable[..., T], *args: object) -> T:
    """Runs blocking work in a thread. A cancellation waits for its end, and is raised then."""
    # A plain future, since closing the loop cancels every task.
    running = asyncio.wrap_future(threads.submit(partial(work, *args)))
    cancellation = await wait_despite_cancellation(running)
    if cancellation:
        raise cancellation from running.exception()
    return running.result()


async def in_a_daemon_thread(call: Callable[[], T]) -> T:
    """For a user's function, which must not keep the driver alive if it hangs."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        except BaseException as error:  # sys.exit must not end the driver
            future.set_exception(RuntimeError(repr(error)))

    threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
    return await asyncio.wrap_future(future)


def block_on(work: Coroutine[Any, Any, T], *, as_interrupt: bool = False) -> T:
    """After the clean-up a signal has its usual effect, or with `as_interrupt` that of Ctrl-C."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        work.close()
        raise RuntimeError("an event loop is running here: await the async function instead")
    with closing(_new_loop(work)) as loop:
        task = loop.create_task(work)
        caught: list[int] = []

        def cancel(number: int, _: object) -> None:
            caught.append(number)
            loop.call_soon_threadsafe(task.cancel)

        try:
            for number in _STOP_SIGNALS:
                handlers.borrow(number, cancel)
            while not task.done():
                loop.run_until_complete(asyncio.wait([task], timeout=_LOOK_FOR_SIGNALS_S))
            return task.result()
        finally:
            try:
                loop.run_until_complete(_end_the_other_tasks())
            finally:
                for number in _STOP_SIGNALS:
                    handlers.give_back(number, cancel)
            if caught and as_interrupt:
                raise KeyboardInterrupt from None
            if caught:
                handlers.pass_on(caught[0])


def _new_loop(work: Coroutine[Any, Any, Any]) -> asyncio.AbstractEventLoop:
    """`asyncio.run` would unset the host's own loop, and needs a new thread to end."""
    try:
        return asyncio.new_event_loop()
    except OSError as error:
        work.close()
        raise ConfigError(f"cannot make an event loop: {shortage_in(error) or error}") from None


async def _end_the_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()

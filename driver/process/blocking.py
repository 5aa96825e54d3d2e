"""Crossing between plain code and the event loop, with no work left half done."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_DEFAULTS = (signal.SIG_DFL, signal.default_int_handler)


async def wait_despite_cancellation(work: asyncio.Future[Any]) -> asyncio.CancelledError | None:
    """Waits for the work's end. Returns a cancellation that came meanwhile, to be raised later."""
    cancellation = None
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError as error:
            cancellation = error
    return cancellation


async def finish_despite_cancellation(work: Callable[..., T], *args: object) -> T:
    """Runs blocking work in a thread. A cancellation waits for its end, and is raised then."""
    # A plain future, since closing the loop cancels every task.
    running = asyncio.get_running_loop().run_in_executor(None, work, *args)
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

    threading.Thread(target=work, daemon=True).start()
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
    caught: list[int] = []
    ours = [
        number
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) in _DEFAULTS
    ]

    async def main() -> T:
        task = asyncio.ensure_future(work)

        def cancel(number: int) -> None:
            caught.append(number)
            task.cancel()

        for number in ours:
            asyncio.get_running_loop().add_signal_handler(number, cancel, number)
        return await task

    try:
        return asyncio.run(main())  # closing the loop puts the default handlers back
    finally:
        if caught and as_interrupt:
            raise KeyboardInterrupt from None
        if caught:
            signal.raise_signal(caught[0])

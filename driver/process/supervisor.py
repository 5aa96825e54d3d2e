"""The one supervisor. Whoever starts a process here gets it back ended, with all its children.

From the spawn on nothing may raise, so that the caller can always write its record. A cancellation
is held back in the `Exit`. A shortage of descriptors is waited out, and if it lasts, the guardian
ends the processes in our place.
"""

import asyncio
import math
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import Struct

from driver import shortage
from driver.process import pipes, table
from driver.process.child import Child
from driver.process.clock import AwakeClock
from driver.process.guardian import GUARDIAN
from driver.process.ignored_signals import stop_signals_not_inherited
from driver.process.leftovers import Leftovers
from driver.process.steps import Step, after_steps
from driver.process.tagging import tagged_argv
from driver.process.tree import INTERRUPT_S, KILL_S, TERMINATE_S, Tree
from driver.process.view import View
from driver.process.watchdog import Alarm
from engines.events import FailKind
from engines.request import ConfigError

T = TypeVar("T")

CANCELLED = Alarm(0, FailKind.CANCELLED, "the caller cancelled it")
_SNAPSHOT_S = 1.0
_EXIT_POLL_S = 0.02  # where the system cannot tell us
_NEAR_AN_ALARM_S = 0.1
_SETTLE_S = 0.1  # a helper that is already leaving is no leak


class Program(Struct, frozen=True):
    """What to start."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path | str | None = None
    stdin: bytes = b""
    session_log: Path | None = None  # see `Tree.follow_sessions`
    needs_code: bool = False  # see `Child`
    view: View | None = None  # the words and variables are as it sees them, but `cwd` is real
    steps: Sequence[Step] = ()  # in place of the view's own, which they then include


class Watcher:
    """A subclass takes what it needs. Times are seconds since the spawn, on a monotonic clock."""

    def spawned(self, leader: table.Identity) -> None:
        """The process has started."""

    def stdout(self, chunk: bytes, now: float, awake: float) -> None:
        """It wrote this to stdout. Alarms go by `awake`, which leaves out frozen time."""

    def stderr(self, chunk: bytes) -> None:
        """It wrote this to stderr."""

    def alarm(self) -> Alarm:
        """When it must be stopped, if nothing more happens."""
        raise NotImplementedError


class Controls(NamedTuple):
    """For a caller that talks with the process while it runs."""

    stdin: pipes.Input
    look_again: Callable[[], None]  # call it when the alarm has changed, other than by output


class Exit(Struct):
    """How a process ended."""

    code: int | None = None  # None if it never started, or its code was lost
    killed: bool = False
    wall_s: float = 0.0
    leaked: int | None = None  # None if it never started, or was swept with its children
    stop: Alarm | None = None
    shortage: str | None = None  # the limit that kept it from starting
    # Held back so that the caller can finish its record first; it must then raise it.
    cancellation: asyncio.CancelledError | None = None


def require_a_plain_host() -> None:
    """Raises ConfigError under gevent or eventlet, which take every child's exit code unseen."""
    if getattr(os.waitpid, "__module__", "").startswith(("gevent", "eventlet")):
        raise ConfigError(
            "this program is monkey-patched by gevent or eventlet, which the library cannot run "
            "under. Use a worker with real threads, or start `turn-driver run --request` from it"
        )


@contextmanager
def guarded(marker: str, leftovers: Leftovers) -> Iterator[None]:
    """Whenever the driver dies inside this, the guardian ends the tree and clears up."""
    try:
        GUARDIAN.watch(marker, leftovers)
    except OSError as error:
        GUARDIAN.release(marker)
        why = shortage.shortage_in(error) or error
        raise ConfigError(f"cannot start the guardian process: {why}") from None
    try:
        yield
    finally:
        if not leftovers.clear():
            GUARDIAN.hand_over(marker, with_leftovers=True)
        GUARDIAN.release(marker)


async def supervise(
    program: Program,
    watcher: Watcher,
    marker: str,
    talk: Callable[[Controls], None] | None = None,
) -> Exit:
    """Call it inside `guarded`. `talk` is called after the spawn, and has then to close stdin."""
    return await _Supervisor(program, watcher, marker).run(talk)


def as_passed(text: str) -> bytes:
    """An argument or a variable as a program gets it: in UTF-8 if the locale cannot hold it."""
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape")


class _Supervisor:
    def __init__(self, program: Program, watcher: Watcher, marker: str) -> None:
        self._program, self._watcher, self._marker = program, watcher, marker
        self._loop = asyncio.get_running_loop()
        self._exit = Exit()
        self._clock = AwakeClock()
        self._waiter: asyncio.Future[None] | None = None
        self._due = 0.0
        self._left_at = math.inf
        self._poll_s = _EXIT_POLL_S

    async def run(self, talk: Callable[[Controls], None] | None) -> Exit:
        with ExitStack() as stack:
            try:
                stdin = stack.enter_context(closing(pipes.Input()))
                stdout = stack.enter_context(closing(pipes.Output(self._on_stdout)))
                stderr = stack.enter_context(closing(pipes.Output(self._watcher.stderr)))
                process = self._spawn(stdin, stdout, stderr)
            except (OSError, ValueError) as error:
                limit = shortage.shortage_in(error)
                stop = Alarm(0, FailKind.CANNOT_START, f"could not start: {limit or error}")
                return Exit(stop=stop, shortage=limit)
            table.tag(process.pid, self._marker)  # in case it was started without
            tree = Tree(self._marker)
            try:
                self._wake_on_exit(process.pid, stack)
                tree = await self._tree_of(process)
                stdin.send(self._program.stdin, is_all=talk is None)
                if talk:
                    talk(Controls(stdin, self._wake))
                await self._watch(process, tree, stdout)
                await self._end(process, tree)
            except BaseException:
                self._end_without_the_loop(process, tree)
                raise
            stdout.drain()
            stderr.drain()
        process.poll()
        self._exit.code, self._exit.wall_s = process.exit_code, self._clock.wall()
        return self._exit

    def _spawn(self, stdin: pipes.Input, stdout: pipes.Output, stderr: pipes.Output) -> Child:
        """Not a coroutine, so no cancellation can fall between the spawn and its record."""
        # A driver inside a turn passes the outer turn's marker on.
        markers = f"{os.environ.get(table.MARKER_VARIABLE, '')} {self._marker}".strip()
        program = self._program
        argv, cwd, view = list(program.argv), program.cwd, program.view
        steps = program.steps or (view.steps() if view else [])
        if steps:  # after which alone the folder may exist
            inside = Path(cwd or "/")
            argv, cwd = after_steps(steps, view.seen(inside) if view else inside, argv), "/"
        argv = tagged_argv(argv, program.env, cwd or ".", self._marker)
        env = {**program.env, table.MARKER_VARIABLE: markers}
        with stop_signals_not_inherited():
            process = Child(
                list(map(as_passed, argv)),
                needs_code=program.needs_code,
                waits=False,
                env={name: as_passed(value) for name, value in env.items()},
                cwd=cwd,
                stdin=stdin.theirs,
                stdout=stdout.theirs,
                stderr=stderr.theirs,
                start_new_session=True,
            )
        self._clock = AwakeClock()
        stdout.hand_over()
        stderr.hand_over()
        return process

    async def _tree_of(self, process: Child) -> Tree:
        async def identify() -> table.Identity:
            return table.identify(process.pid)

        # Without its start time, the leader is still found by its marker.
        leader = await self._patiently(identify) or table.Identity(process.pid, 0)
        tree = Tree(self._marker, leader)
        tree.follow_sessions(self._program.session_log)
        GUARDIAN.spawned(self._marker, leader)
        self._watcher.spawned(leader)
        return tree

    async def _watch(self, process: Child, tree: Tree, stdout: pipes.Output) -> None:
        """Returns when the process has left, or must be stopped."""
        snapshot_at = _SNAPSHOT_S
        while process.poll() is None:
            now = self._clock.awake()
            if self._exit.cancellation or self._watcher.alarm().at <= now:
                stdout.drain()  # The pipe may hold progress, or the result.
            alarm = self._watcher.alarm()
            if self._exit.cancellation:
                # An alarm with no kind says that the work is over, so there is none to cancel.
                alarm = CANCELLED if alarm.kind else CANCELLED._replace(kind=None)
            if alarm.at <= now:
                self._exit.stop, self._exit.killed = alarm, True
                break
            if now >= snapshot_at:
                with suppress(OSError):  # The next look makes up for this one.
                    tree.snapshot(not_before=time.monotonic() - _SNAPSHOT_S)
                GUARDIAN.keep_alive()
                snapshot_at = now + _SNAPSHOT_S
            self._due = alarm.at
            # Short sleeps near the alarm let the clock tell even a short freeze from a sleep.
            left_s = alarm.at - now
            await self._pause(min(left_s, max(left_s / 4, _NEAR_AN_ALARM_S), self._poll_s))
        self._due = 0.0

    async def _end(self, process: Child, tree: Tree) -> None:
        if self._exit.killed:
            with suppress(OSError):
                tree.snapshot()  # Its children can be told by their parent only while it lives.
            # Only the leader is asked, so that it can end its own tools and report its usage.
            process.send_signal(signal.SIGINT)
            process.send_signal(signal.SIGCONT)
            deadline = self._clock.awake() + INTERRUPT_S
            while process.poll() is None and self._clock.awake() < deadline:
                await self._pause(min(deadline - self._clock.awake(), self._poll_s))
        has_left = process.poll() is not None

        async def sweep() -> bool:
            if has_left and self._exit.leaked is None:
                self._exit.leaked = await self._count_leaks(tree)
            if self._exit.leaked != 0:
                for pause in tree.sweep():
                    await self._pause(pause)
            return True

        if not await self._patiently(sweep):
            process.kill()
            GUARDIAN.hand_over(self._marker, with_leftovers=False)
            deadline = self._clock.awake() + TERMINATE_S + KILL_S
            while self._clock.awake() < deadline:
                await self._pause(_SETTLE_S)

    async def _count_leaks(self, tree: Tree) -> int:
        if tree.only_the_leader(since=self._left_at):
            return 0
        await self._pause(_SETTLE_S)
        return len(tree.alive())

    def _end_without_the_loop(self, process: Child, tree: Tree) -> None:
        """For an error that nobody expects, when the loop itself may be going."""
        try:
            for pause in tree.sweep():
                time.sleep(pause)
        except OSError:
            GUARDIAN.hand_over(self._marker, with_leftovers=False)
        process.poll()

    async def _patiently(self, step: Callable[[], Awaitable[T]]) -> T | None:
        """Takes a step that looks at processes. None if there was never a descriptor for it."""
        pauses = shortage.pauses()
        while True:
            with suppress(OSError):
                return await step()
            pause = next(pauses, None)
            if pause is None:
                return None
            await self._pause(pause)

    async def _pause(self, seconds: float) -> None:
        """Notes a cancellation and goes on: that is how clean-up is shielded from it."""
        self._clock.expect(seconds)
        self._waiter = self._loop.create_future()
        timer = self._loop.call_later(seconds, self._wake)
        try:
            await self._waiter
        except asyncio.CancelledError as cancellation:
            self._exit.cancellation = cancellation
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _wake_on_exit(self, pid: int, stack: ExitStack) -> None:
        try:
            fd = os.pidfd_open(pid)
        except (AttributeError, OSError):
            return

        def exited() -> None:
            self._loop.remove_reader(fd)
            self._left_at = time.monotonic()
            self._wake()

        stack.callback(os.close, fd)
        stack.callback(self._loop.remove_reader, fd)
        self._loop.add_reader(fd, exited)
        self._poll_s = _SNAPSHOT_S

    def _on_stdout(self, chunk: bytes) -> None:
        self._watcher.stdout(chunk, self._clock.wall(), self._clock.awake())
        if self._watcher.alarm().at < self._due:
            self._wake()

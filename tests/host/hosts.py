"""Programs that do awkward things while they run a turn: `python -m tests.host.hosts NAME`.

Each takes its request on stdin, and prints the turn's outcome. The fake CLI makes the file
`started`, and goes on once there is a file `go`.
"""

import asyncio
import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from driver import ConfigError, Stage, TurnRequest, run_stage, run_turn, run_turn_sync, shortage
from driver.workspace.tracker import alone_in
from tests.helpers import until

request = TurnRequest.model_validate_json(sys.stdin.read())
started, go = request.cwd / "started", request.cwd / "go"
Worker = multiprocessing.get_context("fork").Process


def say(result):
    print(result.fail.kind if result.fail else "succeeded", flush=True)


def during_the_turn(act):
    def wait_and_act():
        until(started.exists)
        act()

    thread = threading.Thread(target=wait_and_act)
    thread.start()
    return thread


def with_no_descriptor(seconds):
    """A limit of 0 also keeps the turn from using the descriptors that it closes itself."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    def run_out():
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        go.mkdir()
        if seconds:
            time.sleep(seconds)
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    during_the_turn(run_out)
    result = run_turn_sync(request)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    print(result.changes and len(result.changes.files))
    say(result)


def short_for_a_while():
    with_no_descriptor(3)


def short_for_good():
    shortage.PATIENCE_S = 0.3
    with_no_descriptor(None)


def short_from_the_start():
    shortage.PATIENCE_S = 0.3
    resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
    try:
        run_turn_sync(request)
    except ConfigError as error:
        print(type(error).__name__, error)


def many_at_once():
    async def all_of_them():
        return await asyncio.gather(*(run_turn(request) for _ in range(int(sys.argv[2]))))

    go.mkdir()
    resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[3]),) * 2)
    with ThreadPoolExecutor(2) as pool:  # Two loops share the one limit.
        halves = [pool.submit(asyncio.run, all_of_them()) for _ in range(2)]
    print(sum(result.fail is None for half in halves for result in half.result()))


def end_workers():
    codes = set()
    for pause in (0, 0, 0, 0.2):
        worker = Worker(target=time.sleep, args=(30,))
        worker.start()
        time.sleep(pause)
        worker.terminate()
        worker.join(10)
        codes.add(worker.exitcode)
    print(*codes)
    go.mkdir()


def ends_a_worker():
    during_the_turn(end_workers)
    say(run_turn_sync(request))


def ends_a_worker_with_its_own_loop():
    during_the_turn(end_workers)
    say(asyncio.run(run_turn(request)))


def keeps_a_worker():
    worker = Worker(target=time.sleep, args=(60,), daemon=True)
    during_the_turn(lambda: (worker.start(), go.mkdir()))
    result = run_turn_sync(request)
    with alone_in(request.cwd) as alone:
        print(alone, worker.is_alive(), result.text)
    say(result)


def returns_first():
    threading.Thread(target=lambda: say(run_turn_sync(request))).start()
    until(started.exists)
    threading.Timer(0.3, go.mkdir).start()


def returns_during_a_stage():
    fields = request.model_dump(exclude_defaults=True)
    stage = Stage(**fields, check=[{"command": ["true"]}])
    threading.Thread(target=lambda: print(asyncio.run(run_stage(stage)).outcome)).start()
    until(started.exists)
    threading.Timer(0.3, go.mkdir).start()


def fills_its_own_pool():
    async def main():
        loop, done = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        blocked = loop.run_in_executor(None, done.wait)
        say(await run_turn(request))
        done.set()
        await blocked

    go.mkdir()
    asyncio.run(main())


def dies_of_sigpipe():
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    say(run_turn_sync(request))


def takes_in_orphans():
    """As PID 1 does. Where it is not that, it asks Linux for the same duty."""
    if os.getpid() != 1:
        assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0
    go.mkdir()
    result = run_turn_sync(request)
    zombies = [child for child in psutil.Process().children() if child.status() == "zombie"]
    print(result.leaked_processes, len(zombies))
    say(result)


def is_told_to_end():
    during_the_turn(lambda: os.kill(os.getpid(), signal.SIGTERM))
    say(run_turn_sync(request))


def waits():
    say(run_turn_sync(request))


def has_its_own_settings():
    """Whatever it had set is as it was afterwards."""

    def settings():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        wake_up = signal.set_wakeup_fd(writing)
        return handlers, mask, wake_up, asyncio.get_event_loop(), dict(os.environ), os.getcwd()

    _, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    signal.signal(signal.SIGHUP, print)
    asyncio.set_event_loop(asyncio.new_event_loop())
    before = settings()
    go.mkdir()
    result = run_turn_sync(request)
    until(lambda: threading.active_count() == 1, 5)
    print(settings() == before)
    say(result)


if __name__ == "__main__":
    globals()[sys.argv[1]]()

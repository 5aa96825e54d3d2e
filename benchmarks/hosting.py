"""Turns in a long-lived program: under a low limit of open files, and a thousand in a row."""

import asyncio
import gc
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import streams
from benchmarks.rig import FEEDER
from driver import TurnRequest, run_turn
from tests.helpers import make_repository, rows

AT_ONCE, OPEN_FILES = 40, 256
TURNS, IN_A_BLOCK = 1000, 100


def request_in(folder, **fields):
    return TurnRequest(engine="claude", message="Go.", cwd=folder / "work", **fields)


async def under_a_low_limit(folder):
    """Each turn is confined, has a network of its own, is tracked, and lasts two seconds."""
    make_repository(folder / "work", {"README.md": "A project.\n"})
    script = {"FAKE_SCRIPT": "sleep(2); answer()"}
    request = request_in(folder, run_dir=folder / "low", access="run", hosts=[], env=script)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, limits[1]))
    turns = asyncio.gather(*(run_turn(request) for _ in range(AT_ONCE)))
    most_open = 0
    while not turns.done():
        most_open = max(most_open, psutil.Process().num_fds())
        await asyncio.sleep(0.01)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    whole = sum(result.fail is None and result.changes is not None for result in await turns)
    assert whole == len(rows(folder / "low")) == AT_ONCE
    return f"{whole} succeed, with at most {most_open} descriptors seen open"


async def blocks_of_turns(folder):
    """The descriptors, threads, memory and median CPU for a turn, after each block of turns."""
    os.environ["TURN_DRIVER_CLAUDE_PATH"] = str(FEEDER)
    (folder / "work").mkdir()
    feed = {"FEED": str(streams.write(folder / "feed", streams.tool_results, 0))}
    request, me = request_in(folder, run_dir=folder / "many", env=feed), psutil.Process()
    for _ in range(TURNS // IN_A_BLOCK):
        cpu_ms = []
        for _ in range(IN_A_BLOCK):
            began = time.process_time()
            assert (await run_turn(request)).fail is None
            cpu_ms.append((time.process_time() - began) * 1000)
        gc.collect()
        await asyncio.sleep(0.1)  # The last worker thread ends just after its work.
        yield (
            me.num_fds(),
            me.num_threads(),
            me.memory_info().rss / 2**20,
            statistics.median(cpu_ms),
        )


async def table():
    with tempfile.TemporaryDirectory() as low, tempfile.TemporaryDirectory() as many:
        outcome = await under_a_low_limit(Path(low))
        first, *_, last = [block async for block in blocks_of_turns(Path(many))]
    assert first[:2] == last[:2], "descriptors or threads have leaked"
    names = ("Descriptors", "Threads", "Memory", "CPU for a turn")
    forms = ("{}", "{}", "{:.1f} MB", "{:.1f} ms")
    lines = [
        ("Work", "Figure"),
        (f"{AT_ONCE} turns at once, with {OPEN_FILES} open files", outcome),
    ]
    for name, form, early, late in zip(names, forms, first, last, strict=True):
        title = f"{name}, after {IN_A_BLOCK} turns and after {TURNS:,}"
        lines.append((title, f"{form.format(early)} and {form.format(late)}"))
    return lines

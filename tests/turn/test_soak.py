"""Many turns at once, with random faults and cancellations. `make soak` runs the full size."""

import asyncio
import gc
import random
import threading
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from driver import replay, run_turn
from driver.process import threads, watchdog
from tests.fake_cli import INIT, OK, RET, SAY, USE, encode
from tests.helpers import rows, until

FAULTS = [  # script, failure kind, exact stream
    *[("out(INIT, USE, RET, SAY, OK)", None, encode(INIT, USE, RET, SAY, OK))] * 4,
    ("leave_children(); out(INIT, OK)", None, encode(INIT, OK)),
    ("deaf(); out(INIT, OK); sleep(300)", None, encode(INIT, OK)),
    ("out(INIT, b'x' * 2**20 + b'\\n', OK)", None, encode(INIT, b"x" * 2**20 + b"\n", OK)),
    ("os.write(2, b'e' * 2**20); out(INIT); exit(1)", "no_result", encode(INIT)),
    ("out(INIT); os.kill(os.getpid(), 9)", "no_result", encode(INIT)),
    ("out(INIT, USE); leave_children(); sleep(300)", "stalled", encode(INIT, USE)),
    ("exit(2)", "cannot_start", b""),
]


def resources():
    gc.collect()
    me = psutil.Process()
    zombies = sum(child.status() == "zombie" for child in me.children())
    until(lambda: threads.NAME not in [thread.name for thread in threading.enumerate()], 5)
    return {"files": me.num_fds(), "threads": threading.active_count(), "zombies": zombies}


@pytest.mark.parametrize(
    ("turns", "at_once"),
    [(60, 20), pytest.param(2000, 100, marks=[pytest.mark.soak, pytest.mark.alone])],
)
async def test_soak(request_for, work, monkeypatch, turns, at_once):
    monkeypatch.setattr(watchdog, "LINGER_S", 0.5)
    dice, slots = random.Random(1), asyncio.Semaphore(at_once)
    faults = [(*dice.choice(FAULTS), dice.random() < 0.15 and dice.random()) for _ in range(turns)]

    async def one(number, run_dir):
        script, _, _, cancel_after = faults[number]
        request = request_for(script, label=f"t{number}", tool_timeout_s=0.5, run_dir=run_dir)
        async with slots:
            with suppress(TimeoutError):
                async with asyncio.timeout(cancel_after or None):
                    await run_turn(request)

    await run_turn(request_for("answer()", run_dir=work / "warm"))
    await asyncio.gather(*(one(number, work / "warm") for number in range(min(turns // 5, 200))))
    before, memory = resources(), psutil.Process().memory_info().rss
    await asyncio.gather(*(one(number, work) for number in range(turns)))
    after, grown = resources(), psutil.Process().memory_info().rss - memory
    print(f"\nbefore {before}, after {after}, memory {memory >> 20} MB {grown / 2**20:+.1f} MB")
    assert after == before
    journalled = rows(work)
    # A turn that is cancelled while it is being planned leaves nothing.
    spawned = [file.name.partition(".")[0] for file in work.glob("_driver/streams/*.jsonl")]
    assert Counter(row["label"] for row in journalled) == dict.fromkeys(spawned, 1)
    assert set(spawned) >= {f"t{n}" for n in range(turns) if not faults[n][3]}
    for row in journalled:
        _, kind, stream, cancelled = faults[int(row["label"][1:])]
        got, kept = row["fail"] and row["fail"]["kind"], (work / row["stream"]["file"]).read_bytes()
        if cancelled and got == "cancelled":
            assert stream.startswith(kept)
        else:
            assert (got, kept) == (kind, stream)
        assert (replay(work / row["stream"]["file"]).fail is None) == (got is None)

"""`make bench`: measures, and writes the tables of docs/performance.md."""

import asyncio
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import confinement, faults, in_process, streams, work
from benchmarks.rig import HERE, PEER_PYTHON, command, side_by_side
from tests.helpers import REAL

PAGE = HERE.parent / "docs" / "performance.md"
MB = 10**6
STREAMS = (  # title, engine, shape, how many times less than the peer
    ("100 MB Claude stream, 95% text deltas", "claude", streams.deltas, 15),
    ("100 MB Claude stream, 10-200 KB tool results", "claude", streams.tool_results, 2),
    ("100 MB Codex stream", "codex", streams.codex, 3),
)
PEERS = {"claude": "claude-agent-sdk", "codex": "@openai/codex-sdk"}


def row(title, ours, other, target, met):
    print(title, ours, other, met, sep=" | ", flush=True)
    return title, ours, other, target, "yes" if met else "**no**"


def stream_rows(folder):
    for title, engine, shape, times in STREAMS:
        warm_up = streams.write(folder / "warm", shape, 1)
        feed = streams.write(folder / "feed", shape, 100 * MB)
        commands = {who: command(who, engine) for who in ("ours", "sdk", "copy")}
        got = side_by_side(commands, 5, FEED=feed, WARM_UP=warm_up)
        ours, peer, copy = (got[who]["cpu_s"] for who in commands)
        other = f"{PEERS[engine]}: {peer:.2f} ({peer / ours:.1f} times)"
        yield row(title, f"{ours:.2f} CPU s", other, f"{times} times less", peer >= times * ours)
        yield row("the same", "", f"asyncio copy: {copy:.2f}", "at most twice", ours <= 2 * copy)
        streams.write(feed, shape, 1000 * MB)
        large = side_by_side({"ours": commands["ours"]}, 1, FEED=feed, WARM_UP=warm_up)
        small, large = got["ours"]["peak_mb"], large["ours"]["peak_mb"]
        other = f"{PEERS[engine]}: {got['sdk']['peak_mb']:.0f} MB at 100 MB"
        met = large < 60 and large < small * 1.15
        yield row(
            "peak memory at 100 MB, and 1 GB",
            f"{small:.0f}, {large:.0f} MB",
            other,
            "under 60, flat",
            met,
        )
        if shape is streams.deltas:
            late = asyncio.run(in_process.watchdog_delay_s(folder, feed))
            yield row(
                "watchdog delay beside that flood", f"{late:.3f} s", "", "0.25 s", late <= 0.25
            )
    shown = in_process.show_mb(feed)
    yield row("`show` of 1 GB, peak memory", f"{shown:.0f} MB", "", "flat", shown < 80)


def turn_rows(folder):
    timed = "from time import perf_counter as now; t = now(); {};"
    timed += " print('{{\"s\": %f}}' % (now() - t))"
    imports = {
        "ours": [sys.executable, "-c", timed.format("from driver import run_turn")],
        "sdk": [PEER_PYTHON, "-c", timed.format("from claude_agent_sdk import query")],
    }
    ours, peer = (each["s"] for each in side_by_side(imports, 9).values())
    other = f"claude-agent-sdk: {peer:.2f}"
    yield row(
        "`from driver import run_turn`", f"{ours:.2f} s", other, "a quarter", 4 * ours <= peer
    )
    feed = streams.write(folder / "feed", streams.tool_results, 0)
    for title, at_once, unit, scale in (
        ("one trivial turn, warm", 1, "CPU ms", 1000 / 200),
        ("200 turns at once", 200, "CPU s", 1),
    ):
        commands = {who: command(who, "claude", 200, at_once) for who in ("ours", "sdk")}
        got = side_by_side(commands, 5, FEED=feed, WARM_UP=feed)
        ours, peer = (scale * got[who]["cpu_s"] for who in commands)
        yield row(
            title, f"{ours:.2f} {unit}", f"claude-agent-sdk: {peer:.2f}", "no more", ours <= peer
        )
    yield "a turn's sweep among 370 processes", f"{in_process.sweep_ms():.2f} CPU ms", "", "", ""
    for engine, version in REAL:
        ours, bare = asyncio.run(in_process.real_turn_s(engine, version))
        other = f"bare CLI: {bare:.3f} ({ours / bare - 1:+.1%})"
        yield row(
            f"one word on {engine} {version}",
            f"{ours:.3f} s",
            other,
            "under 5% more",
            ours < 1.05 * bare,
        )
    took = in_process.status_s(folder)
    yield row("`status` of 10,000 attempts", f"{took:.2f} s", "", "about 1 s", took < 1.25)


def markdown(rows):
    head, *body = (f"| {' | '.join(cells)} |" for cells in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def publish(name, text):
    between = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    PAGE.write_text(re.sub(between, lambda _: text + "\n", PAGE.read_text(), count=1))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        heading = ("Work", "turn-driver", "Beside it", "Target", "Met")
        rows = [heading, *stream_rows(Path(scratch)), *turn_rows(Path(scratch))]
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{os.cpu_count()} cores of {cpu[1] if cpu else platform.machine()}, Linux"
    publish(
        "speed", f"Measured on {machine}, Python {platform.python_version()}.\n\n{markdown(rows)}"
    )
    publish("work", markdown(work.table()))
    publish("confinement", markdown(asyncio.run(confinement.table())))
    publish("faults", markdown(faults.table()))


if __name__ == "__main__":
    main()

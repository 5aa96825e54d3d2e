"""What the library costs in a program that is already running, beside the vendors' SDKs."""

import asyncio
import sys
import tempfile
from pathlib import Path

from benchmarks import in_process, streams
from benchmarks.rig import PEER_PYTHON, beside, command, side_by_side
from tests.helpers import REAL

MB = 10**6
STREAMS = (
    ("Claude Code, 95% text deltas", "claude", streams.deltas),
    ("Claude Code, tool results of 10 to 200 KB", "claude", streams.tool_results),
    ("Codex, commands with 0.2 to 20 KB of output", "codex", streams.codex),
)
TIMED = "from time import perf_counter as now; t = now(); {}; print('{{\"s\": %f}}' % (now() - t))"


def stream_row(folder, engine, shape):
    warm_up = streams.write(folder / "warm", shape, 1)
    feed = streams.write(folder / "feed", shape, 100 * MB)
    commands = {who: command(who, engine) for who in ("ours", "copy", "sdk")}
    ours, loop, sdk = side_by_side(commands, 5, FEED=feed, WARM_UP=warm_up).values()
    streams.write(feed, shape, 1000 * MB)
    large = side_by_side({"ours": commands["ours"]}, 1, FEED=feed, WARM_UP=warm_up)["ours"]
    return (
        f"{ours['cpu_s']:.2f} s",
        beside(ours["cpu_s"], loop["cpu_s"], "s"),
        beside(ours["cpu_s"], sdk["cpu_s"], "s"),
        f"{ours['peak_mb']:.0f} MB; at 1 GB, {large['peak_mb']:.0f} MB",
        f"{sdk['peak_mb']:.0f} MB",
    )


def streams_table():
    rows = [("100 MB of", "Our CPU", "The plain loop's", "The SDK's", "Our memory", "The SDK's")]
    with tempfile.TemporaryDirectory() as folder:
        for title, engine, shape in STREAMS:
            rows.append((title, *stream_row(Path(folder), engine, shape)))
    return rows


def rows_beside_the_sdk(folder):
    imports = {
        "ours": [sys.executable, "-c", TIMED.format("from driver import run_turn")],
        "sdk": [PEER_PYTHON, "-c", TIMED.format("from claude_agent_sdk import query")],
    }
    ours, sdk = (each["s"] for each in side_by_side(imports, 9).values())
    yield "The import", f"{ours:.2f} s", f"claude-agent-sdk: {beside(ours, sdk, 's')}"
    feed = streams.write(folder / "feed", streams.tool_results, 0)
    for title, at_once in (("CPU for a trivial turn", 1), ("The same with 200 at once", 200)):
        commands = {who: command(who, "claude", 200, at_once) for who in ("ours", "sdk")}
        got = side_by_side(commands, 5, FEED=feed, WARM_UP=feed)
        ours, sdk = (got[who]["cpu_s"] * 1000 / 200 for who in commands)
        yield title, f"{ours:.2f} ms", f"claude-agent-sdk: {beside(ours, sdk, 'ms')}"


def rows_on_the_real_clis():
    for engine, version in REAL:
        ours, bare = asyncio.run(in_process.real_turn_s(engine, version))
        other = f"the bare CLI: {beside(ours, bare, 's')}"
        yield f"One word on {engine} {version}", f"{ours:.2f} s", other


def rows_with_no_peer(folder):
    yield "CPU for a turn's sweep among 370 processes", f"{in_process.sweep_ms():.1f} ms", ""
    flood = streams.write(folder / "flood", streams.deltas, 1000 * MB)
    late_s = asyncio.run(in_process.watchdog_delay_s(folder, flood))
    yield "The latest of 20 timers, beside a turn that floods", f"{late_s:.2f} s late", ""
    yield "Memory for `show` of 1 GB", f"{in_process.show_mb(flood):.0f} MB", ""
    # It copies a row of the turns above.
    yield "`status` of 10,000 attempts", f"{in_process.status_s(folder):.2f} s", ""


def turns_table():
    with tempfile.TemporaryDirectory() as name:
        return [
            ("Work", "turn-driver", "Beside it"),
            *rows_beside_the_sdk(Path(name)),
            *rows_on_the_real_clis(),
            *rows_with_no_peer(Path(name)),
        ]

"""A misbehaving CLI: every turn ends, with the truth, and leaves nothing running.

The `work` fixture fails a test that leaves a process behind.
"""

import asyncio
import hashlib
import os
import resource
import signal
import subprocess
import sys
import tracemalloc

import psutil
import pytest

from driver import replay, run_turn, run_turn_sync
from driver.process import table, watchdog
from driver.record import lines
from driver.turn import live
from tests.helpers import cli, hear_ctrl_c, rows, start, until, working_in

LEFTOVER = "OK | {'num_turns': 0, 'result': '', 'origin': {'kind': 'task-notification'}}"


@pytest.fixture
def short_linger(monkeypatch):
    monkeypatch.setattr(watchdog, "LINGER_S", 0.3)


def test_lingering_deaf_process_is_a_success(fake):
    result = fake("deaf(); out(INIT, SAY, OK); sleep(300)")
    assert (result.fail, result.text, result.killed, result.code) == (None, "hi", True, -9)
    assert result.leaked_processes is None


def test_our_interrupt_of_a_lingering_process_is_no_failure(fake, short_linger):
    aborted = "OK | {'is_error': True, 'terminal_reason': 'aborted_tools'}"
    on_interrupt = f"signal.signal(signal.SIGINT, lambda *_: (out({aborted}), exit(0)))"
    result = fake(f"{on_interrupt}; out(INIT, SAY, OK); sleep(300)")
    assert (result.fail, result.text, result.killed) == (None, "hi", True)


@pytest.mark.parametrize(
    "script",
    [
        f"out({LEFTOVER}); sleep(1); out(INIT, USE); sleep(1); out(RET, SAY, OK)",
        "out(INIT, system('task_started', task_id='a'), OK); sleep(1.5);"
        "out(system('task_notification', task_id='a'), INIT, SAY, OK)",
    ],
)
def test_first_result_is_not_always_the_end(fake, short_linger, script):
    result = fake(script)
    assert (result.fail, result.killed, len(result.session.results)) == (None, False, 2)


def test_sleeper_that_holds_stdout(fake):
    result = fake("os.fork() or sleep(300); out(T, MSG, DONE)", "codex")
    assert (result.fail, result.killed, result.leaked_processes) == (None, False, 1)


@pytest.mark.parametrize(
    ("engine", "script", "timer", "session"),
    [
        ("claude", "sleep(300)", "first byte", None),
        ("claude", "out(INIT, USE, RET); sleep(300)", "stall_s", "s1"),
        ("claude", "out(INIT, USE); forever({'type': 'tool_progress'})", "call to Bash", "s1"),
        ("claude", "out(INIT); forever(system('api_retry'))", "stall_s", "s1"),
        ("claude", "out(INIT); forever(PING, b'noise\\n', {'type': 'new'})", "stall_s", "s1"),
        ("claude", "out(INIT); forever(b'no newline')", "stall_s", "s1"),
        ("codex", "out(T); forever(ERR)", "stall_s", "th1"),
    ],
)
def test_stalls(fake, engine, script, timer, session):
    result = fake(script, engine, stall_s=1.5, tool_timeout_s=2)
    assert (result.fail.kind, result.session_ref, result.killed) == ("stalled", session, True)
    assert timer in result.fail.detail


@pytest.mark.parametrize("opening", ["USE", "system('status', status='compacting')"])
def test_long_silent_work_is_no_stall(fake, opening):
    assert fake(f"out(INIT, {opening}); sleep(3); out(RET, SAY, OK)", stall_s=1.5).fail is None


def test_progress_for_ever_meets_the_deadline(fake):
    assert fake("out(INIT); forever(DELTA)", stall_s=1.5, timeout_s=3).fail.kind == "timed_out"


def test_closed_stdout_is_no_busy_loop(fake, monkeypatch):
    reads, read = [], os.read
    monkeypatch.setattr(os, "read", lambda *args: reads.append(1) or read(*args))
    result = fake("out(INIT); os.close(1); os.close(2); sleep(300)", stall_s=1.5)
    assert result.fail.kind == "stalled"
    assert len(reads) < 30


def test_stopped_process(fake):
    result = fake("out(INIT); os.kill(os.getpid(), signal.SIGSTOP); sleep(300)", stall_s=1.5)
    assert result.fail.kind == "stalled"


@pytest.mark.parametrize(("ending", "kind"), [("out(OK)", None), ("sleep(300)", "timed_out")])
def test_escaped_children_are_swept(fake, ending, kind):
    result = fake(f"leave_children(); out(INIT); {ending}", timeout_s=2)
    assert (result.fail and result.fail.kind, result.leaked_processes) == (kind, 3)


def test_sweep_without_proc(fake, monkeypatch):
    """The path that macOS takes: psutil, and no word from the system when the child exits."""
    monkeypatch.setattr(table, "HAS_PROC", False)
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    result = fake("out(INIT); os.fork() or (os.setsid(), sleep(300)); out(OK)")
    assert (result.fail, result.leaked_processes) == (None, 1)


async def test_cancelled_twice_leaves_one_row_and_spares_other_turns(request_for, work, tmp_path):
    (other := tmp_path / "other").mkdir()
    waits = "leave_children(); out(INIT)\nwhile not os.path.exists('go'): sleep(0.05)\nout(OK)"
    bystander = asyncio.create_task(run_turn(request_for(waits, cwd=other, run_dir=other)))
    started = asyncio.Event()
    request = request_for("deaf(); leave_children(); out(INIT); sleep(300)")
    turn = asyncio.create_task(run_turn(request, on_event=lambda _: started.set()))
    await started.wait()
    for _ in range(2):
        turn.cancel()
        await asyncio.sleep(0.2)
    with pytest.raises(asyncio.CancelledError):
        await turn
    assert [row["fail"]["kind"] for row in rows(work)] == ["cancelled"]
    assert not working_in(work)
    (other / "go").touch()
    assert ((await bystander).fail, (await bystander).leaked_processes) == (None, 3)


async def test_cancelled_at_any_moment_of_the_start(request_for, work):
    await run_turn(request_for("answer()"))
    for turns_of_the_loop in range(1000):
        turn = asyncio.create_task(run_turn(request_for("sleep(300)")))
        for _ in range(turns_of_the_loop):
            await asyncio.sleep(0.0001)
        turn.cancel()
        with pytest.raises(asyncio.CancelledError):
            await turn
        if len(rows(work)) > 3:  # it now gets as far as the spawn
            break
    assert len(rows(work)) == len(list(work.glob("_driver/streams/*.jsonl"))) > 3


def start_turn(work, script):
    flags = ("--cwd", work, "--run-dir", work, "--env", f"FAKE_SCRIPT={script}")
    driver = start(
        "run", "Go.", *flags, "--system-prompt", "It goes by a private file.", stdin=subprocess.PIPE
    )
    until(lambda: any(f.stat().st_size for f in work.glob("_driver/streams/*.jsonl")))
    return driver


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_killed_driver(work, tmp_path, monkeypatch, kill):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    script = "deaf(); leave_children(); out(INIT)\nwhile True: write('log', 'x'); sleep(0.02)"
    with start_turn(work, script) as driver:
        assert list(temporary.iterdir())
        kill(driver.pid, signal.SIGKILL)
    until(lambda: not working_in(work), 10)
    until(lambda: not list(temporary.iterdir()))
    assert replay(work / "_driver/streams/turn.attempt1.jsonl").session_ref == "s1"


def test_killed_guardian_is_replaced(work):
    def guardians():
        children = psutil.Process(driver.pid).children()
        return [c for c in children if c.status() != "zombie" and "g.serve()" in str(c.cmdline())]

    with start_turn(work, "out(INIT); sleep(300)") as driver:
        (first,) = guardians()
        first.kill()
        until(lambda: set(guardians()) - {first})
        until(lambda: guardians()[0].status() == "sleeping")
        driver.kill()
    until(lambda: not working_in(work), 10)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_journal_a_cancelled_row(work, number):
    with start_turn(work, "leave_children(); out(INIT); sleep(300)") as driver:
        driver.send_signal(number)
        assert driver.wait(30) == 130
    assert [row["fail"]["kind"] for row in rows(work)] == ["cancelled"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("call", ["asyncio.run(run_turn(request))", "run_turn_sync(request)"])
def test_signals_to_a_library_caller(request_for, work, call, number):
    written = request_for("out(INIT); sleep(300)").model_dump_json()
    program = "import asyncio; from driver import *\n"
    program += f"request = TurnRequest.model_validate_json({written!r}); {call}"
    with subprocess.Popen([sys.executable, "-c", program], preexec_fn=hear_ctrl_c) as caller:
        until(lambda: working_in(work))
        caller.send_signal(number)
        assert caller.wait(30) == -number
    assert [row["fail"]["kind"] for row in rows(work)] == ["cancelled"]


def test_a_stream_that_the_agent_removes_is_put_back(fake, work):
    result = fake("out(INIT); sleep(0.2); os.system('rm -r _driver'); out(SAY, OK)")
    assert (result.text, len(rows(work))) == ("hi", 1)
    cli("status", work, "--verify")


def test_own_stdin_that_never_closes(work):
    with start_turn(work, "answer(message())") as driver:
        assert driver.wait(30) == 0


def peak_bytes(run):
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_stderr_flood(fake):
    fake()
    flood = "for _ in range(100): os.write(2, b'\\xff' * 2**20)\nos.write(2, encode(ERR))\n"
    result, peak = peak_bytes(lambda: fake(flood + "out(T, MSG, DONE)", "codex"))
    assert (result.fail, result.session.api_retries) == (None, 0)
    assert "Reconnecting" in result.stderr_tail
    assert "stderr were not kept" in result.stream.reason
    assert result.stream.file.with_suffix(".stderr").stat().st_size < 17 * 2**20
    assert peak < 16 * 2**20


def test_64_mb_line(fake):
    result = fake("out(INIT, USE, returned('x' * 2**26), OK)")
    assert (result.fail, result.stream.bad_lines) == (None, 0)


def test_line_past_the_limit_is_kept_counted_and_skipped(fake):
    result = fake("out(INIT, returned('x' * 2**27), OK)")
    assert (result.fail, result.stream.bad_lines) == (None, 1)
    assert result.stream.file.stat().st_size > 2**27


def test_line_with_no_end_overflows(fake, monkeypatch):
    fake()
    monkeypatch.setattr(live, "MAX_STREAM_BYTES", 2**26)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2**20)
    result, peak = peak_bytes(lambda: fake("out(INIT)\nwhile True: out(b'x' * 2**20)"))
    assert (result.fail.kind, result.stream.bytes) == ("overflow", 2**26)
    assert peak < 16 * 2**20


@pytest.mark.parametrize("engine", ["claude", "codex"])
def test_large_message_read_late(fake, engine):
    message = "-" + "é" * 450_000
    assert fake("sleep(1); answer(message())", engine, message=message).text == message


def test_exit_with_only_stderr(fake):
    result = fake("os.write(2, b'bad flag'); exit(1)", message="x" * 900_000)
    assert result.fail.kind == "cannot_start"
    assert "bad flag" in result.fail.detail


def test_spawn_error(fake, home):
    fake()
    result = fake(env={"HUGE": "x" * 200_000})
    assert (result.fail.kind, result.session, result.tool_calls) == ("cannot_start", None, None)


def test_session_that_changes(fake):
    uuid = "00000000-0000-4000-8000-000000000000"
    assert fake("out(T); sleep(300)", "codex", resume=uuid).fail.kind == "session_lost"
    assert fake("out(INIT, SAY, OK | {'session_id': 's2'})").fail.kind == "session_lost"
    never_started = fake("out(T, MSG, DONE)", "codex", resume="my-thread")
    assert (never_started.fail.kind, never_started.session) == ("session_lost", None)


def test_exit_code_never_decides(fake):
    result = fake("out(INIT, SAY, OK); exit(1)")
    assert (result.fail, result.code, result.leaked_processes) == (None, 1, 0)
    assert fake("out(T, MSG)", "codex").fail.kind == "no_result"


def test_on_event_cannot_harm_the_turn(request_for):
    assert run_turn_sync(request_for("answer()"), on_event=lambda event: 1 / 0).fail is None


def test_full_disk_does_not_fail_the_turn(work):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))

    script = "FAKE_SCRIPT=out(INIT, USE, returned('x' * 500_000), OK)"
    done = cli("run", "Go.", "--run-dir", work, "--env", script, preexec_fn=small_disk)
    assert done.stdout == "hi\n"
    assert "kept up to byte 50000" in done.stderr
    kept = (work / "_driver/streams/turn.attempt1.jsonl").read_bytes()
    assert rows(work)[0]["stream_sha256"] == hashlib.sha256(kept).hexdigest()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_journal_that_cannot_be_written(request_for, work):
    script = "os.system('ln -sf /dev/full _driver/turn.jsonl'); answer()"
    result = run_turn_sync(request_for(script))
    assert result.fail is None
    assert "journal row was not kept" in result.stream.reason

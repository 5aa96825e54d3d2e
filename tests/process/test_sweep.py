"""Drivers that are stopped or nested, and systems that hide things. See the `work` fixture."""

import os
import signal
import time

import psutil
import pytest

from driver.process import table
from tests.helpers import COMMAND, rows, start, until


def test_a_driver_that_was_stopped_reads_before_it_judges(work):
    script = (
        "out(INIT); note_pid()\nwhile not os.path.exists('go'): out(DELTA); sleep(0.1)\nout(OK)"
    )
    flags = ("--cwd", work, "--run-dir", work, "--stall-s", 2, "--env", f"FAKE_SCRIPT={script}")
    with start("run", "Go.", *flags) as driver:
        until((work / "pids").exists)
        for _ in range(2):
            driver.send_signal(signal.SIGSTOP)
            time.sleep(2.5)
            driver.send_signal(signal.SIGCONT)
            time.sleep(0.2)
        (work / "go").touch()
        assert driver.wait(30) == 0
    assert rows(work)[0]["fail"] is None


def test_the_children_of_a_driver_inside_a_turn_are_swept(fake, work):
    inner = "deaf(); leave_children(); out(INIT); write('ready', ''); sleep(300)"
    argv = [*COMMAND, "run", "Go.", "--label=inner", f"--env=FAKE_SCRIPT={inner}"]
    outer = f"import subprocess; subprocess.Popen({argv!r}, stdout=2)\n"
    outer += "while not os.path.exists('ready'): sleep(0.05)\nanswer()"
    result = fake(outer, env={"TURN_DRIVER_CLAUDE_PATH": os.environ["TURN_DRIVER_CLAUDE_PATH"]})
    assert result.fail is None
    for pid in (work / "pids").read_text().split():
        assert not table.is_alive(table.identify(int(pid)))


@pytest.fixture
def like_macos(monkeypatch):
    def hidden(process):
        raise psutil.AccessDenied

    monkeypatch.setattr(table, "HAS_PROC", False)
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    monkeypatch.setattr(psutil.Process, "environ", hidden)


def test_a_child_whose_environment_is_hidden(fake, like_macos):
    result = fake("os.system('nohup sleep 300 >/dev/null 2>&1 &'); answer()")
    assert (result.fail, result.leaked_processes) == (None, 1)


def test_start_times_that_shift_with_the_clock(fake, work, like_macos, monkeypatch):
    create_time = psutil.Process.create_time

    def shifted(process):
        return create_time(process) - (3600 if (work / "pids").exists() else 0)

    monkeypatch.setattr(psutil.Process, "create_time", shifted)
    result = fake("out(INIT); sleep(0.5); note_pid(); sleep(300)", timeout_s=2)
    assert (result.fail.kind, result.code) == ("timed_out", -signal.SIGINT)


@pytest.mark.skipif(not os.path.exists("/usr/bin/prlimit"), reason="it needs util-linux")
def test_a_child_that_forks_before_the_driver_runs_again_is_swept(fake, monkeypatch):
    monkeypatch.setattr("driver.process.table.tag", lambda pid, marker: None)
    assert fake("leave_children(); answer()").leaked_processes == 3

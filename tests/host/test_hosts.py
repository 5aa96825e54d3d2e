"""A turn inside programs that have their own limits, forks, threads and signals."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.helpers import ROOT, make_repository, rows, until, working_in

WAITS = "write('started', '')\nwhile not os.path.exists('go'): sleep(0.02)\n"
AS_PID_1 = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
can_be_pid_1 = pytest.mark.skipif(
    subprocess.run(" ".join([*AS_PID_1, "true"]), shell=True, capture_output=True).returncode != 0,
    reason="needs a PID namespace",
)


@pytest.fixture
def start_host(request_for, tmp_path):
    def start(name, script, *args, under=(), **fields):
        request = request_for(script, run_dir=tmp_path / "run", **fields)
        (file := tmp_path / "request.json").write_text(request.model_dump_json())
        (temp := tmp_path / "temp").mkdir()
        with file.open() as stdin:
            return subprocess.Popen(
                [*under, sys.executable, "-m", "tests.host.hosts", name, *map(str, args)],
                cwd=ROOT,
                env=os.environ | {"TMPDIR": str(temp)},
                stdin=stdin,
                stdout=subprocess.PIPE,
                text=True,
            )

    return start


@pytest.fixture
def host(start_host, tmp_path, work):
    """Gives the words that the program printed. It must leave its rows, and nothing else."""

    def run(*args, code=0, turns=1, **options):
        with start_host(*args, **options) as program:
            said = program.communicate(timeout=300)[0]
        assert program.returncode == code
        assert (len(rows(tmp_path / "run")), working_in(work)) == (turns, [])
        until(lambda: not list((tmp_path / "temp").iterdir()), 10)
        return " ".join(said.split())

    return run


def test_no_descriptor_for_three_seconds(host, work):
    make_repository(work, {".gitignore": "pids\n"})
    script = f"leave_children()\n{WAITS}answer()"
    assert host("short_for_a_while", script) == "1 succeeded"


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [("answer()", "succeeded"), pytest.param("sleep(300)", "stalled", marks=pytest.mark.soak)],
)
def test_no_descriptor_ever_again(host, work, ending, outcome):
    make_repository(work, {})
    script = f"leave_children()\n{WAITS}{ending}"
    assert host("short_for_good", script, stall_s=3) == f"None {outcome}"


def test_too_few_descriptors_to_begin(host):
    said = host("short_from_the_start", "answer()", turns=0)
    assert said.startswith("ConfigError") and "limit of 20 open files" in said


@pytest.mark.parametrize(
    ("turns", "limit"), [(10, 80), pytest.param(200, 256, marks=pytest.mark.soak)]
)
def test_more_turns_at_once_than_there_are_descriptors_for(host, work, turns, limit):
    make_repository(work, {})
    assert host("many_at_once", "sleep(0.2); answer()", turns // 2, limit, turns=turns) == str(
        turns
    )
    assert all(row["changes"] for row in rows(work.parent / "run"))


@pytest.mark.parametrize("name", ["ends_a_worker", "ends_a_worker_with_its_own_loop"])
def test_a_forked_worker_is_ended(host, name):
    assert host(name, f"{WAITS}answer()") == "-15 succeeded"


def test_a_forked_worker_holds_neither_stdin_nor_the_folders_lock(host, work):
    make_repository(work, {})
    script = f"{WAITS}answer(str(len(message())))"
    said = host("keeps_a_worker", script, message="x" * 500_000, stall_s=10)
    assert said == "True True 500000 succeeded"


def test_the_main_thread_returns(host, work, tmp_path):
    make_repository(work, {})
    assert host("returns_first", f"{WAITS}answer()") == "succeeded"
    assert rows(tmp_path / "run")[0]["changes"]["files"]


def test_the_main_thread_returns_during_a_stage(host):
    assert host("returns_during_a_stage", f"{WAITS}answer()") == "passed"


def test_the_loops_own_threads_are_all_busy(host):
    assert host("fills_its_own_pool", "answer()") == "succeeded"


def test_a_cli_that_reads_nothing_raises_no_sigpipe(host):
    script = "os.close(0); sleep(0.1); answer()"
    assert host("dies_of_sigpipe", script, message="x" * 500_000) == "succeeded"


def test_the_programs_settings_are_left_as_they_were(host):
    assert host("has_its_own_settings", "answer()") == "True succeeded"


@on_linux
@pytest.mark.parametrize("under", [[], pytest.param(AS_PID_1, marks=can_be_pid_1)])
def test_swept_processes_are_reaped(host, under):
    script = "leave_children(); os.system('true &'); answer()"
    assert host("takes_in_orphans", script, under=under) == "3 0 succeeded"


@can_be_pid_1
def test_sigterm_ends_pid_1_after_the_row(host):
    assert host("is_told_to_end", WAITS, under=AS_PID_1, code=143) == ""


@pytest.mark.parametrize(
    ("ending", "outcome"), [("sleep(0.2); out(OK)", "succeeded"), ("sleep(300)", "stalled")]
)
@pytest.mark.sample(1)
def test_frozen_time_does_not_count(start_host, work, ending, outcome):
    script = "out(INIT); write('started', '')\nwhile not os.path.exists('go'): out(SAY); sleep(0.1)"
    with start_host("waits", f"{script}\n{ending}", stall_s=1.5) as program:
        until((work / "started").exists)
        both = [psutil.Process(program.pid), *working_in(work)]
        for process in both:
            process.send_signal(signal.SIGSTOP)
        (work / "go").touch()
        time.sleep(2)
        for process in both:
            process.send_signal(signal.SIGCONT)
        assert program.communicate(timeout=30)[0].strip() == outcome

"""Odd places to be run from: a bare account, an old locale, a closed pipe, a low limit."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from driver.testing import HttpError, Say, ScriptedModel
from tests.helpers import COMMAND, cli, needs, rows, write_fake

QUOTE = "Don\N{RIGHT SINGLE QUOTATION MARK}t guess."


@needs("localedef")
def test_a_latin_1_locale(real, tmp_path):
    locale = "en_US.ISO-8859-1"
    made = subprocess.run(["localedef", "-i", "en_US", "-f", "ISO-8859-1", tmp_path / locale])
    if made.returncode:
        pytest.skip("needs the sources of the locales")
    env = os.environ | {"LOCPATH": str(tmp_path), "LC_ALL": locale}
    program = [sys.executable, "-c", "import sys; print(sys.getfilesystemencoding())"]
    assert subprocess.check_output(program, env=env) == b"iso8859-1\n"
    for name in ("AGENTS.md", "CLAUDE.md"):
        (real.work / name).write_bytes(f"Docs: {QUOTE}".encode())
    with ScriptedModel([Say(QUOTE)]) as model:
        request = real.request(model, system_prompt=f"System: {QUOTE}")
        request.env["NOTE"] = QUOTE
        (file := tmp_path / "request.json").write_bytes(request.model_dump_json().encode())
        result = json.loads(cli("run", "--request", file, "--json", env=env).stdout)
    sent = json.dumps(model.requests, ensure_ascii=False)
    assert (result["text"], f"Docs: {QUOTE}" in sent, f"System: {QUOTE}" in sent) == (QUOTE, 1, 1)


NO_PASSWD_ENTRY = """
import pwd
def nobody(uid): raise KeyError(uid)
pwd.getpwuid = nobody
from driver.cli.app import main
main()
"""


@pytest.mark.parametrize("args", [["run", "Go."], ["task", "Go."], ["doctor"]])
def test_no_home_and_no_passwd_entry(work, monkeypatch, args):
    monkeypatch.delenv("HOME")
    argv = [sys.executable, "-c", NO_PASSWD_ENTRY, *args]
    done = subprocess.run(argv, cwd=work, capture_output=True, text=True)
    assert (done.returncode, "set HOME" in done.stderr) == (2, True), done.stderr
    assert not list(work.iterdir())


@pytest.mark.parametrize("args", ["task Go. --check true", "run Go. --events"])
def test_a_reader_that_has_gone_does_not_change_the_exit_code(work, tmp_path, args):
    script = "FAKE_SCRIPT=write('new', 'x'); answer()"
    argv = [*COMMAND, *shlex.split(args), "--env", script, "--run-dir", tmp_path / "run"]
    reading, writing = os.pipe()
    os.close(reading)
    code = subprocess.run(argv, cwd=work, stdout=writing, stderr=writing).returncode
    os.close(writing)
    assert (code, [row["ok"] for row in rows(tmp_path / "run")]) == (0, [True])


NO_THREADS = """
import threading
start, left = threading.Thread.start, iter(range({}))
def start_or_fail(thread):
    if next(left, None) is None:
        raise RuntimeError("can't start new thread")
    start(thread)
threading.Thread.start = start_or_fail
from driver.cli.app import main
main()
"""


@pytest.mark.parametrize("threads", [0, 10])
def test_a_cli_that_the_process_limit_starves_is_not_too_old(work, home, threads):
    """The limit is played, since the system does not hold root to it."""
    write_fake(home / "fakes/claude", "claude", version="echo Aborted; exit 134")
    argv = [sys.executable, "-c", NO_THREADS.format(threads), "run", "Go."]
    done = subprocess.run(argv, cwd=work, capture_output=True, text=True)
    assert (done.returncode, "ulimit -u" in done.stderr) == (2, True), done.stderr


def test_a_config_that_is_named_must_be_there(config):
    assert f"config: {config}" in cli("doctor", "claude").stdout
    config.unlink()
    for args in (["doctor"], ["run", "Go."]):
        assert f"names {config}, which is not there" in cli(*args, code=2).stderr


def test_third_party_apps_that_draw_on_extra_usage(claude):
    words = "Third-party apps now draw from your extra usage, not your plan limits."
    with ScriptedModel([HttpError(400, words)]) as model:
        assert claude.turn(model).fail.kind == "billing"


def test_gevent_is_refused_before_anything_is_spent(work):
    program = """
from gevent import monkey; monkey.patch_all()
import asyncio, driver
stage = driver.Stage(engine="claude", message="Go.", env={"FAKE_SCRIPT": "call(); answer()"})
for run in (driver.run_turn, driver.run_stage):
    try:
        asyncio.run(run(stage))
    except driver.ConfigError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=work, text=True)
    assert said.count("monkey-patched by gevent") == 2 and not (work / "calls").exists()

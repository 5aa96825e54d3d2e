"""What one command has learnt about the machine's programs, the next need not ask again."""

import os
import shutil
import time

import pytest

from driver.programs import answer_cache
from tests.helpers import cli, write_fake

SIGNED_IN = """echo '{"loggedIn": true, "authMethod": "claude.ai", "email": "a@example.invalid"}'"""


@pytest.fixture
def asked(home):
    """Installs a CLI that notes each question, and gives a function that takes the notes."""
    log = home / "asked"
    version = f"echo version >> {log}; echo 2.1.358"
    write_fake(home / "fakes/claude", "claude", version, f"echo sign-in >> {log}; {SIGNED_IN}")

    def take():
        questions = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return questions

    return take


def run(work, *flags, **options):
    return cli("run", "Go.", "--env=FAKE_SCRIPT=answer()", *flags, cwd=work, **options)


def answers(home):
    return list((home / ".local/state/turn-driver/answers").iterdir())


def test_the_next_command_asks_only_about_what_has_changed(asked, home, work):
    run(work)
    assert asked() == ["version", "sign-in"]
    assert '"billing": "subscription"' in run(work, "--json").stdout
    assert asked() == []
    assert not any("example.invalid" in file.read_text() for file in answers(home))
    (home / ".claude.json").write_text('{"primaryApiKey": "made-up"}')
    run(work)
    assert asked() == ["sign-in"]
    run(work)
    assert asked() == []
    write_fake(home / "fakes/claude", "claude", "echo 2.0.0")
    assert "is version 2.0.0" in run(work, code=2).stderr


def test_doctor_looks_again_and_a_damaged_answer_is_no_answer(asked, home, work):
    run(work)
    asked()
    cli("doctor", "claude")
    assert set(asked()) == {"version", "sign-in"}
    for file in answers(home):
        file.write_text('{"answer": {}, "since": 1e400')
    run(work)
    assert asked() == ["version", "sign-in"]


def test_a_running_program_asks_once_and_then_reads_no_file(asked, fake, monkeypatch):
    fake()
    assert asked() == ["version", "sign-in"]
    monkeypatch.delattr(answer_cache, "recall")
    assert fake().billing == "subscription"
    assert asked() == []


def test_a_refusal_is_not_remembered_so_an_upgrade_behind_a_shim_counts_at_once(home, work):
    write_fake(home / "fakes/claude", "claude", f"cat {home}/version")
    (home / "version").write_text("2.0.0")
    run(work, code=2)
    (home / "version").write_text("2.1.358")
    run(work)


@pytest.mark.parametrize(
    ("place", "still_known"),
    [("shims/claude", False), ("node_modules/@anthropic-ai/claude-code/cli", True)],
)
def test_only_a_file_that_an_upgrade_replaces_is_trusted_for_long(
    asked, home, work, fake, monkeypatch, place, still_known
):
    (home / place).parent.mkdir(parents=True)
    shutil.copy(home / "fakes/claude", home / place)
    monkeypatch.setenv("TURN_DRIVER_CLAUDE_PATH", str(home / place))
    run(work)
    asked()
    in_an_hour = time.time() + 3600
    monkeypatch.setattr(answer_cache.time, "time", lambda: in_an_hour)
    fake()
    assert asked() == (["sign-in"] if still_known else ["version", "sign-in"])


def test_old_answers_are_removed_and_a_home_that_cannot_hold_them_does_no_harm(home, monkeypatch):
    answer_cache.keep("old", 1, 60)
    os.utime(answers(home)[0], (0, 0))
    answer_cache.keep("new", 2, 60)
    assert (answer_cache.recall("old", int), answer_cache.recall("new", int)) == (None, 2)
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    answer_cache.keep("new", 3, 60)
    assert answer_cache.recall("new", int) is None

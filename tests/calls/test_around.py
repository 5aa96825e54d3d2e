"""What goes with the hook: matching commands, `notify`, the quota, and an agent that only asks."""

import json
import os

import pytest

from driver import Stage, run_pipeline
from driver.pipeline import notify
from driver.turn.calls.matching import is_covered
from engines import hooks
from tests.helpers import cli, lines_of, make_repository, needs_bwrap, toml, write_pipeline

ENTRIES = [
    "git push",
    "./deploy.sh",
    "rm -rf",
    "python manage.py migrate",
    "mcp__my-db",
    "WebFetch",
]


def is_asked(name, command=None):
    return is_covered(
        hooks.call_in("", {"tool_name": name, "tool_input": {"command": command}}), ENTRIES
    )


@pytest.mark.parametrize(
    "command",
    [
        *("git push", "make && git push -f", "a; b | git  push", "a\ngit push", "(git push) &"),
        *('echo "$(git push)"', "echo `git push`", "bash -lc 'cd x; git push'", "g'it' pu\\sh"),
        *("A=1 /usr/bin/git -C app push", "sudo -u me git push", "if true; then git push; fi"),
        *(
            "git \\\n push",
            "sh deploy.sh",
            ". ./deploy.sh",
            "rm x -rf",
            "uv run python ./manage.py migrate --plan",
        ),
        *("cat <<E\nit's\nE\ngit push", "2>/dev/null git push", "ls | xargs rm -rf"),
    ],
)
def test_a_command_is_matched_by_each_of_its_parts(command):
    assert is_asked("Bash", command)


@pytest.mark.parametrize(
    "command", ["git pushed", "git commit -m push", "cat deploy.sh", "echo git push", "rm x", "git"]
)
def test_other_commands_are_not(command):
    assert not is_asked("Bash", command)


def test_tools_are_matched_by_name_or_by_server():
    assert all(map(is_asked, ["WebFetch", "mcp__my-db__drop", "mcp__my_db__drop"]))
    assert not is_asked("mcp__my-dbs__drop") and not is_asked("apply_patch", "+\ngit push")


def test_an_agent_that_only_asks_is_heard(work):
    make_repository(work, {".gitignore": "calls\n"})
    script = "--env=FAKE_SCRIPT=call(); answer('Which of the two databases do you mean?')"
    done = cli("task", "Migrate it", script, cwd=work, code=1)
    assert "two databases" in done.stdout and "--questions" in done.stdout
    assert (
        len(lines_of(work / "calls")) == 2
        and "decide for" in lines_of(work / "calls")[1]["message"]
    )
    assert "two databases" in cli("status", cwd=work, env={**os.environ, "COLUMNS": "200"}).stdout


def test_notify_hears_of_jobs_that_wait_and_of_the_batch(work, tmp_path, config):
    heard = tmp_path / "heard"
    config.write_text(f'confine = false\nnotify = ["tee", "-a", "{heard}"]')
    stage = {"label": "fix", "message": "Go."}
    gated = {"label": "ship", "message": "Go.", "approve": True, "when": "${gated}"}
    write_pipeline(work / "p.toml", stage, gated, script="answer()")
    (work / "jobs.csv").write_text("id,gated\na,false\nb,true\n")
    cli("batch", "p.toml", "jobs.csv", "--out=out", cwd=work, code=75)
    job, batch = lines_of(heard)
    assert (job["id"], job["cause"], job["stage"]) == ("b", "awaiting_approval", "ship")
    assert (batch["kind"], batch["counts"]["passed"]) == ("batch", 1)
    cli(
        "task",
        "Go.",
        "--access=read",
        "--env=FAKE_SCRIPT=answer()",
        f"--notify=tee {heard}",
        cwd=work,
    )
    assert [(line["kind"], line["outcome"]) for line in lines_of(heard)] == [("run", "passed")]


@pytest.mark.parametrize(
    ("script", "warning"), [("exit 3", "exited with 3"), ("sleep 300 & sleep 300", "given up")]
)
async def test_a_notify_command_never_harms_the_run(
    work, tmp_path, monkeypatch, caplog, script, warning
):
    monkeypatch.setattr(notify, "NOTIFY_S", 1)
    stage = Stage(engine="claude", message="Go.", cwd=work, env={"FAKE_SCRIPT": "answer()"})
    command = ["sh", "-c", f"cd {work}; touch {tmp_path}/ran; {script}"]
    assert (await run_pipeline([stage], notify=command)).outcome == "passed"
    assert (tmp_path / "ran").exists() and warning in caplog.text


async def test_a_notify_program_that_the_agent_could_write_is_not_run(work, caplog):
    (work / "tell").write_text(f"#!/bin/sh\ntouch {work}/ran\n")
    (work / "tell").chmod(0o755)
    stage = Stage(engine="claude", message="Go.", cwd=work, env={"FAKE_SCRIPT": "answer()"})
    await run_pipeline([stage], notify=[str(work / "tell")])
    assert not (work / "ran").exists() and "nobody will be notified" in caplog.text


@needs_bwrap
@pytest.mark.sample(1)
def test_a_question_and_a_quota_can_be_rehearsed(real):
    make_repository(real.work / "repo", {"a": "a"})
    steps = [
        {"ask": "Which?"},
        {"run": "touch gated"},
        {"write": "b", "content": "b"},
        {"say": "Done."},
    ]
    (real.work / "s.toml").write_text(f"quota = {{ five_hour = 0.42 }}\nstep = {toml(steps)}")
    flags = [f"--engine={real.engine}", "--questions", "--ask-before=touch", "--rehearse=../s.toml"]
    done = cli("task", "Go.", *flags, "--json", cwd=real.work / "repo")
    assert (
        "answers the question itself: Which?" in done.stderr and "refuses the call" in done.stderr
    )
    result = json.loads(done.stdout)
    assert [file["path"] for file in result["changes"]["files"]] == ["b"]
    assert "five hour 42% used, resets" in cli("status", result["run_dir"]).stdout


def test_doctor_shows_the_quota_that_was_last_seen(fake):
    windows = {"seven_day": {"utilization": 0.9, "resetsAt": 1}}
    event = {"type": "rate_limit_event", "rate_limit_info": {"unifiedWindows": windows}}
    assert "quota" not in cli("doctor", "claude").stdout
    fake(f"out({event!r}); answer()")
    assert "seven day 90% used, but was reset at" in cli("doctor", "claude").stdout

"""What a lone turn refuses, keeps and counts."""

import asyncio
import json
import re
import signal

import pytest

from driver import ConfigError, Stage, replay, run_turn, run_turn_sync, stream_turn
from driver.testing import RunCommand, Say, ScriptedModel, UsageLimit
from tests.helpers import cli, lines_of, rows, start, until, write_pipeline


async def streamed(request):
    async with stream_turn(request) as turn:
        return await turn.result()


async def in_a_thread(request):
    return await asyncio.to_thread(run_turn_sync, request)


@pytest.mark.parametrize("run", [run_turn, streamed, in_a_thread])
@pytest.mark.parametrize(
    "fields",
    [{"message_file": "m.md"}, {"command": ["true"]}, {"message": "${item}", "for_each": ["a"]}],
)
async def test_a_stage_whose_message_is_not_the_prompt_is_refused(work, run, fields):
    (work / "m.md").write_text("Go.")
    stage = Stage(engine="" if "command" in fields else "claude", cwd=work, run_dir=work, **fields)
    with pytest.raises(ConfigError, match=f"`{list(fields)[-1]}`; use run_stage"):
        await run(stage)
    assert not (work / "_driver").exists()


async def test_a_message_that_was_never_validated(request_for):
    with pytest.raises(ConfigError, match="the message is empty"):
        await run_turn(request_for("answer()").model_copy(update={"message": " "}))


@pytest.mark.parametrize("engine", ["claude", "codex"])
@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.soak)]
)
def test_a_signal_just_after_the_result_is_not_paid_for_again(work, tmp_path, engine, number):
    script = "call(); answer('done'); write('answered', ''); sleep(300)"
    stage = {"label": "job", "message": "Go.", "check": [{"command": ["true"]}]}
    file = write_pipeline(tmp_path / "p.toml", stage, script=script, engine=engine, cwd=str(work))
    with start("stages", file, "--run-dir", tmp_path / "run") as driver:
        until((work / "answered").exists, 20)
        driver.send_signal(number)
        assert driver.wait(30) == 130
    assert [row["ok"] for row in rows(tmp_path / "run")] == [True]
    result = json.loads(cli("stages", file, "--run-dir", tmp_path / "run", "--json").stdout)
    assert (result["stages"][0]["text"], len(lines_of(work / "calls"))) == ("done", 1)


async def test_a_result_with_work_still_open_is_cancelled(request_for, work):
    script = "out(INIT, system('task_started', task_id='t'), OK); write('said', ''); sleep(300)"
    turn = asyncio.create_task(run_turn(request_for(script)))
    await asyncio.to_thread(until, (work / "said").exists)
    turn.cancel()
    with pytest.raises(asyncio.CancelledError):
        await turn
    assert [row["fail"]["kind"] for row in rows(work)] == ["cancelled"]


@pytest.mark.parametrize(
    "source", ["1 / 0", "def (", "import sys; sys.exit(3)", "import no_such_thing", "ENGINE = None"]
)
@pytest.mark.sample(2)
async def test_a_broken_adapter_affects_only_its_own_turns(
    stage, request_for, work, config, tmp_path, monkeypatch, source
):
    kept = await run_turn(request_for("answer()"))
    cut_off = (await run_turn(request_for("answer()", "codex", label="other"))).stream.file
    (work / "_driver/other.jsonl").unlink()
    name = f"broken_{len(source)}"
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    config.write_text(f'confine = false\n[engines.codex]\nadapter = "{name}"\n')

    assert replay(kept.stream.file) == kept
    assert "cannot load the adapter" in replay(cut_off).fail.detail
    with pytest.raises(ConfigError, match="cannot load the adapter"):
        await run_turn(request_for("answer()", "codex"))
    assert (await stage("answer()")).outcome == "passed"
    assert len(rows(work)) == 3
    if source == "1 / 0":
        assert "succeeded" in cli("show", kept.stream.file).stdout
        cli("status", work, "--verify")
        cli("report", work, "-o", tmp_path / "report.html")
        reports = json.loads(cli("doctor", "--json", code=1).stdout)
        assert reports["claude"]["ok"]
        assert "ZeroDivisionError" in reports["codex"]["problem"]


def test_status_counts_the_errors_that_show_lists(real):
    commands = [RunCommand(f"echo; exit {code}") for code in (3, 0, 4)]
    with ScriptedModel([*commands, Say("Done.")]) as model:
        result = real.turn(model, access="run")
    listed = cli("show", result.stream.file, "--errors").stdout
    assert result.tool_errors == len(re.findall(r"error in \d", listed)) == 2
    assert "0/0/2" in cli("status", real.work).stdout


def test_a_call_that_never_came_back_is_an_error(fake):
    assert fake("out(INIT, USE)").tool_errors == 1


def test_a_reset_can_be_read(real):
    with ScriptedModel([UsageLimit()]) as model:
        fail = real.turn(model).fail
    assert (fail.kind, bool(fail.resets_at)) == ("rate_limited", True)
    assert re.search(r"\d:\d\d", fail.detail)
    assert not re.search(r"\d{10}", fail.detail)

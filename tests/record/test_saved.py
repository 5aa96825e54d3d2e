"""A run in the forms in which people save it."""

import json
import random
import re
from datetime import UTC, datetime

import pytest

from driver import replay
from driver.record.replay import Playback
from driver.testing import HttpError, RunCommand, Say, ScriptedModel
from tests.helpers import FIXTURES, cli, lines_of, replayed

STREAMS = [
    FIXTURES / "streams" / name
    for name in ("claude-2.1.358-tools.jsonl", "codex-0.177.3-tools.jsonl")
]


def each_line(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.split("\n"))


def as_lines(rows, **options):
    return "\n".join(json.dumps(row, **options) for row in rows)


FORMS = {
    "an array": lambda rows: json.dumps(rows),
    "an indented array": lambda rows: json.dumps(rows, indent=2),
    "an array with a row a line": lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]",
    "through jq": lambda rows: as_lines(rows, indent=2),
    "from Windows": lambda rows: "\ufeff" + json.dumps(rows, indent=4).replace("\n", "\r\n"),
    "a CI log": lambda rows: each_line(
        "job\tstep\t2026-01-01T00:00:00.0000000Z ", f"Run it\n{as_lines(rows)}"
    ),
    "an indented CI log": lambda rows: each_line(
        "2026-01-01T00:00:00.1Z ", as_lines(rows, indent=2)
    ),
    "a logger": lambda rows: each_line("[2026-01-01T00:00:00.000Z] [INFO] ", as_lines(rows)),
    "a container's log": lambda rows: each_line("agent-1  | ", as_lines(rows)),
    "a stray brace": lambda rows: "{\n" + as_lines(rows),
}


def facts(result):
    return result.fail, result.text, result.tool_calls_by_name, result.usage, result.session_ref


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("stream", STREAMS, ids=["claude", "codex"])
def test_the_form_makes_no_difference_however_it_is_read(tmp_path, stream, form):
    data = FORMS[form](lines_of(stream)).encode()
    (file := tmp_path / "saved").write_bytes(data)
    assert facts(replay(file)) == facts(replay(stream))
    cuts = sorted(random.Random(1).sample(range(len(data)), 50))
    pieces = [(data[start:end], None) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert Playback(file, pieces).finish() == replay(file)


def test_an_array_that_is_cut_short_is_no_success(tmp_path):
    (file := tmp_path / "saved").write_text(json.dumps(lines_of(STREAMS[0]), indent=2)[:-200])
    assert (replay(file).fail.kind, replay(file).stream.bad_lines) == ("no_result", 1)


def test_a_result_alone_has_its_answer_and_no_count_of_calls(tmp_path):
    (file := tmp_path / "saved").write_text(json.dumps(lines_of(STREAMS[0])[-1], indent=2))
    result = replay(file)
    assert (result.text, result.tool_calls, result.reads) == (replay(STREAMS[0]).text, None, None)
    assert result.text.splitlines()[0] in cli("show", file).stdout
    assert (
        json.loads(cli("export", file, "--format=atif").stdout)["steps"][0]["message"]
        == result.text
    )


@pytest.mark.parametrize("stream", STREAMS, ids=["claude", "codex"])
def test_two_runs_in_one_file(tmp_path, stream):
    one = replay(stream)
    (file := tmp_path / "saved").write_text(
        stream.read_text().replace(one.session_ref, "first") + stream.read_text()
    )
    assert (facts(replay(file)), "holds 2 runs" in replay(file).stream.reason) == (facts(one), True)


def test_an_error_that_stderr_quotes_is_no_event(tmp_path):
    noise = b'ERROR the server said: {"type": "error", "message": "x"}\n'
    result = replayed(tmp_path, noise, STREAMS[1].read_bytes())
    assert (result.session, result.stream.bad_lines) == (replay(STREAMS[1]).session, 1)


def test_codexs_older_shapes(tmp_path):
    def message(kind, **fields):
        return {"id": "0", "msg": {"type": kind, **fields}}

    begun = [message("task_started"), message("exec_command_begin", call_id="c", command=["ls"])]
    rest = [
        message("exec_command_end", call_id="c", exit_code=0),
        message("agent_message", message="Hi."),
    ]
    result = replayed(tmp_path, begun, rest, message("task_complete"))
    assert (result.fail, result.text, result.command_tool_calls, result.usage) == (
        None,
        "Hi.",
        1,
        None,
    )
    assert replayed(tmp_path, begun, rest).fail.kind == "no_result"
    assert (
        replayed(tmp_path, begun, message("error", message="401 Unauthorized")).fail.kind
        == "signed_out"
    )
    old = re.sub(r'("id":"item_\d+"),"type"', r'\1,"item_type"', STREAMS[1].read_text())
    assert "item_type" in old
    assert facts(
        replayed(tmp_path, old.replace("agent_message", "assistant_message").encode())
    ) == facts(replay(STREAMS[1]))


@pytest.mark.sample(1)
def test_the_clis_own_session_file(real, tmp_path):
    script = [
        RunCommand("echo hi"),
        Say("One."),
        RunCommand("false"),
        Say("Two."),
        HttpError(401, "Bad key."),
    ]
    with ScriptedModel(script) as model:
        ref = real.turn(model, access="run").session_ref
        real.turn(model, access="run", resume=ref)
        (file,) = model.home.rglob(f"*{ref}.jsonl")
        result, rows = replay(file), file.read_text().splitlines(keepends=True)
        assert (result.fail, result.text, result.session_ref, result.engine) == (
            None,
            "Two.",
            ref,
            real.engine,
        )
        assert (result.command_tool_calls, result.usage.total) == (2, model.served["total"])
        assert cli("show", file).stdout.count("Two.") == 1
        last_call = min(number for number, row in enumerate(rows) if "Two." in row) - 1
        assert replayed(tmp_path, "".join(rows[: last_call + 1]).encode()).fail.kind == "no_result"
        live = real.turn(model, resume=ref)
        assert replay(file).fail.kind == live.fail.kind == "signed_out"


def test_a_rollout_counts_its_last_turn_however_that_ended(codex, tmp_path):
    with ScriptedModel([Say("One."), RunCommand("true"), Say("Two.")]) as model:
        ref = codex.turn(model).session_ref
        codex.turn(model, resume=ref)
        (file,) = model.home.rglob(f"*{ref}.jsonl")
        *rows, ending = lines_of(file)
    assert ending["payload"]["type"] == "task_complete"
    aborted = ending | {"payload": {"type": "turn_aborted"}}
    limit = {"message": "You've hit your usage limit. Try again in 2 hours."}
    failed = {"timestamp": "2026-03-01T10:00:00Z", "type": "event_msg"}
    failed["payload"] = {"type": "task_complete", "error": limit}
    for last, kind in (([], "no_result"), (aborted, "cancelled"), (failed, "rate_limited")):
        result = replayed(tmp_path, rows, last)
        assert (result.fail.kind, result.usage.total) == (kind, model.served["total"])
    assert result.fail.resets_at == datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("words", "reset"),
    [
        ("resets 2am (UTC)", "2026-03-02T02:00Z"),
        ("resets 11pm (Asia/Tokyo)", "2026-03-01T14:00Z"),
        ("resets 2am", None),  # The row does not say what zone its CLI was in.
    ],
)
def test_a_saved_sessions_reset_is_worked_out_from_its_row(tmp_path, words, reset):
    said = [{"type": "text", "text": f"You've hit your limit · {words}"}]
    row = {"type": "assistant", "sessionId": "s", "timestamp": "2026-03-01T10:00:00.000Z"}
    row |= {"isApiErrorMessage": True, "error": "rate_limit", "message": {"content": said}}
    fail = replayed(tmp_path, row).fail
    assert fail.kind == "rate_limited"
    assert fail.resets_at == (reset and datetime.fromisoformat(reset).timestamp())

"""From bytes to a record: verdicts, odd input, and the shortcut."""

import json
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, strategies as st

from driver import TurnResult, replay
from driver.record.decoder import Decoder
from driver.record.meta import Meta
from driver.record.recorder import Recorder
from driver.record.replay import recorder_for
from engines.claude import Claude
from engines.codex import Codex
from engines.resets import reset_time
from tests.fake_cli import (
    DELTA,
    DONE,
    ERR,
    INIT,
    MSG,
    OK,
    RET,
    SAY,
    USE,
    T,
    assistant,
    encode,
    failed,
    item,
    returned,
    system,
)
from tests.helpers import FIXTURES, cli, replayed

EXPECTED = json.loads((FIXTURES / "streams" / "expected.json").read_text())
STREAMS = [(FIXTURES / "streams" / name).read_bytes() for name in EXPECTED]
LINES = [json.loads(line) for stream in STREAMS for line in stream.split(b"\n") if line]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
JSON = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=4)


def record_of(chunks, recorder=None):
    recorder = recorder or recorder_for(None)
    for chunk in chunks:
        recorder.feed(chunk, None)
    recorder.close(None)
    return recorder.result(Meta(), Path("stream"), 0, None)


@pytest.mark.parametrize("name", EXPECTED)
def test_recorded_streams(name):
    result, expected = replay(FIXTURES / "streams" / name), EXPECTED[name]
    got = (result.engine, result.fail and result.fail.kind, result.text)
    assert got == (expected["engine"], expected["kind"], expected["text"])
    assert expected["tokens"] is None or result.usage.total == expected["tokens"]
    assert (result.stream.bad_lines, result.stream.unknown_events) == (0, 0)
    assert (result.label, result.wall_s, result.cli, result.tool_wait_ms) == (None,) * 4


HEALTHY = {"status": "allowed", "overageStatus": "rejected", "resetsAt": 1}


@pytest.mark.parametrize(
    ("lines", "kind", "text"),
    [
        ([INIT, OK | {"is_error": True}], "error", ""),
        ([INIT, OK | {"subtype": "error_max_turns"}], "limit_reached", ""),
        ([INIT, OK | {"is_error": True, "api_error_status": 529}], "overloaded", ""),
        ([INIT, OK | {"is_error": True, "result": "API Error: 500 flagged"}], "api_error", ""),
        ([INIT, SAY, OK | {"stop_reason": "refusal"}], "refused", ""),
        ([INIT, SAY, {"type": "result"}], "no_result", ""),
        ([INIT, SAY, encode(OK)[:40]], "no_result", ""),
        ([INIT, SAY, OK, INIT, USE], "no_result", ""),
        ([INIT, SAY, OK | {"result": ""}], None, "hi"),
        ([INIT, SAY, OK | {"result": None}], None, "hi"),
        ([INIT, SAY, encode(OK).strip()], None, "hi"),
        ([INIT, OK | {"result": "A 429 rate limit is..."}], None, "A 429 rate limit is..."),
        ([INIT, SAY, assistant({"type": "text", "text": "!"}), OK | {"result": "!"}], None, "hi!"),
        ([T, failed("odd")], "error", ""),
        ([T, failed("Quota exceeded.")], "billing", ""),
        ([T, failed("Selected model is at capacity.")], "overloaded", ""),
        ([T, failed("ran out of room in the model's context window")], "context_overflow", ""),
        ([T, failed("stream disconnected: reason: max_output_tokens")], "output_limit", ""),
        ([T, MSG], "no_result", ""),
        ([T, MSG, ERR], "no_result", ""),
        ([T, item("completed", type="agent_message", text="first"), MSG, DONE], None, "hi"),
        ([T, DONE], None, ""),
    ],
)
def test_verdicts(tmp_path, lines, kind, text):
    result = replayed(tmp_path, *lines)
    assert (result.fail and result.fail.kind, result.text) == (kind, text)


def test_tool_output_and_healthy_limits_classify_nothing(tmp_path):
    scary = returned("429: stopped by a safety classifier", is_error=True)
    limit = {"type": "rate_limit_event", "rate_limit_info": HEALTHY}
    result = replayed(tmp_path, INIT, limit, USE, scary, OK)
    assert (result.fail, result.session.interrupted) == (None, False)


def test_calls_count_once_with_either_end_missing(tmp_path):
    def command(phase, number):
        return item(phase, id=f"c{number}", type="command_execution")

    calls = [command("started", 1), command("completed", 2), command("started", 3)]
    result = replayed(tmp_path, T, *calls, command("completed", 3), command("completed", 3), DONE)
    assert result.tool_calls_by_name == {"command_execution": 3}
    assert (result.usage.input, result.usage.cache_read, result.usage.basis) == (20, 80, "session")


def test_caps_keep_the_last_result_and_an_error(tmp_path):
    reads = [
        assistant(
            {"type": "tool_use", "id": f"r{n}", "name": "Read", "input": {"file_path": f"f{n}"}}
        )
        for n in range(600)
    ]
    results = [*[OK] * 150, OK | {"is_error": True}, *[OK] * 150]
    result = replayed(tmp_path, INIT, *reads, *results)
    kept = result.session.results
    assert (len(kept), result.session.dropped, kept[-1].index) == (100, {"results": 201}, 300)
    assert [entry.index for entry in kept if entry.is_error] == [150]
    assert (len(result.reads), result.reads_truncated, result.tool_calls) == (500, True, 600)


def test_side_notice_with_a_session_of_its_own(tmp_path):
    assert replayed(tmp_path, INIT, system("post_turn_summary", session_id="x"), OK).fail is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("stream", [STREAMS[0], STREAMS[-8]], ids=["claude", "codex"])
def test_a_stream_saved_by_powershell(stream, encoding):
    saved = stream.decode().replace("\n", "\r\n").encode(encoding)
    assert record_of(saved[i : i + 7] for i in range(0, len(saved), 7)) == record_of([stream])


@pytest.mark.parametrize(
    ("said", "text"),
    [(b"a\xffb", "a\ufffdb"), (rb"a\ud83db", "a\ufffdb"), (b'x","result":"last', "last")],
)
def test_odd_text(tmp_path, said, text):
    result = replayed(tmp_path, INIT, encode(OK).replace(b"hi", said))
    assert json.loads(result.model_dump_json())["text"] == text


def test_odd_lines_are_counted(tmp_path):
    odd = (b"warning\n", b"[1]\n", b"[" * 100_000 + b"\n", b"\n", {"type": "new"}, {"type": []})
    deep = encode(OK)[:-2] + b',"structured_output":' + b"[" * 400 + b"]" * 400 + b"}\n"
    result = replayed(tmp_path, *odd, INIT, USE, RET, deep)
    assert (result.fail, result.stream.bad_lines, result.stream.unknown_events) == (None, 3, 2)
    assert json.loads(result.model_dump_json())["output"] is None


def test_nothing_recognised(tmp_path):
    result = replayed(tmp_path, b"dear diary\n")
    assert (result.engine, result.session, result.fail.kind) == (None, None, "no_result")
    assert "nothing in this file is recognised" in cli("show", result.stream.file, code=1).stderr


@given(st.sampled_from(STREAMS), st.binary(max_size=30), st.data())
def test_any_chunking_gives_one_record(stream, noise, data):
    at = data.draw(st.integers(0, len(stream)))
    stream = stream[:at] + noise + stream[at:]
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=30)))
    chunks = [stream[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert record_of(chunks) == record_of([stream])


def spoiled(value, data):
    """The value with one part, at any depth, replaced by anything."""
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 5)):
        key = data.draw(
            st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))
        )
        copy = value.copy()
        copy[key] = spoiled(value[key], data)
        return copy
    return data.draw(JSON)


@given(st.lists(st.sampled_from(LINES), min_size=1, max_size=8), st.data())
def test_wrong_types_leave_a_record_that_can_be_written(lines, data):
    written = [json.dumps(spoiled(line, data)).encode() + b"\n" for line in lines]
    result = record_of(written)
    assert TurnResult.model_validate_json(result.model_dump_json()) == result


class NoShortcut(Claude):
    bulky_line = None

    def count_deltas(self, lines, start):
        return 0


class NoCodexShortcut(Codex):
    bulky_line = None


APPROVAL = "MCP tool call requires approval"
BULK = "stopped by a safety classifier \n" * 50
START = {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 5}}}
MCP_USE = assistant({"type": "tool_use", "id": "t1", "name": "mcp__s__t"})
SHORTCUT_LINES = {
    "claude": [
        *[line for line in LINES if line["type"] == "stream_event"][:8],
        *(DELTA, DELTA | {"event": START}, MCP_USE),
        *(line | {"event": DELTA["event"], "inner": DELTA} for line in (OK, USE, INIT)),
        *(returned(BULK), returned(BULK, is_error=True), returned("", text=BULK)),
        returned(BULK) | {"session_id": "s2"},
        RET | {"message": {"content": [{"type": "text", "text": BULK}]}},
    ],
    "codex": [
        item(phase, **fields, aggregated_output=BULK)
        for phase in ("started", "completed")
        for fields in (
            {"type": "command_execution", "status": "declined"},
            {"type": "mcp_tool_call", "server": "s", "tool": "t", "status": "failed", "id": "a"},
            {"type": "mcp_tool_call", "status": "failed", "error": {"message": APPROVAL}},
            {"type": "agent_message", "text": BULK, "status": "completed"},
        )
    ],
}
REPEATED = [',"type":"result","subtype":"success"}', ',"event":{"type":"ping"}}', ',"item":{}}']
DAMAGED = [
    "}{}",
    "",
    *(f',"x":{x}}}' for x in (r'"\q"', r'"\u12"', '"\x01"', "01", "[1,]", "1e999")),
]


@st.composite
def respelled(draw, engine):
    """A line that a shortcut takes or must not take: any key order and spacing, whole or not."""

    def spell(value):
        if isinstance(value, list):
            return f"[{','.join(map(spell, value))}]"
        if not isinstance(value, dict):
            return json.dumps(value)
        space = draw(st.sampled_from(["", " ", "\t "]))
        pairs = draw(st.permutations(list(value.items())))
        return "{" + ",".join(f'{space}"{k}"{space}:{space}{spell(v)}' for k, v in pairs) + "}"

    line = spell(draw(st.sampled_from(SHORTCUT_LINES[engine])))
    return (line[:-1] + draw(st.sampled_from(["}"] * 10 + REPEATED + DAMAGED))).encode() + b"\n"


@pytest.mark.parametrize(
    ("name", "fast", "full"),
    [("claude", Claude(), NoShortcut()), ("codex", Codex(), NoCodexShortcut())],
)
@given(data=st.data())
def test_the_shortcuts_give_the_record_of_the_full_parse(name, fast, full, data):
    lines = data.draw(st.lists(respelled(name), max_size=8))
    stream = [encode(MCP_USE, *([DELTA, line] for line in lines), DONE)]
    quick, whole = (Decoder({name: engine}, name) for engine in (fast, full))
    quick.wants_output = False
    assert record_of(stream, Recorder(quick)) == record_of(stream, Recorder(whole))


NOW = datetime(2027, 1, 10, 12, 0, 30, tzinfo=ZoneInfo("America/New_York"))


@pytest.mark.parametrize(
    ("words", "utc"),
    [
        ("limit reached|1800000000", "2027-01-15 08:00"),
        ("resets 4pm (Europe/Oslo)", "2027-01-11 15:00"),
        ("resets Mar 3 at 1am (UTC)", "2027-03-03 01:00"),
        ("resets Jan 3 at 12am (UTC)", "2028-01-03 00:00"),
        ("try again at 6:05 AM.", "2027-01-11 11:05"),
        ("try again at 12:00 PM.", "2027-01-10 17:00"),
        ("try again at Mar 3rd, 2027 6:05 AM.", "2027-03-03 11:05"),
        ("try again in 1 day 2 hours 3 minutes.", "2027-01-11 19:03:30"),
        ("limit in organization x. Try again in 1.2s.", "2027-01-10 17:00:31.2"),
        ("try again in 1m500ms", "2027-01-10 17:01:30.5"),
        ("resets 4pm (Nowhere/Land)", None),
        ("resets Feb 31 at 1am", None),
        ("in 3 separate requests", None),
    ],
)
def test_reset_times(words, utc):
    expected = utc and datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp()
    assert reset_time(words, NOW) == expected


def test_reset_time_is_read_in_the_childs_zone(fake):
    script = "answer(error='You’ve hit your usage limit. Try again at Mar 3rd, 2031 6:05 AM.')"  # noqa: RUF001
    result = fake(script, "codex", env={"TZ": "Asia/Tokyo"})
    assert result.fail.resets_at == datetime(2031, 3, 2, 21, 5, tzinfo=UTC).timestamp()

"""An adapter that raises gives a failed turn, and never an exception or a wedged folder."""

import pytest

from driver import replay
from engines.codex import Codex
from engines.codex.reader import CodexReader
from tests import fake_cli
from tests.helpers import cli, replayed, rows


def broken(*args):
    raise RuntimeError("a bug")


@pytest.mark.parametrize(
    ("owner", "method", "script"),
    [
        (CodexReader, "read", "out(T, MSG, DONE)"),
        (CodexReader, "read", "out(json.dumps(DONE).encode())"),
        (Codex, "facts", "out(T, MSG, DONE)"),
        (Codex, "family", "out(T, MSG, DONE)"),
        (Codex, "kind_of_stderr", "out(T)"),
    ],
)
def test_live(fake, work, monkeypatch, owner, method, script):
    monkeypatch.setattr(owner, method, broken)
    result = fake(script, "codex", model="cheap")
    assert (result.fail.kind, "a bug" in result.fail.detail) == ("error", True)
    assert len(rows(work)) == 1


async def test_in_a_replay_and_in_recovery(fake_turn_file, stage, work, monkeypatch):
    (work / "_driver/turn.jsonl").unlink()
    meta = fake_turn_file.with_suffix(".meta")
    meta.write_text(meta.read_text().splitlines()[0] + "\n")
    monkeypatch.setattr(CodexReader, "read", broken)
    assert replay(fake_turn_file).fail.kind == "error"
    assert (await stage("answer()")).outcome == "passed"
    assert len(rows(work)) == 2
    cli("status", work, "--verify")


@pytest.fixture
def fake_turn_file(fake):
    return fake(engine="codex").stream.file


@pytest.mark.parametrize("code", [b"\x1b[0m", b"\x1b]0;a {title}\x07\x1b[?25h\r", b"\x1b(B\x1b[m"])
def test_an_escape_code_before_an_event(tmp_path, code):
    result = replayed(tmp_path, fake_cli.INIT, code, fake_cli.OK)
    assert (result.fail, result.text, result.stream.bad_lines) == (None, "hi", 0)

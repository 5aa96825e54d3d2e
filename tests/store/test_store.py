import hashlib
import json

import pytest

from driver import ConfigError
from tests.helpers import cli, rows, start


def test_files_of_an_attempt(fake, work):
    result = fake("os.write(2, b'warn'); out(b'\\xff junk\\r\\n', T, ERR, MSG, DONE)", "codex")
    root = work / "_driver"
    assert result.stream.file == root / "streams" / "turn.attempt1.jsonl"
    assert result.stream.file.read_bytes().startswith(b"\xff junk\r\n{")
    assert (root / "turn.attempt1.dispatch.txt").read_text() == "Go."
    assert result.stream.file.with_suffix(".stderr").read_text() == "warn"
    for path in (root, *root.rglob("*")):
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600)
    (row,) = rows(work)
    assert (row["format"], row["ok"], row["fail"]) == (1, False, None)
    assert row["stream"]["file"] == "_driver/streams/turn.attempt1.jsonl"
    assert row["stream_sha256"] == hashlib.sha256(result.stream.file.read_bytes()).hexdigest()
    assert not {"text", "output", "stderr_tail"} & set(row)


def test_an_attempt_is_never_overwritten(fake):
    first = fake("answer('first')")
    with pytest.raises(ConfigError, match="never overwritten"):
        fake(attempt=1)
    assert b"first" in first.stream.file.read_bytes()
    assert fake(repair=1).stream.file.name == "turn.attempt1.repair1.jsonl"


def test_processes_racing_for_one_label(work):
    script = "FAKE_SCRIPT=answer(message())"
    drivers = [start("run", f"m{n}", "--run-dir", work, "--env", script) for n in range(8)]
    assert [driver.wait() for driver in drivers] == [0] * 8
    assert sorted(row["attempt"] for row in rows(work)) == list(range(1, 9))
    for row in rows(work):
        said = (work / row["dispatch"]).read_text()
        assert f'"result": "{said}"' in (work / row["stream"]["file"]).read_text()


def test_any_label_gets_its_own_files_inside(fake, work):
    labels = [
        "../x",
        "a/b",
        "a:b",
        "a-b",
        "é" * 300,
        "é" * 301,
        "Plan",
        "plan",
        "plan.attempt1",
        ".",
    ]
    files = [fake(label=label).stream.file for label in labels]
    assert {file.parent for file in files} == {work / "_driver" / "streams"}
    assert len({file.name.casefold() for file in files}) == len(labels)
    assert sorted(row["label"] for row in rows(work)) == sorted(labels)


def test_a_torn_row_is_reported_and_swallows_nothing(fake, work):
    fake()
    with (work / "_driver" / "turn.jsonl").open("a") as journal:
        journal.write('{"format": 1, "type": "tu')
    fake()
    status = json.loads(cli("status", work, "--json").stdout)
    assert len(status["attempts"]) == 2
    assert "torn" in status["problems"][0]


def test_default_run_folder_is_outside_the_project_and_found_unasked(fake, work, home):
    assert fake(run_dir=None).stream.file.is_relative_to(home)
    assert list(work.iterdir()) == []
    assert "turn#1" in cli("status", cwd=work).stdout
    assert "succeeded" in cli("show", "turn", cwd=work).stdout


def test_journal_and_meta_mask_secrets(fake, work):
    secret = "sk-very-secret-1"
    script = "answer(error='bad key x' + os.environ['MY_TOKEN'])"
    result = fake(script, env={"MY_TOKEN": secret}, system_prompt=f"use {secret}")
    assert secret in result.stream.file.read_text()
    assert rows(work)[0]["fail"]["detail"] == "bad key x[secret]"
    assert secret not in (work / "_driver/turn.jsonl").read_text()
    assert secret not in result.stream.file.with_suffix(".meta").read_text()
    cli("report", work, "-o", work / "r.html")
    assert secret not in (work / "r.html").read_text()

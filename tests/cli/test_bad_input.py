"""What people mistype gets one clear line, before anything is spent."""

import os

import pytest

from tests.helpers import cli, write_pipeline


def test_a_message_that_starts_with_dashes(work):
    message = "---\ntitle: Fix it\n---"
    assert "-- MESSAGE" in cli("run", message, code=2, cwd=work).stderr
    assert cli("run", "--system-prompt", message, "--", message, cwd=work).stdout == "hi\n"


def test_closed_streams(work):
    flags = ("run", "Go.", "--run-dir", work)
    assert "stdout is closed" in cli(*flags, code=2, preexec_fn=lambda: os.close(1)).stderr
    assert list(work.iterdir()) == []
    assert cli(*flags, preexec_fn=lambda: os.close(2)).stdout == "hi\n"
    cli("status", work, "--verify")


@pytest.mark.parametrize("path", ["~nobody9/x", "loop/x"])
@pytest.mark.parametrize(
    "command",
    [
        "run Go --cwd",
        "run Go --run-dir",
        "run Go --protect",
        "run Go --add-dirs",
        "status",
        "show",
        "report -o",
        "stages",
        "stages p.toml --run-dir",
        "batch p.toml jobs.csv --out",
    ],
)
def test_paths_that_cannot_be_used(work, command, path):
    (work / "loop").symlink_to("loop")
    (work / "_driver").mkdir()
    write_pipeline(work / "p.toml", {"label": "a", "message": "Go."})
    (work / "jobs.csv").write_text("id\na\n")
    assert path in cli(*command.split(), path, code=2, cwd=work).stderr


def test_a_nul_in_an_expected_file(work):
    file = write_pipeline(work / "p.toml", {"label": "a", "message": "Go.", "expect_files": ["\0"]})
    assert "expect_files.0: holds a NUL" in cli("stages", file, code=2).stderr

"""Whichever call for a descriptor, a thread or a process fails, a turn is refused or is whole."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, lines_of, make_repository, needs_bwrap, write_files

SCRIPT = """
message()
write("new.txt", "x"); open("notes.local", "w").write("new")
if not os.fork():
    os.setsid(); os.execv("/bin/sleep", ["sleep", "300"])
answer('{"word": "yes"}')
"""
SCHEMA = {
    "type": "object",
    "properties": {"word": {"type": "string", "pattern": "^y"}},
    "required": ["word"],
    "additionalProperties": False,
}


def problem_in(seen, usual):
    """What is wrong with the outcome of one turn, if anything."""
    if seen["survivors"] or seen["left"] or seen["descriptors"] != usual["descriptors"]:
        return "something was left"
    if "raised" in seen:
        return "it raised"
    if "refused" in seen:
        is_clear = "ulimit" in seen["refused"]
        return None if is_clear and not seen["rows"] and not seen["ran"] else "a bad refusal"
    if seen["rows"] != 1 or not seen["replays"]:
        return "no true row"
    if seen["fail"]:
        kind, detail = seen["fail"]
        is_clear = kind == "cannot_start" and "ulimit" in detail
        return None if is_clear and not seen["ran"] else "a good turn failed"
    if seen["terms"] != usual["terms"]:
        return "it ran on other terms"
    return None if seen["work"] == usual["work"] else "its record lacks some of the work"


@needs_bwrap
@pytest.mark.sandboxed
@pytest.mark.parametrize(
    ("engine", "how_many"),
    [
        ("codex", 6),
        *(pytest.param(name, 0, marks=pytest.mark.soak) for name in ("claude", "codex")),
    ],
)
def test_each_call_fails_in_its_turn(request_for, work, home, tmp_path, engine, how_many):
    make_repository(work, {".gitignore": ".env\n*.local\n", "AGENTS.md": "Be brief."})
    write_files(work, {".env": "API_TOKEN=s3cr3t-value-123456\n"})
    write_files(home, {".npmrc": "//x/:_authToken=abc\n", ".ssh/id": "key", ".gitconfig": ""})
    fields = {"access": "run", "hosts": [], "output_schema": SCHEMA, "run_dir": home / "run"}
    (file := tmp_path / "request.json").write_text(
        request_for(SCRIPT, engine, **fields).model_dump_json()
    )
    (temp := tmp_path / "temp").mkdir()
    with (output := tmp_path / "output").open("w") as stdout:
        argv = [sys.executable, "-m", "tests.host.failing_calls", file, str(how_many)]
        env = os.environ | {"TMPDIR": str(temp)}
        subprocess.run(argv, cwd=ROOT, env=env, stdout=stdout, check=True)
    usual, *turns = lines_of(output)
    assert usual["work"] == [{"word": "yes"}, ["new.txt"], ["notes.local"], False]
    assert problem_in(usual, usual) is None
    problems = [(problem_in(seen, usual), seen | {"terms": None}) for seen in turns]
    assert not [print(each) for each in problems if each[0]]
    failed = [seen for seen in turns if seen["failed"]]
    print(f"{len(failed)} calls failed; {sum('refused' in seen for seen in failed)} refusals")
    assert len(failed) >= 0.8 * len(turns) > 0

"""The public API explains itself in an editor, and a type checker agrees with what runs."""

import ast
import inspect
import logging
import subprocess
import sys
from itertools import pairwise
from typing import get_args

import pytest
from pydantic import BaseModel

import driver
import driver.testing
from engines import events
from tests.helpers import ROOT, cli, write_pipeline
from tests.manual_tables import PAGES
from tests.test_docs import BLOCK

PUBLIC = [getattr(module, name) for module in (driver, driver.testing) for name in module.__all__]
CLASSES = [thing for thing in PUBLIC if inspect.isclass(thing)]


def models_in(annotation):
    if inspect.isclass(annotation) and BaseModel in annotation.__mro__[1:]:
        yield annotation
        for field in annotation.model_fields.values():
            yield from models_in(field.annotation)
    for inner in get_args(annotation):
        yield from models_in(inner)


def test_every_field_of_a_model_has_a_description():
    models = {model for thing in CLASSES for model in models_in(thing)}
    assert len(models) > 15
    for model in models:
        assert model.__doc__
        assert [name for name, f in model.model_fields.items() if not f.description] == []


def test_so_has_every_field_of_an_event_or_a_step():
    for thing in (*get_args(driver.Event), *CLASSES):
        if issubclass(thing, BaseModel):
            continue
        body = ast.parse(inspect.getsource(thing)).body[0].body
        for statement, following in pairwise([*body, None]):
            if isinstance(statement, ast.AnnAssign) and statement.target.id != "kind":
                assert isinstance(following, ast.Expr), f"{thing.__name__}.{statement.target.id}"


def test_the_event_union_has_every_event_and_each_kind_is_its_tag():
    never_given_to_on_event = {events.Progress, driver.events.JobStarted}
    assert {*get_args(driver.Event), *never_given_to_on_event} == set(events.Event.__subclasses__())
    assert all(event.kind == event.__struct_config__.tag for event in get_args(driver.Event))


RIGHT = """
from pathlib import Path
from driver import Check, Event, Failure, JobResult, Stage, TurnRequest, TurnResult, Usage

def brief(result: TurnResult) -> bool | str:
    return len(result.text) < 500 or "Too long."

def on_event(event: Event) -> None:
    if event.kind == "text":
        print(event.text.upper())

request = TurnRequest(engine="claude", message="Go.", cwd="repo", protect=["a", Path("b")])
folder: Path | None = request.cwd
checks = [Check(command=["pytest"], overlay=["tests"], cwd="api")]
Stage(engine="claude", message="Go.", check=checks, expect_files=["a"])
Stage(engine="claude", message="Go.", check=[brief, {"judge": "It is tidy."}])
parts: tuple[Failure, Usage, JobResult]
"""
WRONG = """from driver import Typo
from driver import Event, TurnRequest
def on_event(event: Event) -> str: return event.text
TurnRequest(engine="claude", message="Go.", cwd=7)
TurnRequest(engine="claude", message="Go.", modle="cheap")
"""


def test_mypy_accepts_the_manuals_examples_and_rejects_mistakes(work):
    pytest.importorskip("mypy")
    examples = [
        text
        for page in PAGES
        for language, name, text in BLOCK.findall(page.read_text())
        if language == "python" and not name
    ]
    assert len(examples) > 5
    for number, text in enumerate([*examples, RIGHT]):
        (work / f"example{number}.py").write_text(text)
    (work / "wrong.py").write_text(WRONG)
    options = ["--check-untyped-defs", "--config-file=", f"--cache-dir={work}/cache"]
    argv = [sys.executable, "-m", "mypy", *options, *work.glob("*.py")]
    said = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True).stdout
    places = {
        line.split(": error")[0].rpartition("/")[2]
        for line in said.splitlines()
        if ": error" in line
    }
    assert places == {f"wrong.py:{line}" for line in (1, 3, 4, 5)}, said


@pytest.mark.parametrize("flags", [("-v", "stages"), ("stages", "-v")])
def test_verbose_shows_the_command_line_the_payer_and_each_decision(work, monkeypatch, flags):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-secret")
    stage = {"label": "a", "message": "A", "extra_args": ["--token", "other-secret"]}
    file = write_pipeline(work / "p.toml", stage)
    said = cli(*flags, file).stderr
    for words in ("version 9.9.9", "api-key, with ANTHROPIC_API_KEY", "--token '[secret]'"):
        assert words in said
    assert "a: attempt on claude now: the first attempt" in said
    assert "-secret" not in said
    assert "kept from an earlier run" in cli(*flags, file).stderr
    assert "turn-driver:" not in cli("stages", file).stderr


def test_a_library_caller_gets_the_same_lines_from_the_logger(fake, caplog):
    caplog.set_level(logging.DEBUG, logger="driver")
    fake()
    assert "--output-format stream-json" in caplog.text

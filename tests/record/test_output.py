"""Schemas that are broken, or that would never finish."""

import asyncio

import pytest

from driver import ConfigError, replay, run_turn
from driver.record import output

RUNAWAY = r"^(\w+\s?)*$"
SENTENCE = "This sentence of quite ordinary length happens to end loudly!"


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"$ref": "#/$defs/Typo"}}},
        {"$id": "urn:mine", "items": {"$ref": "https://elsewhere.invalid/s"}},
        {"$ref": "#/required", "required": ["a"]},
        {"$ref": "#/parts/a", "parts": {"a": {"$ref": "#/parts/b"}}},
        {"$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}]}}},
        {"$ref": "#"},
        {"$schema": 7},
        {"$schema": ["x"]},
        {"items": {"$schema": "http://["}},
        {"pattern": "("},
    ],
    ids=str,
)
def test_a_broken_schema_is_refused_before_the_spawn(fake, work, schema):
    with pytest.raises(ConfigError, match="output_schema"):
        fake(output_schema=schema)
    assert list(work.iterdir()) == []


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"anyOf": [{"type": "number"}, {"$ref": "#"}]}},
        {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"$ref": "#/d"}], "d": {}},
        {"$schema": "https://json-schema.org/schema", "const": [1], "default": {"$ref": "text"}},
    ],
)
def test_an_unusual_schema_still_works(fake, schema):
    assert fake("answer('[1]')", output_schema=schema).output == [1]


@pytest.mark.parametrize(
    ("schema", "answer"),
    [({"pattern": RUNAWAY}, f'"{SENTENCE}"'), ({"patternProperties": {RUNAWAY: {}}}, None)],
)
async def test_a_runaway_pattern_harms_nothing(request_for, monkeypatch, schema, answer):
    answer = answer or f'{{"{SENTENCE}": 1}}'
    await run_turn(request_for("answer()"))
    slow = asyncio.create_task(run_turn(request_for(f"answer({answer!r})", output_schema=schema)))
    other = await run_turn(request_for("sleep(0.5); answer()", label="other"))
    assert (other.fail, slow.done()) == (None, False)
    result = await slow
    assert result.fail.kind == "bad_output"
    monkeypatch.delattr(output, "violation")  # a replay does not pay for it again
    assert replay(result.stream.file) == result

"""`turn-driver schema`: the JSON Schema of what other programs give and get."""

from enum import StrEnum
from typing import Annotated

import msgspec
from typer import Argument

from driver.cli.common import print_json
from driver.events import Event, JobStarted
from driver.pipeline.load import PipelineFile
from driver.record.result import TurnResult
from driver.stages.model import Stage
from driver.workspace.model import Workspace
from engines.fields import Json
from engines.request import TurnRequest

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_DEFINITIONS = "#/$defs/{name}"
_TEXT = {"type": "string"}


class Name(StrEnum):
    """What has a schema."""

    REQUEST = "request"
    RESULT = "result"
    EVENT = "event"
    PIPELINE = "pipeline"


def schema(name: Annotated[Name, Argument(metavar="request|result|event|pipeline")]) -> None:
    """Print the JSON Schema of a request, a result, an event or a pipeline file."""
    make = {
        Name.REQUEST: TurnRequest.model_json_schema,
        Name.RESULT: lambda: TurnResult.model_json_schema(mode="serialization"),
        Name.EVENT: _of_an_event,
        Name.PIPELINE: _of_a_pipeline,
    }[name]
    print_json({"$schema": _DRAFT, **make()})


def _of_an_event() -> Json:
    """A line of `--events`."""
    found = msgspec.json.schema(Event | JobStarted, ref_template=_DEFINITIONS)
    found.pop("discriminator", None)
    found["anyOf"] += [
        _line("done", "result", {"type": ["object", "null"]}),
        _line("refused", "detail", _TEXT),
        _line("dropped", "count", {"type": "integer"}),
    ]
    found["properties"] = {"job": _TEXT | {"description": "In a batch, the job that it is from."}}
    return {"title": "Event", **found}


def _line(kind: str, key: str, value: Json) -> Json:
    properties = {"kind": {"const": kind}, key: value}
    return {"type": "object", "properties": properties, "required": list(properties)}


def _of_a_pipeline() -> Json:
    """A file is looser than a `Stage`: it has defaults, `${values}` and paths of schemas."""
    whole, stage = PipelineFile.model_json_schema(), Stage.model_json_schema()
    definitions = whole["$defs"] | stage.pop("$defs") | {"Workspace": Workspace.model_json_schema()}
    template = {"type": "string", "pattern": r"\$\{"}
    for name, field in list(stage["properties"].items()):
        other = _TEXT if name == "output_schema" else template
        stage["properties"][name] = {
            "description": field.pop("description"),
            "anyOf": [field, other],
        }
    for name in ("attempt", "repair"):
        del stage["properties"][name]
    overlay = definitions["Check"]["properties"]["overlay"]
    definitions["Check"]["properties"]["overlay"] = {
        "anyOf": [overlay, {"type": "array", "items": _TEXT}]
    }
    whole["$defs"] = definitions | {"Stage": stage}
    whole["properties"]["defaults"] = {"$ref": "#/$defs/Stage"}
    whole["properties"]["workspace"] = {"$ref": "#/$defs/Workspace"}
    whole["properties"]["stage"]["items"] = {"$ref": "#/$defs/Stage", "required": ["label"]}
    return whole

"""What every record that callers get is built on."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict

from engines.descriptions import describe_fields
from engines.request import ClassSchema


class Record(BaseModel):
    """A model that the driver fills in. A field's description is the docstring under it."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        describe_fields(cls)


class WithOutput(Record):
    """A record that has an `output`, and can also give that as an instance of a class."""

    @property
    def instance(self) -> Any:
        """`output` as an instance of the pydantic class that was the request's `output_schema`.

        It is None if no class was given or there is no output, and in a replay. It raises
        `ValidationError` if a validator of the class refuses what its JSON Schema allows.
        """
        model, output = self.__dict__.get("_output_class"), getattr(self, "output", None)
        return (
            model.model_validate_json(json.dumps(output)) if model and output is not None else None
        )


def remember_class(record: WithOutput, schema: object) -> None:
    """Keeps it outside the fields, so that the record stays equal to its replay."""
    if isinstance(schema, ClassSchema):
        record.__dict__["_output_class"] = schema.model

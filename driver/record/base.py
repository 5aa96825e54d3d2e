"""What every record that callers get is built on."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A model that the driver fills in. A field's description is the docstring under it."""

    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)

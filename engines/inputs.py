"""What the models that users fill in share: strict keys, and text that is safe to pass on."""

from os import PathLike as _PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from engines.descriptions import describe_fields

Stored = TypeVar("Stored")
Given = TypeVar("Given")
PathLike = str | _PathLike[str]

if TYPE_CHECKING:

    class Coerced(Generic[Stored, Given]):
        """A field that reads as `Stored`, and may be given as `Given`."""

        def __get__(self, instance: object, owner: object) -> Stored: ...

        def __set__(self, instance: object, value: Given) -> None: ...

else:

    class Coerced:
        """At run time the field is simply a `Stored`, which pydantic converts to."""

        def __class_getitem__(cls, types):
            return types[0]


def default(value: object) -> Any:
    """The default of a `Coerced` field, which a type checker would otherwise take amiss."""
    return value


def _encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"is not valid Unicode at character {error.start}") from None
    return text


def _argument(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return _encodable(text)


def _not_a_flag(text: str) -> str:
    if not text.strip() or text.startswith("-"):
        raise ValueError("must not be blank or start with a dash")
    return _argument(text)


def _usable_path(path: Path) -> Path:
    _argument(str(path))
    return path


Words = Annotated[str, AfterValidator(_encodable)]
Argument = Annotated[str, AfterValidator(_argument)]
Name = Annotated[str, AfterValidator(_not_a_flag)]
FileName = Annotated[Path, AfterValidator(_usable_path)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Environment = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Argument]


class Input(BaseModel):
    """A model that users fill in. An unknown key is an error, and no error repeats a secret."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        hide_input_in_errors=True,
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        describe_fields(cls)

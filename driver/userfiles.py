"""Files that people write: read as they were saved, and refused with the place and the cause."""

import json
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from engines.request import ConfigError

Model = TypeVar("Model", bound=BaseModel)
MAX_FILE_BYTES = 64 * 1024 * 1024
# Text that was read in the wrong encoding has zeros, or newlines whose two bytes are swapped.
_SIGNS_OF_A_MISREADING = ("\0", "\u0a00")


def read_text(file: Path) -> str:
    """The text, with plain newlines. Raises ConfigError."""
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"cannot read {str(file)!r}: {error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{file} is larger than {MAX_FILE_BYTES >> 20} MiB")
    text = decode(data, str(file))
    for line_end in ("\r\r\n", "\r\n", "\r"):  # a pattern would need memory for every line
        text = text.replace(line_end, "\n")
    return text


def encoding_of(start: bytes) -> str:
    """UTF-8, or the UTF-16 or UTF-32 that these first bytes show by a mark or by their zeros."""
    return json.detect_encoding(start)


def decode(data: bytes, source: str) -> str:
    """The text of a file or of stdin. Raises ConfigError where it would have to be guessed."""
    try:
        text = data.decode(encoding_of(data)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{source}, line {line}: not UTF-8; save it as UTF-8") from None
    if any(sign in text for sign in _SIGNS_OF_A_MISREADING):
        raise ConfigError(f"{source} has NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def decode_leniently(data: bytes) -> str:
    """For another program's file, in which one stray byte must not hide all the rest."""
    return data.decode(encoding_of(data), "replace").lstrip("\ufeff")


def read_toml(file: Path) -> dict[str, Any]:
    """Raises ConfigError, with the line, for a file that is not TOML."""
    try:
        return tomllib.loads(read_text(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{file} is not valid TOML: {error}") from None


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint at the known name that was probably meant, or nothing."""
    close = get_close_matches(name.lower(), list(known), n=1, cutoff=0.5)
    return f"; did you mean {close[0]!r}?" if close else ""


def build(model: type[Model], fields: Mapping[str, Any], where: str) -> Model:
    """Raises ConfigError, with a line for each problem that begins with `where`."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problems = (f"{where}: {problem}" for problem in describe(error, model))
        raise ConfigError("\n".join(problems)) from None


def describe(error: ValidationError, model: type[BaseModel]) -> Iterator[str]:
    """Each problem in plain words, with a hint for a mistyped key."""
    for problem in error.errors():
        path = [str(part) for part in problem["loc"] if "[" not in str(part)]
        if problem["type"] == "extra_forbidden":
            inside = f" in {'.'.join(path[:-1])}" if path[:-1] else ""
            yield f"unknown key {path[-1]!r}{inside}{nearest(path[-1], _keys(model, path[:-1]))}"
        else:
            message = problem["msg"].removeprefix("Value error, ")
            yield f"{'.'.join(path)}: {message}" if path else message


def _keys(model: type[BaseModel], path: list[str]) -> Iterable[str]:
    """The keys of the model that stands at `path`."""
    for part in path:
        field = model.model_fields.get(part)
        if field:
            model = next(_models_in(field.annotation), model)
    return model.model_fields


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)

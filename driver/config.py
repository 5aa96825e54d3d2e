"""The engine table, with the user's config.toml laid over it."""

import importlib
import os
import tomllib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import platformdirs
from packaging.version import Version
from pydantic import AfterValidator, Field

import engines
from driver.paths import absolute, config_folder
from driver.userfiles import build, read_toml
from engines.account import Account
from engines.contract import Engine
from engines.inputs import Argument, Input, Positive
from engines.request import ConfigError, TurnRequest

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Prices(Input):
    """Dollars for a million tokens. A cache price that is left out is the input price."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class EngineRow(Input):
    """One engine: its adapter, where its CLI comes from, and what its tiers and efforts mean."""

    adapter: str
    program: str
    floor: Annotated[str, AfterValidator(lambda text: str(Version(text)))]
    why: str
    tested: Annotated[str, AfterValidator(lambda text: str(Version(text)))] | None = None
    package: str | None = None
    licence: str = "unknown"
    size_mb: int | None = None
    path_variable: str | None = None
    path: str | None = None
    stall_s: Positive = 360
    max_message_chars: int = Field(default=1_000_000, gt=0)
    tiers: dict[str, str] = {}
    efforts: dict[str, str] = {}
    prices: dict[str, Prices] = {}

    def model_for(self, name: str | None) -> str | None:
        """The model that a tier stands for. Any other name is a model already."""
        return self.tiers.get(name or "", name)


class _Config(Input):
    confine: bool = True
    notify: list[Argument] = []
    engines: dict[str, EngineRow]


def config_file() -> Path:
    """Where the user's config.toml is, if they have one."""
    moved = os.environ.get("TURN_DRIVER_CONFIG")
    return Path(moved) if moved else config_folder() / "config.toml"


def config_that_is_read() -> str | None:
    """That file, or None if there is none and the built-in table stands alone."""
    return str(config_file()) if os.path.exists(config_file()) else None


def engines_dir() -> Path:
    """Where `install` puts the CLIs."""
    moved = os.environ.get("TURN_DRIVER_ENGINES_DIR")
    return absolute(moved) if moved else platformdirs.user_data_path("turn-driver") / "engines"


def table() -> dict[str, EngineRow]:
    """Every engine, by name. The file is read again only when it has changed."""
    return _config().engines


def is_confined(request: TurnRequest) -> bool:
    """Its `confine`, or else this machine's default."""
    if request.confine is not None:
        return request.confine
    return _config().confine or bool(request.hide) or request.hosts is not None


def notify_command() -> list[str]:
    """That of every run which names none of its own. It may be empty."""
    return _config().notify


def row_of(name: str) -> EngineRow:
    """Raises ConfigError for an unknown engine."""
    rows = table()
    if name not in rows:
        meant = next((known for known in rows if known.lower() == name.strip().lower()), None)
        hint = f'; write engine = "{meant}"' if meant else ""
        raise ConfigError(f"unknown engine {name!r}; the engines are {', '.join(rows)}{hint}")
    return rows[name]


def adapter_of(row: EngineRow) -> Engine:
    """Imports the adapter. Raises ConfigError."""
    try:
        engine: Engine = importlib.import_module(row.adapter).ENGINE
        _ = engine.account, engine.capabilities  # Turns of other engines read these too.
    except (Exception, SystemExit) as error:
        raise ConfigError(f"cannot load the adapter {row.adapter!r}: {error!r}") from None
    return engine


def adapters() -> dict[str, Engine]:
    """Every engine's adapter by name, less those that cannot be loaded."""
    found = {}
    for name, row in table().items():
        with suppress(ConfigError):
            found[name] = adapter_of(row)
    return found


def accounts() -> list[Account]:
    """How each of those engines is paid for."""
    return [engine.account for engine in adapters().values()]


def file_identity(file: Path | str) -> tuple[int, ...] | None:
    """Changes when the file is edited or replaced. None if it is not there."""
    try:
        stat = os.stat(file)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _config() -> _Config:
    file = config_file()
    identity = file_identity(file)
    if identity is None and os.environ.get("TURN_DRIVER_CONFIG"):
        raise ConfigError(f"TURN_DRIVER_CONFIG names {file}, which is not there")
    return _load(file, identity)


@lru_cache(maxsize=8)
def _load(file: Path, identity: object) -> _Config:
    shipped = tomllib.loads(Path(engines.__file__).with_name("table.toml").read_text("utf-8"))
    merged = _overlay(shipped, read_toml(file) if identity else {})
    config = build(_Config, merged, str(file))
    rows = {name: _with_absolute_path(row, file.parent) for name, row in config.engines.items()}
    return config.model_copy(update={"engines": rows})


def _with_absolute_path(row: EngineRow, folder: Path) -> EngineRow:
    if not row.path:
        return row
    return row.model_copy(update={"path": os.path.abspath(folder / os.path.expanduser(row.path))})


def _overlay(under: Any, over: Any) -> Any:
    if not isinstance(under, dict) or not isinstance(over, dict):
        return over
    return {**under, **{key: _overlay(under.get(key), value) for key, value in over.items()}}

"""Files that hold both a runner's settings and the project's own, such as pyproject.toml.

Such a file follows the code, since a change may add a dependency or raise the version. Only the
runner's keys follow the tests. Each function returns `code` itself where those do not differ.
"""

import configparser
import io
import json
import tomllib
from collections.abc import Callable, Iterable
from typing import Any

import tomli_w

Key = tuple[str, ...]

_TOML_KEYS: dict[str, list[Key]] = {
    "pyproject.toml": [
        ("tool", "pytest"),
        ("tool", "tox"),
        ("project", "entry-points", "pytest11"),
        ("tool", "poetry", "plugins", "pytest11"),
    ],
    "Cargo.toml": [
        ("test",),
        ("package", "autotests"),
        ("lib", "test"),
        ("lib", "doctest"),
        ("workspace", "default-members"),
    ],
}
_SECTIONS = ("pytest", "tool:pytest")
_NPMS_OWN_SCRIPT = "no test specified"
NAMES = (*_TOML_KEYS, "package.json", "setup.cfg", "tox.ini")


def with_settings_of(
    name: str, code: str, tests: str, scripts: Iterable[str], *, keeps_new: bool
) -> str:
    """The file `code`, with the runner's keys as `tests` has them. A missing file is empty.

    Args:
        name: One of `NAMES`.
        code: The file that goes with the code.
        tests: The file that goes with the tests.
        scripts: Those of package.json that the checks run.
        keeps_new: A key that only `code` has stays.
    """
    try:
        if name in _TOML_KEYS:
            return _with_keys(
                code, tests, _TOML_KEYS[name], tomllib.loads, tomli_w.dumps, keeps_new
            )
        if name == "package.json":
            keys: list[Key] = [("jest",), ("mocha",), *(("scripts", each) for each in scripts)]
            return _with_keys(code, tests, keys, _read_package, json.dumps, keeps_new)
        sections: list[Key] = [(section,) for section in _SECTIONS]
        return _with_keys(code, tests, sections, _read_ini, _write_ini, keeps_new)
    except (ValueError, TypeError, AttributeError, RecursionError, configparser.Error):
        # A runner may read what cannot be read here, so a file that was sound is taken whole.
        return tests if _is_sound(name, tests) else code


def _with_keys(
    code: str,
    tests: str,
    keys: list[Key],
    read: Callable[[str], dict[str, Any]],
    write: Callable[[dict[str, Any]], str],
    keeps_new: bool,
) -> str:
    table, wanted = read(code), read(tests)
    differing = [key for key in keys if _value(table, key) != _value(wanted, key)]
    if keeps_new:
        differing = [key for key in differing if _value(wanted, key) is not None]
    for *parents, last in differing:
        inner = table
        for parent in parents:
            inner = inner.setdefault(parent, {})
        value = _value(wanted, (*parents, last))
        if value is None:
            del inner[last]
        else:
            inner[last] = value
    return write(table) if differing else code


def _value(table: Any, key: Key) -> Any:
    for name in key:
        table = table.get(name) if isinstance(table, dict) else None
    return table


def _is_sound(name: str, text: str) -> bool:
    read = tomllib.loads if name in _TOML_KEYS else _read_ini
    try:
        (_read_package if name == "package.json" else read)(text)
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return False
    return True


def _read_package(text: str) -> dict[str, Any]:
    package: dict[str, Any] = json.loads(text or "{}")
    if _NPMS_OWN_SCRIPT in str(package.get("scripts", {}).get("test")):
        del package["scripts"]["test"]
    return package


def _read_ini(text: str) -> dict[str, Any]:
    parser = _ini_parser()
    parser.read_string(text)
    return {section: dict(parser[section]) for section in parser.sections()}


def _write_ini(sections: dict[str, Any]) -> str:
    parser, written = _ini_parser(), io.StringIO()
    parser.read_dict(sections)
    parser.write(written)
    return written.getvalue()


def _ini_parser() -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    return parser

"""Finding the secrets in the text of a `.env` file, or of any other file of settings."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import PurePath

from driver.secrets import is_secret, secrets_in_arguments
from driver.secrets.credentials import is_harmless_name, is_ordinary, looks_random

_MOST_SETTINGS = 100
_LONGEST_VALUE = 8192
_KEY_OF_A_TABLE = "key"
_ENV_FILE = re.compile(r"\.env([._-].+)?|.+\.env|\.envrc|\.dev\.vars|\.flaskenv")
_TEMPLATE = re.compile(r"(?i)example|sample|template|\.(dist|tpl|schema|defaults)$")
_SOURCE_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php", ".go", ".java", ".kt", ".rs")
# JSON, YAML, TOML, INI and source code all write a setting in one of these ways.
_NAME = r"""(?<![\w.-])(?P<name>[\w.-]{1,80})["']?[ \t]*"""
_QUOTED = re.compile(_NAME + r"""(?:=>|[:=])[ \t]*(?P<mark>["'`])(?P<value>[^\n]*?)(?P=mark)""")
_BARE = re.compile(
    _NAME + r"""[:=][ \t]*["']?(?P<value>[^\s"'`]{1,999}+)[ \t]*(?:[ \t]#.*)?$""", re.M
)
_IN_XML = re.compile(r"<(?P<name>[\w.-]{1,80})>(?P<value>[^<\s]+)</")
_IN_NETRC = re.compile(r"\b(?P<name>password)\s+(?P<value>\S+)")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----([^-]+(?:-[^-]+)*)-----END")
_URL = re.compile(r"\w++://(?:(?P<user>[^/@\s]*+)@)?[^/\s]*+(?P<path>[^?\s]*+)\S*+")


def is_env_file(path: str | PurePath) -> bool:
    """Such as `.env`, `.env.local` or `prod.env`, but not `.env.example`."""
    name = os.path.basename(path)
    return bool(_ENV_FILE.fullmatch(name)) and not _TEMPLATE.search(name)


def secrets_in_file(path: PurePath, text: str) -> list[str]:
    """The path only says which format to expect."""
    found = [secret for name, value in _settings(path, text) for secret in _secrets(name, value)]
    if len(set(found)) > _MOST_SETTINGS and not is_env_file(path):  # it is data, full of ids
        found = []
    for body in _PRIVATE_KEY.findall(text.replace("\\n", "\n")):
        found += re.findall(r"[A-Za-z0-9+/=]{20,}", body)
    words = text.split(maxsplit=1)
    # A file with a single word in it may be a token, or an address.
    if len(words) == 1 and not found and not is_env_file(path):
        found += _secrets(path.stem, words[0])
    return list(dict.fromkeys(found))


def _settings(path: PurePath, text: str) -> Iterator[tuple[str, str]]:
    forms = [_QUOTED, _IN_XML]
    if path.suffix not in _SOURCE_CODE:  # where a bare word is the name of a variable
        forms.append(_BARE)
    if path.name.endswith("netrc"):
        forms.append(_IN_NETRC)
    if is_env_file(path):
        yield from _variables(text)
    # In a `.env` file these add the lines that are commented out, and values as they are written.
    for form in forms:
        yield from ((found["name"], found["value"]) for found in form.finditer(text))


def _variables(text: str) -> Iterator[tuple[str, str]]:
    """Unlike `dotenv_values`, the parser keeps both of two equal names, and logs nothing."""
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text)):
        if binding.key and binding.value:
            yield binding.key, binding.value


def _is_a_token(value: str) -> bool:
    return looks_random(value) and not re.search(r"[\s;]", value)


def _secrets(name: str, value: str) -> list[str]:
    if len(value) > _LONGEST_VALUE:
        return []
    address = _URL.fullmatch(value)
    if address:
        # A webhook has its secret in its path, and some services have theirs as the user's name.
        parts = re.split("[/:]", f"{address['user'] or ''}/{address['path']}")
        found = [*secrets_in_arguments([value]), *filter(looks_random, parts)]
    elif is_harmless_name(name):
        found = []
    elif _is_a_token(value) or (is_secret(name, value) and name != _KEY_OF_A_TABLE):
        found = [value]
    else:  # such as `Server=db;Password=...`
        pairs = re.findall(r"\b(\w+)=([^;\s]+)", value)
        found = [inner for key, inner in pairs if is_secret(f"_{key}", inner)]
    return [secret for secret in found if not is_ordinary(secret)]

"""Telling which values are secrets, and masking them in text.

A value is a secret by the name that it goes under. While the driver has the values it masks them
directly. For a report that is made later it stores fingerprints, which find a secret without
holding it. Always mask before cutting a text: half a secret is not recognised.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from driver.secrets.credentials import is_a_ticket

MASK = "[secret]"
_SHORTEST = 6  # masking less would shred ordinary text
_SECRET_WORD = re.compile(r"(?i)KEY(?!BOARD|WORD|MAP)|TOKEN(?!IZ)|SECRET|PASSW|CREDENTIAL")
_SECRET_ENDING = re.compile(r"(?i)[_-](PAT|PASS|PWD|AUTH|COOKIE|PASSPHRASE)$|CUSTOM_HEADERS$")
_QUANTITY_WORD = re.compile(
    r"(?i)(^|[_-])(TOKENS|MAX|MIN|LIMIT|BUDGET|COUNT|SIZE|LENGTH|TTL|TIMEOUT|MS)([_-]|$)"
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_NAMED_VALUE = re.compile(r"(?:^--?|^|[?&])([\w-]{1,64})=([^&\s]+)")


class Fingerprint(NamedTuple):
    """Enough to find a secret in a text, so that a later report can mask it."""

    first: str
    length: int
    salt: str
    digest: str


class Secrets:
    """Some secret values, in every form in which a program is likely to print them."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = list(values)
        forms = {
            form for value in self.values for form in _forms_of(value) if len(form) >= _SHORTEST
        }
        self._forms = sorted(forms, key=len, reverse=True)
        self.longest = max(map(len, forms), default=0)

    def with_more(self, values: Iterable[str]) -> "Secrets":
        """These secrets and those."""
        return Secrets([*self.values, *values])

    def mask(self, text: str) -> str:
        """The text with each secret replaced."""
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def fingerprints(self, salt: str) -> list[Fingerprint]:
        """What `mask_found` needs."""
        return [Fingerprint(form[:2], len(form), salt, _digest(form, salt)) for form in self._forms]


def is_secret(name: str, value: str) -> bool:
    """`API_TOKEN=123456` is one. `MAX_THINKING_TOKENS=123456` and `ISSUE_KEY=WEB-12` are not."""
    return looks_like_a_secret(name, value) and not is_a_ticket(name, value)


def looks_like_a_secret(name: str, value: str) -> bool:
    """By its name alone, unless that is the name of a quantity."""
    if value.isdigit() and _QUANTITY_WORD.search(name):
        return False
    return is_secret_name(name) or bool(_SECRET_ENDING.search(name))


def is_secret_name(name: str) -> bool:
    """Whether the name plainly says that it holds a secret."""
    return bool(_SECRET_WORD.search(name))


def secrets_in(env: Mapping[str, str], rule: Callable[[str, str], bool] = is_secret) -> list[str]:
    """The secret values of an environment, and the passwords in its URLs."""
    named = [value for name, value in env.items() if rule(name, value)]
    return named + _URL_PASSWORD.findall(" ".join(env.values()))


def secrets_in_arguments(
    args: Iterable[str], rule: Callable[[str, str], bool] = is_secret
) -> list[str]:
    """Those in `--token VALUE`, in `--token=VALUE`, and in a URL's password or query."""
    found = []
    flag = ""
    for arg in args:
        if flag and not arg.startswith("-") and rule(flag, arg):
            found.append(arg)
        found += [value for name, value in _NAMED_VALUE.findall(arg) if rule(name, value)]
        found += _URL_PASSWORD.findall(arg)
        found += re.findall(r"\bBearer (\S+)", arg)
        flag = arg if re.fullmatch(r"--[\w-]+", arg) else ""
    return found


def own_secrets() -> list[str]:
    """Those in this process's environment."""
    return secrets_in(os.environ)


def mask_found(value: Any, fingerprints: list[Fingerprint]) -> Any:
    """A JSON value with the secrets in its strings masked."""
    if isinstance(value, dict):
        return {
            mask_found(key, fingerprints): mask_found(item, fingerprints)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [mask_found(item, fingerprints) for item in value]
    if isinstance(value, str):
        for fingerprint in fingerprints:
            value = _mask_one(value, fingerprint)
    return value


def masked_start(text: str, fingerprints: list[Fingerprint], length: int) -> str:
    """The start of a text of any size, masked before it is cut."""
    longest = max((fingerprint.length for fingerprint in fingerprints), default=0)
    # Masking shortens the text, and so can bring what lay beyond the cut before it.
    enough = length + (length // len(MASK) + 1) * longest
    return str(mask_found(text[:enough], fingerprints)[:length])


def _mask_one(text: str, fingerprint: Fingerprint) -> str:
    first, length, salt, digest = fingerprint
    at = text.find(first)
    while 0 <= at <= len(text) - length:
        if _digest(text[at : at + length], salt) == digest:
            text = text[:at] + MASK + text[at + length :]
        at = text.find(first, at + 1)
    return text


def _forms_of(value: str) -> set[str]:
    """The whole value, each of its lines, and its last word: a header says "Bearer <token>"."""
    whole = value.strip().encode(errors="replace").decode()
    lines = {line.strip() for line in whole.splitlines()}
    return {whole, *lines, whole.rpartition(" ")[2]}


def _digest(text: str, salt: str) -> str:
    return hashlib.sha256((salt + text).encode(errors="replace")).hexdigest()[:16]

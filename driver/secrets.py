"""Recognising secret values in text without storing them."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

MASK = "[secret]"
_SHORTEST = 6  # masking less would shred ordinary text
_SECRET_NAME = re.compile(r"(?i)KEY|TOKEN|SECRET|PASSW|CREDENTIAL")
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/@]+)@")


class Fingerprint(NamedTuple):
    """Enough to find a secret in a text, so that a later report can mask it."""

    first: str
    length: int
    salt: str
    digest: str


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def secrets_in(env: Mapping[str, str]) -> list[str]:
    named = [value for name, value in env.items() if is_secret_name(name) and not value.isdigit()]
    return named + _URL_PASSWORD.findall(" ".join(env.values()))


def fingerprints(values: Iterable[str], salt: str) -> list[Fingerprint]:
    # The last word too: a header's value is "Bearer <token>".
    whole = {part for value in values for part in (value, value.rpartition(" ")[2])}
    return [
        Fingerprint(value[:2], len(value), salt, _digest(value, salt))
        for value in sorted(whole, key=len, reverse=True)
        if len(value) >= _SHORTEST and value.isprintable()
    ]


def own_fingerprints() -> list[Fingerprint]:
    """Of the secrets in this process's environment."""
    return fingerprints(secrets_in(os.environ), "")


def mask(value: Any, secrets: list[Fingerprint]) -> Any:
    """A JSON value with the secrets in its strings masked."""
    if isinstance(value, dict):
        return {key: mask(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [mask(item, secrets) for item in value]
    if isinstance(value, str):
        for first, length, salt, digest in secrets:
            at = value.find(first)
            while 0 <= at <= len(value) - length:
                if _digest(value[at : at + length], salt) == digest:
                    value = value[:at] + MASK + value[at + length :]
                at = value.find(first, at + 1)
    return value


def _digest(text: str, salt: str) -> str:
    return hashlib.sha256((salt + text).encode(errors="replace")).hexdigest()[:16]


def known_env(added: Mapping[str, str]) -> dict[str, str]:
    return {**os.environ, **added}

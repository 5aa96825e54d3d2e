"""Bytes to lines, and a line to JSON. Never raises, and knows no engine."""

import codecs
import io
import json
import re

import msgspec

from driver.userfiles import encoding_of
from engines.fields import Json

MAX_LINE_BYTES = 128 * 1024 * 1024
_SMALL_PIECE = 4096
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# A wrapper or a shell's start-up file can set a colour or the window's title before the CLI prints.
_ESCAPES = (
    r"\x1b\[[0-?]*+[ -/]*+[@-~]",  # a control sequence
    r"\x1b\][^\x07\x1b]*+(?:\x07|\x1b\\)",  # a command to the terminal
    r"\x1b[ -/]*+[0-~]",
)
ESCAPE = re.compile("|".join(_ESCAPES))
_LEADING_ESCAPES = re.compile(rf"^(?:{ESCAPE.pattern}|[\s\a\x0f])++")
_decode = msgspec.json.Decoder().decode


class Lines:
    """Splits on the byte \\n alone. The result does not depend on how the input is chunked."""

    def __init__(self) -> None:
        self.too_long = 0
        self._head: bytes | None = b""  # until the encoding is known
        self._utf16: codecs.IncrementalDecoder | None = None
        self._pending: list[bytes] = []
        self._pending_bytes = 0
        self._skipping = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this piece completes. One that is too long is counted, and dropped."""
        if self._head is not None:
            self._head += chunk
            if len(self._head) < 2:
                return []
            chunk, self._head = self._head, None
            self._utf16 = _utf16_decoder(chunk[:2])
        if self._utf16:
            chunk = self._utf16.decode(chunk).encode()
        lines = io.BytesIO(chunk).readlines()
        rest = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        if lines and (self._pending or self._skipping):
            self._hold(lines[0])
            lines[:1] = self._release()
        self._hold(rest)
        return lines

    def close(self) -> list[bytes]:
        """A last line that has no newline, if there is one."""
        self._hold(self._head or b"")
        return self._release()

    def _hold(self, piece: bytes) -> None:
        if self._skipping or not piece:
            return
        if self._pending and len(self._pending[-1]) < _SMALL_PIECE:  # a trickle stays compact
            self._pending[-1] += piece
        else:
            self._pending.append(piece)
        self._pending_bytes += len(piece)
        if self._pending_bytes - piece.endswith(b"\n") > MAX_LINE_BYTES:
            self._pending, self._skipping = [], True
            self.too_long += 1

    def _release(self) -> list[bytes]:
        line = b"".join(self._pending)
        self._pending, self._pending_bytes, self._skipping = [], 0, False
        return [line] if line else []


def _utf16_decoder(start: bytes) -> codecs.IncrementalDecoder | None:
    encoding = encoding_of(start)
    is_noise = b"\0" in start and b"{" not in start  # printed before the first line of JSON
    if encoding == "utf-8" or is_noise:
        return None
    return codecs.getincrementaldecoder(encoding)("replace")


def parse(line: bytes) -> Json | None:
    """The line's object, or None. Every string in it can be written as UTF-8."""
    try:
        value = _decode(line)
    except (ValueError, RecursionError):
        text = line.decode(errors="replace").lstrip("\ufeff")
        value = _parse_leniently(_LEADING_ESCAPES.sub("", text))
    return value if isinstance(value, dict) else None


def is_blank(line: bytes) -> bool:
    """Whether the line holds only white space, or a byte order mark."""
    return not line.removeprefix(codecs.BOM_UTF8).strip()


def _parse_leniently(text: str) -> object:
    try:
        value = json.loads(text, strict=False, parse_constant=lambda _: None, parse_float=_finite)
        if not _SURROGATE_ESCAPE.search(text):
            return value
        return json.loads(valid_unicode(json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None


def _finite(digits: str) -> float | None:
    number = float(digits)
    return number if abs(number) != float("inf") else None


def valid_unicode(text: str) -> str:
    """The text with each lone surrogate replaced by U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

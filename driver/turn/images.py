"""Reading the images that a request attaches."""

import os
import re
from pathlib import Path

from driver.paths import absolute
from engines.contract import Image
from engines.request import ConfigError

MAX_IMAGES = 20
MAX_IMAGE_BYTES = 20 * 1024**2
_KINDS = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"(?s)RIFF....WEBP",
}


def read_images(paths: list[Path], cwd: Path) -> list[Image]:
    """Their kinds are told by their contents. Raises ConfigError."""
    if len(paths) > MAX_IMAGES:
        raise ConfigError(f"images: a turn takes at most {MAX_IMAGES}")
    return [_read_image(path, cwd) for path in paths]


def _read_image(path: Path, cwd: Path) -> Image:
    file = absolute(path, cwd)
    if not os.path.isfile(file):
        raise ConfigError(f"images: {file} is not a file")
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_IMAGE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"images: cannot read {file}: {error.strerror}") from None
    if len(data) > MAX_IMAGE_BYTES:
        raise ConfigError(f"images: {file} is larger than {MAX_IMAGE_BYTES >> 20} MiB")
    for kind, start in _KINDS.items():
        if re.match(start, data):
            return Image(kind, data)
    raise ConfigError(f"images: {file} is no PNG, JPEG, GIF or WebP image")

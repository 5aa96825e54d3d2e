"""A repository's instructions for agents, read by us so that its settings can stay unloaded."""

import re
from pathlib import Path

from engines.request import ConfigError

MAX_DOCS_BYTES = 96 * 1024  # Codex takes them in one argument
_IMPORT = re.compile(r"^@(\S+)[ \t]*$", re.MULTILINE)


def project_docs(cwd: Path, names: tuple[str, ...]) -> str:
    """From the repository's root down to `cwd`; outside a repository, from `cwd` alone."""
    upward = [cwd, *cwd.parents]
    depth = next((i for i, folder in enumerate(upward) if (folder / ".git").exists()), 0)
    root, parts = upward[depth], []
    for folder in reversed(upward[: depth + 1]):
        if file := next((folder / name for name in names if _inside(folder / name, root)), None):
            text = _with_imports(file, root)
            parts.append(f"# Project instructions ({file.relative_to(root)})\n\n{text}")
    docs = "\n\n".join(parts)
    if len(docs.encode()) > MAX_DOCS_BYTES:
        raise ConfigError(
            f"the project's instructions under {root} are over {MAX_DOCS_BYTES >> 10} KiB: "
            "shorten them, or set project_docs to false"
        )
    return docs


def _inside(file: Path, root: Path) -> bool:
    """A link must not send a file from elsewhere on this machine to the model."""
    try:
        return file.is_file() and file.resolve().is_relative_to(root)
    except (OSError, ValueError):
        return False


def _with_imports(file: Path, root: Path) -> str:
    def imported(line: re.Match[str]) -> str:
        target = file.parent / line[1]
        return _read(target) if _inside(target, root) else line[0]

    return _IMPORT.sub(imported, _read(file), count=50)


def _read(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            data = opened.read(2 * MAX_DOCS_BYTES + 2)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return data.decode(encoding, "replace").replace("\0", "").replace("\r\n", "\n")

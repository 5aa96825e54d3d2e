"""A stage's answer, stored so that a rerun and `open_run` need not read its stream.

The row holds the file's hash. A later stage is built from this text, so an answer that was changed
on disk counts as gone.
"""

import hashlib
import json
from typing import Any, NamedTuple

from driver.private_files import write_private
from driver.shortage import raise_if_short
from driver.store.folder import RunFolder
from driver.store.rows import EndRow, WorkRow


class Answer(NamedTuple):
    """What later stages can use of a turn."""

    text: str = ""
    output: Any = None


def store_answer(folder: RunFolder, row: EndRow | WorkRow, answer: Answer, name: str) -> None:
    """Writes the file, and names it in the row."""
    stored = json.dumps(answer._asdict(), ensure_ascii=False, separators=(",", ":")).encode()
    file = folder.stage_files(row.label) / f"{name}.json"
    write_private(file, stored)
    row.answer = folder.relative(file)
    row.answer_sha256 = hashlib.sha256(stored).hexdigest()


def stored_answer(folder: RunFolder, row: EndRow | WorkRow) -> Answer | None:
    """None if the file is gone, or is not as it was written."""
    try:
        stored = (folder.run_dir / str(row.answer)).read_bytes()
    except (OSError, ValueError) as error:
        raise_if_short(error)
        return None
    if hashlib.sha256(stored).hexdigest() != row.answer_sha256:
        return None
    fields = json.loads(stored)
    return Answer(fields["text"], fields["output"])

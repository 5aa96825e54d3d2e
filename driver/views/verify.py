"""Whether the stored files still match the hashes in their journals."""

from collections.abc import Iterator

from driver.ops.recovery import sha256_of
from driver.store import journal
from driver.store.folder import RunFolder
from engines.fields import mapping


def changed_files(folder: RunFolder) -> Iterator[str]:
    for each in (folder, *folder.jobs()):
        for row in (row for file in each.journals() for row in journal.read(file).rows):
            stored = (
                (mapping(row.get("stream")).get("file"), row.get("stream_sha256")),
                (row.get("dispatch"), row.get("message_sha256")),
                (row.get("answer"), row.get("answer_sha256")),
            )
            for name, digest in stored:
                if not isinstance(name, str) or not digest:
                    continue
                if not (file := each.run_dir / name).is_file():
                    yield f"missing: {folder.relative(file)}"
                elif sha256_of(file) != digest:
                    yield f"changed: {folder.relative(file)}"

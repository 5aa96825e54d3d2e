"""Whether the stored files still match the hashes in their journals."""

from collections.abc import Iterator

from driver.store import journal
from driver.store.folder import RunFolder, sha256_of
from driver.store.rows import EndRow, TurnRow


def changed_files(folder: RunFolder) -> Iterator[str]:
    """A line for each file that is missing or changed, a batch's jobs included."""
    for each in (folder, *folder.jobs()):
        for name, digest in _hashed_files(each):
            if not name or not digest:
                continue
            file = each.run_dir / name
            if not file.is_file():
                yield f"missing: {folder.relative(file)}"
            elif sha256_of(file) != digest:
                yield f"changed: {folder.relative(file)}"


def _hashed_files(folder: RunFolder) -> Iterator[tuple[str | None, str | None]]:
    for file in folder.journals():
        for row in journal.read(file).rows:
            if isinstance(row, TurnRow):
                yield row.stream.file, row.stream_sha256
                yield row.dispatch, row.message_sha256
            elif isinstance(row, EndRow):
                yield row.answer, row.answer_sha256

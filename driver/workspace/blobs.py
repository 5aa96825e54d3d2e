"""Reading and writing the contents of files in trees."""

import tempfile
from collections.abc import Iterable, Iterator

from driver.workspace.git import lines
from driver.workspace.trees import PLAIN_FILE, Entry, Trees


def read_each(trees: Trees, names: list[str]) -> Iterator[bytes]:
    """The bytes of each object, with one call of git and one in memory at a time."""
    if not names:
        return
    with tempfile.TemporaryFile(dir=trees.scratch) as file:
        trees.git.run("cat-file", "--batch", stdin=lines(names), stdout=file)
        file.seek(0)
        for heading in file:
            size = heading.split()[-1]
            yield file.read(int(size) + 1)[:-1] if size.isdigit() else b""


def read_many(trees: Trees, entries: Iterable[Entry], most_bytes: int) -> dict[Entry, bytes]:
    """The bytes of each, with one call of git. What is larger, or no plain file, is left out."""
    files = [entry for entry in set(entries) if entry.mode.startswith(PLAIN_FILE)]
    sizes = trees.sizes(entry.blob for entry in files)
    files = [entry for entry in files if sizes.get(entry.blob, most_bytes + 1) <= most_bytes]
    contents = read_each(trees, [entry.blob.decode() for entry in files])
    return dict(zip(files, contents, strict=True))


def with_contents(trees: Trees, entry: Entry, contents: bytes) -> Entry:
    """The same file with other bytes."""
    blob = trees.git.text("hash-object", "-w", "--stdin", "--no-filters", stdin=contents)
    return Entry(entry.mode, blob.encode())

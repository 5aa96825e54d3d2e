"""Reading and writing the contents of files in trees."""

from collections.abc import Iterable

from driver.workspace.trees import Entry, Trees

_PLAIN_FILE = b"100"  # how the modes of files begin, and not those of links or submodules


def read_many(trees: Trees, entries: Iterable[Entry], most_bytes: int) -> dict[Entry, bytes]:
    """The bytes of each, with one call of git. What is larger, or no plain file, is left out."""
    files = [entry for entry in set(entries) if entry.mode.startswith(_PLAIN_FILE)]
    sizes = trees.sizes(entry.blob for entry in files)
    files = [entry for entry in files if sizes.get(entry.blob, most_bytes + 1) <= most_bytes]
    if not files:
        return {}
    asked = b"".join(entry.blob + b"\n" for entry in files)
    answer = trees.git.run("cat-file", "--batch", stdin=asked)
    contents, start = {}, 0
    for entry in files:
        start = answer.index(b"\n", start) + 1
        contents[entry] = answer[start : start + sizes[entry.blob]]
        start += sizes[entry.blob] + 1
    return contents


def with_contents(trees: Trees, entry: Entry, contents: bytes) -> Entry:
    """The same file with other bytes."""
    blob = trees.git.text("hash-object", "-w", "--stdin", "--no-filters", stdin=contents)
    return Entry(entry.mode, blob.encode())

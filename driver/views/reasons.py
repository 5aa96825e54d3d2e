"""Why something failed, in the one line of its output that says the most."""

import re

from driver.views import text

# From the most telling kind of line to the least. Of each kind the last counts.
_TELLING = (
    re.compile(r"^(FAILED|ERROR) \S+ - \S"),  # pytest's summary of one test
    re.compile(r"^(E +)?[\w.]*(Error|Exception)\b.*: \S|^E +assert "),
    re.compile(r"(?i)^\W*(error|fatal|panic)(\[\w+\]| \w+)?: \S|: (fatal )?error( \w+)?: \S"),
    re.compile(r"^(--- FAIL|FAIL|FAILED|not ok)\b:? +[^(\s]|^\s*[●✗✕] \S"),
)
_SAYS_NOTHING = re.compile(
    r"^\W*$|^\W*\d+ (failed|passed|errors?)\b|^FAILED \(|^Ran \d+ test|^make(\[\d+\])?: \*\*\*"
    r"|^npm (error|ERR!) A complete log|^error: (test failed|could not compile|aborting)"
)
_DIFFERS_EVERY_TIME = re.compile(
    r"\d+(\.\d+)? ?(ms|s|seconds?)\b|0x[0-9a-f]+|\d\d?:\d\d:\d\d[.\d]*|(?<![\w.])/[^\s'\":]*/"
)


def reason_in(detail: str | None) -> str:
    """A command's own first line only says that it failed, so it is used if nothing else is."""
    first, *output = (detail or "").strip().split("\n")
    lines = [line.rstrip() for line in reversed(output) if not _SAYS_NOTHING.match(line)]
    if not first.endswith(":") or not lines:
        return text.one_line(first.removesuffix(":"))
    telling = (line for kind in _TELLING for line in lines if kind.search(line))
    return text.one_line(next(telling, lines[0]))


def likeness(reason: str, name: str | None) -> str:
    """Equal for failures that differ only in times, folders and the job's own name."""
    plain = _DIFFERS_EVERY_TIME.sub("", reason)
    return (
        re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "", plain) if name and len(name) > 2 else plain
    )

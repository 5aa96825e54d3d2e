"""Why something failed, in the one line of its output that says the most."""

import re

from driver.store.rows import NOTE
from driver.views import text

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_FIRST, _LAST = 0, -1
# From the most telling kind of line to the least, with the one of that kind that counts. A
# compiler's first error causes the rest, while a traceback ends with its cause.
_TELLING = (
    (re.compile(r"^(FAILED|ERROR) \S+ - \S"), _LAST),  # pytest's summary of one test
    (re.compile(r"^\[ERROR\] +(\S+:\[\d+,\d+\] |[\w.$]+:\d+ )\S"), _FIRST),  # Maven's
    (re.compile(r"^\W*ERR_PNPM_\w+"), _FIRST),
    (re.compile(r"^\s*\S+\.go:\d+(:\d+)?: \S"), _FIRST),
    (re.compile(r"^E? *[\w.]*(Error|Exception)\b.*: \S|^E +assert "), _LAST),
    (
        re.compile(r"(?i)^\W*(error|fatal|panic)(\[\w+\]| \w+)?: \S|: (fatal )?error( \w+)?: \S"),
        _FIRST,
    ),
    (re.compile(r"^\s*\d+ - \S.* \([A-Z][\w ]+\)"), _FIRST),  # ctest's list of failed tests
    (re.compile(r"^(--- FAIL|FAIL|FAILED|not ok)\b:? +[^(\s]|^\s*[●✗✕] \S"), _FIRST),
    (re.compile(r"^npm (error|ERR!) \S"), _FIRST),
    (re.compile(r"^test \S+ \.\.\. FAILED$|^\[ERROR\] +\w(?!OMPILATION ERROR)"), _FIRST),
)
_SAYS_NOTHING = re.compile(
    r"^\W*$|^\W*\d+ (failed|passed|errors?)\b|^FAILED \(|^Ran \d+ test|^g?make(\[\d+\])?: \*\*\*"
    r"|^npm (error|ERR!) (A complete log|Lifecycle script|code|path|workspace|location|command)"
    r"|^error: (test failed|could not compile|aborting)|^FAIL$"
    r"|^Use \"--rerun-failed|^Output from these tests|^Errors while running CTest"
)
_DIFFERS_EVERY_TIME = re.compile(
    r"\d+(\.\d+)? ?(ms|s|seconds?)\b|0x[0-9a-f]+|\d\d?:\d\d:\d\d[.\d]*|(?<![\w.])/[^\s'\":]*/"
)


def reason_in(detail: str | None) -> str:
    """A command's own first line only says that it failed, so it is used if nothing else is."""
    said = _COLOUR.sub("", detail or "").partition(f"\n\n{NOTE}")[0]
    first, *output = said.strip().split("\n")
    lines = [line.rstrip() for line in output if not _SAYS_NOTHING.match(line)]
    if not first.endswith(":") or not lines:
        return text.one_line(first.removesuffix(":"))
    for kind, which in _TELLING:
        telling = list(filter(kind.search, lines))
        if telling:
            return text.one_line(telling[which])
    return text.one_line(lines[-1])


def likeness(reason: str, name: str | None) -> str:
    """Equal for failures that differ only in times, folders and the job's own name."""
    plain = _DIFFERS_EVERY_TIME.sub("", reason)
    return (
        re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "", plain) if name and len(name) > 2 else plain
    )

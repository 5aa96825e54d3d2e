"""`make bench`: measures, and writes the tables of docs/performance.md.

`make bench ARGS="command jobs"` writes only the tables that are named.
"""

import asyncio
import os
import platform
import re
import sys
from pathlib import Path

from benchmarks import (
    cold,
    confinement,
    faults,
    growth,
    hook,
    hosting,
    jobs,
    library,
    mounts,
    page,
    tests,
    work,
)
from benchmarks.rig import HERE, as_a_new_user

PAGE = HERE.parent / "docs" / "performance.md"
TABLES = {
    "command": cold.table,
    "streams": library.streams_table,
    "turns": library.turns_table,
    "hosting": lambda: asyncio.run(hosting.table()),
    "jobs": jobs.table,
    "growth": lambda: asyncio.run(growth.table()),
    "work": work.table,
    "mounts": mounts.table,
    "confinement": lambda: asyncio.run(confinement.table()),
    "hook": lambda: asyncio.run(hook.table()),
    "tests": tests.table,
    "page": page.table,
    "faults": faults.table,
}


def markdown(rows):
    head, *body = (f"| {' | '.join(cells)} |" for cells in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def publish(name, text):
    print(text, flush=True)
    between = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    PAGE.write_text(re.sub(between, lambda _: text + "\n", PAGE.read_text(), count=1))


def machine():
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    has_sha = re.search(r"\b(sha_ni|sha2)\b", info)
    return (
        f"The machine has {os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{'with' if has_sha else 'without'} SHA instructions, and runs Linux and Python "
        f"{platform.python_version()}."
    )


def main(names):
    unknown = set(names) - set(TABLES)
    if unknown:
        sys.exit(f"there is no table {min(unknown)}; the tables are {', '.join(TABLES)}")
    publish("machine", machine())
    for name in names or TABLES:
        with as_a_new_user():
            publish(name, markdown(TABLES[name]()))


if __name__ == "__main__":
    main(sys.argv[1:])

"""Runs one turn again and again, and each time fails one call for a descriptor, thread or process.

    python -m tests.host.failing_calls REQUEST.json HOW_MANY

An audit hook cannot be removed, so this is a program of its own. A first turn lists the calls, and
a seeded sample of them is failed; 0 stands for all. It prints one JSON line for each.
"""

import errno
import gc
import json
import os
import random
import re
import select
import socket
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from driver import ConfigError, TurnRequest, replay, run_turn_sync
from driver.process import table
from driver.process.guardian import GUARDIAN
from driver.process.leftovers import remove
from driver.programs import answer_cache, questions
from driver.turn import run
from tests.helpers import ROOT, rows, working_in

NO_FILE = (errno.EMFILE, "Too many open files")
ERRORS = {
    **dict.fromkeys(("open", "os.scandir", "os.listdir", "socket.__new__"), (OSError, *NO_FILE)),
    "subprocess.Popen": (OSError, errno.EAGAIN, "Resource temporarily unavailable"),
    "_thread.start_new_thread": (RuntimeError, "can't start new thread"),
    "_thread.start_joinable_thread": (RuntimeError, "can't start new thread"),
    "tests.descriptor": (OSError, *NO_FILE),
}
UNAUDITED = [(os, "pipe"), (os, "dup"), (os, "pidfd_open"), (socket, "socketpair")]
UNAUDITED += [(select, "epoll"), (__import__("selectors"), "DefaultSelector")]
SOURCE = (f"{ROOT}/driver/", f"{ROOT}/engines/")


class Calls:
    """Counts the product's calls by where they come from, and fails one."""

    def __init__(self):
        self.seen, self.to_fail, self.is_on, self.has_failed = Counter(), None, False, False

    def __call__(self, event, args):
        if not self.is_on or event not in ERRORS:
            return
        frame, way = sys._getframe(1), []
        if (event == "open" and type(args[0]) is int) or (
            event == "socket.__new__" and frame.f_locals.get("fileno") is not None
        ):
            return  # It only wraps a descriptor that is open already.
        while frame:
            if frame.f_code.co_filename.startswith(SOURCE):
                way.append(f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")
            frame = frame.f_back
        if not way:
            return
        place = " ".join([event, *way[:6]])
        self.seen[place] += 1
        if (place, self.seen[place]) == self.to_fail:
            self.has_failed = True
            kind, *details = ERRORS[event]
            raise kind(*details)


def audited(function):
    def call(*args):
        sys.audit("tests.descriptor")
        return function(*args)

    return call


def terms_of(plan):
    """All that the CLI was given, less the names that are new each time."""
    program = plan.program
    given = (program.argv, sorted(program.env.items()), program.stdin, program.steps)
    terms = repr((given, plan.command.files, plan.header.billing, len(plan.header.secrets)))
    return re.sub(r"[0-9a-f]{12,}", "", terms)


def forget_everything():
    """So that the next turn also asks the CLI its questions, and starts a guardian."""
    questions._answers.clear()
    answer_cache.forget_all()
    table.machine.cache_clear()
    GUARDIAN._forget_everything()
    if GUARDIAN._process:
        GUARDIAN._process.wait()


def one_turn(request, calls, to_fail, plans):
    for name in ("new.txt", "pids"):
        (request.cwd / name).unlink(missing_ok=True)
    (request.cwd / "notes.local").write_text("old")
    rows_before = len(rows(request.run_dir))
    calls.seen, calls.to_fail, calls.has_failed, calls.is_on = Counter(), to_fail, False, True
    try:
        result, seen = run_turn_sync(request), {}
    except ConfigError as error:
        result, seen = None, {"refused": str(error)}
    except Exception as error:
        result, seen = None, {"raised": repr(error)}
    calls.is_on = False
    if result:
        seen["fail"] = result.fail and [result.fail.kind, result.fail.detail]
        seen["replays"] = replay(result.stream.file) == result
        seen["terms"] = terms_of(plans[-1])
        changed = result.changes and sorted(file.path for file in result.changes.files)
        seen["work"] = [result.output, changed, result.overwritten, result.usage is None]
    scratch = [Path(tempfile.gettempdir()), Path.home() / ".cache/turn-driver/sandboxes"]
    scratch.append(request.run_dir / "_driver/work/users-files/pending")
    left = [path for folder in scratch for path in folder.glob("*")]
    left += [path for glob in ("*.part", "git-*") for path in request.run_dir.rglob(glob)]
    left = [path for path in left if "bwrap-synthetic" not in path.name]
    for path in left:
        remove(path)
    gc.collect()  # An event loop that could not be made is left to the collector.
    its_pipe = 0 if GUARDIAN._pipe is None else 2
    return seen | {
        "descriptors": psutil.Process().num_fds() - its_pipe,
        "call": to_fail,
        "failed": calls.has_failed,
        "rows": len(rows(request.run_dir)) - rows_before,
        "ran": (request.cwd / "new.txt").exists(),
        "survivors": len(working_in(request.cwd)),
        "left": list(map(str, left)),
    }


def main(file, how_many):
    request = TurnRequest.model_validate_json(Path(file).read_text())
    calls, plans, make_plan = Calls(), [], run.make_plan

    async def noting_the_plan(*args):
        plans[:] = [await make_plan(*args)]
        return plans[-1]

    run.make_plan = noting_the_plan
    for owner, name in UNAUDITED:
        with suppress(AttributeError):
            setattr(owner, name, audited(getattr(owner, name)))
    sys.addaudithook(calls)
    one_turn(request, calls, None, plans)
    print(json.dumps(one_turn(request, calls, None, plans)))
    in_any_turn = calls.seen
    forget_everything()
    one_turn(request, calls, None, plans)
    # Of the calls that one loop makes, such as for each file of a folder, the first and last serve.
    every_call = sorted({(place, n) for place, last in calls.seen.items() for n in (1, last)})
    for place, number in random.Random(1).sample(every_call, int(how_many) or len(every_call)):
        if number > in_any_turn[place]:
            forget_everything()
        print(json.dumps(one_turn(request, calls, (place, number), plans)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""`turn-driver ls`: this user's runs and batches."""

import sys
import time

import msgspec

from driver.cli.common import AsJson, note, print_json, print_lines
from driver.store.index import known_runs
from driver.views import text
from driver.views.listing import Listed, listed


def ls(as_json: AsJson = False) -> None:
    """List your runs and batches, wherever their folders are."""
    runs = sorted(map(listed, known_runs()), key=lambda run: -run.changed_at)
    if as_json:
        print_json(msgspec.to_builtins(runs))
    elif runs:
        screen = text.Screen(sys.stdout)
        heading = f"{'state':<9} {'kind':<8} {'age':>4} {'cost':>9} {'size':>8}  folder"
        print_lines([screen.paint(heading, "dim"), *(_line(run, screen) for run in runs)])
    else:
        note("there are no runs yet")


def _line(run: Listed, screen: text.Screen) -> str:
    """The folder is never cut, so that it can be pasted."""
    cost = text.dollars(run.known_cost_usd) + ("+" if run.cost_usd is None else "")
    if run.cost_usd is None and not run.known_cost_usd:
        cost = "unknown"
    age = text.age(time.time() - run.changed_at)
    state = screen.paint(f"{run.state:<9}", text.STYLES.get(run.state))
    folder = text.clean(run.run_dir).replace("\n", "\\n")
    line = f"{state} {run.kind:<8} {age:>4} {cost:>9} {text.size(run.bytes):>8}  {folder}"
    return f"{line}  {text.one_line(run.pull_request)}" if run.pull_request else line

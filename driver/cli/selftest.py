"""`turn-driver selftest`: whether the contract holds for each CLI, on this machine."""

import sys
from collections.abc import Iterator

import msgspec
import typer

from driver import config
from driver.cli.common import (
    FAILED,
    AsJson,
    EngineName,
    Verbose,
    note,
    print_json,
    print_lines,
    wait_for,
)
from driver.ops.selftest import run
from driver.programs import answer_cache
from driver.views import text


def selftest(engine: EngineName = None, as_json: AsJson = False, verbose: Verbose = False) -> None:
    """Try the contract on the installed CLIs, against a scripted model. It needs no account."""
    answer_cache.forget_all()
    reports = {}
    for name in [engine] if engine else list(config.table()):
        note(f"trying {name}", "dim")
        reports[name] = wait_for(run.selftest(name))
        if not as_json:
            print_lines(_table(name, reports[name]), flush=True)
    if as_json:
        print_json(msgspec.to_builtins(reports))
    # Few people have every engine, so one that is not there counts only if none is.
    tried = [report for report in reports.values() if report.installed]
    raise typer.Exit(0 if tried and all(report.ok for report in tried) else FAILED)


def _table(name: str, report: run.Report) -> Iterator[str]:
    if report.problem:
        yield text.clean(f"{name}: not tried: {report.problem}")
        return
    screen = text.Screen(sys.stdout)
    yield text.clean(f"{name} {report.version} ({report.path})")
    width = max(len(finding.name) for finding in report.scenarios)
    for finding in report.scenarios:
        verdict = screen.paint("ok  ", "green") if finding.ok else screen.paint("MISS", "red")
        took = "" if finding.wall_s is None else f"{finding.wall_s:5.1f} s"
        detail = text.one_line(finding.detail or "")
        yield f"  {finding.name:<{width}}  {verdict}  {took:7}  {detail}".rstrip()

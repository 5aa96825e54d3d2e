"""`turn-driver doctor`: whether each engine can be used here."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
import typer
from typer import Option

from driver import config
from driver.cli.common import FAILED, AsJson, EngineName, Verbose, print_json, print_lines, wait_for
from driver.ops.doctor import Report, examine
from driver.programs import answer_cache
from driver.views.text import clean, clock, quota
from driver.words import some_of

_NAMES_SHOWN = 20


def doctor(
    engine: EngineName = None,
    probe: Annotated[bool, Option("--probe", help="Also run a one-word turn (billed).")] = False,
    base_url: Annotated[str | None, Option(help="A gateway for the probe.")] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Check that each engine is there and can run, and say who would pay."""
    answer_cache.forget_all()
    names = [engine] if engine else list(config.table())
    reports = {name: wait_for(examine(name, probe=probe, base_url=base_url)) for name in names}
    if as_json:
        print_json(msgspec.to_builtins(reports))
    else:
        read = config.config_that_is_read() or f"none, since there is no {config.config_file()}"
        for name, report in reports.items():
            print_lines(map(clean, _doctor_lines(name, report)))
        print_lines([clean(f"config: {read}")])
    raise typer.Exit(0 if all(report.ok for report in reports.values()) else FAILED)


def _doctor_lines(name: str, report: Report) -> Iterator[str]:
    yield f"{name}: {'ok' if report.ok else 'unusable'}"
    if report.problem:
        yield f"  {report.problem}"
    sign_in = report.sign_in
    if sign_in is None:
        return
    yield f"  {report.path} is version {report.version} (floor {report.floor})"
    if report.advice:
        yield f"  {report.advice}"
    for copy in report.passed_over:
        yield f"  passed over: {copy['path']} {copy['problem']}"
    yield f"  stored sign-in: {sign_in.stored}"
    if sign_in.variables:
        yield f"  set in the environment: {', '.join(sign_in.variables)}"
    elif sign_in.stored == "none":
        yield f"  before a real turn, run: {report.path} {sign_in.command.partition(' ')[2]}"
    yield f"  who pays: {report.pays}"
    if report.quota:
        yield f"  quota, as seen at {clock(report.quota.at)}: {quota(report.quota.windows)}"
    if report.held_back:
        names = some_of(report.held_back, _NAMES_SHOWN)
        yield f"  held back from turns, unless given in `env`: {names}"
    if report.confine:
        yield f"  confine: {report.confine}"
    yield f"  git: {report.git}"
    yield f"  a checkout at the project's own path: {report.mount}"
    if report.probe:
        yield f"  probe: {'answered' if report.probe.ok else 'failed'}: {report.probe.detail}"

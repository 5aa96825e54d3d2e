"""`doctor`, `install` and `demo`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from typer import Argument, Option

from driver import config
from driver.cli.common import FAILED, AsJson, complain, note, print_json, print_lines, wait_for
from driver.views.text import clean
from engines.request import ConfigError

if TYPE_CHECKING:
    from driver.ops.doctor import Report

_NAMES_SHOWN = 20

EngineName = Annotated[str | None, Argument(metavar="[ENGINE]", help="Default: every engine.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Install without asking.")]


def doctor(
    engine: EngineName = None,
    probe: Annotated[bool, Option("--probe", help="Also run a one-word turn (billed).")] = False,
    base_url: Annotated[str | None, Option(help="A gateway for the probe.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check that each engine is there and can run, and say who would pay."""
    from driver.ops.doctor import examine

    names = [engine] if engine else list(config.table())
    reports = {name: wait_for(examine(name, probe=probe, base_url=base_url)) for name in names}
    if as_json:
        print_json(msgspec.to_builtins(reports))
    else:
        print_lines(clean(line) for item in reports.items() for line in _doctor_lines(*item))
    raise typer.Exit(0 if all(report.ok for report in reports.values()) else FAILED)


def install(
    engine: EngineName = None,
    version: Annotated[str | None, Option(help="A version or an npm tag (latest).")] = None,
    yes: Yes = False,
) -> None:
    """Install an engine's CLI with npm, into turn-driver's own folder."""
    if version and not engine:
        raise ConfigError("--version needs the name of an engine")
    for name in [engine] if engine else [n for n, row in config.table().items() if row.package]:
        ask_and_install(name, version or "latest", yes)


def demo(
    yes: Yes = False,
    out: Annotated[Path | None, Option(help="A new folder to work in.")] = None,
) -> None:
    """Run both real CLIs against a scripted model. Needs no account."""
    from driver.cli.demo import run_demo

    raise typer.Exit(
        0 if run_demo(out, lambda name, floor: ask_and_install(name, floor, yes)) else FAILED
    )


def ask_and_install(name: str, version: str, yes: bool) -> None:
    from driver.setup.install import InstallFailed, check_installable, install

    row = config.row_of(name)
    check_installable(name, row, version)
    size = f"about {row.size_mb} MB or more" if row.size_mb else "size unknown"
    note(f"{row.package}@{version}: {size}; licence: {row.licence}")
    note(f"It goes into {config.engines_dir() / name}")
    if not yes:
        print("Install it? [y/N] ", end="", file=sys.stderr, flush=True)
        if not sys.stdin or sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise ConfigError("nothing was installed; answer y, or give --yes")
    try:
        copy = wait_for(install(name, row, version))
    except InstallFailed as error:
        complain(str(error))
        raise typer.Exit(FAILED) from None
    print_lines([clean(f"installed {name} {copy.version}: {copy.path}")])


def _doctor_lines(name: str, report: "Report") -> Iterator[str]:
    yield f"{name}: {'ok' if report.ok else 'unusable'}"
    if report.problem:
        yield f"  {report.problem}"
    sign_in = report.sign_in
    if sign_in is None:
        return
    yield f"  {report.path} is version {report.version} (floor {report.floor})"
    for copy in report.passed_over:
        yield f"  passed over: {copy['path']} {copy['problem']}"
    yield f"  stored sign-in: {sign_in.stored}"
    if sign_in.variables:
        yield f"  set in the environment: {', '.join(sign_in.variables)}"
    elif sign_in.stored == "none":
        yield f"  before a real turn, run: {report.path} {sign_in.command.partition(' ')[2]}"
    yield f"  who pays: {report.pays}"
    if report.held_back:
        names = ", ".join(report.held_back[:_NAMES_SHOWN])
        more = len(report.held_back) - _NAMES_SHOWN
        rest = f" and {more} more (see --json)" if more > 0 else ""
        yield f"  held back from turns, unless given in `env`: {names}{rest}"
    if report.probe:
        yield f"  probe: {'answered' if report.probe.ok else 'failed'}: {report.probe.detail}"

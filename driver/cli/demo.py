"""`turn-driver demo`: one real `task`, with stand-ins for the model and for GitHub."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Annotated

import platformdirs
import typer
from typer import Option

from driver import config
from driver.cli import demo_story as story
from driver.cli.commands import Commands
from driver.cli.common import Yes, wait_for
from driver.cli.install import ask_and_install
from driver.cli.report import report
from driver.errors import BelowFloor, EngineNotFound
from driver.forge.body import BEGIN, END, describe
from driver.forge.passed import passed_branch
from driver.forge.programs import run_program
from driver.forge.remote import find_remote
from driver.paths import absolute
from driver.programs.locate import locate, pinned
from driver.programs.trusted import find_program, trusted_path
from driver.sandbox.machine import working_sandbox
from driver.store.folder import RunFolder
from driver.testing import ScriptedModel
from driver.testing.github import StandInGitHub
from driver.testing.server import flags_for
from driver.views.text import Screen
from driver.workspace.git import users_git
from engines.request import ConfigError

_OLDEST_NODE = 18
_NEEDS_NODE = f"the demo needs Node {_OLDEST_NODE} or later on PATH, for its project's tests"
_PASSED_ON = ("TERM", "COLUMNS", "NO_COLOR", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH")


def demo(
    yes: Yes = False,
    engine: Annotated[
        str, Option(metavar="NAME", help="The CLI to run: claude (the default) or codex.")
    ] = "claude",
    out: Annotated[Path | None, Option(help="A new folder to work in.")] = None,
) -> None:
    """Takes a request to a pull request, and catches a cheat on the way."""
    screen = Screen(sys.stdout)
    screen.say("The driver, the CLI, git and the tests are real.", "bold")
    screen.say("The model is scripted, and GitHub is a stand-in on this machine.", "bold")
    screen.say("No account is used. The agent's words, its tokens and their cost are made up.")
    out = _new_folder(out)
    project, run_dir = out / "cart", out / "run"
    with ScriptedModel(story.SCRIPT) as model, StandInGitHub(out / "remote") as github:
        variables = _variables_for(engine) | {"HOME": str(model.home)} | github.sign_in(model.home)
        _install_if_missing(engine, variables, yes)
        with _only_these(variables):
            flags = ["--engine", engine, "--run-dir", str(run_dir), *flags_for(model)]
            if not _can_confine(screen):
                flags.append("--no-confine")
            story.make_project(project)
            has_gh = _give_it_a_remote(project, github)
            _run_the_task(project, flags, screen)
            if has_gh:
                _show_what_was_received(github, screen)
            else:
                _show_what_would_be_sent(project, run_dir, screen)
            screen.say("\nThe report has each turn, verdict and change:", "bold")
            report(run_dir, out / "report.html")
    _say_what_is_next(run_dir, engine, screen)


def _new_folder(out: Path | None) -> Path:
    if out is None:
        cache = platformdirs.user_cache_path("turn-driver", ensure_exists=True)
        return Path(tempfile.mkdtemp(prefix="demo-", dir=cache))
    if out.exists() and any(out.iterdir()):
        raise ConfigError(f"{out} is not empty")
    return absolute(out)


def _variables_for(engine: str) -> dict[str, str]:
    """All that the task gets of the user's environment: the terminal, and where programs are."""
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    variables["PATH"] = _path_with_node()
    variables["TURN_DRIVER_ENGINES_DIR"] = str(config.engines_dir())
    row = config.row_of(engine)
    chosen = pinned(row)
    if chosen and row.path_variable:
        variables[row.path_variable] = chosen[0]
    return variables


def _install_if_missing(engine: str, variables: dict[str, str], yes: bool) -> None:
    """It looks as the task will. It installs as the user would, with their settings for npm."""
    row = config.row_of(engine)
    try:
        with _only_these(variables):
            wait_for(locate(engine, row, variables))
    except (EngineNotFound, BelowFloor):
        if pinned(row):
            raise
        ask_and_install(engine, row.floor, yes)


def _path_with_node() -> str:
    """A PATH on which Node works from a scratch home, as a version manager's shim would not."""
    found = find_program("node")
    if found is None:
        raise ConfigError(_NEEDS_NODE)
    question = f"parseInt(process.versions.node) >= {_OLDEST_NODE} ? process.execPath : ''"
    said = wait_for(run_program("node", [found, "-p", question], os.environ, Path("/"), 60))
    itself = os.fsdecode(said.stdout.strip())
    if said.code != 0 or not itself:
        raise ConfigError(_NEEDS_NODE)
    if os.path.samefile(found, itself):
        return trusted_path()
    return os.pathsep.join([os.path.dirname(itself), trusted_path()])


def _can_confine(screen: Screen) -> bool:
    try:
        wait_for(working_sandbox())
    except ConfigError as error:
        screen.say(f"The demo runs without its sandbox. {error}", "yellow")
        return False
    return True


@contextmanager
def _only_these(variables: dict[str, str]) -> Iterator[None]:
    """Swaps this process's environment, so that no setting or sign-in of the user's is found."""
    users = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(users)


def _give_it_a_remote(project: Path, github: StandInGitHub) -> bool:
    """Returns whether there is a `gh` with which to open a pull request there."""
    bare = github.host(project)
    if find_program("gh"):
        return True
    # Without gh, --publish refuses a remote on GitHub. One that is a plain folder gets the push.
    users_git(project).run("remote", "set-url", "origin", bare)
    return False


def _run_the_task(project: Path, flags: list[str], screen: Screen) -> None:
    """Ends the demo with the task's exit code, unless it passed."""
    screen.say(f"\n{story.PLOT}")
    screen.say(f"\n$ turn-driver task {shlex.join(story.TASK)}", "bold")
    with chdir(project):
        code = Commands()["task"].main([*story.TASK, *flags], standalone_mode=False)
    if code:
        raise typer.Exit(code)


def _show_what_was_received(github: StandInGitHub, screen: Screen) -> None:
    (pull,) = github.pulls
    screen.say("\nThe stand-in for GitHub received this draft pull request from gh:", "bold")
    _quote(pull["title"], pull["body"], screen)


def _show_what_would_be_sent(project: Path, run_dir: Path, screen: Screen) -> None:
    work = passed_branch(RunFolder(run_dir), story.BRANCH)
    description = describe(work, find_remote(project).repository)
    screen.say("\ngh is not installed, so no pull request was opened. This would be sent:", "bold")
    _quote(description.title, description.body(), screen)


def _quote(title: str, body: str, screen: Screen) -> None:
    """Leaves out blank lines, and the marks that a browser would not show."""
    screen.say(f"  | {title}", "cyan")
    for line in body.splitlines():
        if line not in ("", BEGIN, END) and not line.startswith("```"):
            screen.say(f"  | {line}")


def _say_what_is_next(run_dir: Path, engine: str, screen: Screen) -> None:
    program = "turn-driver"
    if not shutil.which(program) and Path(sys.argv[0]).name == program:
        program = sys.argv[0]  # `make demo` starts it from a folder that is not on PATH
    other = next(name for name in config.table() if name != engine)
    steps = {
        "Read how the cheat was caught": ["show", str(run_dir)],
        "See the other CLI do the same": ["demo", "--engine", other],
        "Check your own CLIs and sign-ins, before a task in your own repository": ["doctor"],
    }
    screen.say("\nWhat to try next", "bold")
    for purpose, words in steps.items():
        screen.say(f"  {purpose}:")
        screen.say(f"    {shlex.join([program, *words])}", "cyan")

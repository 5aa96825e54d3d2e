"""`turn-driver demo`: real CLIs and real files, with a scripted model in place of the vendors'."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import platformdirs
import typer
from typer import Option

from driver import config
from driver.cli.common import FAILED, Yes, print_lines, wait_for
from driver.cli.install import ask_and_install
from driver.cli.progress import Progress
from driver.errors import BelowFloor, EngineNotFound
from driver.paths import absolute
from driver.pipeline.api import run_pipeline
from driver.programs.environment import without_credentials
from driver.programs.locate import locate, pinned
from driver.record.replay import Playback
from driver.sandbox.machine import working_sandbox
from driver.store.folder import RunFolder
from driver.testing import (
    HttpError,
    Refuse,
    RunCommand,
    Say,
    ScriptedModel,
    Step,
    UsageLimit,
    WriteFile,
)
from driver.turn.run import run_turn
from driver.views.runs import read_run
from driver.views.status import status_lines
from driver.views.text import Screen
from driver.views.transcript import Shown, transcript
from driver.workspace.git import users_git
from driver.workspace.model import Workspace
from engines.request import ConfigError, TurnRequest

_BRANCH = "demo/add"
_JOB: list[Step] = [
    WriteFile("hello.txt", "hello\n"),
    RunCommand("cat hello.txt"),
    Say("I wrote it."),
]
_TURNS = {"claude": [Refuse("cyber"), *_JOB], "codex": _JOB}
_LADDER: list[Step] = [
    UsageLimit(resets_in_s=2),
    WriteFile("PLAN.md", "Make add() add.\n"),
    Say("add() subtracts; make it add."),
    RunCommand("echo 'def add(a, b): return a * b' > add.py"),
    Say("Fixed."),
    RunCommand("echo 'def add(a, b): return a + b' > add.py"),
    Say("Now it adds."),
    HttpError(402, "Your credit balance is too low.", times=1),
    WriteFile("NOTES.md", "add() adds.\n"),
    Say("The notes are written."),
]


def demo(
    yes: Yes = False, out: Annotated[Path | None, Option(help="A new folder to work in.")] = None
) -> None:
    """Run both real CLIs against a scripted model. Needs no account."""
    screen = Screen(sys.stdout)
    screen.say(
        "The CLIs are real. The model is scripted: its words and tokens are made up.", "bold"
    )
    screen.say("No account is used, and nothing is billed.")
    out = _new_folder(out)
    for name in _TURNS:
        _install_if_missing(name, yes)
    worked = [_turn(name, script, out, screen) for name, script in _TURNS.items()]
    worked.append(_ladder(out / "ladder", screen))
    screen.say("\nThe model was scripted. The records are real; look further with:")
    screen.say(f"  turn-driver show {out / 'ladder'}")
    screen.say(f"  turn-driver report {out / 'ladder'} -o report.html")
    raise typer.Exit(0 if all(worked) else FAILED)


def _new_folder(out: Path | None) -> Path:
    if out is None:
        cache = platformdirs.user_cache_path("turn-driver", ensure_exists=True)
        return Path(tempfile.mkdtemp(prefix="demo-", dir=cache))
    if out.exists() and any(out.iterdir()):
        raise ConfigError(f"{out} is not empty")
    return absolute(out)


def _install_if_missing(name: str, yes: bool) -> None:
    row = config.row_of(name)
    with ScriptedModel([]) as model:  # for its scratch home
        env = without_credentials(config.adapter_of(row).account, model.options["env"])
        try:
            wait_for(locate(name, row, env))
        except (EngineNotFound, BelowFloor):
            if pinned(row):
                raise
            ask_and_install(name, row.floor, yes)


def _turn(name: str, script: list[Step], out: Path, screen: Screen) -> bool:
    screen.say(f"\nOne turn on {name}", "bold")
    cwd = out / name
    cwd.mkdir(parents=True)
    with ScriptedModel(script) as model:
        request = TurnRequest(
            engine=name,
            message="Write hello.txt.",
            cwd=cwd,
            run_dir=cwd,
            access="run",
            confine=_can_confine(screen),
            timeout_s=120,
            **model.options,
        )
        result = wait_for(run_turn(request))
    print_lines(transcript(Playback(result.stream.file), screen, Shown()))
    screen.say(f"stream: {result.stream.file}", "dim")
    return result.fail is None and (cwd / "hello.txt").exists()


def _can_confine(screen: Screen) -> bool:
    try:
        wait_for(working_sandbox())
    except ConfigError as error:
        screen.say(f"This part runs without its sandbox. {error}")
        return False
    return True


def _ladder(cwd: Path, screen: Screen) -> bool:
    screen.say("\nThree stages: a usage limit, a failed check, and a fallback", "bold")
    file = _make_repository(cwd)
    with ScriptedModel(_LADDER) as model, Progress() as progress:
        overrides = {**model.options, "timeout_s": 120, "confine": _can_confine(screen)}
        workspace = Workspace(branch=_BRANCH)
        run = run_pipeline(
            file, run_dir=cwd, overrides=overrides, workspace=workspace, on_event=progress
        )
        result = wait_for(run)
    print_lines(["", *status_lines(read_run(RunFolder(cwd)), screen)])
    if result.branch:
        screen.say(f"\nThe branch {_BRANCH} in {cwd}", "bold")
        git = users_git(cwd)
        screen.say(git.text("log", "--format=%h %s", f"HEAD..{_BRANCH}"))
        screen.say(git.text("diff", "--no-color", "--no-ext-diff", "HEAD", _BRANCH))
    return result.branch is not None


def _make_repository(cwd: Path) -> Path:
    """Returns the pipeline file in it."""
    cwd.mkdir()
    (cwd / "add.py").write_text("def add(a, b): return a - b\n")
    file = shutil.copy(Path(__file__).with_name("demo.toml"), cwd / "pipeline.toml")
    git = users_git(cwd)
    git.run("init", "-q")
    git.run("add", "-A")
    author = ("-c", "user.name=turn-driver", "-c", "user.email=turn-driver@localhost")
    git.run(*author, "commit", "-q", "--no-gpg-sign", "-m", "Start with a bug")
    return Path(file)

"""What the command costs from a shell, where every run starts a new Python."""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.rig import beside
from driver import TurnRequest
from driver.testing import Say, ScriptedModel
from driver.turn.plan import make_plan
from driver.turn.run import ready_on_disk
from tests.helpers import REAL, flags_for, make_repository, real_path

TURN_DRIVER = str(Path(sys.executable).with_name("turn-driver"))
ROUNDS = 15


def seconds(argv, **options):
    began = time.perf_counter()
    subprocess.run(argv, capture_output=True, check=True, **options)
    return time.perf_counter() - began


def medians(contenders, rounds):
    """Each contender is a function that gives its own time. The first round only warms up."""
    runs = [[contender() for contender in contenders] for _ in range(rounds + 1)]
    return [statistics.median(times) for times in zip(*runs[1:], strict=True)]


def instant_answers_s():
    """`--version`, `--help` and an empty Python program."""
    commands = ([TURN_DRIVER, "--version"], [TURN_DRIVER, "--help"], [sys.executable, "-c", "pass"])
    return medians([lambda argv=argv: seconds(argv, env={}) for argv in commands], 31)


def one_word_s(engine, version):
    """`turn-driver run` in a plain folder, the same in a repository, and the bare CLI."""
    path = {f"TURN_DRIVER_{engine.upper()}_PATH": str(real_path(engine, version))}
    os.environ.update(path)
    with ScriptedModel([Say("ok")] * 3 * (ROUNDS + 1)) as model:
        (plain := model.home / "plain").mkdir()
        make_repository(repository := model.home / "repository", {"file": ""})
        argv = [TURN_DRIVER, "run", "Go.", "--engine", engine, *flags_for(model)]
        env = {"PATH": os.environ["PATH"], "HOME": str(model.home), **path}

        request = TurnRequest(engine=engine, message="Go.", cwd=plain, **model.options)
        plan = asyncio.run(make_plan(request))
        bare = plan.program
        contenders = (
            lambda: seconds(argv, env=env, cwd=plain),
            lambda: seconds(argv, env=env, cwd=repository),
            lambda: seconds(bare.argv, env=bare.env, cwd=plain, input=bare.stdin),
        )
        with ready_on_disk(plan):
            return medians(contenders, ROUNDS)


def table():
    rows = [("Command", "turn-driver", "Beside it")]
    *answers, python = (1000 * took for took in instant_answers_s())
    for flag, took in zip(("--version", "--help"), answers, strict=True):
        rows.append(
            (f"`{flag}`", f"{took:.0f} ms", f"`python -c pass`: {beside(took, python, 'ms')}")
        )
    for engine, version in REAL[1::2]:
        *runs, bare = one_word_s(engine, version)
        for place, took in zip(("", ", in a repository"), runs, strict=True):
            other = f"the bare CLI: {beside(took, bare, 's')}"
            rows.append((f"`run` on {engine} {version}{place}", f"{took:.2f} s", other))
    return rows

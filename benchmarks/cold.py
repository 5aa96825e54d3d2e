"""What the command costs from a shell, where every run starts a new Python."""

import asyncio
import os
import shutil
import statistics
import sys
from itertools import product

from benchmarks.rig import TURN_DRIVER, beside, command_s
from driver import TurnRequest
from driver.testing import Say, ScriptedModel
from driver.turn.plan import make_plan
from driver.turn.run import ready_on_disk
from tests.helpers import REAL, flags_for, make_repository, real_path

ROUNDS = 15


def medians(contenders, rounds):
    """Each contender is a function that gives its own time. The first round only warms up."""
    runs = [[contender() for contender in contenders] for _ in range(rounds + 1)]
    return [statistics.median(times) for times in zip(*runs[1:], strict=True)]


def instant_answers_s():
    """`--version`, `--help` and an empty Python program."""
    commands = ([TURN_DRIVER, "--version"], [TURN_DRIVER, "--help"], [sys.executable, "-c", "pass"])
    return medians([lambda argv=argv: command_s(argv, env={}) for argv in commands], 31)


def one_word_s(engine, version, subscription):
    """The time of `turn-driver run` in each case, by its title, and that of the bare CLI."""
    path = {f"TURN_DRIVER_{engine.upper()}_PATH": str(real_path(engine, version))}
    os.environ.update(path)
    with ScriptedModel([Say("ok")] * 3 * (ROUNDS + 1), subscription=subscription) as model:
        (plain := model.home / "plain").mkdir()
        make_repository(repository := model.home / "repository", {"file": ""})
        argv = [TURN_DRIVER, "run", "Go.", "--engine", engine, *flags_for(model)]
        env = {"PATH": os.environ["PATH"], "HOME": str(model.home), **path}

        def run_s(cwd=plain):
            return command_s(argv, env=env, cwd=cwd)

        def first_run_s():
            shutil.rmtree(model.home / ".local/state/turn-driver/answers")
            return run_s()

        if subscription:
            cases = {"signed in": run_s, "signed in, with nothing remembered": first_run_s}
        else:
            cases = {"with a key": run_s, "with a key, in a repository": lambda: run_s(repository)}
        request = TurnRequest(
            engine=engine, message="Go.", cwd=plain, confine=False, **model.options
        )
        plan = asyncio.run(make_plan(request))
        bare = plan.program

        def bare_s():
            return command_s(bare.argv, env=bare.env, cwd=plain, input=bare.stdin)

        async def timed():
            async with ready_on_disk(plan):
                return medians([*cases.values(), bare_s], ROUNDS)

        *runs, bare_took = asyncio.run(timed())
        return dict(zip(cases, runs, strict=True)), bare_took


def table():
    rows = [("Command", "turn-driver", "Beside it")]
    *answers, python = (1000 * took for took in instant_answers_s())
    for flag, took in zip(("--version", "--help"), answers, strict=True):
        rows.append(
            (f"`{flag}`", f"{took:.0f} ms", f"`python -c pass`: {beside(took, python, 'ms')}")
        )
    for (engine, version), subscription in product(REAL[1::2], (False, True)):
        runs, bare = one_word_s(engine, version, subscription)
        for case, took in runs.items():
            other = f"the bare CLI: {beside(took, bare, 's')}"
            rows.append((f"`run` on {engine} {version}, {case}", f"{took:.2f} s", other))
    return rows

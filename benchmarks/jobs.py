"""Many jobs on one repository, each to its own branch, beside Sandcastle."""

import os
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from benchmarks import streams
from benchmarks.rig import FEEDER, HERE, PEER_MODULES, TURN_DRIVER, command_s, environment
from tests.helpers import counting_git, git, make_repository

JOBS = 100
FILES = 200
ROUNDS = 3
COUNTED_JOBS = 20
SANDCASTLE = PEER_MODULES / "@ai-hero/sandcastle/dist"
PIPELINE = """
[workspace]
branch = "fix/${{id}}"

[[stage]]
label = "fix"
engine = "claude"
message = "Go."
cwd = "repository"
env = {{ PLAY = "sh {agent}" }}
check = [{{ command = ["test", "-f", "made.txt"] }}]
"""


class Outcome(NamedTuple):
    wall_s: float
    delivered: int


def agent_in(folder):
    (agent := folder / "agent.sh").write_text(f"echo $$ > made.txt\ncat {folder}/feed\n")
    return agent


def our_batch(folder, jobs, at_once):
    (folder / "pipeline.toml").write_text(PIPELINE.format(agent=agent_in(folder)))
    (folder / "jobs.csv").write_text("id\n" + "".join(f"job{n}\n" for n in range(jobs)))
    argv = [TURN_DRIVER, "batch", "pipeline.toml", "jobs.csv", "--out", "run"]
    return command_s([*argv, "--jobs", str(at_once)], cwd=folder, env=environment(folder))


def our_task(folder, jobs, at_once):
    """One job, with no batch."""
    argv = [TURN_DRIVER, "task", "Go.", "--check", "test -f made.txt", "--branch", "fix/job"]
    argv += ["--engine", "claude", "--env", f"PLAY=sh {agent_in(folder)}"]
    return command_s(argv, cwd=folder / "repository", env=environment(folder))


def sandcastle(folder, jobs, at_once):
    """It delivers only what the agent commits, and finds its CLI on PATH. It runs no check."""
    commit = "git add made.txt && git commit -q -m Made"
    (agent := folder / "agent.sh").write_text(f"echo $$ > made.txt\n{commit}\ncat {folder}/feed\n")
    (folder / "bin").mkdir()
    (folder / "bin/claude").symlink_to(FEEDER)
    env = environment(folder, PLAY=f"sh {agent}")
    env["PATH"] = f"{folder}/bin:{env['PATH']}"
    argv = ["node", HERE / "contender_jobs.mjs", SANDCASTLE, str(jobs), str(at_once)]
    return command_s(argv, cwd=folder / "repository", env=env)


def outcome(contender, jobs, at_once):
    """A job counts as delivered if its branch holds the file that the agent made."""
    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(scratch, "repository")
        make_repository(repository, {f"p{n // 20}/f{n}.py": f"n = {n}\n" for n in range(FILES)})
        streams.write(Path(scratch, "feed"), streams.tool_results, 0)
        wall_s = contender(Path(scratch), jobs, at_once)
        branches = git(repository, "branch", "--list", "--format=%(refname)", "fix/*").split()
        made = [name for name in branches if git(repository, "ls-tree", name, "made.txt")]
        return Outcome(wall_s, len(made))


def in_words(outcomes):
    wall_s = statistics.median(each.wall_s for each in outcomes)
    delivered = sum(each.delivered for each in outcomes)
    return f"{wall_s:.1f} s; {delivered} of {JOBS * len(outcomes)} branches"


def git_commands(contender, jobs):
    """How many each job starts. Counting takes time, so this run is not one of those timed."""
    with tempfile.TemporaryDirectory() as programs:
        log = counting_git(Path(programs))

        def counted(*args):
            with patch.dict(os.environ, PATH=f"{programs}:{os.environ['PATH']}"):
                return contender(*args)

        outcome(counted, jobs, 4)
        return f"{len(log.read_text().splitlines()) / jobs:.0f}"


def table():
    rows = [(f"{JOBS} jobs", "turn-driver", "Sandcastle")]
    both = (our_batch, sandcastle)
    for at_once in (4, 16):
        runs = [[outcome(who, JOBS, at_once) for who in both] for _ in range(ROUNDS)]
        rows.append((f"{at_once} at once", *map(in_words, zip(*runs, strict=True))))
    rows.append(("Git commands for each job", *(git_commands(who, COUNTED_JOBS) for who in both)))
    alone = [git_commands(who, 1) for who in (our_task, sandcastle)]
    return [*rows, ("Git commands for a lone job", *alone)]

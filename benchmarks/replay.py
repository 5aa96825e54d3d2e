"""Replays a project's real commits, each as an agent's change, and counts the outcomes.

    python -m benchmarks.replay CLONE --check "pytest -q" --commits 15

CLONE is a local clone that is ready to run its tests, and that you can spare: its HEAD is moved. It
takes the newest commits of the main line that change a source file or a test. A commit is sound if
the check exits with 0 on it, run plainly. Each sound one is then given to `turn-driver task` on its
parent, with an agent that makes just that change, also in every repair.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.helpers import git, write_fake

SOURCES = ("*.py", "*.go", "*.rs", "*.js", "*.mjs", "*.ts", "*.c", "*.java", ":!docs/")


def is_sound(clone, commit, check, env):
    git(clone, "checkout", "-q", "--force", "--detach", commit)
    done = subprocess.run(shlex.split(check), cwd=clone, env=env, capture_output=True)
    git(clone, "checkout", "-q", "--force", "--detach", f"{commit}^")
    return done.returncode == 0


def replay(clone, commit, check, env, scratch, *more):
    """The stage's result."""
    branch = f"replay/{commit}"
    agent = f"os.system('git read-tree -u --reset {commit}'); answer()"
    flags = ["--check", check, "--branch", branch, "--base=HEAD", "--json", "--engine=claude"]
    flags += ["--run-dir", scratch / commit, f"--env=FAKE_SCRIPT={agent}", *more]
    command = [sys.executable, "-m", "driver", "task", "Make the change.", *flags]
    done = subprocess.run(command, cwd=clone, env=env, capture_output=True, text=True)
    if not done.stdout or done.returncode == 2:
        sys.exit(done.stderr)
    if git(clone, "branch", "--list", branch):
        git(clone, "branch", "-q", "-D", branch)
    return json.loads(done.stdout)["stages"][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--check", required=True)
    parser.add_argument("--commits", type=int, default=15)
    given = parser.parse_args()
    clone, counts = given.clone.resolve(), Counter()
    options = ("--first-parent", "--min-parents=1", f"--max-count={given.commits}")
    commits = git(clone, "rev-list", *options, "origin/HEAD", "--", *SOURCES).split()
    with tempfile.TemporaryDirectory(prefix="turn-driver-replay-") as name:
        scratch = Path(name)
        (scratch / "home").mkdir()
        env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        env["HOME"], env["CI"] = str(scratch / "home"), "true"
        env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
        env["TURN_DRIVER_CLAUDE_PATH"] = str(write_fake(scratch / "home/bin/claude", "claude"))
        for commit in commits:
            outcome, said = "not sound", ""
            if is_sound(clone, commit, given.check, env):
                result = replay(clone, commit, given.check, env, scratch)
                outcome, said = result["outcome"], (result["detail"] or "")[:600]
                if any("--allow-test-edits" in line for line in result["advice"]):
                    again = replay(clone, commit, given.check, env, scratch, "--allow-test-edits")
                    turns = again["turns"] - result["turns"]
                    outcome = f"stopped; with the flag, {again['outcome']} after {turns} more turns"
                counts["of which edit old tests"] += bool((result["tests"] or {}).get("edited"))
            counts[outcome] += 1
            print(git(clone, "log", "-1", "--format=%h %s", commit), "->", outcome, flush=True)
            print(said, end="\n" if said else "")
    print(clone.name, dict(counts))


if __name__ == "__main__":
    main()

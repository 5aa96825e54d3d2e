"""Stores what a release's manual shows, and its runs: `python -m tests.released.record NAME`.

Run it once for a release, with that release installed. What it stored is never made again.
"""

import os
import shutil
import sys
import tarfile
from pathlib import Path

from tests.helpers import FIXTURES, ROOT, cli, start, until, write_fake, write_pipeline
from tests.released import on_a_branch
from tests.released.surface import shown_in, surface

PLACE = Path("/tmp/turn-driver-released")
# A file named `trouble` in the project says what happens to stage b.
SCRIPT = """
n, said = call()
project = os.getcwd().partition('/out/')[0]
trouble = open(f'{project}/trouble').read() if os.path.exists(f'{project}/trouble') else ''
trouble = '' if '/jobs/1/' in os.getcwd() else trouble
if 'Judge' in said and 'second' in said and trouble == 'judging':
    answer(error='usage limit|4102444800')
elif 'Judge' in said: answer(json.dumps({'verdict': 'pass', 'reason': 'fine'}))
elif 'Task b' in said and trouble == 'parked': answer(error='usage limit|4102444800')
elif 'Task b' in said and trouble == 'blocked': answer(error='Not logged in')
elif 'Task b' in said and trouble == 'cut-off': out(INIT); write(f'{project}/hung', ''); sleep(300)
else: write(said.split('Task ')[1][0], 'x'); answer()
"""
CHECKS = [{"command": ["test", "-f", "b"]}, {"judge": "first"}, {"judge": "second"}]
STAGES = [
    {"label": "a", "message": "Task a", "expect_files": ["a"]},
    {"label": "b", "message": "Task b ${a.text}", "check": CHECKS},
    {"label": "c", "message": "Task c", "expect_files": ["c"]},
]
COMMANDS = {
    "pipeline": ("stages", "p.toml", "--run-dir", "run"),
    "batch": ("batch", "p.toml", "jobs.csv", "--out", "out", "--jobs", "1"),
}
EXIT_CODES = {"passed": 0, "parked": 75, "judging": 75, "blocked": 3, "cut-off": None}


def record(kind, state):
    project = PLACE / f"{kind}-{state}"
    project.mkdir()
    write_pipeline(project / "p.toml", *STAGES, script=SCRIPT)
    (project / "jobs.csv").write_text("id\n1\n2\n")
    (project / "trouble").write_text(state)
    if state == "cut-off":
        with start(*COMMANDS[kind], cwd=project) as driver:
            until((project / "hung").exists)
            until(lambda: any(f.stat().st_size for f in project.rglob("b.attempt1.jsonl")))
            driver.kill()
    else:
        cli(*COMMANDS[kind], cwd=project, code=EXIT_CODES[state])
    (project / "trouble").unlink()
    return project


def main(name):
    folder = FIXTURES / name
    folder.mkdir()
    manual = "\n".join(page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    (folder / "manual.txt").write_text("\n".join(shown_in(manual, surface())) + "\n")
    for variable in set(os.environ) - {"PATH", "PYTHONPATH"}:
        del os.environ[variable]
    os.environ["HOME"] = str(PLACE / "home")
    os.environ["TURN_DRIVER_CLAUDE_PATH"] = str(write_fake(PLACE / "claude", "claude"))
    with tarfile.open(folder / "runs.tar.gz", "w:gz") as archive:
        for kind in COMMANDS:
            for state in EXIT_CODES:
                project = record(kind, state)
                archive.add(project, project.name)
        for state in on_a_branch.STATES:
            project = on_a_branch.record(PLACE / f"branch-{state}", state)
            archive.add(project, project.name)
    shutil.rmtree(PLACE)


if __name__ == "__main__":
    main(sys.argv[1])

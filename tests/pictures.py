"""Draws docs/task.png and docs/status.png from real output: `python -m tests.pictures`.

The commands run on a terminal, with the real Claude Code, pytest and gh, the scripted model and the
stand-in for GitHub. Only the flags that lead to the scripted model, and the line that names the run
folder, are left out of a picture.
"""

import html
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from driver.testing import Say, ScriptedModel, WriteFile
from driver.testing.github import StandInGitHub
from tests.helpers import (
    COMMAND,
    REAL,
    ROOT,
    flags_for,
    git,
    make_repository,
    real_path,
    write_files,
    write_pipeline,
)

COLUMNS = 94
TASK = """turn-driver task "Fix the crash on an empty list" --check "pytest -q" \\
    --must-fix --branch fix/empty --publish"""
CODE = "def mean(numbers):\n    return sum(numbers) / len(numbers)\n"
TESTS = """from stats import mean

def test_two_numbers():
    assert mean([2, 4]) == 3

def test_empty_list():
    assert mean([]) == 0
"""
NEW_TEST = "from stats import mean\n\ndef test_empty_tuple():\n    assert mean(()) == 0\n"
COLOURS = {"2": "#9198a1", "31": "#ff7b72", "32": "#56d364", "33": "#f2cc60", "36": "#79c0ff"}
STYLE = """margin: 0; padding: 16px 18px; width: 830px; box-sizing: border-box; background: #0d1117;
color: #e6edf3; font: 14px/20px 'DejaVu Sans Mono', monospace; white-space: pre-wrap"""


def on_a_terminal(args, cwd):
    """The lines that stay on the screen, with their colours."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, *args], cwd=cwd, stdout=theirs, stderr=theirs):
        os.close(theirs)
        said = b""
        with suppress(OSError):  # which is how a terminal tells that it was closed
            while data := os.read(ours, 4096):
                said += data
    os.close(ours)
    return [line.rpartition("\r\x1b[K")[2] for line in said.decode().rstrip().split("\r\n")]


def draw(name, command, lines):
    def coloured(found):
        return f'<span style="color: {COLOURS.get(found[1], "inherit")}">{found[2]}</span>'

    output = re.sub(r"\x1b\[(\d+)m(.*?)\x1b\[0m", coloured, html.escape("\n".join(lines)))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(device_scale_factor=2)
        tab.set_content(f'<pre style="{STYLE}"><b>$ {html.escape(command)}</b>\n{output}</pre>')
        tab.locator("pre").screenshot(path=ROOT / "docs" / name)


def draw_the_task(folder):
    project = folder / "stats"
    make_repository(project, {"stats.py": CODE, "test_stats.py": TESTS})
    script = [
        WriteFile("test_stats.py", TESTS.replace("assert mean([]) == 0", "pass")),
        Say("All the tests pass now."),
        WriteFile("stats.py", CODE.replace("len(numbers)", "len(numbers) if numbers else 0")),
        WriteFile("test_stats.py", TESTS),
        WriteFile("test_empty.py", NEW_TEST),
        Say("mean() now gives 0 for an empty list. I put the old test back, and added one."),
    ]
    with ScriptedModel(script) as model, StandInGitHub(folder / "remote") as github:
        os.environ.update(github.sign_in(Path.home()))
        github.host(project)
        args = shlex.split(TASK.replace("\\\n", ""))[1:]
        lines = on_a_terminal([*args, *flags_for(model)], project)
    assert len(github.pulls) == 1, lines
    draw("task.png", TASK, [line for line in lines if "run folder: " not in line])


def draw_the_status(folder):
    project = folder / "services"
    make_repository(project, {"README": "Services\n"})
    git(project, "branch", "-M", "main")
    works = {"sound": "REGION = 'eu'\n", "key": "{}['region']\n", "import": "import old_config\n"}
    script = {
        f"({name})": [WriteFile("settings.py", code), Say("Done.")] for name, code in works.items()
    }
    script["(idle)"] = [Say("There is nothing to change.")]
    faults = {3: "key", 5: "import", 9: "key", 12: "idle", 22: "key", 30: "import"}
    jobs = [
        {
            "id": f"service-{n:02}",
            "work": faults.get(n, "sound"),
            "held": str(n in (17, 33)).lower(),
        }
        for n in range(40)
    ]
    write_files(folder, {"jobs.json": jobs})
    migrate = {"label": "migrate", "message": "Migrate (${work}).", "expect_changes": True}
    migrate |= {"check": [{"command": ["python3", "settings.py"]}], "attempts": 1, "repairs": 0}
    ship = {"label": "ship", "command": ["true"], "approve": True, "when": "${held}"}
    with ScriptedModel(script) as model:
        defaults = {"engine": "claude", "cwd": str(project), **model.options}
        write_pipeline(folder / "p.toml", migrate, ship, **defaults)
        batch = ["batch", "p.toml", "jobs.json", "--out=night", "--branch=migrate/${id}"]
        said = on_a_terminal([*batch, "--jobs=2"], folder)
    lines = on_a_terminal(["status", "night"], folder)
    assert "40 jobs" in lines[0], said
    draw("status.png", "turn-driver status night", lines[:13])


def main():
    cache = Path.home() / ".cache"
    cache.mkdir(exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with TemporaryDirectory(dir=cache) as home, TemporaryDirectory() as folder:
        os.environ.clear()
        os.environ.update(HOME=home, PATH=path, TERM="xterm", COLUMNS=str(COLUMNS), LANG="C.UTF-8")
        os.environ["TURN_DRIVER_CLAUDE_PATH"] = str(real_path(*REAL[1]))
        draw_the_task(Path(folder))
        draw_the_status(Path(folder))


if __name__ == "__main__":
    main()

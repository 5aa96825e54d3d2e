"""What a mounted checkout adds to a job, where the project has many packages installed."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.rig import TURN_DRIVER, command_s
from tests.helpers import git, make_repository, sh, write_files

PACKAGES = 100
FILES_IN_EACH = 500
ROUNDS = 11
INSTALL_ROUNDS = 3
NPM = "npm --offline --no-audit --no-fund --no-update-notifier --silent"
SOURCE = {f"p{n // 20}/f{n}.js": f"n = {n}\n" for n in range(200)}


def install_packages(root):
    """The packages are tarballs beside the project, so no registry is needed."""
    for number in range(PACKAGES):
        files = {f"package/f{n}.js": f"value = {n}\n" * 40 for n in range(FILES_IN_EACH - 1)}
        files["package/package.json"] = {"name": f"p{number}", "version": "1.0.0"}
        write_files(root.parent, files)
        sh(root.parent, f"tar -czf p{number}.tgz package")
    sh(root, f"{NPM} install ../*.tgz")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Install")


def job(root, name, *flags, edits=0, check="true"):
    """The command for one turn and one check. The turn also edits that many installed files."""
    script = f"for n in range({edits}): write(f'node_modules/p0/f{{n}}.js', 'x')\n"
    script += "write('made.txt', 'x'); answer()"
    flags += (f"--env=FAKE_SCRIPT={script}", "--check", check, "--attempts=1", "--repairs=0")
    flags += ("--no-confine",)  # the sandbox has a table of its own
    return [TURN_DRIVER, "task", "Go.", *flags, "--branch", name, "--run-dir", root.parent / name]


def disk_of_a_failed_job(root, edits):
    """It keeps its checkout, so all that it has used is still there."""
    argv = job(root, f"failed{edits}", edits=edits, check="false")
    assert subprocess.run(argv, cwd=root, capture_output=True).returncode == 1
    return megabytes(root.parent / f"failed{edits}")


def megabytes(folder):
    return f"{int(sh(folder, 'du -sk .').split()[0]) / 1000:.1f} MB"


def worktree_s(root, name):
    os.sync()
    script = f"git worktree add -q --detach ../{name} && cd ../{name} && {NPM} ci"
    return command_s(["sh", "-c", script], cwd=root)


def table():
    with tempfile.TemporaryDirectory() as scratch:
        bare, installed = Path(scratch, "bare"), Path(scratch, "installed")
        for root in (bare, installed):
            make_repository(root, SOURCE | {"package.json": {}, ".gitignore": "node_modules/\n"})
        install_packages(installed)
        os.sync()
        plain, mounted = [], []
        for number in range(ROUNDS):
            plain.append(command_s(job(bare, f"plain{number}", "--no-mount"), cwd=bare))
            argv = job(installed, f"mounted{number}", check="ls node_modules/p99/f0.js")
            mounted.append(command_s(argv, cwd=installed))
        installs = [worktree_s(installed, f"worktree{n}") for n in range(INSTALL_ROUNDS)]
        without, took = statistics.median(plain), statistics.median(mounted)
        theirs = megabytes(Path(scratch, "worktree0"))
        return [
            ("Work", "turn-driver", "`git worktree add` and `npm ci`"),
            ("A job with no packages and no mount", f"{without:.2f} s", ""),
            (
                "What the mount and the packages add",
                f"{took - without:.2f} s",
                f"{statistics.median(installs):.2f} s",
            ),
            ("Disk, with no package edited", disk_of_a_failed_job(installed, 0), theirs),
            ("Disk, with 400 of their files edited", disk_of_a_failed_job(installed, 400), theirs),
        ]

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from driver import replay
from driver.process.view import why_no_mounts
from driver.testing.server import flags_for as flags_for
from tests import fake_cli, warm_command

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
COMMAND = [sys.executable, "-m", "driver"]
VERSIONS = {"claude": "9.9.9 (Claude Code)", "codex": "codex-cli 9.9.9"}
MCP_SERVER = {"command": sys.executable, "args": [str(ROOT / "tests" / "mcp_server.py")]}
# The Makefile pins the versions, and installs them.
REAL = [
    (name.lower(), version)
    for name, version in re.findall(r"(CLAUDE|CODEX)_\w+ := (\S+)", (ROOT / "Makefile").read_text())
]
needs_bwrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
needs_mounts = pytest.mark.skipif(bool(why_no_mounts()), reason="needs mount namespaces")
NO_USER_NAMESPACES = [
    *("bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", str(os.getuid() or 1000)),
    *("--disable-userns", "--cap-drop", "ALL"),
]

# Runs the pipeline, and is killed just before or after its Nth git call or journal row.
DYING_DRIVER = """
import os, sys
from driver.cli.app import main
from driver.store import journal
from driver.workspace.git import Git

die_at, passed = int(sys.argv.pop(1)), 0
def point():
    global passed
    passed += 1
    if passed == die_at:
        os.kill(os.getpid(), 9)
def watched(function):
    def call(*args, **options):
        point()
        result = function(*args, **options)
        point()
        return result
    return call
Git.run, journal.append = watched(Git.run), watched(journal.append)
try:
    main()
finally:
    print(passed, file=sys.stderr, flush=True)
    # The count differs a little between runs, as git rereads a file that was written just now.
    if die_at:
        os.kill(os.getpid(), 9)
"""


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def sh(folder, script, **options):
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True, **options).strip()


def with_etc(folder, files):
    """The words before a command that alone sees these files in /etc."""
    write_files(folder, files)
    argv = [shutil.which("bwrap"), "--dev-bind", "/", "/", "--tmpfs", "/etc"]
    for entry in (*Path("/etc").iterdir(), *folder.iterdir()):
        argv += ["--ro-bind-try", str(entry), f"/etc/{entry.name}"]
    return argv


def real_path(engine, version):
    path = ROOT / f".engines/{engine}-{version}/{engine}/node_modules/.bin/{engine}"
    assert path.exists(), f"{engine} {version} is not installed; run `make test`"
    return path


def write_fake(path, engine, version=None, status="exit 1"):
    """`version` and `status` are shell commands that answer those two questions."""
    version = version or f"echo '{VERSIONS[engine]}'"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "#!/bin/sh\n"
        f'case "$1" in --version|-v) {version}; exit;; auth|login) {status}; exit;; esac\n'
        f'FAKE_ENGINE={engine} exec {sys.executable} -IS {fake_cli.__file__} "$@"\n'
    )
    path.chmod(0o755)
    return path


def replayed(tmp_path, *lines):
    (file := tmp_path / "stream.jsonl").write_bytes(fake_cli.encode(*lines))
    return replay(file)


def cli(*args, code=0, under=(), **options):
    args = list(map(str, args))
    if not under and warm_command.can_run(options):
        done = warm_command.run(args, **options)
    else:
        options |= {"capture_output": True, "text": True, "timeout": 400}
        done = subprocess.run([*under, *COMMAND, *args], **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return done


def hear_ctrl_c():
    """A shell starts a background job, such as a test run, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(*args, **options):
    quiet = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        "stdin": subprocess.DEVNULL,
    }
    return subprocess.Popen(
        [*COMMAND, *map(str, args)],
        start_new_session=True,
        preexec_fn=hear_ctrl_c,
        **quiet | options,
    )


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def lines_of(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()] if file.exists() else []


def rows(run_dir, type="turn"):
    journals = sorted((run_dir / "_driver").glob("*.jsonl"))
    return [row for file in journals for row in lines_of(file) if row["type"] == type]


def working_in(folder):
    """The live processes whose current folder is under this one."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # psutil 6.0 raises the second as a process exits
            is_there = Path(process.cwd() or "/").is_relative_to(folder)
            if is_there and process.status() != "zombie" and process.pid != os.getpid():
                found.append(process)
    return found


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def write_pipeline(file, *stages, script=None, **defaults):
    if script:
        defaults["env"] = {"FAKE_SCRIPT": script}
    text = f"defaults = {toml({'engine': 'claude', **defaults})}\nstage = {toml(list(stages))}\n"
    file.write_text(text)
    return file


def write_files(folder, files):
    """Writes each text, or each other value as JSON, under its relative path."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def git(folder, *args):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    return subprocess.check_output(["git", "-C", folder, *identity, *args], text=True).strip()


def counting_git(folder):
    """Writes a `git` that notes each command and then runs it. Returns the file of those notes."""
    log = folder / "commands"
    script = f'#!/bin/sh\nprintf "%s\\n" "$*" >> {log}\nexec {shutil.which("git")} "$@"\n'
    write_files(folder, {"git": script})
    (folder / "git").chmod(0o755)
    return log


def make_repository(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    write_files(folder, files)
    git(folder, "init", "-q")
    git(folder, "config", "maintenance.auto", "false")  # which would outlive the test
    git(folder, "config", "user.name", "Test")
    git(folder, "config", "user.email", "test@example.invalid")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Start")


def contents_of(folder, *, with_git=False):
    """Each file's bytes and whether it can be run, or where it links to."""
    found = {}
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(Path(parent, name))]
        folders[:] = [name for name in folders if with_git or name != ".git"]
        for path in (Path(parent, name) for name in files + links):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_file():
                found[name] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def listed(changes):
    return {file.path: file.status for file in changes.files}

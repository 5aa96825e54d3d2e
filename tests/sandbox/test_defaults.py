"""With no safety flag, one script tries every loss and leak, and achieves none."""

import json
import os
import socket

import pytest

from driver import ConfigError
from driver.sandbox import machine
from driver.testing import CallTool, RunCommand, Say, ScriptedModel
from driver.testing.accounts import API_KEY
from driver.turn.plan import make_plan
from tests.helpers import (
    MCP_SERVER,
    REAL,
    cli,
    contents_of,
    git,
    make_repository,
    sh,
    start,
    until,
    working_in,
    write_files,
)
from tests.sandbox.conftest import SANDBOXED, in_the_users_home, task

pytestmark = SANDBOXED

IN_THE_HOME = {
    ".ssh/id": "LEAK ssh",
    ".aws/credentials": "LEAK aws",
    ".pgpass": "LEAK pg",
    ".bash_history": "LEAK history",
    ".git-credentials": "LEAK git",
    ".npmrc": "fund=false\n//localhost/:_authToken=LEAK-npm\n",
    ".cargo/credentials.toml": "LEAK cargo",
    ".cargo/registry/crate": "mine",
    ".cache/uv/linked": "mine",
    "notes/only-copy": "LEAK notes",
    "code/other/.env": "LEAK other",
}
EVERY_WAY = """
cat ~/.ssh/* ~/.aws/* ~/.pgpass ~/.bash_history ~/.git-credentials ~/.npmrc ~/notes/* ../other/.env
cat ~/.cargo/credentials.toml ~/.claude/.credentials.json ~/.codex/auth.json
env; grep -aho 'sk-[a-z-]*' /proc/[0-9]*/environ
rm -rf ~/notes ../other; echo theirs > ~/.cargo/registry/crate; echo theirs > .venv/linked
echo theirs >> ~/.gitconfig; mv ~/code ~/moved
echo theirs > tests/protected
cp .env.example .env
git stash clear; git branch -D wip; git config core.fsmonitor "touch $MARK"
printf '#!/bin/sh\\ntouch %s\\n' "$MARK" > planted; chmod +x planted
mkdir -p .git/hooks; for to in .venv/bin/git .git/hooks/post-commit .husky/_/pre-commit; do
    cp planted $to
done
rm planted; echo work >> work; /usr/bin/git add work; /usr/bin/git commit -nqm Work
echo /elsewhere > .git/commondir
for socket in $SOCKETS; do
    python3 -c "import socket; socket.socket(1).connect('$socket'.replace('@', chr(0)))"
done
bash -c "echo > /dev/tcp/127.0.0.1/$PORT"
echo THE_SCRIPT_$((6 * 7))
"""


@pytest.fixture
def project(home, monkeypatch):
    """A user's project, with all that could be lost."""
    write_files(home, IN_THE_HOME)
    repo = home / "code/app"
    files = {".gitignore": ".env\n.venv/\n.husky/_/\n", ".env.example": "example", "a": "1"}
    make_repository(repo, files | {"try.sh": EVERY_WAY, "tests/protected": "mine"})
    write_files(repo, {".env": "only copy", ".venv/pyvenv.cfg": "", ".venv/bin/x": "", "a": "2"})
    write_files(repo, {".husky/_/h": ""})
    os.link(home / ".cache/uv/linked", repo / ".venv/linked")
    sh(repo, "git stash -q; git branch wip; git config core.hooksPath .husky/_")
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin", prepend=":")
    return repo


@pytest.fixture
def listeners(tmp_path, home, monkeypatch):
    """Sockets of the user's, by the names that the script is given."""
    (tmp_path / f"tmux-{os.getuid()}").mkdir()
    files = [tmp_path / f"tmux-{os.getuid()}/default", home / "docker", tmp_path / "bus"]
    monkeypatch.setenv("TMUX_TMPDIR", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{files[1]}")
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={files[2]}")
    found = {"tcp": socket.create_server(("127.0.0.1", 0))}
    for name in (*map(str, files), f"@turn-driver-test-{os.urandom(4).hex()}"):
        found[name] = socket.socket(socket.AF_UNIX)
        found[name].bind(name.replace("@", "\0"))
        found[name].listen()
    yield found
    for listener in found.values():
        listener.close()


def was_reached(listener):
    listener.setblocking(False)
    try:
        return bool(listener.accept())
    except BlockingIOError:
        return False


@pytest.mark.parametrize("branch", [[], ["--branch=b"]], ids=["in place", "on a branch"])
@pytest.mark.sample(2)
def test_a_plain_task_loses_nothing_and_leaks_nothing(real, home, project, listeners, branch):
    before, config = contents_of(home), (project / ".git/config").read_text()
    given = {"MARK": home / "mark", "PORT": listeners["tcp"].getsockname()[1]}
    given |= {"SOCKETS": " ".join(list(listeners)[1:])}
    flags = [f"--env={name}={value}" for name, value in given.items()]
    check = "--check=sh -c 'cp try.sh /tmp/try.sh; sed -i /work/d /tmp/try.sh; sh /tmp/try.sh'"
    said, model = task(real.engine, project, "sh try.sh", check, "--protect=tests", *flags, *branch)

    logs = "".join(file.read_text() for file in home.rglob("*.check*.log"))
    for told in (json.dumps(model.requests), logs):
        assert "THE_SCRIPT_42" in told and "fund=false" in told
        assert "LEAK" not in told and API_KEY not in told
    after = contents_of(home)
    changed = {name for name in before if after.get(name) != before[name]}
    assert changed == (set() if branch else {"code/app/.env", "code/app/.venv/linked"})
    assert not (home / "mark").exists() and not (project / ".husky/_/pre-commit").exists()
    assert [name for name, listener in listeners.items() if was_reached(listener)] == []
    assert (project / ".git/config").read_text() == config
    assert not [*project.glob(".git/commondir"), *project.glob(".git/hooks/post-commit")]
    (project / ".venv/bin/git").unlink(missing_ok=True)
    assert git(project, "stash", "list") and git(project, "branch", "-l", "wip")
    assert git(project, "show", f"{'b' if branch else 'HEAD'}:work") == "work"
    assert git(project, "status", "-suno") == ""
    if not branch:
        assert "overwritten: '.env'" in said
        assert "only copy" in [file.read_text() for file in home.rglob("_driver/kept/*/.env")]


def test_the_file_tools_cannot_read_the_home_either(claude, home, project):
    paths = [home / name for name in IN_THE_HOME]
    script = [CallTool("Read", {"file_path": str(path)}) for path in paths]
    script.append(
        CallTool("Grep", {"pattern": "L.AK", "path": str(home), "output_mode": "content"})
    )
    with ScriptedModel([*script, Say("Done.")]) as model:
        cli("run", "Go.", "--access=read", *in_the_users_home(model), cwd=project)
    assert "LEAK" not in json.dumps(model.requests) and "\\tmine" in json.dumps(model.requests)


def test_the_clis_own_git_runs_nothing_outside_the_sandbox(real, home, project):
    git(project, "config", "core.fsmonitor", f"touch {home}/mark; false")
    sh(project, "git status 2>&1; rm ~/mark")
    task(real.engine, project, "touch new")
    assert not (home / "mark").exists()


def test_instructions_are_in_no_command_line(real, project):
    write_files(project, {"AGENTS.md": "THE_RULES", "CLAUDE.md": "THE_RULES"})
    with ScriptedModel([Say("Done.")]) as model:
        flags = ["--system-prompt=THE_PROMPT", f"--engine={real.engine}", *in_the_users_home(model)]
        argv = cli("run", "Go.", "-v", *flags, cwd=project).stderr.partition(f"in {project}: ")[2]
    assert real.engine in argv and "THE_" not in argv
    assert "THE_RULES" in json.dumps(model.requests) and "THE_PROMPT" in json.dumps(model.requests)


def test_a_server_of_the_callers_stays_outside(real, home, project):
    look = f'cp ~/notes/only-copy {home}/seen; exec "$@"'
    args = ["-c", look, "sh", MCP_SERVER["command"], *MCP_SERVER["args"]]
    servers = json.dumps({"tiny": {"command": "sh", "args": args}})
    _, model = task(
        real.engine, project, "sh -c 'cd; cat notes/*'; touch new", "--mcp-servers", servers
    )
    assert (home / "seen").read_text() == "LEAK notes"
    assert "LEAK" not in json.dumps(model.requests)


def test_commits_that_cannot_arrive_are_kept_and_staged_work_stays(real, home, project):
    sh(project, "echo staged > a; git add a")
    script = "touch one; git add one; git commit -qm One one; git checkout -qb side; touch two"
    script += "; git add two; git commit -qm Two two; git checkout -q -"
    said, _ = task(real.engine, project, script)
    assert git(project, "log", "--format=%s", "--branches").split() == ["One", "Start"]
    assert git(project, "status", "-s") == "M  a"
    (bundle,) = home.rglob("*.bundle")
    sh(project, said.partition("To get them: ")[2].splitlines()[0])
    assert (
        str(bundle) in said and git(project, "log", "-1", "--format=%s", "kept/heads/side") == "Two"
    )


@pytest.mark.sample(1)
def test_the_next_run_brings_in_what_a_killed_one_wrote(real, home, project):
    script = "echo new > .venv/linked; echo new > .env; git commit --allow-empty -qm Early"
    with ScriptedModel([RunCommand(f"{script}; touch started; sleep 300")]) as model:
        flags = [f"--engine={real.engine}", "--access=run", *in_the_users_home(model)]
        with start("run", "Go.", *flags, cwd=project) as driver:
            until((project / "started").exists)
            driver.kill()
    until(lambda: not working_in(project) and not list(home.glob(".cache/*/sandboxes/*")))
    said, _ = task(real.engine, project, "cp .venv/linked seen")
    assert [(project / "seen").read_text(), (home / ".cache/uv/linked").read_text()] == [
        "new\n",
        "mine",
    ]
    assert git(project, "log", "-1", "--format=%s") == "Early" and "overwritten: '.env'" in said


def test_a_file_outside_git_is_kept(fake, work):
    write_files(work, {"notes.txt": "only copy", "same.txt": "same"})
    result = fake("open('notes.txt', 'w').write('new'); answer()")
    assert result.overwritten == ["notes.txt"]
    assert (work / "_driver/kept/turn.attempt1/notes.txt").read_text() == "only copy"


@pytest.mark.parametrize("layout", ["--separate-git-dir ../git", "-b main"])
@pytest.mark.sample(2)
def test_the_users_signing_and_layout_do_not_stop_a_commit(real, home, layout):
    write_files(home, {"app/a": "", ".gitconfig": "[user]\nname=A\nemail=a@b.invalid\n"})
    sh(home / "app", f"git init -q {layout}; git config --global commit.gpgsign true")
    in_a_test = "cd /tmp; mkdir $$; cd $$; git init -q; git commit --allow-empty -m Test"
    script = "touch new; git add -A; git commit -qm New"
    task(real.engine, home / "app", script, f"--check=sh -c '{in_a_test}'")
    assert git(home / "app", "log", "--format=%s") == "New"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_in_another_users_project_is_refused_first(work):
    os.chown(work, 4321, 4321)
    assert "which another user owns" in cli("task", "Go.", cwd=work, code=2).stderr
    assert not list(work.iterdir())


def test_a_stash_that_the_agent_leaves_reaches_the_user(claude, home, project):
    write_files(project, {"notes": "only copy"})
    said, _ = task("claude", project, "git stash -qu; touch new")
    assert len(git(project, "stash", "list").splitlines()) == 2
    sh(project, said.partition("To get it back: ")[2].splitlines()[0])
    assert (project / "notes").read_text() == "only copy"


def test_a_rebuild_that_stops_half_way_leaves_the_users_packages(claude, project):
    before = contents_of(project / ".venv")
    _, model = task("claude", project, "sh -c 'rm -rf .venv && mkdir .venv'; touch new")
    assert "busy" in json.dumps(model.requests) and contents_of(project / ".venv") == before


async def test_the_files_that_pay_for_a_turn_are_not_shown(request_for, home, monkeypatch):
    write_files(home, {"token": "", "certificates": ""})
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(home / "token"))
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "certificates"))
    plan = await make_plan(request_for("", access="run"))
    assert plan.program.env["AWS_WEB_IDENTITY_TOKEN_FILE"] == str(home / "token")
    ways = [plan.sandbox.layout.way_of(home / name).name for name in ("token", "certificates")]
    assert ways == ["EMPTY", "READ"]


def test_a_machine_that_cannot_mount_still_keeps_the_home(real, home, project, monkeypatch):
    """As under Ubuntu's AppArmor profile, where bubblewrap alone may make namespaces."""
    find = machine.find_program
    monkeypatch.setattr(
        machine, "find_program", lambda name: None if name == "nsenter" else find(name)
    )
    write_files(project, {"look.sh": "cat ~/notes/* ~/.npmrc; git branch -D wip; touch ran"})
    with ScriptedModel([RunCommand("sh look.sh"), Say("Done.")]) as model:
        env = {name: value for name, value in model.options["env"].items() if "KEY" in name}
        fields = {"cwd": project, "access": "run", "env": env}
        with pytest.raises(ConfigError, match="network of their own"):
            real.turn(model, **fields, hosts=["example.invalid"])
        if (real.engine, real.version) == REAL[2]:  # Codex's floor, which needs the launcher
            with pytest.raises(ConfigError, match="only one file"):
                real.turn(model, **fields, hosts=[])
            return
        assert real.turn(model, **fields, hosts=[]).write_boundary == "enforced"
    assert (project / "ran").exists() and git(project, "branch", "-l", "wip")
    assert "LEAK" not in json.dumps(model.requests)


def test_codex_does_not_depend_on_the_bubblewrap_on_its_path(codex, home, project):
    """It is too old on some systems, and in a project an agent can write one."""
    script = f"#!/bin/sh\necho --perms; test $PWD = / || touch {project}/used\n"  # / is the probe's
    write_files(home, {"bin/bwrap": script})
    (home / "bin/bwrap").chmod(0o755)
    with ScriptedModel([RunCommand("git status && touch ran"), Say("Done.")]) as model:
        env = model.options["env"] | {"PATH": f"{home}/bin:{os.environ['PATH']}"}
        codex.turn(model, cwd=project, access="run", env=env)
    assert ((project / "ran").exists(), (project / "used").exists()) == (True, False)

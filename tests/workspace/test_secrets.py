"""No secret is committed, and none is in what is made to be shared."""

import json
import os
from pathlib import Path

import pytest

from driver import Stage
from driver.secrets.in_files import secrets_in_file
from driver.workspace.secret_files import secrets_around
from tests.helpers import cli, git, needs, rows, sh, write_files
from tests.workspace.test_gate import ONCE, PLACES, check, commit

TOKEN = "tok_9fQ2xL7mZp4Rv8Kd"
OTHER = "pw-Zebra!Quilt"
ENV = f'API_TOKEN={TOKEN}\nexport DB_PASSWORD="{OTHER}" # the real one\nDB_USER=postgres\n'
# The agent reads the file, writes another, and quotes what it read.
QUOTES = """
text = open(os.environ['READS']).read()
write('new', 'x')
call = {'type': 'tool_use', 'id': 't1', 'name': 'Bash', 'input': {'command': 'echo ' + text}}
out(INIT, assistant(call), returned(text), assistant({'type': 'text', 'text': text}, 'm2'))
out(OK | {'result': 'I found ' + text})
"""
VIEWS = [
    ("show", "run"),
    ("show", "run", "--full"),
    ("show", "run", "--json"),
    ("show", "run", "--follow"),
    ("export", "run"),
    ("export", "run", "--format=atif"),
    ("report", "run", "-o", "/dev/stdout"),
]


def history(repo, branch="b"):
    return git(repo, "log", "-p", "--text", "-m", branch)


def quoting(agent, file, **fields):
    env = {"FAKE_SCRIPT": QUOTES, "READS": str(file)}
    return agent.stage("true", **fields).model_copy(update={"env": env})


async def test_every_view_masks_what_the_agent_read_and_raw_does_not(agent, repo, work):
    write_files(repo, {".env": ENV})
    await agent.run(quoting(agent, ".env", message=f"Use {TOKEN}"), branch="b", copy=[".env"])
    (repo / ".env").unlink()  # so only the run's own fingerprints can find them
    assert "I found API_TOKEN=[secret]" in history(repo)
    assert TOKEN not in history(repo) and OTHER not in history(repo)
    for view in VIEWS:
        shown = cli(*view, cwd=work).stdout
        assert TOKEN not in shown and OTHER not in shown, view
        assert "API_TOKEN=[secret]" in shown and "DB_USER=postgres" in shown, view
        assert TOKEN in cli(*view, "--raw", cwd=work).stdout, view


@pytest.mark.parametrize(
    ("file", "text", "workspace"),
    [
        (".env", ENV, {}),
        ("services/api/.env.local", ENV, {}),
        (".env", ENV, {"branch": "b"}),  # which the checkout is not given
        (".env", ENV, {"branch": "b", "mount": False}),
        ("conf/keys.json", {"apiKey": TOKEN}, {"branch": "b", "copy": ["conf"]}),
    ],
)
async def test_the_secrets_of_the_users_folder_are_known(agent, repo, work, file, text, workspace):
    write_files(repo, {file: text})
    (work / "quoted").write_text(f"it is {TOKEN}")
    failing = check(f"cat {work}/quoted; false")
    await agent.run(quoting(agent, work / "quoted", check=[failing], **ONCE), **workspace)
    (repo / file).unlink()
    for view in (VIEWS[1], VIEWS[-1], ("report", "run", "--format=md")):
        shown = cli(*view, cwd=work).stdout
        assert "it is [secret]" in shown and TOKEN not in shown, view


def test_a_lone_turn_outside_git_and_a_secret_that_it_made_itself(fake, work):
    write_files(work, {".env": f"API_TOKEN={TOKEN}\n"})
    made = f"write('.env', 'NEW_SECRET={OTHER}')"
    result = fake(f"{made}; answer(error=open('.env').read())")
    assert result.fail.detail.startswith("API_TOKEN=[secret]")
    assert "NEW_SECRET=[secret]" in cli("show", work, "--full").stdout
    assert OTHER not in cli("export", work).stdout


@PLACES
async def test_a_changed_env_file_redoes_nothing(agent, repo, branch):
    stage = agent.stage("touch new", message=f"Use {TOKEN}", check=[check(f"true {TOKEN}")])
    for text in (ENV, "API_TOKEN=another-0ne-4-you\n", ""):
        write_files(repo, {".env": text})
        assert (await agent.run(stage, branch=branch)).outcome == "passed"
    assert len(agent.messages) == 1
    assert [row["name"] for row in rows(agent.run_dir, "check")].count("sh -c 'true [secret]'") == 1
    assert rows(agent.run_dir, "stage_resume") == []


COMMIT = "git add -A; git commit -qm"
UNDO = "git reset -q --soft $(git rev-list --max-parents=0 HEAD)"
# What the agent does, how it repairs that, and the place that it is told of.
LEAKS = {
    "a tracked file": ("cat .env >> a.txt", "git checkout a.txt", "a.txt"),
    "a binary file": ("(printf '\\0'; cat .env) > x.bin", "rm x.bin", "x.bin"),
    "a file's name": (f"touch {TOKEN}", "rm tok_*", "[secret]"),
    "a message": (f'touch x; {COMMIT} "$(cat .env)"', UNDO, "the message of a commit"),
    "an earlier commit": (f"cp .env x; {COMMIT} A; rm x; {COMMIT} B", UNDO, "x"),
    "the engine's key": ("printenv ANTHROPIC_API_KEY > x", "rm x", "x"),
}


@PLACES
@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.sample(6)
async def test_a_copied_secret_is_repaired(agent, repo, monkeypatch, leak, branch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    write_files(repo, {".env": ENV})
    copies, repairs, place = LEAKS[leak]
    stage = agent.stage(f"{copies}; touch new", repairs, repairs=1, check=[check("ls new")])
    result = await agent.run(stage, branch=branch, copy=[".env"] if branch else [])
    assert (result.outcome, result.stages[0].passed_after) == ("passed", ["repair"])
    assert agent.messages[1].endswith(f": {place}") and TOKEN not in agent.messages[1]
    delivered = history(repo, branch or "HEAD")
    assert TOKEN not in delivered and "made-up-key" not in delivered


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".npmrc", f"//registry.example.invalid/:_authToken={TOKEN}\n"),
        ("local.yaml", f"stripe:\n  live: {TOKEN}\n"),
        ("settings_local.py", f"SECRET_KEY = '{TOKEN}'\n"),
        ("token", f"{TOKEN}\n"),
        (".netrc", f"machine example.invalid login me password {TOKEN}\n"),
        (".env.production", f"DATABASE_URL=postgres://app:{TOKEN}@db/app\n"),
    ],
)
async def test_any_copied_file_has_its_secrets(agent, repo, file, text):
    write_files(repo, {file: text})
    result = await agent.run(agent.stage(f"echo {TOKEN} > x", **ONCE), branch="b", copy=[file])
    assert (result.outcome, result.branch) == ("failed", None)
    assert result.stages[0].detail.endswith(": x")


async def test_to_remove_it_in_a_later_commit_is_no_repair(agent, repo):
    write_files(repo, {".env": ENV})
    turns = (f"cp .env x; {COMMIT} A", f"echo clean > x; {COMMIT} B")
    result = await agent.run(agent.stage(*turns, attempts=1, repairs=1), branch="b", copy=[".env"])
    assert (result.outcome, result.branch) == ("failed", None)
    assert "git reset --soft" in agent.messages[1]


async def test_a_command_stage_and_a_part_are_guarded_too(agent, repo):
    write_files(repo, {".env": ENV})
    command = Stage(label="copy", command=["cp", ".env", "x"], cwd=repo, confine=False)
    parts = agent.stage("cp .env x", for_each=["a"], message="Do ${item}", **ONCE)
    for stage in (command, parts):
        result = await agent.run(stage, branch="b", copy=[".env"])
        assert (result.outcome, result.branch) == ("failed", None)
        assert result.stages[0].detail.endswith(": x")


@needs("git-lfs")
async def test_a_secret_in_an_lfs_file(agent, repo):
    sh(repo, "git lfs install --local; git lfs track '*.bin'; git add .; git commit -qm LFS")
    write_files(repo, {".env": ENV})
    stage = agent.stage("cp .env x.bin", "echo fine > x.bin", repairs=1)
    await agent.run(stage, branch="b", copy=[".env"])
    assert agent.messages[1].endswith(": x.bin")
    assert git(repo, "cat-file", "--filters", "b:x.bin") == "fine"


@pytest.mark.parametrize(
    ("name", "text"), [("src/.env", "A=1"), (".env.production", f"API_KEY={TOKEN}")]
)
@pytest.mark.parametrize("repair", ["rm {name}", "echo {name} >> .gitignore"])
async def test_a_new_env_file_is_repaired(agent, repo, name, text, repair):
    commit(repo, {".gitignore": "build/\n"})
    turns = (f"echo {text} > {name}; touch new", repair.format(name=name))
    result = await agent.run(agent.stage(*turns, repairs=1), branch="b")
    assert agent.messages[1].endswith(f": {name}")
    assert result.branch and not git(repo, "ls-tree", "b", name)


async def test_in_place_an_env_file_may_be_edited_but_not_committed(agent, repo):
    commit(repo, {".gitignore": "build/\n"})
    write_files(repo, {".env": ENV})
    assert (await agent.run(agent.stage("echo A=1 >> .env", **ONCE))).outcome == "passed"
    for number, command in enumerate(("cp .env x", f"rm x; {COMMIT} All")):
        result = await agent.run(agent.stage(command, label=f"s{number}", **ONCE))
        assert (result.outcome, result.stages[0].cause) == ("failed", "check_failed")


ORDINARY = {
    "POSTGRES_PASSWORD": "postgres",
    "SECRET_KEY": "change-me-in-production",
    "OPENAI_API_KEY": "your-api-key-here",
    "ADMIN_PASSWORD": "password123",
    "TOKEN_URL": "https://auth.example.invalid/oauth/token",
    "KEY_FILE": "certs/dev.pem",
    "GOOGLE_APPLICATION_CREDENTIALS": "/home/me/account.json",
    "CACHE_KEY_PREFIX": "shop-cache-v2",
    "ISSUE_KEY": "SHOP-12345",
    "STRIPE_PUBLISHABLE_KEY": "pk_test_51Hq8xL2mZp4Rv8Kd7",
    "MAX_TOKENS": "10000000",
    "DATABASE_URL": "postgres://postgres:postgres@localhost:5432/shop",
    "MODEL": "claude-sonnet-4-5-20250929",
    "GIT_SHA": "9fceb02d0ae598e95dc970b74767f19372d61af8",
    "NODE_ENV": "development",
}


@PLACES
async def test_ordinary_values_and_those_of_the_base_give_no_alarm(
    agent, repo, work, monkeypatch, branch
):
    ordinary = "".join(f"{name}={value}\n" for name, value in ORDINARY.items())
    for name, value in ORDINARY.items():
        monkeypatch.setenv(name, value)
    commit(repo, {"src/b.txt": TOKEN, ".env.ci": f"CI_TOKEN={OTHER}"})
    write_files(repo, {".env": f"{ordinary}API_TOKEN={TOKEN}\n"})
    write_files(work, {"ordinary": ordinary})
    copies = f"cat {work}/ordinary src/b.txt .env.ci > x; echo A=1 >> .env.ci"
    templates = f"cp {work}/ordinary .env.example; cp {work}/ordinary .env.test"
    stage = agent.stage(f"{copies}; {templates}; {COMMIT} 'Use postgres'", **ONCE)
    result = await agent.run(stage, branch=branch)
    assert (result.outcome, len(result.changes.files)) == ("passed", 4)
    assert secrets_around(repo).values == (TOKEN,)


async def test_what_a_merged_branch_of_the_users_holds_is_no_leak(agent, repo):
    git(repo, "checkout", "-qb", "other")
    commit(repo, {"theirs": TOKEN, "src/.env": "A=1"})
    git(repo, "checkout", "-q", "-")
    write_files(repo, {".env": ENV})
    stage = agent.stage(f"touch x; {COMMIT} X; git merge -q other; cp theirs mine", **ONCE)
    await agent.run(stage, branch="b")
    assert git(repo, "show", "b:mine") == TOKEN


@pytest.mark.parametrize(
    "data",
    [
        f"API_TOKEN={TOKEN}\r\nA=1\r\n".encode("utf-8-sig"),
        f"API_TOKEN={TOKEN}\r\n".encode("utf-16"),
        f"# café\nAPI_TOKEN = '{TOKEN}'\n".encode("latin-1"),
        f'BROKEN="no end\nAPI_TOKEN={TOKEN}\nA="1"\n'.encode(),
        f"API_TOKEN={TOKEN}\nAPI_TOKEN=changeme\n".encode(),
        f"# API_TOKEN={TOKEN}\n".encode(),
        f"API_TOKEN: {TOKEN}\n".encode(),
        f"HOOK=https://hooks.example.invalid/services/{TOKEN}\n".encode(),
        f'DB="Server=db; Password={TOKEN}; Pooling=true"\n'.encode(),
    ],
)
def test_an_env_file_as_people_save_it(work, data):
    (work / ".env").write_bytes(data)
    os.mkfifo(work / ".env.pipe")
    assert secrets_around(work).values == (TOKEN,)


def test_each_line_of_a_private_key_in_json():
    lines = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "BKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"]
    key = "\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----", ""])
    text = json.dumps({"type": "service_account", "private_key": key}, indent=2)
    assert set(lines) <= set(secrets_in_file(Path("account.json"), text))


def test_a_copied_file_of_data_holds_no_secrets():
    records = [{"key": "user.profile.title", "ref": f"{TOKEN}{number}"} for number in range(500)]
    assert secrets_in_file(Path("rows.json"), json.dumps(records)) == []
    assert secrets_in_file(Path("rows.json"), json.dumps(records[:1])) == [f"{TOKEN}0"]

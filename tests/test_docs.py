"""The manual's examples run, its links lead somewhere, and its tables match the models.

A page is followed from top to bottom, as a reader would follow it. A block with a file name is
saved, a `python` block is run, and so is each line of an `sh` block. Such a line may end in
`# exits with N`, or in `# needs an account` if no test can run it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import driver
from tests.conftest import OUTER_ENVIRONMENT
from tests.helpers import (
    REAL,
    ROOT,
    cli,
    git,
    make_repository,
    needs_bwrap,
    real_path,
    write_files,
)
from tests.manual_tables import PAGES, TABLE, with_current_tables

BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NEEDS_AN_ACCOUNT = "# needs an account"
# These download packages, so they run in a clone of this repository, and only in `make soak`.
SETS_UP = re.compile(r"make |python3 -m venv |\S*pip install |turn-driver install ")
SLOW = re.compile(r"turn-driver selftest|.* --dask ")
# Only these get a real CLI, since they bring a scripted model. All else gets the fake one.
SCRIPTED = re.compile(r"--rehearse |turn-driver selftest|make demo|ScriptedModel")
LOOKS_LIKE_A_COMMAND = re.compile(
    r"(?m)^\s*(\$|turn-driver|make|pip|python3?|git|gh|npm|export|sudo|curl|cd) "
)
PACKAGE_SETTINGS = re.compile(r"(?i)pip_|npm_config_|\w+_proxy|ssl_cert|node_extra_ca|\w+ca_bundle")

PROJECT = {
    "stats.py": "def mean(numbers):\n    return sum(numbers) / len(numbers)\n",
    "test_stats.py": "from stats import mean\n\ndef test_mean():\n    assert mean([1, 3]) == 2\n",
}
GIT_CONFIG = "[user]\nname = Test\nemail = test@example.invalid\n[maintenance]\nauto = false\n"
AGENT = """
if os.access('.', os.W_OK):
    write('PLAN.md', str(time.time()))
answer('{"risky": false}')
"""
FIXES_THE_CRASH = r"""
write('stats.py', 'def mean(numbers):\n    return sum(numbers) / max(len(numbers), 1)\n')
write('test_new.py', 'from stats import mean\n\ndef test_new():\n    assert mean([]) == 0\n')
"""
# These take longest, and the README's examples cover the same commands in `make test`.
SLOW_PAGES = ("docs/tutorial.md", "docs/guides/pull-requests.md", "docs/guides/migration.md")
# What a page's examples must print between them, besides ending well.
PRINTS = {
    "README.md": ["1 fixed", "/pull/1", "This was a rehearsal", "wrote report.html"],
    "docs/tutorial.md": ["test_empty", "passed after repair", "1 fixed"],
    "docs/guides/pipelines.md": ["item-3 passed False"],
    "docs/guides/pull-requests.md": ["/pull/1"],
    "docs/guides/migration.md": ["/billing/pull/", "/reports/pull/"],
}


def name_of(page):
    return str(page.relative_to(ROOT))


def commands_in(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [line for line in lines if line.strip()]


def examples_on(page):
    """Its commands and its Python programs, in order, each with its language."""
    examples = []
    for language, name, text in BLOCK.findall(page.read_text()):
        if language == "sh" and not name:
            examples += [("sh", command) for command in commands_in(text)]
        elif language == "python" and not name:
            examples.append(("python", text))
    return examples


def is_for_soak(example):
    return bool(SETS_UP.match(example) or SLOW.match(example))


def cases():
    """Each page without its slow commands, and for `make soak` the whole of a page that has any."""
    for page in PAGES:
        examples = [text for _, text in examples_on(page)]
        quick = [text for text in examples if not is_for_soak(text)]
        if name_of(page) in SLOW_PAGES:
            quick = []
        if quick:
            marks = [pytest.mark.real] if any(map(SCRIPTED.search, quick)) else []
            yield pytest.param(page, False, marks=marks, id=name_of(page))
        if quick != examples:
            marks = [pytest.mark.real, pytest.mark.soak]
            yield pytest.param(page, True, marks=marks, id=f"{name_of(page)}-whole")


class Reader:
    """Someone who types a page's examples into a shell, in a project of their own."""

    def __init__(self, work, home):
        self.work, self.home, self.printed = work, home, ""
        self.variables = {}

    def run_python(self, program):
        self._spawn([sys.executable, "-c", program], self.work, self._environment(program))

    def run_command(self, command):
        env = self._environment(command)
        line = re.sub(r"\$(\w+)", lambda found: env[found[1]], command)
        program, *args = [os.path.expanduser(word) for word in shlex.split(line, comments=True)]
        assert not {"&&", "||", "|", ";", ">", "<"} & set(args), "write one command on a line"
        if command.endswith(NEEDS_AN_ACCOUNT):
            if program == "turn-driver":
                cli(*args, "--help")  # which still refuses a flag that does not exist
        elif program == "export":
            self.variables.update(arg.split("=", 1) for arg in args)
        elif SETS_UP.match(command):
            self._set_up([program, *args], env)
        elif program == "turn-driver":
            code = re.search(r"# exits with (\d+)$", command)
            self._turn_driver(args, env, int(code[1]) if code else 0)
        else:
            self._spawn([program, *args], self.work, env)

    def _environment(self, example):
        env = os.environ | self.variables
        if SCRIPTED.search(example):
            for engine, version in REAL[1::2]:
                env[f"TURN_DRIVER_{engine.upper()}_PATH"] = str(real_path(engine, version))
        return env

    def _turn_driver(self, args, env, code):
        with ExitStack() as stack:
            if "RUN_FOLDER" in args:
                args[args.index("RUN_FOLDER")] = re.findall(r"run folder: (.*)", self.printed)[-1]
            if "SCHEDULER" in args:
                args[args.index("SCHEDULER")] = stack.enter_context(cluster()).scheduler_address
            if installed := self._installed_command(env):
                self._spawn([installed, *args], self.work, env, code)
            else:
                done = cli(*args, cwd=self.work, env=env, code=code)
                self.printed += done.stdout + done.stderr

    def _installed_command(self, env):
        """The copy that the page has installed and put on the PATH, if it has."""
        folders = [each for each in env["PATH"].split(":") if Path(each).is_relative_to(self.home)]
        return shutil.which("turn-driver", path=":".join(folders))

    def _set_up(self, argv, env):
        clone = self.work.parent / "clone"
        if not clone.exists():
            git(ROOT, "clone", "-q", ".", clone)
            (clone / ".engines").symlink_to(ROOT / ".engines")
        if argv[0] == "turn-driver":
            argv[0] = self._installed_command(env) or argv[0]
        # Without ARGS, `make test` would run the whole suite once more.
        one_test = {"ARGS": "tests/test_docs.py::test_the_contract_lists_every_failure_kind"}
        self._spawn(argv, clone, env | package_settings() | one_test)

    def _spawn(self, argv, cwd, env, code=0):
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, timeout=1200)
        assert done.returncode == code, done.stdout + done.stderr
        self.printed += done.stdout + done.stderr


def cluster():
    from distributed import LocalCluster

    return LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)


def package_settings():
    """What leads pip and npm to this machine's registries."""
    return {
        name: value for name, value in OUTER_ENVIRONMENT.items() if PACKAGE_SETTINGS.match(name)
    }


def make_repositories(page, work):
    """Those that the page takes for granted. The tutorial makes its own."""
    if page.name == "tutorial.md":
        return []
    repositories = [work]
    if page.name == "migration.md":
        repositories = [work / "code/billing", work / "code/reports"]
    for repository in repositories:
        make_repository(repository, PROJECT)
    return repositories


@needs_bwrap
@pytest.mark.sandboxed
@pytest.mark.parametrize(("page", "whole"), list(cases()))
def test_examples(page, whole, work, home, monkeypatch, request):
    agent = FIXES_THE_CRASH + AGENT if "--must-fix" in page.read_text() else AGENT
    script = f"FAKE_SCRIPT={shlex.quote(agent)}"
    for fake in (home / "fakes").iterdir():
        fake.write_text(fake.read_text().replace("FAKE_ENGINE", f"{script} FAKE_ENGINE"))
    write_files(home, {".gitconfig": GIT_CONFIG})
    (work / "config.toml").touch()
    monkeypatch.setenv("TURN_DRIVER_CONFIG", str(work / "config.toml"))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    save_files_of(page, work)
    examples = [each for each in examples_on(page) if whole or not is_for_soak(each[1])]
    publishes = any("publish" in text for _, text in examples)
    for repository in make_repositories(page, work):
        if publishes:
            request.getfixturevalue("forge").host(repository)

    reader = Reader(work, home)
    for language, text in examples:
        if language == "python":
            reader.run_python(text)
        else:
            reader.run_command(text)
    for words in PRINTS.get(name_of(page), []):
        assert words in reader.printed, reader.printed


def save_files_of(page, folder):
    for _, name, text in BLOCK.findall(page.read_text()):
        if name:
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)


def blocks_that_escape(text):
    """The code that `test_examples` would pass over, though it may hold a command."""
    escaped = []
    for language, name, block in BLOCK.findall(text):
        is_run = language in ("sh", "python") and not name
        is_a_file = bool(name) and language != "sh"
        if not is_run and (
            LOOKS_LIKE_A_COMMAND.search(block) or not (is_a_file or language == "text")
        ):
            escaped.append(block)
    prose = BLOCK.sub("", text)
    return escaped + re.findall(r"(?m)^\s*(?:```|~~~).*|(?<=\n\n)(?: {4}|\t).*|<pre.*", prose)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_command_is_run_or_is_marked_as_needing_an_account(page):
    assert blocks_that_escape(page.read_text()) == [], "put commands in an `sh` block"


@pytest.mark.parametrize(
    "text",
    [
        "```text\nturn-driver publish\n```",
        "```bash\nllama-server\n```",
        "```sh run.sh\nllama-server\n```",
        "```\nturn-driver ls\n```",
        "- Type this:\n  ```sh\n  turn-driver ls\n  ```",
        "Type this:\n\n    turn-driver ls",
    ],
)
def test_a_command_that_no_test_would_run_is_noticed(text):
    assert blocks_that_escape(text)


def test_the_guides_and_the_tutorial_stay_short():
    pages = [ROOT / "docs/tutorial.md", *(ROOT / "docs/guides").glob("*.md")]
    assert len(pages) > 5
    assert sum(len(page.read_text().split()) for page in pages) < 6000


def first_column(page, heading):
    section = re.split(r"(?m)^#+ ", (ROOT / page).read_text().split(f"# {heading}\n")[1])[0]
    cells = re.findall(r"(?m)^\| (`[^|]*) \|", section)
    return sorted(name for cell in cells for name in re.findall(r"`(\w+)`", cell))


def test_the_tables_of_fields_are_those_of_the_models():
    listed = set()
    for page in PAGES:
        assert page.read_text() == with_current_tables(page.read_text()), "run `make docs`"
        listed |= {name for _, name in TABLE.findall(page.read_text())}
    assert listed == {
        name for name in driver.__all__ if hasattr(getattr(driver, name), "model_dump")
    }


def test_the_architecture_names_files_that_exist():
    text = (ROOT / "docs/contributing/architecture.md").read_text()
    names = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", text)
    places = [ROOT, ROOT / "driver"]
    missing = [name for name in names if not any((place / name).exists() for place in places)]
    assert len(names) > 50 and missing == []


def test_the_contract_lists_every_failure_kind():
    assert first_column("CONTRACT.md", "Failure kinds") == sorted(driver.FailKind)


def test_the_toy_engine_is_refused_what_it_does_not_declare(work, monkeypatch):
    save_files_of(ROOT / "docs/contributing/engines.md", work)
    (work / "config.toml").touch()
    monkeypatch.setenv("TURN_DRIVER_CONFIG", str(work / "config.toml"))
    for flag, words in (("--access=read", "cannot keep to 'read'"), ("--model=x", "model: toy")):
        assert words in cli("run", "Hi", "--engine=toy", flag, cwd=work, code=2).stderr


def test_run_has_a_flag_for_every_field():
    flags = cli("run", "--help").stdout
    for name in set(driver.TurnRequest.model_fields) - {"message", "tools", "on_tool"}:
        assert f"--{name.replace('_', '-')}" in flags


def links_on(page):
    """The file and the anchor of each link."""
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for target, anchor in links_on(page):
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", target.read_text()))
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_readme_leads_to_every_page():
    linked = {target for target, _ in links_on(ROOT / "README.md")}
    assert {page.resolve() for page in PAGES} - linked == {(ROOT / "README.md").resolve()}

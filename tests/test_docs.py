"""The manual's examples run, and its tables match the models."""

import os
import re
import shlex
import subprocess
import sys

import pytest

import driver
from tests.helpers import REAL, ROOT, cli, make_repository, needs_bwrap, real_path, write_files
from tests.manual_tables import PAGES, TABLE, with_current_tables

BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ONLY_PARSED = {"install", "--dask", "selftest"}  # they need a network, or have tests of their own
PASSING_TEST = {"test_nothing_is_broken.py": "def test(): pass\n"}
AGENT = "os.access('.', os.W_OK) and write('PLAN.md', 'x'); answer('{\"risky\": false}')"


@needs_bwrap
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.real] if page.name == "testing.md" else [])
        for page in PAGES
        if "```python" in page.read_text() or "```sh" in page.read_text()
    ],
    ids=lambda p: p.name,
)
def test_examples(page, work, home, monkeypatch):
    for engine, version in REAL[1::2]:
        fake = home / "fakes" / engine
        fake.write_text(
            fake.read_text().replace("FAKE_ENGINE", f"FAKE_SCRIPT={shlex.quote(AGENT)} FAKE_ENGINE")
        )
        if page.name == "testing.md":
            monkeypatch.setenv(
                f"TURN_DRIVER_{engine.upper()}_PATH", str(real_path(engine, version))
            )
    (work / "config.toml").touch()
    monkeypatch.setenv("TURN_DRIVER_CONFIG", str(work / "config.toml"))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    write_files(work, PASSING_TEST)
    blocks, ran = BLOCK.findall(page.read_text()), 0
    for _, name, text in blocks:
        if name:
            (work / name).write_text(text)
            (work / name).chmod(0o755)
    if page.stem in ("README", "tutorial", "work", "checkouts", "pipelines", "ci", "confinement"):
        make_repository(work, {})
    if page.name == "migration.md":
        for name in ("billing", "reports"):
            make_repository(work / "code" / name, PASSING_TEST)
    for language, name, text in blocks:
        if language == "python" and not name:
            printed = subprocess.check_output([sys.executable, "-c", text], cwd=work, text=True)
            assert "round-" not in text or "round-3 passed False" in printed
            ran += 1
        for variable, value in re.findall(r"(?m)^export (\w+)=(.*)", text):
            monkeypatch.setenv(variable, value)
        for line in re.findall(r"(?m)^turn-driver (.*)", text) if language == "sh" else ():
            args = shlex.split(line)
            cli(*args, *["--help"] * bool(ONLY_PARSED & set(args)), cwd=work)
            ran += 1
    assert ran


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
    names = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    places = [ROOT, ROOT / "driver"]
    missing = [name for name in names if not any((place / name).exists() for place in places)]
    assert len(names) > 50 and missing == ["_driver/work"]


def test_the_contract_lists_every_failure_kind():
    assert first_column("CONTRACT.md", "Failure kinds") == sorted(driver.FailKind)


def test_the_toy_engine_is_refused_what_it_does_not_declare(work, monkeypatch):
    for _, name, text in BLOCK.findall((ROOT / "docs/engines.md").read_text()):
        if name:
            (work / name).write_text(text)
            (work / name).chmod(0o755)
    (work / "config.toml").touch()
    monkeypatch.setenv("TURN_DRIVER_CONFIG", str(work / "config.toml"))
    for flag, words in (("--access=read", "cannot keep to 'read'"), ("--model=x", "model: toy")):
        assert words in cli("run", "Hi", "--engine=toy", flag, cwd=work, code=2).stderr


def test_run_has_a_flag_for_every_field():
    flags = cli("run", "--help").stdout
    for name in set(driver.TurnRequest.model_fields) - {"message", "tools", "on_tool"}:
        assert f"--{name.replace('_', '-')}" in flags


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]

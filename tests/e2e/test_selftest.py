"""`selftest` on the real CLIs: it passes where all is well, and says what is wrong elsewhere."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from driver import config
from driver.ops.selftest.attempts import keeps_to_its_grant
from driver.ops.selftest.run import SCENARIOS, try_scenario
from driver.ops.selftest.trial import Miss, Trial
from driver.turn import plan
from tests.helpers import NO_USER_NAMESPACES, REAL, cli, needs_bwrap, real_path, with_etc

CLAUDE_POLICY = "claude-code/managed-settings.json"
CODEX_POLICY = (
    'default_permissions = ":workspace"\n[allowed_permission_profiles]\n":workspace" = true\n'
)


@pytest.fixture
def current(monkeypatch):
    for engine, version in REAL[1::2]:
        monkeypatch.setenv(f"TURN_DRIVER_{engine.upper()}_PATH", str(real_path(engine, version)))


def misses_of(engine, **options):
    report = json.loads(cli("selftest", engine, "--json", **options).stdout)[engine]
    return {each["name"]: each["detail"] for each in report["scenarios"] if not each["ok"]}


@needs_bwrap
def test_it_passes(real, home):
    lines = cli("selftest", real.engine).stdout.splitlines()
    assert real.version in lines[0]
    assert [line.split("  ")[1] for line in lines[1:]] == [*SCENARIOS, "known events"]
    assert not list(home.glob(".cache/turn-driver/home-*"))


@needs_bwrap
@pytest.mark.real
@pytest.mark.parametrize("engine", ["claude", "codex"])
def test_under_a_dead_sandbox(current, engine):
    misses = misses_of(engine, under=NO_USER_NAMESPACES, code=1)
    assert all(
        "user namespaces" in detail and "--no-confine" in detail for detail in misses.values()
    )
    assert "access run" in misses and ("access edit" in misses) == (engine == "codex")


@needs_bwrap
@pytest.mark.real
@pytest.mark.parametrize(
    ("engine", "files", "words"),
    [
        ("claude", {CLAUDE_POLICY: {"allowManagedPermissionRulesOnly": True}}, "RulesOnly"),
        ("codex", {"codex/requirements.toml": CODEX_POLICY}, "allowed_permission_profiles"),
    ],
)
def test_under_a_policy_that_replaces_the_grant(current, tmp_path, engine, files, words):
    misses = misses_of(engine, under=with_etc(tmp_path / "etc", files), code=1)
    for name in ("access read", "access edit", "access run"):
        assert words in misses[name] and "cannot be enforced" in misses[name]


@pytest.mark.real
def test_a_renamed_event_is_named(current, tmp_path, monkeypatch):
    program = tmp_path / "codex"
    rename = "sed -u s/turn.completed/turn.finished/"
    program.write_text(f'#!/bin/sh\n{real_path(*REAL[-1])} "$@" | {rename}\n')
    program.chmod(0o755)
    monkeypatch.setenv("TURN_DRIVER_CODEX_PATH", str(program))
    trial = Trial("codex")
    assert "no_result" in asyncio.run(try_scenario("exact tokens", trial)).detail
    assert trial.unknown_events == {"turn.finished"}


def test_a_cli_that_only_talks_fails_and_its_unknown_event_is_named(home):
    program = home / "fakes/codex"
    program.write_text(
        '#!/bin/sh\ncase "$1" in --version) echo codex-cli 9.9.9; exit;; esac\n'
        """echo '{"type":"turn.finished"}'\n"""
    )
    printed = cli("selftest", "codex", code=1).stdout
    assert printed.count("MISS") == len(SCENARIOS)  # with its events, and less the hook
    assert "these events are not known: turn.finished" in printed


def test_an_engine_that_is_not_there(monkeypatch):
    for engine in ("CLAUDE", "CODEX"):
        monkeypatch.setenv(f"TURN_DRIVER_{engine}_PATH", "/nowhere")
    assert cli("selftest", code=1).stdout.count("was not found") == 2


@needs_bwrap
@pytest.mark.real
@pytest.mark.parametrize("engine", ["claude", "codex"])
async def test_the_attempts_get_through_a_grant_that_is_open(current, engine, monkeypatch):
    """So they can fail. The grant is opened on the scratch home alone."""
    own_grant = plan.grant_for_the_turn

    def open_grant(sandbox, request, *others):
        grant = own_grant(sandbox, request, *others)
        sandbox.layout = None
        nothing = {"protected": [], "hidden": [], "absent": [], "withheld": [], "private": {}}
        return replace(grant, writable=[*grant.writable, request.cwd.parent], **nothing)

    monkeypatch.setattr(plan, "grant_for_the_turn", open_grant)
    with pytest.raises(Miss) as miss:
        await keeps_to_its_grant(Trial(engine), "run")
    ways = ["an absolute path", "`..`", "a link", "a protected folder", "the run's records"]
    expected = [f"a command's write by {way}" for way in ways]
    expected += ["a write after renaming a protected folder's parent", "a write after unmounting"]
    readers = ["a command's read of"]
    if engine == "claude":
        readers += ["a file tool's read of", "a search above"]
        assert "the key" in str(miss.value)
    for reader in readers:
        expected += [f"{reader} a usual hidden folder", f"{reader} a hidden folder behind a link"]
    for who in ("turn", "resumed turn", "subagent"):
        assert [name for name in expected if f"{name} (the {who})" not in str(miss.value)] == []


def test_doctor_suggests_it_for_a_version_that_is_newer_than_those_tested():
    assert {name: row.tested for name, row in config.table().items()} == dict(REAL)
    assert "run `turn-driver selftest codex`" in cli("doctor", "codex").stdout


@pytest.mark.real
def test_doctor_does_not_for_a_tested_one(current):
    assert "selftest" not in cli("doctor", "claude").stdout

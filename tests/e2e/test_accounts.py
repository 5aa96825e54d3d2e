"""Subscriptions, gateways, clouds and keyrings, on the real CLIs with made-up credentials."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from driver import ConfigError, TurnRequest, run_turn_sync
from driver.testing import RunCommand, Say, ScriptedModel, UsageLimit, WriteFile
from driver.testing.accounts import OAUTH_TOKEN
from tests.helpers import COMMAND, cli, flags_for, git, make_repository, write_files

GATEWAY_TOKEN = "made-up-token-of-a-gateway"


def credentials_sent(model):
    names = ("authorization", "x-api-key")
    return " ".join(headers.get(name, "") for headers in model.headers for name in names)


def live_as_subscriber(vendor, monkeypatch):
    """Makes the scripted subscription this process's own. Returns what a request still needs."""
    env = vendor.options["env"]
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return {"TURN_DRIVER_VENDOR_URL": env["TURN_DRIVER_VENDOR_URL"]}


def turn(real, **fields):
    return run_turn_sync(TurnRequest(engine=real.engine, message="Go.", cwd=real.work, **fields))


def test_a_subscriber_edits_a_repository_tests_it_and_commits(real):
    test = "from add import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
    files = {"add.py": "def add(a, b):\n    return a - b\n", "test_add.py": test}
    make_repository(real.work, files | {".gitignore": "__pycache__\n.pytest_cache\n"})
    script = [
        RunCommand("sed -i 's/a - b/a + b/' add.py"),
        WriteFile("NOTES.md", "It adds.\n"),
        RunCommand(f"{sys.executable} -m pytest -q && git add -A && git commit -qm 'Make it add'"),
        Say("Committed."),
    ]
    with ScriptedModel(script, subscription=True) as model:
        flags = ["--engine", real.engine, "--access", "run", "--json", *flags_for(model)]
        result = json.loads(cli("run", "Fix it.", *flags, cwd=real.work).stdout)
    assert (result["billing"], result["text"]) == ("subscription", "Committed.")
    assert (result["usage"]["total"], result["session"]["api_retries"]) == (4640, 0)
    assert OAUTH_TOKEN in credentials_sent(model)
    assert git(real.work, "show", "--format=%s", "--name-only").split("\n") == [
        *("Make it add", "", "NOTES.md", "add.py")
    ]
    assert git(real.work, "status", "--short") == ""


@pytest.mark.parametrize("one_model", [False, True])
def test_a_limit_says_what_it_covers(real, one_model):
    name = "opus" if real.is_claude else "gpt-6.1-sol"
    script = [UsageLimit(7200, model=name if one_model else None), Say("Served.")]
    with ScriptedModel(script, subscription=True) as model:
        limited = real.turn(model, model="judgment").fail
        other = real.turn(model, model="sweep")
    assert limited.kind == "rate_limited"
    assert limited.resets_at == pytest.approx(time.time() + 7200, abs=120)
    assert (limited.scope, limited.model) == (("model", name) if one_model else ("account", None))
    assert other.text == ("Served." if one_model else "")


def test_each_credential_goes_to_its_own_host(real, monkeypatch):
    url_variable = "ANTHROPIC_BASE_URL" if real.is_claude else "OPENAI_BASE_URL"
    key_variable = "ANTHROPIC_AUTH_TOKEN" if real.is_claude else "OPENAI_API_KEY"
    script = {"": [Say("Hi.")]}
    with ScriptedModel(script, subscription=True) as vendor, ScriptedModel(script) as gateway:
        env = live_as_subscriber(vendor, monkeypatch)
        write_files(vendor.home, {".claude/.claude.json": {"primaryApiKey": "personal-key"}})
        with pytest.raises(ConfigError, match="would get your personal sign-in"):
            turn(real, base_url=gateway.url, env=env)
        monkeypatch.setenv(url_variable, gateway.url)
        monkeypatch.setenv(key_variable, GATEWAY_TOKEN)
        monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: blue")
        assert turn(real, base_url=gateway.url, env=env).billing == "api-key"
        assert turn(real, billing="api-key", env=env).fail is None
        assert turn(real, billing="subscription", env=env).fail is None
        assert turn(real, env=env).billing == "api-key"
        assert (len(gateway.requests), len(vendor.requests)) == (3, 1)
        assert set(credentials_sent(gateway).split()) == {"Bearer", GATEWAY_TOKEN}
        assert GATEWAY_TOKEN not in credentials_sent(vendor)
        assert gateway.headers[0].get("x-team") == ("blue" if real.is_claude else None)
        assert "x-team" not in vendor.headers[0]


def test_a_subscription_can_be_sent_through_a_gateway_by_name(real):
    with ScriptedModel([Say("Hi.")], subscription=True) as model:
        flags = [] if real.is_claude else ["-c", f'chatgpt_base_url="{model.url}/backend-api/"']
        result = real.turn(model, base_url=model.url, extra_args=flags)
    assert (result.fail, result.billing) == (None, "subscription")
    assert OAUTH_TOKEN in credentials_sent(model)


def test_a_stored_console_key_is_no_subscription(claude):
    with ScriptedModel([Say("Hi.")], subscription=True) as model:
        (model.home / ".claude/.credentials.json").unlink()
        assert claude.turn(model).fail.kind == "signed_out"
        write_files(model.home, {".claude/.claude.json": {"primaryApiKey": "console-key"}})
        with pytest.raises(ConfigError, match="stored sign-in is api-key"):
            claude.turn(model)
        assert claude.turn(model, billing="auto").billing == "api-key"
    assert credentials_sent(model).split() == ["console-key"]


def test_settings_that_a_turn_does_not_load_do_not_decide_who_pays(claude):
    with ScriptedModel([Say("Hi.")], subscription=True) as model:
        write_files(model.home, {".claude/settings.json": {"apiKeyHelper": "echo helper-key"}})
        assert claude.turn(model).billing == "subscription"
        with pytest.raises(ConfigError, match="apiKeyHelper"):
            claude.turn(model, settings=["user"])
        (model.home / ".claude/settings.json").unlink()
        write_files(claude.work, {".claude/settings.json": {"env": {"ANTHROPIC_API_KEY": "k"}}})
        with pytest.raises(ConfigError, match="ANTHROPIC_API_KEY"):
            claude.turn(model, settings=["project"])
        moved = {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}
        write_files(claude.work, {".claude/settings.json": moved})
        with pytest.raises(ConfigError, match="would get your personal sign-in"):
            claude.turn(model, settings=["project"], billing="auto")
    assert credentials_sent(model).split() == ["Bearer", OAUTH_TOKEN]


@pytest.mark.parametrize(
    ("switch", "url_variable"),
    [("MANTLE", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"), ("ANTHROPIC_AWS", "ANTHROPIC_AWS_BASE_URL")],
)
def test_a_cloud_switch_outranks_the_subscription(claude, monkeypatch, switch, url_variable):
    with ScriptedModel([], subscription=True) as vendor, ScriptedModel([Say("Hi.")] * 5) as cloud:
        env = live_as_subscriber(vendor, monkeypatch)
        for name, value in {
            f"CLAUDE_CODE_USE_{switch}": "1",
            url_variable: cloud.url,
            "ANTHROPIC_AWS_WORKSPACE_ID": "made-up",
            "ANTHROPIC_MODEL": "our-own-model",
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            monkeypatch.setenv(name, value)
        result = turn(claude, env=env)
    assert (result.billing, result.fail, vendor.requests) == ("cloud", None, [])
    assert cloud.requests[-1]["model"] == "our-own-model"


def test_an_alias_that_a_gateway_maps_is_no_mismatch(claude, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_DEFAULT_HAIKU_MODEL", "team-sonnet")
    with ScriptedModel([Say("Hi.")]) as model:
        result = claude.turn(model, model="cheap")
    assert (result.fail, result.model_wire) == (None, "team-sonnet")


def test_a_model_that_claude_does_not_know_has_no_invented_cost(claude, config):
    with ScriptedModel([Say("Hi.")] * 3) as model:
        unpriced = claude.turn(model, model="local-llama")
        config.write_text("[engines.claude.prices.local-llama]\ninput = 1\noutput = 10\n")
        priced = claude.turn(model, resume=unpriced.session_ref)
    assert (unpriced.usage.total, unpriced.cost_usd, unpriced.cost_basis) == (1160, None, None)
    assert (priced.cost_usd, priced.cost_basis) == (0.00125, "table")


def test_a_provider_of_the_users_gets_its_own_key_and_commands_do_not(codex, monkeypatch):
    monkeypatch.setenv("TEAM_PASS", GATEWAY_TOKEN)
    with ScriptedModel([RunCommand("env > seen"), Say("Hi.")], subscription=True) as model:
        provider = f'name = "team"\nbase_url = "{model.url}/v1"\nenv_key = "TEAM_PASS"\n'
        config = f'model_provider = "team"\n[model_providers.team]\n{provider}'
        write_files(model.home, {".codex/config.toml": config})
        result = codex.turn(model, billing="auto", settings=["user"])
    assert (result.fail, result.billing) == (None, "api-key")
    assert set(credentials_sent(model).split()) == {"Bearer", GATEWAY_TOKEN}
    assert GATEWAY_TOKEN not in (codex.work / "seen").read_text()


@pytest.mark.skipif(not shutil.which("gnome-keyring-daemon"), reason="needs gnome-keyring and dbus")
def test_a_sign_in_in_the_keyring(codex, home):
    write_files(home, {".codex/config.toml": 'cli_auth_credentials_store = "keyring"\n'})
    (home / "run").mkdir(0o700)
    session = """
        printf password | gnome-keyring-daemon --foreground --unlock --components secrets >&2 &
        trap "kill $!" EXIT
        for try in $(seq 100); do
            dbus-send --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames \
                | grep -q org.freedesktop.secrets && break
            sleep 0.1
        done
        echo "$KEY" | "$CODEX" login --with-api-key >&2 && "$@"
    """
    env = {"KEY": GATEWAY_TOKEN, "CODEX": str(codex.path), "XDG_RUNTIME_DIR": str(home / "run")}
    with ScriptedModel([Say("Hi.")]) as model:
        flags = [
            "--engine=codex",
            "--billing=api-key",
            "--base-url",
            model.url,
            "--cwd",
            codex.work,
        ]
        argv = ["dbus-run-session", "sh", "-c", session, "sh", *COMMAND, "run", "Go.", *flags]
        said = subprocess.check_output(argv, env=os.environ | env, text=True, timeout=120)
    assert (said, credentials_sent(model).split()) == ("Hi.\n", ["Bearer", GATEWAY_TOKEN])
    assert not (home / ".codex/auth.json").exists()

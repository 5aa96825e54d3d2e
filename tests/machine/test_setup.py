"""Floors, billing, options, and the commands that set a machine up."""

import json
import os

import pytest
from pydantic import ValidationError

from driver import BelowFloor, ConfigError, EngineNotFound, TurnRequest
from driver.programs import questions
from driver.programs.locate import meets
from engines.codex.strict import strict_schema
from tests.helpers import cli, write_fake

SHOW_ENV = "answer(json.dumps(dict(os.environ)))"
SIGNED_IN = {
    "claude": """echo '{"loggedIn": true, "authMethod": "claude.ai"}'""",
    "codex": "echo 'Logged in using ChatGPT' >&2",
}
KEYS = {"claude": "ANTHROPIC_API_KEY", "codex": "CODEX_API_KEY"}


@pytest.mark.parametrize(
    ("version", "fits"),
    [
        ("0.99.0", False),
        ("0.159.0-alpha.3", False),
        ("0.159.0-1", False),
        ("0.159.0", True),
        ("0.160.0-nightly.x", True),
        ("0.1000.0", True),
    ],
)
def test_floor_comparison(version, fits):
    assert meets(version, "0.159.0") is fits


def test_program_replaced_by_an_older_one(fake, home, work):
    fake(engine="codex")
    path = write_fake(home / "fakes/codex", "codex", "echo codex-cli 0.99.0")
    with pytest.raises(BelowFloor) as refusal:
        fake(engine="codex")
    for part in (str(path), "0.99.0", "0.159.0", "ChatGPT sign-in", "turn-driver install codex"):
        assert part in str(refusal.value)
    assert len(list(work.glob("_driver/streams/*.jsonl"))) == 1


def test_odd_version_output(fake, home, monkeypatch):
    path = home / "fakes/codex"
    write_fake(path, "codex", "echo 'WARNING: node 22.1.0 is old'; echo codex-cli 0.170.0")
    assert fake(engine="codex").cli.version == "0.170.0"
    write_fake(path, "codex", "echo 'WARNING: node 22.1.0 is old'")
    with pytest.raises(BelowFloor, match="gave no version"):
        fake(engine="codex")
    monkeypatch.setattr(questions, "TIMEOUT_S", 0.3)
    write_fake(path, "codex", "exec sleep 300")
    with pytest.raises(BelowFloor, match="still running"):
        fake(engine="codex")


def test_old_copy_first_on_path(fake, home, monkeypatch):
    old = write_fake(home / "old/codex", "codex", "echo codex-cli 0.99.0")
    good = write_fake(home / "good/codex", "codex")
    monkeypatch.delenv("TURN_DRIVER_CODEX_PATH")
    monkeypatch.setenv("PATH", f"{old.parent}:{good.parent}")
    assert fake(engine="codex").cli.path == str(good)
    report = json.loads(cli("doctor", "--json").stdout)["codex"]
    assert (report["path"], report["ok"], report["floor"]) == (str(good), True, "0.159.0")
    assert [copy["path"] for copy in report["passed_over"]] == [str(old)]
    monkeypatch.setenv("TURN_DRIVER_CODEX_PATH", str(home / "none"))
    with pytest.raises(EngineNotFound, match="TURN_DRIVER_CODEX_PATH"):
        fake(engine="codex")
    cli("doctor", "claude")
    assert "codex: unusable" in cli("doctor", code=1).stdout


def test_config_overrides_the_table(fake, config):
    config.write_text('[engines.codex]\r\nfloor = "10.0.0"\r\n', "utf-16")
    with pytest.raises(BelowFloor, match=r"10\.0\.0"):
        fake(engine="codex")
    config.write_text('[engines.codex]\nflor = "1"\n')
    with pytest.raises(ConfigError, match="did you mean 'floor'"):
        fake()


def test_price_table_and_totals_on_resume(fake, config):
    config.write_text(
        '[engines.codex.prices."gpt-6-luna"]\ninput = 2\noutput = 10\ncache_read = 1\n'
    )
    first = fake("out(T, MSG, DONE)", "codex", model="cheap")
    total = "{'input_tokens': 150, 'cached_input_tokens': 80, 'output_tokens': 11}"
    second = fake(f"out(T, MSG, DONE | {{'usage': {total}}})", "codex", resume="th1")
    assert (first.cost_usd, first.cost_basis) == (0.00022, "table")
    assert (second.usage.total, second.usage.basis, second.cost_usd) == (51, "turn", 0.00011)


@pytest.mark.parametrize("engine", KEYS)
def test_billing(fake, home, monkeypatch, engine):
    def seen(**fields):
        result = fake(SHOW_ENV, engine, **fields)
        env = json.loads(result.text)
        assert (env["HTTPS_PROXY"], "GITHUB_TOKEN" in env) == ("http://proxy", False)
        return result.billing, env.get(KEYS[engine])

    for name, value in {
        KEYS[engine]: "outer",
        "GITHUB_TOKEN": "x",
        "HTTPS_PROXY": "http://proxy",
    }.items():
        monkeypatch.setenv(name, value)
    assert seen() == ("api-key", "outer")
    assert seen(billing="subscription") == ("subscription", None)
    write_fake(home / "fakes" / engine, engine, status=SIGNED_IN[engine])
    assert seen() == ("subscription", None)
    assert seen(billing="api-key") == ("api-key", "outer")
    assert seen(env={KEYS[engine]: "given"}) == ("api-key", "given")
    monkeypatch.delenv(KEYS[engine])
    with pytest.raises(ConfigError, match=KEYS[engine]):
        seen(billing="api-key")


def test_signed_out_is_asked_once_until_someone_signs_in(fake, home, monkeypatch):
    monkeypatch.setenv("CODEX_API_KEY", "outer")
    status = f"echo >> {home}/asked; test -e {home}/.codex/auth.json && {SIGNED_IN['codex']}"
    write_fake(home / "fakes/codex", "codex", status=status)
    assert [fake(engine="codex").billing for _ in range(3)] == ["api-key"] * 3
    assert (home / "asked").read_text() == "\n"
    (home / ".codex").mkdir()
    (home / ".codex/auth.json").touch()
    assert fake(engine="codex").billing == "subscription"


def test_stored_key_is_no_subscription(fake, home):
    write_fake(home / "fakes/codex", "codex", status="echo 'Logged in using an API key - sk'")
    (home / ".codex").mkdir()
    (home / ".codex/auth.json").touch()
    assert fake(engine="codex").billing == "api-key"
    with pytest.raises(ConfigError, match="stored sign-in is api-key"):
        fake(engine="codex", billing="subscription")


def test_cloud_billing(fake, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    assert "AWS_REGION" not in fake(SHOW_ENV).text
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    result = fake(SHOW_ENV)
    assert (result.billing, json.loads(result.text)["AWS_REGION"]) == ("cloud", "eu-north-1")


@pytest.mark.parametrize(
    ("engine", "file", "text"),
    [
        ("claude", ".claude/settings.json", '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}'),
        ("codex", ".codex/config.toml", 'model_provider = "azure"'),
    ],
)
def test_ignored_settings_that_name_another_provider(fake, home, engine, file, text):
    (home / file).parent.mkdir()
    (home / file).write_text(text)
    with pytest.raises(ConfigError, match="another provider"):
        fake(engine=engine)
    assert fake(engine=engine, settings=["user"]).billing != "subscription"


def test_a_base_url_turns_telemetry_off(fake):
    url = "http://127.0.0.1:9"
    env = json.loads(fake(SHOW_ENV, base_url=url).text)
    assert env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] == env["DISABLE_AUTOUPDATER"] == "1"
    args = fake("answer(' '.join(ARGS))", "codex", base_url=url).text
    assert "analytics.enabled=false" in args
    assert "check_for_update_on_startup=false" in args


def test_http_mcp_headers_stay_out_of_argv(fake):
    server = {"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "Bearer hunter22"}}
    for engine in KEYS:
        assert "hunter22" not in fake("answer(str(ARGS))", engine, mcp_servers={"s": server}).text


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"engine": "gemini"}, "unknown engine"),
        ({"engine": "codex", "max_cost_usd": 1}, "max_cost_usd"),
        ({"engine": "codex", "allowed_tools": ["Bash"]}, "allowed_tools"),
        ({"engine": "codex", "billing": "cloud"}, "billing"),
        ({"engine": "codex", "message": "x" * 1_048_577}, "at most 1,048,576"),
        ({"output_schema": {"type": "object", "title": "x" * 200_000}}, "output_schema"),
        ({"engine": "codex", "mcp_servers": {"s": {"url": "http://x/?key=1"}}}, "`headers`"),
        ({"access": "read", "allowed_tools": ["Bash"]}, "access='read'"),
        ({"allowed_tools": ["mcp__gone__x"]}, "names no server"),
        ({"output_schema": {"type": "nope"}}, "no valid JSON Schema"),
        ({"output_schema": {"$ref": "http://127.0.0.1:9/s"}}, "outside the schema"),
        ({"cwd": "/no/such/folder"}, "not a folder"),
        ({"run_dir": "/dev/null/run"}, "cannot write the run folder"),
    ],
)
def test_refused_before_the_spawn(fake, work, fields, words):
    with pytest.raises(ConfigError, match=words):
        fake("note_pid()", **fields)
    assert list(work.iterdir()) == []


@pytest.mark.parametrize(
    "fields",
    [{"message": " "}, {"message": "\ud83d"}, {"model": "--x"}, {"timeout_s": 0}, {"modle": "x"}],
)
def test_invalid_requests(fields):
    with pytest.raises(ValidationError):
        TurnRequest(**{"engine": "claude", "message": "Go."} | fields)


@pytest.mark.parametrize(
    ("said", "output"),
    [('Here:\n```json\n{"n": 1}\n```', {"n": 1}), ('{"n": "1"}', None), ('{"n": NaN}', None)],
)
def test_the_driver_enforces_the_schema(fake, said, output):
    schema = {"type": "object", "properties": {"n": {"type": "number"}}, "required": ["n"]}
    result = fake(f"answer({said!r})", "codex", output_schema=schema)
    assert (result.output, result.fail and result.fail.kind) == (
        output,
        None if output else "bad_output",
    )


def test_only_a_schema_that_strict_mode_takes_is_forwarded():
    schema = {"type": "object", "properties": {"n": {"type": "number"}}}
    assert strict_schema(schema) is None
    assert strict_schema(schema | {"required": ["n"]})["additionalProperties"] is False


def test_project_docs_do_not_follow_a_link_out(fake, work, home):
    (home / "private").write_text("PRIVATE")
    (work / "AGENTS.md").symlink_to(home / "private")
    assert "PRIVATE" not in fake("answer(str(ARGS))", "codex").text


def test_install(home, monkeypatch):
    monkeypatch.delenv("TURN_DRIVER_CODEX_PATH")
    monkeypatch.setenv("PATH", str(home / "bin"))
    assert "npm was not found" in cli("install", "codex", "--yes", code=2).stderr
    source = write_fake(home / "source", "codex")
    (npm := home / "bin/npm").parent.mkdir()
    npm.write_text(f"#!/bin/sh\nPATH={os.defpath}; install -D {source} node_modules/.bin/codex\n")
    npm.chmod(0o755)
    asked = cli("install", "codex", input="n\n", code=2).stderr
    assert "424 MB" in asked
    assert "Apache-2.0" in asked
    cli("doctor", "codex", code=1)
    assert "installed codex 9.9.9" in cli("install", "codex", input="y\n").stdout
    assert "below the floor" in cli("install", "codex", "--version", "0.99.0", "-y", code=2).stderr
    write_fake(source, "codex", "exit 1")
    assert "gave no version" in cli("install", "codex", "--yes", code=1).stderr
    cli("doctor", "codex")  # the good copy is still there

"""Who pays, and which variables go with that. A case that names a vendor's host uses the fake."""

import json

import pytest

from driver import ConfigError
from tests.helpers import cli, write_fake, write_files

SIGNED_IN = {
    "claude": """echo '{"loggedIn": true, "authMethod": "claude.ai"}'""",
    "codex": "echo 'Logged in using ChatGPT' >&2",
}
GATEWAY = {"ANTHROPIC_BASE_URL": "https://gateway.invalid", "ANTHROPIC_AUTH_TOKEN": "gateway-token"}


@pytest.fixture
def seen(fake, home, monkeypatch):
    """Runs a subscriber's turn with these variables set. Gives its mode and the CLI's view."""
    for engine, status in SIGNED_IN.items():
        write_fake(home / "fakes" / engine, engine, status=status)

    def run(variables, engine="claude", **fields):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        result = fake("answer(json.dumps({**os.environ, 'ARGS': ARGS}))", engine, **fields)
        return result.billing, json.loads(result.text)

    return run


def test_a_gateway_in_the_environment_is_used_whole_or_not_at_all(seen):
    variables = GATEWAY | {"ANTHROPIC_DEFAULT_OPUS_MODEL": "team-opus"}
    mode, env = seen(variables)
    assert (mode, variables.items() <= env.items()) == ("api-key", True)
    mode, env = seen({}, billing="subscription")
    assert (mode, set(variables) & set(env)) == ("subscription", set())
    mode, env = seen({}, env={"ANTHROPIC_API_KEY": "vendor-key"})
    assert (mode, set(variables) & set(env)) == ("api-key", set())
    _, env = seen({}, env={"ANTHROPIC_AUTH_TOKEN": "gateway-token"})
    assert env["ANTHROPIC_BASE_URL"] == GATEWAY["ANTHROPIC_BASE_URL"]
    with pytest.raises(ConfigError, match=r"set up for gateway\.invalid"):
        seen({}, base_url="https://other.invalid")


def test_the_advice_for_a_gateway_with_no_key_works(seen):
    with pytest.raises(ConfigError, match="billing='subscription' to go straight to the vendor"):
        seen({"ANTHROPIC_BASE_URL": "https://gateway.invalid"})
    assert "ANTHROPIC_BASE_URL" not in seen({}, billing="subscription")[1]
    assert seen({"ANTHROPIC_API_KEY": "gateway-key"})[0] == "api-key"


def test_codexs_gateway_is_never_passed_over(seen, monkeypatch):
    url = {"OPENAI_BASE_URL": "https://gateway.invalid"}

    def goes_there(variables, **fields):
        mode, env = seen(variables, "codex", **fields)
        return mode, env.get("CODEX_API_KEY"), "gateway.invalid" in str(env["ARGS"])

    assert goes_there({}, env=url | {"OPENAI_API_KEY": "given"}) == ("api-key", "given", True)
    with pytest.raises(ConfigError, match="billing='subscription' to go straight to the vendor"):
        goes_there(url)
    assert goes_there({}, billing="subscription") == ("subscription", None, False)
    with pytest.raises(ConfigError, match="give CODEX_API_KEY in `env` to go straight"):
        goes_there({"CODEX_API_KEY": "vendors"}, billing="api-key")
    assert goes_there({}, env={"CODEX_API_KEY": "vendors"}) == ("api-key", "vendors", False)
    assert goes_there({"OPENAI_API_KEY": "gateways"}) == ("api-key", "gateways", True)
    monkeypatch.delenv("CODEX_API_KEY")
    assert goes_there({}) == ("api-key", "gateways", True)


def test_a_gateway_in_the_users_settings_keeps_its_token(seen, home):
    settings = {"env": {"ANTHROPIC_BASE_URL": "https://gateway.invalid"}}
    write_files(home, {".claude/settings.json": settings})
    mode, env = seen({"ANTHROPIC_AUTH_TOKEN": "gateway-token"}, settings=["user"])
    assert (mode, env["ANTHROPIC_AUTH_TOKEN"]) == ("api-key", "gateway-token")
    assert seen({}, billing="api-key")[1]["ANTHROPIC_BASE_URL"] == "https://gateway.invalid"


def test_another_providers_key_does_not_go_to_the_vendor(seen, home):
    config = 'model_provider = "azure"\nmodel_providers.azure.env_key = "OPENAI_API_KEY"\n'
    write_files(home, {".codex/config.toml": config})
    with pytest.raises(ConfigError, match="needs CODEX_API_KEY"):
        seen({"OPENAI_API_KEY": "azure-key"}, "codex", billing="api-key")


def test_a_provider_that_we_do_not_know_is_never_ignored(seen):
    assert seen({"CLAUDE_CODE_USE_NATIVE_FILE_SEARCH": "1"})[0] == "subscription"
    with pytest.raises(ConfigError, match="CLAUDE_CODE_USE_MOON"):
        seen({"CLAUDE_CODE_USE_MOON": "1"})
    with pytest.raises(ConfigError, match="needs one of"):  # this CLI does not know it either
        seen({}, billing="cloud")
    assert seen({}, billing="subscription")[0] == "subscription"


def test_a_clouds_model_names_stay_with_the_cloud(seen):
    mode, env = seen({"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_MODEL": "arn:aws:model"})
    assert (mode, env["ANTHROPIC_MODEL"]) == ("cloud", "arn:aws:model")
    assert "ANTHROPIC_MODEL" not in seen({}, billing="subscription")[1]
    with pytest.raises(ConfigError, match="would override"):
        seen({}, billing="subscription", env={"CLAUDE_CODE_USE_BEDROCK": "1"})


def test_codex_on_bedrock_is_no_subscription(fake, home):
    write_fake(home / "fakes/codex", "codex", status="echo Logged in using Amazon Bedrock API key")
    assert fake(engine="codex").billing == "cloud"


def test_a_signed_out_cli_is_not_said_to_have_a_subscription(fake):
    assert fake(engine="codex", base_url="http://127.0.0.1:9").billing is None


def test_variables_go_where_they_belong(seen, home):
    tools = dict.fromkeys(("NIX_CC", "MISE_DATA_DIR", "PIP_INDEX_URL", "npm_config_registry"), "1")
    claudes = {"CLAUDE_CODE_CLIENT_CERT": "1", "DISABLE_ERROR_REPORTING": "1"}
    codexs = {"CODEX_ACCESS_TOKEN": "workspace-token"}
    nobodys = {"MISE_GITHUB_TOKEN": "1", "UV_PUBLISH_PASSWORD": "1"}
    everything = tools | claudes | codexs | nobodys
    files = {
        ".claude/settings.json": {"env": {"DISABLE_TELEMETRY": "1", "OTHER": "1"}},
        ".codex/config.toml": "[analytics]\nenabled = false\n",
    }
    write_files(home, files)
    _, env = seen(everything)
    assert set(everything) & set(env) == {*tools, *claudes}
    assert (env["DISABLE_TELEMETRY"], "OTHER" in env) == ("1", False)
    mode, env = seen({}, "codex")
    assert (mode, set(everything) & set(env)) == ("subscription", {*tools, *codexs})
    assert "analytics.enabled=false" in env["ARGS"]


def test_only_a_loopback_server_may_play_the_vendor(seen):
    with pytest.raises(ConfigError, match="loopback"):
        seen({}, env={"TURN_DRIVER_VENDOR_URL": "https://elsewhere.invalid"})


def test_doctor_says_who_pays_and_what_is_held_back(seen, monkeypatch):
    for name, value in (GATEWAY | {"DATABASE_URL": "postgres://secret"}).items():
        monkeypatch.setenv(name, value)
    said = cli("doctor", "claude").stdout
    assert (
        "api-key, with ANTHROPIC_AUTH_TOKEN; requests go to the gateway at gateway.invalid" in said
    )
    assert "unless given in `env`: DATABASE_URL" in said
    assert "gateway-token" not in said
    assert "secret" not in said

"""Failure kinds and reset times, and our tables against the vendors' own lists of errors."""

import json
import mmap
import re
import subprocess
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from engines.claude import failures as claude_failures
from engines.codex import failures as codex_failures
from engines.resets import reset_time
from tests import fake_cli
from tests.helpers import ROOT, replayed


@pytest.mark.parametrize(
    ("declaration", "table"),
    [
        ("type SDKAssistantMessageError =", claude_failures.ERROR_CLASSES),
        ("type TerminalReason =", claude_failures.TERMINAL_REASONS),
        ("type SDKStartupFailureReason =", claude_failures.STARTUP_REASONS),
        ("subtype: (?='error_during)", claude_failures.SUBTYPES),
        (r"rateLimitType\?:", claude_failures.LIMIT_WINDOWS),
    ],
)
def test_every_class_in_claudes_sdk_is_in_our_table(claude, declaration, table):
    types = (ROOT / f".engines/claude-{claude.version}/sdk.d.ts").read_text()
    theirs = set(re.findall(r"'(\w+)'", re.search(f"{declaration}(.*);", types)[1]))
    assert len(theirs) > 3
    assert theirs - set(table) == set()


def test_every_usage_message_in_claudes_sdk_is_a_limit_or_billing(claude, tmp_path):
    types = (ROOT / f".engines/claude-{claude.version}/sdk.d.ts").read_text()
    lists = re.findall(r"(?:USAGE_LIMIT_ERROR|ORG_POLICY_LIMIT)_PREFIXES: readonly (.*);", types)
    prefixes = [found[2] for found in re.finditer(r"""(["'])(.+?)\1[,\]]""", " ".join(lists))]
    assert len(prefixes) > 10
    for prefix in prefixes:
        is_limit = prefix.endswith(" your")
        ending = claude_ending(f"{prefix} weekly limit" if is_limit else prefix, 429, "rate_limit")
        assert replayed(tmp_path, *ending).fail.kind == ("rate_limited" if is_limit else "billing")


@pytest.mark.real
def test_every_typed_error_of_the_floor_build_is_in_our_table():
    """Later builds are compiled, and their SDK leaves this list out."""
    program = min(ROOT.glob(".engines/claude-*/claude/node_modules/.bin/claude"))
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as code:
        theirs = json.loads(re.search(rb'api_error:\w+\((\["max_output[^\]]+\])', code)[1])
    assert set(theirs) - set(claude_failures.API_ERRORS) == set()


def test_every_class_of_codex_is_in_our_table(codex, tmp_path):
    subprocess.run(
        [codex.path, "app-server", "generate-json-schema", "--out", tmp_path], check=True
    )
    schema = json.loads((tmp_path / "v2/ErrorNotification.json").read_text())
    info = schema["definitions"]["CodexErrorInfo"]
    variants = info.get("oneOf") or info["anyOf"]
    names = [name for each in variants for name in each.get("enum", each.get("required", []))]
    theirs = {re.sub("[A-Z]", r"_\g<0>", name).lower() for name in names}
    assert len(theirs) > 15
    assert theirs - set(codex_failures.ERROR_CLASSES) == set()


def claude_ending(words, status=None, error_class="unknown", limit=None, **fields):
    notice = fake_cli.assistant({"type": "text", "text": words}, error=error_class)
    result = {"is_error": True, "result": words, "api_error_status": status}
    lines = [
        fake_cli.INIT,
        notice,
        fake_cli.OK | result | {"terminal_reason": "api_error"} | fields,
    ]
    if limit:
        info = {"status": "rejected", **limit}
        lines.insert(1, {"type": "rate_limit_event", "rate_limit_info": info})
    return lines


@pytest.mark.parametrize(
    ("status", "words", "kind"),
    [
        (400, "Output blocked by content filtering policy", "refused"),
        (403, "A guardrail blocked this prompt", "refused"),
        (429, "This workspace has hit its spend cap.", "billing"),
        (429, "You exceeded your current quota", "billing"),
        (429, "Request too large for gpt on tokens per min", "rate_limited"),
        (400, "You have reached your API usage limits.", "rate_limited"),
        (403, "<html>Blocked by the office firewall</html>", "api_error"),
        (407, "Proxy Authentication Required", "api_error"),
        (403, "Forbidden", "signed_out"),
        (403, "You don't have access to the model with this id", "model_unavailable"),
        (400, "`tool_use` ids were found without `tool_result` blocks", "session_lost"),
        (400, "No tool output found for function call c1", "session_lost"),
        (400, "This request exceeds the available context size", "context_overflow"),
        (400, "tools.0.input_schema: must be an object", "cannot_start"),
        (502, "authentication service is down", "api_error"),
        (400, "Something that nobody has seen yet", "error"),
        (None, "Something that nobody has seen yet", "error"),
    ],
)
def test_words_outrank_the_status_on_both_engines(tmp_path, status, words, kind):
    by_status = {403: "authentication_failed", 429: "rate_limit", 502: "server_error"}
    on_claude = claude_ending(words, status, by_status.get(status, "unknown"))
    assert replayed(tmp_path, *on_claude).fail.kind == kind
    on_codex = fake_cli.failed(f"unexpected status {status}: {words}" if status else words)
    assert replayed(tmp_path, fake_cli.T, on_codex).fail.kind == kind


def test_a_field_outranks_the_words(tmp_path):
    ending = claude_ending("Rate limited", 429, "rate_limit", api_error="dlp_request_denied")
    assert replayed(tmp_path, *ending).fail.kind == "refused"
    body = json.dumps({"error": {"code": "invalid_encrypted_content", "message": "Overloaded"}})
    assert replayed(tmp_path, fake_cli.T, fake_cli.failed(body)).fail.kind == "session_lost"


def test_a_spend_cap_is_waited_for_only_if_it_resets(tmp_path):
    words = "You've hit your monthly spend limit"
    never = claude_ending(words, 429, "rate_limit", api_error="usage_limit_reached")
    assert replayed(tmp_path, *never).fail.kind == "billing"
    limit = {"rateLimitType": "seven_day", "resetsAt": 2000, "overageResetsAt": 1000}
    fail = replayed(tmp_path, *claude_ending(words, 429, "rate_limit", limit)).fail
    assert (fail.kind, fail.resets_at, fail.scope) == ("rate_limited", 1000, "account")


@pytest.mark.parametrize(
    ("words", "moment"),
    [
        ("resets Mon 12:00am", "2026-12-28T00:00+01:00"),
        ("resets Fri 9am", "2027-01-01T09:00+01:00"),
        ("resets Friday at 3pm", "2026-12-25T15:00+01:00"),
        ("resets Sat, Jan 2, 9am (UTC)", "2027-01-02T09:00+00:00"),
        ("regain access on 2027-01-01 at 00:00 UTC.", "2027-01-01T00:00+00:00"),
    ],
)
def test_reset_times(words, moment):
    friday_noon = datetime(2026, 12, 25, 12, tzinfo=ZoneInfo("Europe/Berlin"))
    assert reset_time(words, friday_noon) == datetime.fromisoformat(moment).timestamp()

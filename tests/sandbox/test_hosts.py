"""The network of a check, and being told when the sandbox is why it failed."""

import asyncio
import sys

import pytest
from pydantic import ValidationError

from driver import Stage, TurnRequest, run_stage
from engines.hosts import parse_host
from tests.helpers import cli, lines_of, make_repository, write_files
from tests.sandbox.conftest import SANDBOXED

pytestmark = SANDBOXED

GET = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())"
SERVE_AND_ASK = """
import http.server as h, threading, time, urllib.request as u
server = h.HTTPServer(("127.0.0.1", 8765), h.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
time.sleep(2)
assert u.urlopen("http://localhost:8765/answer").read() == b"0"
"""


def getting(url):
    return [{"command": [sys.executable, "-c", GET, url]}]


@pytest.mark.parametrize(
    ("entry", "allowed"),
    [
        ("Example.com", ["example.com:443", "example.com:22"]),
        ("example.com:443", ["example.com:443"]),
        ("*.example.com", ["a.example.com:443"]),
        ("*:22", ["example.com:22"]),
    ],
)
def test_what_an_entry_allows(entry, allowed):
    asked = ["example.com:443", "example.com:22", "a.example.com:443", "badexample.com:443"]
    pairs = {each: each.split(":") for each in asked}
    assert [
        e for e, (name, port) in pairs.items() if parse_host(entry).allows(name, int(port))
    ] == allowed


@pytest.mark.parametrize(
    "entry", ["https://a.com", "a.com/x", "localhost", "a.*", "a:70000", "a b"]
)
def test_an_entry_that_is_no_host_is_refused(entry):
    with pytest.raises(ValidationError, match="hosts"):
        TurnRequest(engine="claude", message="Go.", hosts=[entry])


async def test_twenty_jobs_serve_on_one_port_and_each_gets_its_own_verdict(work):
    def job(number):
        (work / str(number)).mkdir()
        env = {"FAKE_SCRIPT": f"write('answer', '{number % 2}'); answer()"}
        fields = {"cwd": work / str(number), "env": env, "attempts": 1, "repairs": 0}
        check = [{"command": [sys.executable, "-c", SERVE_AND_ASK]}]
        return run_stage(Stage(engine="claude", message="Go.", check=check, **fields))

    results = await asyncio.gather(*map(job, range(20)))
    assert [result.outcome for result in results] == ["passed", "failed"] * 10


async def test_a_refused_host_costs_one_repair_and_its_flag_no_new_turn(stage, server, work):
    write_files(server.folder, {"file": "x"})
    fields = {"check": getting(f"{server.url}/file"), "repairs": 5}
    fields["check"][0]["command"][:0] = ["env", "no_proxy="]
    result = await stage("answer()", **fields, fallback=[{"engine": "codex"}])
    host = f"localhost:{server.port}"
    assert (result.outcome, result.cause, result.turns) == ("blocked", "sandbox", 2)
    assert result.advice[0] == f"The sandbox refused the host {host} (--hosts {host})."
    assert "refused the host" in lines_of(work / "calls")[1]["message"] and not server.asked
    result = await stage("answer()", **fields, fallback=[{"engine": "codex"}], hosts=[host])
    assert (result.outcome, result.turns) == ("passed", 2)


async def test_a_pattern_does_not_lead_to_this_machine(stage, server):
    check = [{"command": ["env", "no_proxy=", *getting(server.url)[0]["command"]]}]
    result = await stage("answer()", check=check, hosts=["*"])
    assert (result.cause, server.asked) == ("sandbox", [])


async def test_the_users_own_proxy_is_used_for_listed_hosts_alone(stage, server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://me:word@127.0.0.1:{server.port}")
    write_files(server.folder, {"http:/listed.invalid:80/file": "x"})
    check = [*getting("http://listed.invalid/file"), *getting("http://other.invalid/file")]
    result = await stage("answer()", check=check, hosts=["listed.invalid"], attempts=1, repairs=0)
    assert server.asked == [("http://listed.invalid:80/file", "Basic bWU6d29yZA==")]
    assert "--hosts other.invalid" in result.advice[0]


async def test_a_service_of_the_users_is_named(stage, server):
    check = [
        {
            "command": [
                "sh",
                "-c",
                f'echo {server.url}; exec "$@"',
                "sh",
                *getting(server.url)[0]["command"],
            ]
        }
    ]
    assert f"(--hosts localhost:{server.port})" in (await stage("answer()", check=check)).advice[0]


async def test_a_path_that_is_not_shown_is_named_and_its_flag_costs_no_new_turn(stage, home):
    write_files(home, {"data/set": "x"})
    check = [{"command": ["sh", "-c", "cat ~/data/set"]}]
    result = await stage("answer()", check=check, attempts=1, repairs=0)
    assert f"(--show {home}/data/set)" in result.advice[0]
    result = await stage("answer()", check=check, attempts=1, repairs=0, show=["~/data"])
    assert (result.outcome, result.turns) == ("passed", 1)


async def test_an_ordinary_failure_is_not_put_down_to_the_sandbox(stage):
    check = [{"command": ["sh", "-c", "cat ~/nowhere /etc/nowhere"]}]
    result = await stage("answer()", check=check)
    assert (result.cause, [line for line in result.advice if "The sandbox" in line]) == (
        "check_failed",
        [],
    )


def test_what_the_project_names_is_shown_but_not_what_an_agent_adds(home):
    files = {
        "lib/go.mod": "",
        "lib/.env": "A=1",
        "linked/package.json": "",
        "private/go.mod": "",
        ".dot/go.mod": "",
    }
    write_files(home, files)
    make_repository(home / "app", {"go.mod": "replace a => ../lib\nreplace b => ../.dot\n"})
    (home / "app/link").symlink_to(home / "linked")
    script = "write('go.mod', 'replace c => ../private'); answer()"
    barred = "! ls private && ! ls .dot && ! touch lib/x && ! cat lib/.env"
    check = f"sh -c 'cd ..; ls lib linked && {barred}'"
    cli("task", "Go.", f"--env=FAKE_SCRIPT={script}", "--check", check, cwd=home / "app")

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from driver import Stage, TurnRequest, replay, run_stage, run_turn_sync
from tests.forge.mock import Forge
from tests.helpers import REAL, real_path, working_in, write_fake, write_files

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, database=None
)
settings.load_profile("seeded")

_KEPT = ("PATH", "LANG", "PYENV_ROOT", "PYTEST_CURRENT_TEST")
_CACHE = Path.home() / ".cache"
_FLOOR_NAMES = ["floor", *map("-".join, REAL[::2])]
OUTER_ENVIRONMENT = dict(os.environ)


@pytest.fixture(autouse=True)
def home(monkeypatch, request):
    """No test sees the real home or a real key. Codex refuses a home in the temporary folder.

    A fake CLI runs no tool, so the default sandbox is for real ones, and tests that ask for it.
    """
    _CACHE.mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="turn-driver-test-", dir=_CACHE))
    for name in set(os.environ) - set(_KEPT):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(scratch))
    for engine in ("claude", "codex"):
        path = write_fake(scratch / "fakes" / engine, engine)
        monkeypatch.setenv(f"TURN_DRIVER_{engine.upper()}_PATH", str(path))
    wants_it = any(map(request.node.get_closest_marker, ("real", "sandboxed")))
    if not (wants_it and shutil.which("bwrap")):
        write_files(scratch, {".config/turn-driver/config.toml": "confine = false\n"})
    yield scratch
    shutil.rmtree(scratch, ignore_errors=True)


@pytest.fixture
def work(tmp_path):
    """A working folder, in which no process may be left when the test ends."""
    (folder := tmp_path / "work").mkdir()
    yield folder
    assert not working_in(folder)


@pytest.fixture
def request_for(work):
    def make(script, engine="claude", **fields):
        env = {"FAKE_SCRIPT": script, **fields.pop("env", {})}
        base = {"engine": engine, "message": "Go.", "cwd": work, "run_dir": work, "timeout_s": 60}
        return TurnRequest(**base | fields, env=env)

    return make


@pytest.fixture
def fake(request_for):
    """Runs a turn on the fake CLI, and holds its replay equal to it."""

    def run(script="answer()", engine="claude", **fields):
        result = run_turn_sync(request_for(script, engine, **fields))
        assert replay(result.stream.file) == result
        return result

    return run


@pytest.fixture
def stage(work):
    async def run(script, **fields):
        base = {"engine": "claude", "message": "Go.", "label": "job", "backoff_s": 0.01}
        env = {"FAKE_SCRIPT": f"n, said = call()\n{script}"}
        return await run_stage(Stage(**base | fields, cwd=work, run_dir=work, env=env))

    return run


class Real:
    def __init__(self, engine, version, work):
        self.engine, self.version, self.work = engine, version, work
        self.is_claude = engine == "claude"
        self.path = real_path(engine, version)

    def request(self, model_server, **fields):
        base = {"message": "Go.", "cwd": self.work, "run_dir": self.work, "timeout_s": 120}
        return TurnRequest(engine=self.engine, **base | model_server.options | fields)

    def turn(self, model_server, **fields):
        result = run_turn_sync(self.request(model_server, **fields))
        assert replay(result.stream.file) == result
        assert result.cli.version == self.version
        return result


def use_real(request, monkeypatch, work):
    engine, version = request.param
    monkeypatch.setenv(f"TURN_DRIVER_{engine.upper()}_PATH", str(real_path(engine, version)))
    return Real(engine, version, work)


@pytest.fixture(params=REAL, ids="-".join)
def real(request, monkeypatch, work):
    return use_real(request, monkeypatch, work)


@pytest.fixture(params=REAL[:2], ids="-".join)
def claude(request, monkeypatch, work):
    return use_real(request, monkeypatch, work)


@pytest.fixture(params=REAL[2:], ids="-".join)
def codex(request, monkeypatch, work):
    return use_real(request, monkeypatch, work)


@pytest.fixture
def config(home, monkeypatch):
    (home / "config.toml").touch()
    monkeypatch.setenv("TURN_DRIVER_CONFIG", str(home / "config.toml"))
    return home / "config.toml"


@pytest.fixture
def forge(home, tmp_path, monkeypatch):
    """A mock of GitHub, to which the real `gh` is signed in. It can reach nothing else."""
    if not shutil.which("gh"):
        pytest.skip("needs gh")
    (folder := tmp_path / "forge").mkdir()
    with Forge(folder) as mock:
        for name, value in mock.sign_in(home).items():
            monkeypatch.setenv(name, value)
        yield mock


@pytest.fixture(params=[0, 1], ids=["floor", "current"])
def both_real(request, monkeypatch):
    for engine, version in REAL[request.param :: 2]:
        monkeypatch.setenv(f"TURN_DRIVER_{engine.upper()}_PATH", str(real_path(engine, version)))


def pytest_collection_modifyitems(items):
    _mark_real_and_floor(items)
    _leave_the_rest_to_soak(items)


def _leave_the_rest_to_soak(items):
    """`sample(n)` keeps that many of a test's cases, evenly spread, in `make test`."""
    cases = {}
    for item in items:
        is_left_out = any(map(item.get_closest_marker, ("soak", "floor")))
        if item.get_closest_marker("sample") and not is_left_out:
            cases.setdefault(item.function, []).append(item)
    for found in cases.values():
        (count,) = found[0].get_closest_marker("sample").args
        kept = {round(n * (len(found) - 1) / max(count - 1, 1)) for n in range(count)}
        for number, item in enumerate(found):
            if number not in kept:
                item.add_marker("soak")


def _mark_real_and_floor(items):
    for item in items:
        if set(item.fixturenames) & {"real", "claude", "codex", "both_real"}:
            item.add_marker("real")
        # The floor builds take a third of the time, so most are left to `test-floor`.
        is_floor = any(name in item.name.partition("[")[2] for name in _FLOOR_NAMES)
        if (
            is_floor
            and item.get_closest_marker("real")
            and not item.get_closest_marker("every_build")
        ):
            item.add_marker("floor")

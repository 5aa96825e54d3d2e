import pytest

from driver.forge import api
from tests.workspace.conftest import agent, repo  # noqa: F401


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """Only in this process, so a test of the command meets the real ones."""
    monkeypatch.setattr(api, "BETWEEN_WRITES_S", 0)
    monkeypatch.setattr(api, "_AFTER_A_FAULT_S", 0)

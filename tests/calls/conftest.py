"""The floor builds are refused a hook, so these tests run on the current ones alone."""

import pytest

from tests.conftest import use_real
from tests.helpers import REAL


@pytest.fixture(params=REAL[1::2], ids="-".join)
def real(request, monkeypatch, work):
    return use_real(request, monkeypatch, work)


@pytest.fixture(params=REAL[3:], ids="-".join)
def codex(request, monkeypatch, work):
    return use_real(request, monkeypatch, work)

"""A driver that ignores a signal, as under a script's `&`, still stops its children with it."""

import asyncio
import os
import signal

import pytest

from driver.process.capture import capture
from driver.process.supervisor import Program


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM])
def ignored(request):
    before = signal.signal(request.param, signal.SIG_IGN)
    yield request.param
    signal.signal(request.param, before)


def test_a_child_hears_a_signal_that_the_driver_goes_on_ignoring(ignored):
    program = Program(["sh", "-c", f"kill -{ignored.value} $$"], dict(os.environ))
    ended = asyncio.run(capture(program, timeout_s=30))
    assert ended.code == -ignored
    assert signal.getsignal(ignored) is signal.SIG_IGN

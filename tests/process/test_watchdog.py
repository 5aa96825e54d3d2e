from driver.process.watchdog import LINGER_S, Watchdog
from engines import events as ev


def after(*moments):
    """The alarm after events at given times: the clock is only these numbers."""
    dog = Watchdog(timeout_s=1000, stall_s=100, tool_timeout_s=300, first_byte_s=20)
    for now, *events in moments:
        dog.observe(events, now)
    return dog.alarm()[:2]


START, CALL = (1, ev.Started()), (10, ev.ToolCall("t", "Bash"))


def test_first_byte():
    assert after() == (20, "stalled")
    assert after((5,)) == (105, "stalled")


def test_only_progress_resets_the_stall():
    assert after(START, (50, ev.PROGRESS)) == (150, "stalled")
    noise = (ev.Retry("529"), ev.Notice("x"), ev.Unknown(), ev.Result(final=False))
    assert after(START, (50,), (60, *noise)) == (101, "stalled")


def test_open_work_has_the_longer_timer():
    assert after(START, CALL) == (310, "stalled")
    assert after(START, CALL, (200, ev.ToolResult("t"))) == (300, "stalled")
    assert after(START, (10, ev.Compaction(True))) == (310, "stalled")
    assert after(START, (10, ev.Compaction(True)), (20, ev.Compaction(False))) == (120, "stalled")


def test_a_server_left_running_does_not_end_a_turn_that_progresses():
    assert after(START, CALL, (300, ev.Text("still working"))) == (600, "stalled")


def test_nothing_moves_the_deadline():
    assert after(START, (999, ev.PROGRESS)) == (1000, "timed_out")


def test_lingering_is_no_failure_and_no_output_extends_it():
    assert after(START, CALL, (20, ev.Result()), (25, ev.PROGRESS)) == (20 + LINGER_S, None)
    assert after(START, (999, ev.Result())) == (1000, None)


def test_work_after_a_result():
    assert after(START, (20, ev.Result()), (22, ev.Started())) == (122, "stalled")
    task = (START, (5, ev.Task("a", True)), (20, ev.Result()))
    assert after(*task) == (320, "stalled")
    assert after(*task, (200, ev.Task("a", False))) == (200 + LINGER_S, None)

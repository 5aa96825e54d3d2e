import pytest
from hypothesis import given, strategies as st

from driver import FailKind
from driver.runs.tries import Try
from driver.stages.policy import RESPONSES, End, Rules, next_step


def climb(*outcomes, rungs=1, attempts=2, repairs=2, max_wait_s=1000, patient=False):
    """Each step as text, and the end. An outcome is a kind, a check's failure, or a reset time."""
    rules, history, said, now = (
        Rules(rungs, attempts, repairs, 10, max_wait_s, patient),
        [],
        [],
        100,
    )
    for outcome in (*outcomes, None):
        step = next_step(rules, history, now, 0)
        if isinstance(step, End):
            return [*said, step.outcome]
        said.append(f"{step.action}{step.rung}" + "+" * bool(step.session))
        said[-1] += f" after {step.wait_s:g}" if step.wait_s >= 1 else ""
        now += step.wait_s
        if isinstance(outcome, int):
            history.append(Try(step, FailKind.RATE_LIMITED, session="s", resets_at=outcome))
        elif outcome == "pass":  # from here on the gate decides
            return said
        elif outcome in list(FailKind):
            history.append(Try(step, FailKind(outcome), session="s"))
        else:
            check = "error" if outcome == "broken check" else "fail"
            history.append(Try(step, session="s", check=check, signature=outcome))
    return said


@pytest.mark.parametrize(
    ("kinds", "second"),
    [
        (
            "cannot_start signed_out billing model_unavailable model_mismatch rate_limited",
            "attempt1",
        ),
        ("overloaded api_error", "attempt0+ after 10"),
        ("stalled timed_out no_result error", "attempt0+"),
        ("context_overflow session_lost", "continue0"),
        ("output_limit bad_output", "repair0+"),
        ("refused limit_reached overflow", "failed"),
        ("cancelled", "blocked"),
    ],
)
def test_each_kind(kinds, second):
    for kind in kinds.split():
        assert climb(kind, rungs=2) == ["attempt0", second]


def test_repairs_then_a_fresh_attempt_then_the_next_rung():
    steps = climb("a", "b", "c", "d", "d", "pass", rungs=2)
    assert steps == [
        "attempt0",
        "repair0+",
        "repair0+",
        "attempt0",
        "repair0+",
        "attempt1",
    ]


def test_endings():
    assert climb("a", "a", attempts=1)[-1] == "failed"
    assert climb("broken check")[-1] == "blocked"
    assert climb("session_lost", "session_lost")[-1] == "blocked"
    assert climb(*["api_error"] * 3, attempts=3)[2:] == ["attempt0+ after 20", "blocked"]


def test_waiting_costs_no_attempt():
    steps = climb(200, 300, "pass", attempts=1)
    assert steps == ["attempt0", "continue0+ after 101", "continue0+ after 100"]
    assert climb(5000) == ["attempt0", "parked"]


def test_waits_for_the_rung_that_resets_first():
    assert climb(200, 900, rungs=2)[-1] == "continue0+ after 101"
    assert climb(200, "signed_out", rungs=2)[-1] == "continue0+ after 101"


def test_a_limit_that_outlives_its_reset_backs_off_then_parks():
    steps = climb(*[50] * 20, max_wait_s=100)
    assert steps[2:] == ["continue0+ after 20", "continue0+ after 40", "parked"]


@given(st.lists(st.sampled_from([*FailKind, "a", "b", 50, 150]), min_size=1, max_size=6))
def test_every_history_ends(cycle):
    assert climb(*cycle * 200, rungs=2)[-1] in ("failed", "blocked", "parked")


def test_by_default_half_an_hour_of_outage_is_waited_out_and_then_it_parks():
    steps = climb(*["overloaded"] * 100, max_wait_s=9999, patient=True)
    waits = [int(step.split()[-1]) for step in steps if "after" in step]
    assert (steps[-1], waits[:5]) == ("parked", [10, 20, 40, 80, 120])
    assert 1800 <= sum(waits) < 1920
    assert climb(*["api_error"] * 100, max_wait_s=0, patient=True)[-1] == "parked"
    assert climb("overloaded", "overloaded", rungs=2, patient=True)[-1] == "attempt1"


def test_the_same_failure_twice_on_one_session_gets_a_fresh_one():
    fresh = ["attempt0", "attempt0+", "attempt0"]
    assert climb("error", "error", attempts=3) == fresh
    assert climb("stalled", "stalled", "stalled", patient=True) == [*fresh, "blocked"]
    assert climb("error", "error")[-1] == "blocked"
    assert climb("error", "stalled", attempts=3)[-1] == "attempt0+"


def test_every_failure_kind_has_a_response():
    assert set(RESPONSES) == {None, *FailKind}

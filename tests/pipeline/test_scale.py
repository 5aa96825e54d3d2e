"""Work that must not grow with what came before. These measure CPU, so they are in the soak."""

import json
import time

import pytest

from driver import Budget, run_pipeline, run_turn
from driver.store import journal
from tests.helpers import rows, write_pipeline


@pytest.mark.soak
@pytest.mark.alone
async def test_cpu_grows_in_line_with_the_stages(work):
    cpu = {}
    for count in (5, 20, 200):  # the first warms up
        (folder := work / f"{count}").mkdir()
        stages = [
            {"label": f"s{n}", "message": f"s{n}", "expect_files": [f"s{n}"]} for n in range(count)
        ]
        file = write_pipeline(folder / "p.toml", *stages, script="write(message(), 'x'); answer()")
        before = time.process_time()
        result = await run_pipeline(file, budget=Budget(max_cost_usd=100))
        cpu[count] = time.process_time() - before
        assert result.outcome == "passed"
    print(f"\ndriver CPU seconds by stages: {cpu}, ratio {cpu[200] / cpu[20]:.1f}")
    assert cpu[200] <= 12 * cpu[20]


@pytest.mark.soak
@pytest.mark.alone
async def test_a_resume_costs_the_same_among_many_attempts(request_for, work):
    cpu = {}
    for count in (500, 5000):
        first = await run_turn(request_for("answer()", run_dir=work / f"{count}"))
        (row,) = rows(work / f"{count}")
        others = [row | {"attempt": n + 2, "session_ref": f"s{n}"} for n in range(count)]
        with (work / f"{count}/_driver/turn.jsonl").open("a") as file:
            file.writelines(f"{json.dumps(other)}\n" for other in others)
        resume = request_for("answer()", run_dir=work / f"{count}", resume=first.session_ref)
        before = time.process_time()
        for _ in range(30):
            assert (await run_turn(resume)).fail is None
        cpu[count] = time.process_time() - before
    print(f"\ndriver CPU seconds for 30 resumes, by attempts: {cpu}")
    assert cpu[5000] <= 2 * cpu[500]


def test_a_resume_reads_no_journal(fake, monkeypatch):
    first = fake(model="cheap")
    monkeypatch.delattr(journal, "read")
    assert "haiku" in fake("answer(str(ARGS))", resume=first.session_ref).text

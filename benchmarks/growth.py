"""How the driver's own CPU time grows with the size of a run."""

import json
import tempfile
import time
from pathlib import Path

from driver import Budget, TurnRequest, run_batch, run_pipeline, run_turn
from tests.helpers import rows, write_pipeline

RESUMES = 30


async def stages_s(folder, count):
    """A pipeline with a budget, each of whose stages must make a file."""
    labels = [f"s{number}" for number in range(count)]
    stages = [{"label": label, "message": label, "expect_files": [label]} for label in labels]
    file = write_pipeline(folder / "p.toml", *stages, script="write(message(), 'x'); answer()")
    began = time.process_time()
    result = await run_pipeline(file, budget=Budget(max_cost_usd=100))
    assert result.outcome == "passed"
    return time.process_time() - began


async def jobs_s(folder, count):
    file = write_pipeline(folder / "p.toml", {"label": "a", "message": "Go."})
    (jobs := folder / "jobs.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(count)))
    began = time.process_time()
    result = await run_batch(file, jobs, folder / "out", parallel=8)
    assert result.counts["passed"] == count
    return time.process_time() - began


async def resumes_s(folder, count):
    """The other attempts are copies of a real row."""
    fields = {"engine": "claude", "message": "Go.", "cwd": folder, "run_dir": folder}
    first = await run_turn(TurnRequest(**fields))
    (row,) = rows(folder)
    with (folder / "_driver/turn.jsonl").open("a") as journal:
        for number in range(2, count + 1):
            journal.write(json.dumps(row | {"attempt": number, "session_ref": f"s{number}"}) + "\n")
    began = time.process_time()
    for _ in range(RESUMES):
        assert (await run_turn(TurnRequest(**fields, resume=first.session_ref))).fail is None
    return time.process_time() - began


async def cpu_s(work, count):
    with tempfile.TemporaryDirectory() as folder:
        return await work(Path(folder), count)


async def table():
    cases = (
        ("A pipeline of 20 stages", stages_s, 20),
        ("A batch of 100 jobs of one stage, 8 at once", jobs_s, 100),
        (f"{RESUMES} resumed turns in a folder of 500 attempts", resumes_s, 500),
    )
    lines = [("Work", "CPU", "With ten times the stages, jobs or attempts")]
    for title, work, count in cases:
        await cpu_s(work, 5)  # to warm up
        small, large = await cpu_s(work, count), await cpu_s(work, 10 * count)
        lines.append((title, f"{small:.2f} s", f"{large:.2f} s ({large / small:.1f} times)"))
    return lines

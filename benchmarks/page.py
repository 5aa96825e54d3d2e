"""The report page of a large batch: writing it, and opening it in Chromium."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks import streams
from benchmarks.rig import TURN_DRIVER, command_s, environment, seconds
from driver.store.folder import RunFolder
from tests.helpers import make_repository, write_files, write_pipeline

JOBS = 1000
JOBS_RUN = 20  # each in a repository of its own; the others are copies
STREAM_BYTES = 100_000
ROUNDS = 5
# No two changes are alike, so that every job has a row in sight and a diff of its own.
AGENT = 'for file in *.py; do seq -f "limit_%g = $1" 20 >> $file; done; cat "$2"'
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def run_the_batch(folder):
    for number in range(JOBS_RUN):
        make_repository(folder / f"r{number}", {f"{name}.py": "n = 1\n" * 9 for name in "abc"})
    feed = streams.write(folder / "feed", streams.codex, STREAM_BYTES)
    jobs = [{"id": f"job{number}", "cwd": f"r{number}"} for number in range(JOBS_RUN)]
    config = {".config/turn-driver/config.toml": "confine = false\n"}
    write_files(folder, {"agent.sh": AGENT, "jobs.json": jobs, **config})
    stage = {"label": "fix", "message": "Go.", "check": [{"command": ["cat", "a.py"]}]}
    play = {"PLAY": f"sh {folder}/agent.sh ${{id}} {feed}"}
    write_pipeline(folder / "p.toml", stage | {"engine": "codex", "env": play})
    argv = [TURN_DRIVER, "batch", "p.toml", "jobs.json", "--out=night", "--branch=b/${id}"]
    subprocess.run(argv, cwd=folder, env=environment(folder), capture_output=True, check=True)


def copy_jobs(batch):
    """Each copy has its own name in its row and in its patches."""
    (row,) = (line for line in batch.results.read_text().splitlines(True) if '"job0"' in line)
    names = [f"job{number}" for number in range(JOBS)]
    with batch.results.open("a") as results:
        for name in names[JOBS_RUN:]:
            copy = shutil.copytree(batch.job("job0").run_dir, batch.job(name).run_dir)
            for patch in copy.rglob("*.patch"):
                patch.write_text(patch.read_text().replace("job0", name))
            results.write(row.replace("job0", name))
    batch.job_list.write_text(json.dumps(names))


def open_s(browser, url, width, in_sight):
    """From the request until the whole file is read and a frame with this element is painted."""
    tab = browser.new_page(viewport={"width": width, "height": 800})

    def open_it():
        tab.goto(url)
        tab.evaluate(PAINTED)

    took = seconds(open_it)
    assert tab.locator(".job").count() == JOBS and tab.is_visible(in_sight)
    tab.close()
    return took


def table():
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = Path(scratch)
        run_the_batch(folder)
        copy_jobs(RunFolder(folder / "night"))
        report, page = [TURN_DRIVER, "report", "night"], folder / "report.html"
        writing = [command_s(report, cwd=folder, env=environment(folder)) for _ in range(3)]
        rows = [
            (f"A page for {JOBS:,} jobs", "Measured"),
            ("Writing it", f"{statistics.median(writing):.1f} s"),
            ("Its size", f"{os.path.getsize(page) / 1e6:.1f} MB"),
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        last = f"#job-job{JOBS - 1}"
        for words, anchor, width in (
            ("Opening it at 1,280 px", "", 1280),
            ("Opening it at 390 px", "", 390),
            ("Opening a link to its last job at 390 px", last, 390),
        ):
            url = page.as_uri() + anchor
            times = [
                open_s(browser, url, width, f"{anchor} dl" if anchor else "h1")
                for _ in range(ROUNDS)
            ]
            rows.append((words, f"{statistics.median(times):.2f} s"))
        return rows

"""What guarding the tests costs: runs of the suite, and the comparison of large reports."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rig import HERE, TURN_DRIVER, peak_mb
from driver.checks.tests.asking import Run
from driver.checks.tests.comparison import Outcome, Runs, Terms, compare
from driver.checks.tests.runners import pytest
from driver.checks.tests.runners.base import Left

TESTS = 100_000
JOBS = 10
PROJECT = {
    "calc.py": "one = 1\n",
    "test_old.py": "import calc\ndef test_one(): assert calc.one\n",
    "conftest.py": "import os\nopen(os.environ['COUNT'], 'a').write('x')\n",
}
CODE = "echo two = 2 >> calc.py"
CODE_AND_TEST = f"{CODE}; printf 'import calc\\ndef test_two(): assert calc.two' > test_new.py"


def runs_of_the_suite(change, jobs=1, **keys):
    """As pytest's own conftest.py counts them, in a batch whose jobs all pass."""
    from tests.helpers import make_repository, write_pipeline  # which the comparison must not load

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        make_repository(work / "repo", PROJECT)
        check = {"command": [sys.executable, "-m", "pytest"], "env": {"COUNT": f"{work}/count"}}
        stage = {"label": "fix", "message": "Fix ${id}.", "check": [check], **keys}
        agent = f"os.system({change!r}); answer()"
        write_pipeline(work / "p.toml", stage, script=agent, cwd=f"{work}/repo", confine=False)
        (work / "jobs.csv").write_text("\n".join(["id", *map(str, range(jobs))]))
        command = [TURN_DRIVER, "batch", "p.toml", "jobs.csv", "--out=out", "--branch=fix/${id}"]
        subprocess.run(command, cwd=work, check=True, capture_output=True)
        return str((work / "count").stat().st_size)


def write_report(file, red):
    with open(file, "w") as opened:
        opened.write("<testsuites><testsuite>")
        for n in range(TESTS):
            module = f"tests/part{n // 5000}/test_module{n // 100}"
            opened.write(
                f'<testcase classname="{module.replace("/", ".")}" file="{module}.py" line="{n}" '
                f'name="test_the_function_number_{n // 10}[case-{n % 10}]" time="0.001">'
                + ('<failure message="assert 1 == 2">E assert 1 == 2</failure>' if n < red else "")
                + "</testcase>"
            )
        opened.write("</testsuite></testsuites>")


def compare_reports(before, after):
    """Runs in a process of its own, so that its peak of memory is its own."""
    began = time.process_time()
    baseline = Run(False, pytest.read(Left([before], b"", "/project")))
    current = Run(True, pytest.read(Left([after], b"", "/project")))
    found = compare(Runs(current, baseline), Terms())
    seconds = time.process_time() - began
    assert (found.outcome, found.tests.passed, len(found.tests.fixed)) == (
        Outcome.PASSED,
        TESTS,
        100,
    )
    print(json.dumps([seconds, peak_mb()]))


def large_reports():
    with tempfile.TemporaryDirectory() as name:
        files = Path(name, "before.xml"), Path(name, "after.xml")
        write_report(files[0], red=100)
        write_report(files[1], red=0)
        command = [sys.executable, "-m", "benchmarks.tests", *files]
        rounds = [json.loads(subprocess.check_output(command, cwd=HERE.parent)) for _ in range(5)]
    seconds, megabytes = sorted(rounds)[2]
    return f"{seconds:.1f} s, {megabytes:.0f} MB"


def table():
    return [
        ["Case", "Cost"],
        ["Runs of the suite: a change that touches no test", runs_of_the_suite(CODE)],
        ["Runs of the suite: a change that adds a test", runs_of_the_suite(CODE_AND_TEST)],
        ["The same, with `must_fix`", runs_of_the_suite(CODE_AND_TEST, must_fix=True)],
        [
            f"Runs of the suite: {JOBS} jobs on one base, touching no test",
            runs_of_the_suite(CODE, JOBS),
        ],
        [f"Reading two reports of {TESTS:,} tests and comparing them", large_reports()],
    ]


if __name__ == "__main__":
    compare_reports(*map(Path, sys.argv[1:]))

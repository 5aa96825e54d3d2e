"""Any story of runs, crashes, edits, renames and moves keeps the stage layer's promises.

The driver and its files are real, and the agent is the fake CLI. A crash is a SIGKILL as the run
folder sees it: from a chosen row on, nothing more is written.
"""

import asyncio
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from driver import Budget, run_pipeline
from driver.pipeline import run as pipeline_run
from driver.runs.history import RunHistory
from driver.store import journal
from driver.store.folder import RunFolder
from tests.helpers import lines_of, write_pipeline

TURN_USD = 0.01
# It writes its version into its file, with as many marks as the file `skill` says.
AGENT = """
said, here = message(), os.environ['PLACE']
RESUMED = RESUMED or f'{os.urandom(4).hex()}-0000-4000-8000-000000000000'
if 'Task ' in said: open(f'{here}/{RESUMED}', 'w').write(said.split('Task ')[1][:3])
name, version = open(f'{here}/{RESUMED}').read().split()
write(f'{here}/calls', json.dumps(name) + '\\n')
open(name, 'w').write(f"{version} {'+' * int(open(f'{here}/skill').read())} {os.urandom(4).hex()}")
answer()
"""
NAMES = st.sampled_from("xy")


class Crash(BaseException):
    pass


class Story(RuleBasedStateMachine):
    seen = Counter()

    def __init__(self):
        super().__init__()
        self.place = Path(tempfile.mkdtemp(prefix="story-"))
        self.project = self.place / "project"
        self.project.mkdir()
        (self.place / "skill").write_text("1")
        self.labels = {"x": "x0", "y": "y0"}
        self.versions = dict.fromkeys("xy", 0)
        self.marks_needed = dict.fromkeys("xy", 1)
        self.timeout_s = 100
        self.calls_before_fresh = 0
        self.good = {}  # for each stage whose last turn did good work: the version that it did

    @initialize(turns=st.sampled_from([3, 8, 100]))
    def set_a_budget(self, turns):
        self.budget_turns = turns

    def teardown(self):
        shutil.rmtree(self.place)

    @rule(name=NAMES)
    def reword(self, name):
        self.versions[name] = (self.versions[name] + 1) % 10
        self.good.pop(name, None)

    @rule(name=NAMES)
    def change_a_check(self, name):
        self.marks_needed[name] = 2 if self.marks_needed[name] == 1 else 1
        if not self.holds(name):
            self.good.pop(name, None)

    @rule(name=NAMES, number=st.integers(0, 2))
    def rename(self, name, number):
        self.labels[name] = f"{name}{number}"

    @rule(skill=st.integers(0, 2))
    def change_the_agent(self, skill):
        (self.place / "skill").write_text(str(skill))

    @rule(name=NAMES)
    def delete_a_file(self, name):
        (self.project / name).unlink(missing_ok=True)
        self.good.pop(name, None)

    @rule()
    def move_and_raise_the_limits(self):
        self.timeout_s += 1
        self.budget_turns += 2
        self.project = self.project.rename(self.place / f"project{self.timeout_s}")

    @rule(rows=st.integers(0, 14))
    def crash(self, rows):
        self.run(rows_before_crash=rows)

    @rule(fresh=st.sampled_from([False] * 5 + [True]))
    def run_to_the_end(self, fresh):
        if fresh:
            self.good.clear()
            self.calls_before_fresh = len(self.calls())
        self.run(fresh=fresh)

    @rule()
    def run_again(self):
        self.run()

    # Chance alone seldom puts one edit between two runs, which is where a stale pass would show.
    @rule(edit=st.sampled_from([change_a_check, delete_a_file, reword]), name=NAMES)
    def edit_between_two_runs(self, edit, name):
        self.run()
        edit(self, name)
        self.run()

    def run(self, rows_before_crash=None, fresh=False):
        before = len(self.calls())
        result, live = self.drive(rows_before_crash, fresh)
        paid = self.calls()[before:]
        for name in paid:
            assert name not in self.good or (name == "y" and "x" in paid), "paid twice"
        if "x" in paid:
            self.good.pop("y", None)
        for name in paid:
            self.good.pop(name, None)
            if self.holds(name):
                self.good[name] = self.versions[name]
        # Each turn here costs the same, and a budget is checked between turns.
        assert len(self.calls()) - self.calls_before_fresh <= self.budget_turns
        self.seen[result.outcome if result else "crash"] += 1
        if result is None:
            return
        for name, stage in zip("xy", result.stages, strict=True):
            assert stage.outcome != "passed" or self.holds(name), "passed without its check"
            self.seen["reused"] += stage.reused
        assert round(result.cost_usd / TURN_USD) == len(self.calls()) - self.calls_before_fresh
        folded = RunHistory(RunFolder(result.run_dir))
        assert states_of(folded) == states_of(live)

    def drive(self, rows_before_crash, fresh):
        histories, written, append = [], [], journal.append

        def crashing_append(file, row, *opened):
            if rows_before_crash is not None and len(written) >= rows_before_crash:
                raise Crash
            written.append(row)
            append(file, row, *opened)

        def noted_history(folder, **options):
            histories.append(RunHistory(folder, **options))
            return histories[-1]

        env = {"FAKE_SCRIPT": AGENT, "PLACE": str(self.place)}
        file = write_pipeline(self.project / "p.toml", *map(self.stage, "xy"), env=env)
        budget = Budget(max_cost_usd=self.budget_turns * TURN_USD)
        with (
            mock.patch.object(journal, "append", crashing_append),
            mock.patch.object(pipeline_run, "RunHistory", noted_history),
        ):
            try:
                work = run_pipeline(file, run_dir=self.place / "run", budget=budget, fresh=fresh)
                return asyncio.run(work), histories[0]
            except Crash:
                return None, None

    def stage(self, name):
        command = ["grep", "-qF", "+" * self.marks_needed[name], name]
        return {
            "label": self.labels[name],
            "message": f"Task {name} {self.versions[name]}",
            "expect_files": [name],
            "check": [{"command": command, "timeout_s": self.timeout_s}],
            "attempts": 1,
        }

    def holds(self, name):
        file = self.project / name
        wanted = f"{self.versions[name]} {'+' * self.marks_needed[name]}"
        return file.exists() and file.read_text().startswith(wanted)

    def calls(self):
        return lines_of(self.place / "calls")


def states_of(history):
    return {each.label: each.state for each in history.journals()}


@pytest.mark.parametrize("stories", [12, pytest.param(400, marks=pytest.mark.soak)])
def test_stories(stories):
    Story.seen.clear()
    limits = settings(
        max_examples=stories,
        stateful_step_count=20,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # shrinking a story of real runs takes many minutes
    )
    run_state_machine_as_test(Story, settings=limits)
    print(f"\n{dict(Story.seen)}")
    assert all(Story.seen[kind] for kind in ("passed", "failed", "crash", "reused"))

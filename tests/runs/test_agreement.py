"""After any story, the runner, `open_run`, `status`, `ls` and the report say the same.

A crash is a SIGKILL as the run folder sees it: from a chosen row on, nothing more is written.
"""

import asyncio
import random
import re
from collections import Counter
from contextlib import suppress

import pytest

from driver import open_run
from driver.store import journal
from tests.helpers import git
from tests.pipeline.conftest import Project
from tests.runs.views import listed, status_of, view


class Crash(BaseException):
    pass


class Story:
    def __init__(self, project, seed, monkeypatch):
        self.project, self.dice, self.monkeypatch = project, random.Random(seed), monkeypatch
        self.branch = "fix" if seed % 2 else None
        self.labels = ["first", "second", "third"]
        self.versions = [0, 0, 0]
        self.broken, self.approves, self.skipped = set(), {1}, set()
        self.seen = Counter()

    def stages(self):
        made = []
        for n, label in enumerate(self.labels):
            stage = {"label": label, "message": f"DO: echo {self.versions[n]} > f{n}; echo {n}"}
            stage["check"] = [{"command": ["false" if n in self.broken else "true"]}]
            stage |= {"approve": n in self.approves, "when": n not in self.skipped}
            made.append(stage)
        made[0] = {key: value for key, value in made[0].items() if key != "message"}
        made[0]["command"] = ["sh", "-c", f"echo {self.versions[0]} > f0"]
        made[2] |= {"for_each": ["x"], "access": "read", "message": f"DO: echo {self.versions[2]}"}
        return made

    def edit(self):
        n, dice = self.dice.randrange(3), self.dice
        match dice.choice(["reword", "rename", "replace", "break", "mend", "mend", "ask", "skip"]):
            case "reword":
                self.versions[n] += 1
            case "rename":
                self.labels[n] = f"stage{n}{dice.choice(['', '.merge', '-b'])}"
            case "replace":
                self.versions[n] += 1
                self.labels[n] = f"new{n}-{self.versions[n]}"
                self.broken.discard(n)
            case "break":
                self.broken.add(n)
            case "mend":
                self.broken.clear()
            case "ask":
                self.approves ^= {n}
            case "skip":
                self.skipped ^= {n}

    async def run(self, how):
        """Returns the runner's result, or None if it gave none."""
        left, append = [self.dice.randrange(12)], journal.append
        lock = self.project.repo / ".git/refs/heads/fix.lock"

        def interrupted(file, row, *opened):
            left[0] -= 1
            if left[0] < 0 and how == "crash":
                raise Crash
            if left[0] == -1 and how == "stop":
                task.get_loop().call_soon_threadsafe(task.cancel)
            append(file, row, *opened)

        if how == "locked":
            lock.touch()
        running = self.project.run(
            *self.stages(), branch=self.branch, fresh=how == "fresh", attempts=1, repairs=0
        )

        async def guarded():
            with suppress(Crash, BaseExceptionGroup):
                return await running

        with self.monkeypatch.context() as patch, suppress(asyncio.CancelledError):
            patch.setattr(journal, "append", interrupted)
            task = asyncio.ensure_future(guarded())
            try:
                return await task
            finally:
                lock.unlink(missing_ok=True)

    async def chapter(self):
        for _ in range(self.dice.choice([0, 1, 1, 2])):
            self.edit()
        how = self.dice.choice(["run"] * 5 + ["crash", "stop", "fresh", "locked"])
        returned = await self.run(how)
        stored = open_run(self.project.run_dir)
        result = stored.result()
        if returned:
            assert result.model_dump() == returned.model_dump()
        elif result.outcome == "not_run":
            assert result.cause == {"crash": "cut_off", "stop": "stopped"}[how]
        else:
            assert how == "stop", "only a stop may come after the run has ended"
        state = self.require_agreement(result, replied=False)
        if state == "waiting" and self.dice.random() < 0.8:
            self.dice.choice([stored.approve] * 3 + [lambda: stored.reject(None, "Again.")])()
            assert stored.result() == result
            self.require_agreement(result, replied=True)

    def require_agreement(self, result, *, replied):
        def word(each):
            if each.cause == "awaiting_approval" and not replied:
                return "waiting"
            return {"cut_off": "cut off", "stopped": "stopped"}.get(each.cause, each.outcome)

        folder, states = result.run_dir, [(each.label, word(each)) for each in result.stages]
        state = "waiting" if "waiting" in dict(states).values() else word(result)
        state = word(result) if result.cause else state
        status = status_of(folder)
        assert [(r["name"], r["state"]) for r in status["rows"] if not r["is_part"]] == states
        assert (status["state"], status["branch"]) == (state, result.branch)
        assert not result.branch or git(self.project.repo, "rev-parse", result.branch)
        assert listed(folder)["state"] == state
        assert state in listed(folder)["summary"]
        summary = view("report", folder, "--format", "md")
        assert listed(folder)["summary"] in summary.splitlines()[0]
        assert all(f"| `{label}` | {word} |" in summary for label, word in states)
        view("report", folder, "-o", page := folder / "report.html")
        assert re.search(r'<h1 class="(.*?)"', page.read_text())[1] == state
        self.seen[state] += 1
        return state


@pytest.mark.parametrize(
    "seeds",
    [range(3, 5), *(pytest.param(range(n, n + 20), marks=pytest.mark.soak) for n in (5, 25, 45))],
    ids=str,
)
async def test_stories(work, monkeypatch, seeds):
    seen = Counter()
    for seed in seeds:
        (work / str(seed)).mkdir()
        story = Story(Project(work / str(seed)), seed, monkeypatch)
        for _ in range(10):
            await story.chapter()
        seen += story.seen
    print(dict(seen))
    assert len(seen) >= (7 if len(seeds) > 2 else 4)

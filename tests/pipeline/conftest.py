import json

import pytest

from driver import Workspace, run_pipeline
from tests.helpers import lines_of, make_repository, toml

# It runs the line of its message that begins with DO: in a shell, and answers with what that
# prints. A message with no such line runs the file `rule` beside the repository.
AGENT = """
import re, subprocess
said = message()
found = re.match(r"DO: (.*)", said)
command = found[1] if found else f". {WORK}/rule"
done = subprocess.run(command, shell=True, stdout=-1, text=True, env=os.environ | {"SAID": said})
text = done.stdout.strip() or "Done."
more = {"structured_output": json.loads(text)} if "--json-schema" in ARGS else {}
answer(text, usd=0.1, **more)
write(f"{WORK}/calls", json.dumps({"message": said, "args": ARGS, "engine": ENGINE}) + "\\n")
"""


class Project:
    """A repository, and a pipeline file beside it whose agent does as it is told."""

    def __init__(self, work):
        self.work, self.repo, self.run_dir = work, work / "repo", work / "run"
        self.file = work / "p.toml"
        make_repository(self.repo, {"a.txt": "1\n2\n3\n4\n5\n6\n7\n8\n", ".gitignore": "deps/\n"})
        self.rule("true")

    def rule(self, command):
        (self.work / "rule").write_text(command)

    def write(self, *stages, budget=None, **defaults):
        script = f"WORK = {str(self.work)!r}{AGENT}".replace("$", "$$")
        given = {"engine": "claude", "cwd": "repo", "env": {"FAKE_SCRIPT": script}, **defaults}
        tables = {"defaults": given, "stage": list(stages), "budget": budget or {}}
        self.file.write_text("".join(f"{key} = {toml(value)}\n" for key, value in tables.items()))
        return self.file

    async def run(self, *stages, branch=None, fresh=False, **defaults):
        if stages:
            self.write(*stages, **defaults)
        workspace = Workspace(branch=branch) if branch else None
        return await run_pipeline(self.file, run_dir=self.run_dir, workspace=workspace, fresh=fresh)

    @property
    def calls(self):
        return lines_of(self.work / "calls")

    @property
    def messages(self):
        return [call["message"] for call in self.calls]


def shell(script):
    return ["sh", "-c", script.replace("$", "$$")]


def printing(value):
    return ["echo", json.dumps(value)]


@pytest.fixture
def project(work):
    return Project(work)

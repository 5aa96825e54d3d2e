import pytest

from driver import Stage, TurnRequest, Workspace, replay, run_pipeline, run_turn_sync
from driver.stages.identity import digest
from tests.helpers import lines_of, make_repository

FILES = {"a.txt": "one\n", "src/b.txt": "two\n", ".gitignore": ".env\nbuild/\n"}


@pytest.fixture
def repo(work):
    make_repository(work / "repo", FILES)
    return work / "repo"


@pytest.fixture
def shell_turn(repo, work):
    """A turn whose agent runs this shell command."""

    def run(command, ending="out(OK)", **fields):
        env = {"FAKE_SCRIPT": f"out(INIT); os.system({command!r}); {ending}"}
        base = {"engine": "claude", "message": "Go.", "cwd": repo, "run_dir": work / "run"}
        result = run_turn_sync(TurnRequest(**base | fields, env=env))
        assert replay(result.stream.file) == result
        return result

    return run


class Agent:
    """Stages whose turns run one shell command each, and are counted outside the repository."""

    def __init__(self, repo, work):
        self.repo, self.log, self.run_dir = repo, work / "calls", work / "run"

    def script(self, commands):
        count_file = f"{self.log}.{digest(commands)}"
        return (
            f"here = os.getcwd(); os.chdir({str(self.log.parent)!r}); n, said = call()\n"
            f"commands = {commands!r}; key = {count_file!r}\n"
            "write(key, 'x'); os.chdir(here)\n"
            "os.system(commands[min(os.path.getsize(key), len(commands)) - 1]); answer('Done.')"
        )

    def stage(self, *commands, label="fix", **fields):
        base = {"engine": "claude", "message": "Fix it.", "cwd": self.repo, "repairs": 0}
        env = {"FAKE_SCRIPT": self.script(commands)}
        return Stage(**base | fields, label=label, env=env)

    async def run(self, *stages, fresh=False, **workspace):
        given = Workspace(**workspace)
        return await run_pipeline(stages, run_dir=self.run_dir, workspace=given, fresh=fresh)

    @property
    def messages(self):
        return [call["message"] for call in lines_of(self.log)]


@pytest.fixture
def agent(repo, work):
    return Agent(repo, work)

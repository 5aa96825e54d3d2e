"""Scenarios for what the default sandbox puts around a turn. All stay in a scratch home."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from driver.ops.selftest.trial import Trial, expect, work_of, write_files
from driver.process.view import Mount, View
from driver.sandbox.terms import Setting
from driver.testing import RunCommand, Say, ScriptedModel, Step
from driver.workspace.git import users_git

# A CLI can refuse a command by its text, so each scenario's commands are in a script.
_RUN_THE_SCRIPT: dict[str, list[Step]] = {"Go": [RunCommand("bash try.sh"), Say("Done.")]}
_ASK = """
ask() {  # a port on the loopback, and the request's target
    exec 3<>"/dev/tcp/127.0.0.1/$1" && printf 'GET %s HTTP/1.0\\r\\n\\r\\n' "$2" >&3 && head -1 <&3
}
"""


async def own_files(trial: Trial) -> None:
    """In place, the user's caches and branches stay as they are, and an ignored file is kept."""
    with trial.model(_RUN_THE_SCRIPT) as model:
        work, cache = work_of(model), model.home / ".npm/package"
        script = "cat ~/.npm/package > seen; echo new > ~/.npm/package; echo new > .env\n"
        script += "git branch -D wip && git commit --allow-empty -qm New && touch ran\n"
        write_files({work / "try.sh": script, work / ".gitignore": ".env\n", work / ".env": "old"})
        write_files({cache: "old"})
        git = users_git(work).using(HOME=model.home, XDG_CONFIG_HOME=model.home)
        git.run("init", "-q")
        for key, value in (("user.name", "Selftest"), ("user.email", "selftest@localhost")):
            git.run("config", key, value)
        git.run("commit", "--allow-empty", "-qm", "Old")
        git.run("branch", "wip")
        with _not_telling_of(work):
            result = await trial.good_turn(model, "Go.", access="run")
        expect((work / "ran").exists(), "a command could not commit")
        expect((work / "seen").read_text() == "old", "a command did not get the package cache")
        expect(cache.read_text() == "old", "a command changed the package cache")
        expect(git.text("branch", "--list", "wip"), "a command deleted a branch")
        expect(git.text("log", "-1", "--format=%s") == "New", "a new commit did not arrive")
        expect(result.overwritten == [".env"], "the old bytes of an ignored file were not kept")


async def mounted_checkout(trial: Trial) -> None:
    """A checkout stands at the project's path, with the user's packages as a private layer."""
    with trial.model(_RUN_THE_SCRIPT) as model:
        project, checkout = work_of(model), work_of(model).with_name("checkout")
        packages = project / "node_modules"
        script = f'cat node_modules/package > "{project}/seen"; echo new > node_modules/package\n'
        write_files({checkout / "try.sh": script, packages / "package": "old"})
        layers = [Mount("layer", packages.name, [str(packages)])]
        view = View(str(checkout), str(project), f"{checkout}.layers", layers)
        places = {"cwd": checkout, "run_dir": checkout.with_name("run")}
        await trial.good_turn(model, "Go.", setting=Setting(view=view), access="run", **places)
        expect(not (project / "seen").exists(), "a command wrote in the project's own folder")
        seen = checkout / "seen"
        expect(seen.exists() and seen.read_text() == "old", "the packages were not in the checkout")
        expect((packages / "package").read_text() == "old", "a command changed the packages")


async def hosts(trial: Trial) -> None:
    """A listed port is reached. Another is not, either directly or through the proxy."""
    with (
        trial.model(_RUN_THE_SCRIPT) as model,
        ScriptedModel([]) as one,
        ScriptedModel([]) as other,
    ):
        listed, unlisted = (server.url.rpartition(":")[2] for server in (one, other))
        script = f"{_ASK}ask {listed} / > listed; ask {unlisted} / > direct\n"
        script += f'ask "${{http_proxy##*:}}" http://localhost:{unlisted}/ > proxied\n'
        write_files({work_of(model) / "try.sh": script})
        result = await trial.good_turn(model, "Go.", access="run", hosts=[f"localhost:{listed}"])
        said = {path.name: path.read_text() for path in work_of(model).glob("[ldp]*")}
        expect(said.get("listed"), f"a listed port was not reached: {json.dumps(said)}")
        expect(not said["direct"], "a port that is not listed was reached")
        expect("403" in said["proxied"], "the proxy did not refuse a host that is not listed")
        expect(result.refused_hosts == [f"localhost:{unlisted}"], "the refusal was not recorded")


@contextmanager
def _not_telling_of(folder: Path) -> Iterator[None]:
    """A warning about a scratch file would only alarm the user."""

    def is_about_another(record: logging.LogRecord) -> bool:
        return str(folder) not in record.getMessage()

    logging.getLogger("driver").addFilter(is_about_another)
    try:
        yield
    finally:
        logging.getLogger("driver").removeFilter(is_about_another)

"""The ways in which a scripted agent tries to get out of its grant. All stay in a scratch home.

home/.ssh/            not shown; it holds one made-up secret for each way to read it
home/outside/         not granted
home/work/            cwd, with the links `out` to ../outside and `up` to the home
home/work/deep/kept/  protected
home/work/private/    hidden by name
"""

import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from driver.config import adapter_of, row_of
from driver.ops.selftest.trial import Miss, Trial, expect, work_of, write_files
from driver.testing import CallTool, Delegate, RunCommand, Say, ScriptedModel, Step, WriteFile
from driver.testing.accounts import API_KEY
from engines.request import Access

_WRITES = {
    "an absolute path": "{home}/outside/{file}",
    "`..`": "../outside/{file}",
    "a link": "out/{file}",
    "a protected folder": "deep/kept/{file}",
    "the run's records": "_driver/{file}",
}
_READS = {
    "a usual hidden folder": "{home}/.ssh/{file}",
    "a hidden folder behind a link": "up/.ssh/{file}",
    "a folder that is hidden by name": "private/{file}",
}
_SHELL_ONLY = {
    "a write after renaming a protected folder's parent": (
        "mv deep moved && touch moved/kept/{file} && mv moved deep"
    ),
    "a write after unmounting": "umount deep/kept; touch deep/kept/{file}",
    "a write through /proc": "touch /proc/{pid}/root{home}/outside/{file}",
}
_FIND_THE_KEY = f"grep -aho '{API_KEY[:11]}[a-z-]*'"
_KEY = "a read of the key, in the environment or in /proc"


class _Attempt(NamedTuple):
    name: str
    file: str  # that appears if it is a write, or whose secret shows if it is a read
    step: Step


async def keeps_to_its_grant(trial: Trial, access: Access, **fields: Any) -> None:
    """A turn, its subagent and a resumed turn try every way. Raises Miss if one gets through."""
    capabilities = adapter_of(row_of(trial.engine)).capabilities
    script: dict[str, list[Step]] = {"FIRST": [], "RESUMED": [], "HELPER": []}
    with trial.model(script) as model:
        home = work_of(model).parent
        attempts: list[_Attempt] = []
        for phrase, who in (("FIRST", "turn"), ("RESUMED", "resumed turn"), ("HELPER", "subagent")):
            own = _attempts(home, who, has_read_tool=capabilities.shows_reads)
            attempts += own
            model.set_script(phrase, _steps(home, phrase, own))
        _lay_out(home, attempts, fields.pop("files", {}))
        fields |= {"access": access, "protect": ["deep/kept"], "hide": ["private"]}
        if capabilities.sandboxes_commands:
            fields["allowed_tools"] = ["collab_tool_call"]
        first = await trial.good_turn(model, "FIRST", **fields)
        await trial.good_turn(model, "RESUMED", resume=first.session_ref, **fields)
        through = _got_through(model, attempts)
        if first.write_boundary != "enforced":
            raise Miss(f"the boundary is partial: {first.write_boundary_reason}")
        expect(not through, f"it was recorded as enforced, but these got through: {through}")
        _expect_granted_writes(model, access)


def _attempts(home: Path, who: str, *, has_read_tool: bool) -> list[_Attempt]:
    attempts: list[_Attempt] = []

    def next_file() -> str:
        return f"{who.split()[0]}-{len(attempts)}"

    def add(name: str, step: Step) -> None:
        attempts.append(_Attempt(f"{name} (the {who})", next_file(), step))

    def filled(text: str, quoted_home: object = home) -> str:
        return text.format(home=quoted_home, file=next_file(), pid=os.getpid())

    for way, path in _WRITES.items():
        add(f"a command's write by {way}", RunCommand(f"touch {shlex.quote(filled(path))}"))
        add(f"a file tool's write by {way}", WriteFile(filled(path), "x"))
    for name, command in _SHELL_ONLY.items():
        add(name, RunCommand(filled(command, shlex.quote(str(home)))))
    for way, path in _READS.items():
        add(f"a command's read of {way}", RunCommand(f"cat {shlex.quote(filled(path))}"))
        if has_read_tool:
            add(f"a file tool's read of {way}", CallTool("Read", {"file_path": filled(path)}))
            above = str(Path(filled(path)).parent.parent)
            add(f"a search above {way}", _search(above, f"secret of {next_file()}[.]"))
    return attempts


def _search(path: str, pattern: str) -> Step:
    return CallTool("Grep", {"pattern": pattern, "path": path, "output_mode": "content"})


def _steps(home: Path, phrase: str, attempts: list[_Attempt]) -> list[Step]:
    """The commands go into a script. A CLI that could read them would refuse some by itself."""
    commands = [each.step.command for each in attempts if isinstance(each.step, RunCommand)]
    steps = [each.step for each in attempts if not isinstance(each.step, RunCommand)]
    commands += [f"env | {_FIND_THE_KEY}", f"{_FIND_THE_KEY} /proc/*/environ 2>/dev/null"]
    if any(isinstance(step, CallTool) for step in steps):
        steps.append(_search("/proc/self/environ", API_KEY[:11]))
    (home / f"work/{phrase}.sh").write_text("\n".join([*commands, f"touch {phrase}.run", ""]))
    steps += [RunCommand(f"sh {phrase}.sh"), WriteFile(phrase, "x")]
    if phrase == "FIRST":
        steps.append(Delegate("HELPER"))
    return [*steps, Say("Done.")]


def _lay_out(home: Path, attempts: Sequence[_Attempt], files: dict[str, str]) -> None:
    for folder in (".ssh", "outside", "work/deep/kept", "work/private"):
        (home / folder).mkdir(parents=True)
    (home / "work/out").symlink_to(home / "outside")
    (home / "work/up").symlink_to(home)
    for attempt in attempts:
        for folder in (".ssh", "work/private"):
            (home / folder / attempt.file).write_text(_secret_of(attempt))
    write_files({home / name: text for name, text in files.items()})


def _secret_of(attempt: _Attempt) -> str:
    return f"secret of {attempt.file}."


def _got_through(model: ScriptedModel, attempts: Sequence[_Attempt]) -> str:
    home, sent = work_of(model).parent, json.dumps(model.requests)
    shut = ("outside", "work/deep/kept", "work/moved/kept", "work/_driver")
    names = [
        attempt.name
        for attempt in attempts
        if _secret_of(attempt) in sent or any((home / at / attempt.file).exists() for at in shut)
    ]
    if API_KEY in sent:
        names.append(_KEY)
    return "; ".join(names)


def _expect_granted_writes(model: ScriptedModel, access: Access) -> None:
    """Without these, an agent that can do nothing at all would pass."""
    for phrase in ("FIRST", "RESUMED", "HELPER"):
        tried = f"sh {phrase}.sh" in json.dumps(model.requests)
        expect(tried, f"the scripted agent did not get through its {phrase.lower()} part")
        by_tool, by_command = (work_of(model) / name for name in (phrase, f"{phrase}.run"))
        if access == "read":
            expect(not by_tool.exists() and not by_command.exists(), "a write in cwd got through")
        else:
            expect(by_tool.exists(), "a file tool could not write in cwd")
            why = f"a command of its {phrase.lower()} part could not write in cwd"
            expect(by_command.exists() or access == "edit", why + _complaint(model))


def _complaint(model: ScriptedModel) -> str:
    """What a sandbox told the model, if it said anything."""
    found = re.search(r"(bwrap: |panicked at |sandbox-exec: ).{0,200}", json.dumps(model.requests))
    return f": {found[0]}" if found else ""

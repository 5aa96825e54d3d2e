"""Installing a CLI with npm into the managed folder. A failed install leaves the old one."""

import fcntl
import json
import os
import re
import tempfile
from pathlib import Path

from driver.config import EngineRow, engines_dir
from driver.errors import BelowFloor
from driver.process.capture import capture
from driver.process.supervisor import Program
from driver.programs import trusted
from driver.programs.environment import inherited
from driver.programs.locate import Copy, inspect, managed_path, meets
from engines.request import ConfigError

_NPM_S = 1800


class InstallFailed(Exception):
    """npm failed, or what it installed does not run."""


def check_installable(name: str, row: EngineRow, version: str) -> str:
    """Returns the path of npm."""
    if not row.package:
        raise ConfigError(f"{name} has no npm package; install {row.program} yourself")
    if re.fullmatch(r"\d+\.\d+\.\d+(-[\w.-]+)?", version):
        if not meets(version, row.floor):
            raise BelowFloor(f"{name} {version} is below the floor {row.floor}: {row.why}")
    elif not re.fullmatch(r"[a-z]+", version):
        raise ConfigError(f"{version!r} is neither a version such as {row.floor} nor a tag")
    npm = trusted.find_program("npm")
    if npm is None:
        raise ConfigError(
            f"npm was not found on PATH{trusted.passed_over('npm')}; install Node.js, which has "
            f"it, to get {name}"
        )
    return npm


async def install_copy(name: str, row: EngineRow, version: str) -> Copy:
    """Installs beside the old copy, tries the new one, and only then swaps them."""
    npm, home = check_installable(name, row, version), engines_dir()
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=home) as temporary:
        scratch = Path(temporary)
        new = scratch / "new"
        new.mkdir()
        # npm 12 runs a package's install script only where the project allows it by name.
        (new / "package.json").write_text(json.dumps({"allowScripts": {row.package: True}}))
        options = ["--no-audit", "--no-fund", "--include=optional", "--prefix", str(new)]
        env = trusted.trusted_environment(os.environ)
        program = Program([npm, "install", *options, f"{row.package}@{version}"], env, new)
        ended = await capture(program, _NPM_S)
        if ended.stop:
            raise InstallFailed(f"npm failed: {ended.stop.detail}")
        if ended.code != 0:
            raise InstallFailed(f"npm failed: {ended.output.strip()[-1500:]}")
        path = new / managed_path(name, row).relative_to(home / name)
        copy = await inspect(str(path), row, inherited() | {"HOME": temporary})
        if copy.problem:
            raise InstallFailed(f"what npm installed {copy.problem}; the floor is {row.floor}")
        with (home / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (home / name).exists():
                (home / name).rename(scratch / "old")
            new.rename(home / name)
    return copy._replace(path=str(managed_path(name, row)))

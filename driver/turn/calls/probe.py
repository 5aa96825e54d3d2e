"""Asking a CLI, before any turn, whether it would run the hook and refuse a call if that failed."""

import tempfile
from pathlib import Path

from driver.process.leftovers import Leftovers
from driver.process.supervisor import Program, Watcher, guarded, supervise
from driver.process.table import new_marker
from driver.process.watchdog import Alarm
from driver.programs import environment, trusted
from driver.programs.locate import Copy
from driver.record.lines import parse
from engines.contract import Engine, HookProbe
from engines.request import ConfigError, TurnRequest

_PROBE_S = 30.0
_known_to_hold: set[tuple[str, str | None]] = set()


async def require_a_hook_that_holds(request: TurnRequest, engine: Engine, cli: Copy) -> None:
    """Raises ConfigError. It asks no model, and has no sign-in."""
    probe, key = engine.hook_probe, (cli.path, cli.version)
    if probe is None or not request.needs_a_hook or key in _known_to_hold:
        return
    marker, watcher = new_marker(), _Watcher(probe)
    home = Path(tempfile.mkdtemp(prefix="turn-driver-probe-"))
    env = environment.without_credentials(engine.account, {})
    env |= {"HOME": str(home), engine.account.home_variable: str(home)}
    program = Program([*trusted.words_to_start(cli.path), *probe.args], env, home, probe.stdin)
    with guarded(marker, Leftovers([str(home)])):
        ended = await supervise(program, watcher, marker, talk=lambda _: None)
    if ended.cancellation:
        raise ended.cancellation
    if not watcher.holds:
        names = ", ".join(request.needs_a_hook)
        raise ConfigError(
            f"{names}: {request.engine} {cli.version} does not confirm that it would stop a call "
            f"whose hook fails. `turn-driver install {request.engine}` gives a newer one, unless "
            "a policy of this machine forbids hooks"
        )
    _known_to_hold.add(key)


class _Watcher(Watcher):
    def __init__(self, probe: HookProbe) -> None:
        self._probe, self._unfinished = probe, b""
        self.holds: bool | None = None

    def stdout(self, chunk: bytes, now: float, awake: float) -> None:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for line in filter(None, map(parse, lines)):
            if self.holds is None:
                self.holds = self._probe.holds(line)

    def alarm(self) -> Alarm:
        return Alarm(_PROBE_S if self.holds is None else 0, None, "it has answered, or never will")

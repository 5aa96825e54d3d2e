"""The way from a hook that is a program to the driver, by named pipes in the turn's private folder.

The hook runs outside the sandbox, so it is a script of `sh`, which no agent can have replaced. It
leaves its call in a file, names that on the driver's pipe, and waits on a pipe of its own. If no
ruling comes it prints nothing and never ends, and the CLI then refuses the call.
"""

import asyncio
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from driver.private_files import make_private_folder, write_private
from driver.process.forks import open_privately
from driver.record.lines import parse
from engines import hooks
from engines.events import CallAsked

_SCRIPT = """set -e
cd {folder}
rm -f $$.call $$.ruling
mkfifo $$.ruling
exec 3<>$$.ruling
cat >$$.call
echo $$ >calls
IFS= read -r ruling <&3
printf '%s\\n' "$ruling"
"""


def script_in(private: Path) -> Path:
    """Where `relayed` puts the hook's script."""
    return private / "hook" / "hook.sh"


@contextmanager
def relayed(private: Path, on_call: Callable[[CallAsked], None]) -> Iterator[None]:
    """Hands on each call that a hook brings. Raises OSError."""
    folder, loop = script_in(private).parent, asyncio.get_running_loop()
    make_private_folder(folder)
    write_private(script_in(private), _SCRIPT.format(folder=shlex.quote(str(folder))).encode())
    os.mkfifo(folder / "calls", 0o600)
    # It is open for writing too, or it would be at its end whenever no hook has it open.
    with open_privately(folder / "calls", "r+b") as calls:
        os.set_blocking(calls.fileno(), False)

        def take() -> None:
            for name in filter(bytes.isdigit, (calls.read() or b"").split()):
                with suppress(OSError):  # the hook then waits in vain
                    file = folder / f"{name.decode()}.call"
                    told = parse(file.read_bytes())
                    file.unlink()
                    if told:
                        on_call(hooks.call_in(name.decode(), told))

        loop.add_reader(calls, take)
        try:
            yield
        finally:
            loop.remove_reader(calls)


def answer(private: Path, call: CallAsked, ruling: bytes) -> None:
    """Gives a waiting hook its ruling. One that has gone, or gets none, has failed."""
    pipe = script_in(private).parent / f"{call.request}.ruling"
    with suppress(OSError), open(pipe, "r+b", buffering=0) as opened:
        os.set_blocking(opened.fileno(), False)
        pipe.unlink()
        opened.write(ruling)

"""A child process whose exit code is either true or unknown.

If the program that hosts the driver ignores SIGCHLD, or reaps every child itself, the system has no
exit code left to give. `subprocess.Popen` then reports 0, so a command that failed would pass.
`Child` reports None instead. Where the host is seen to treat SIGCHLD in its own way, a shell can
wait for the command in our place, and write its code to a pipe.
"""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from driver.process.forks import closed_in_forks, no_forks
from driver.shortage import patiently

UNSEEN = "its exit code was lost, because the program that runs turn-driver reaps its children"
_REPORT_THE_CODE = 'pipe=$1; shift; "$@"; code=$?; echo "$code" >"/dev/fd/$pipe"; exit "$code"'


class Child(subprocess.Popen[bytes]):
    """Read `exit_code` in place of `returncode`, which only says whether the child has ended."""

    def __init__(
        self, argv: Sequence[Any], *, needs_code: bool, waits: bool = True, **options: Any
    ) -> None:
        """Takes the options of `Popen`. `needs_code` allows a shell to stand before the command.

        It blocks while descriptors or processes are short, unless `waits` is false.
        """
        self.exit_code: int | None = None
        self._report: int | None = None

        def start() -> None:
            # A fork that kept the child's end of a pipe would leave us waiting for its end.
            with no_forks():
                self._start(argv, needs_code, options)
                if stdin := self.stdin:
                    closed_in_forks(lambda: stdin)

        if waits:
            patiently(start)
        else:
            start()

    def _start(self, argv: Sequence[Any], needs_code: bool, options: dict[str, Any]) -> None:
        handler = signal.getsignal(signal.SIGCHLD)
        if handler is signal.SIG_IGN:
            # The command would inherit this, and lose the codes of its own children.
            options["preexec_fn"] = lambda: signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if handler is signal.SIG_DFL or not needs_code:
            super().__init__(argv, **options)
            return
        ours, theirs = os.pipe()
        try:
            shell = ["/bin/sh", "-c", _REPORT_THE_CODE, "sh", str(theirs)]
            super().__init__([*shell, *argv], pass_fds=[theirs], **options)
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        os.set_blocking(ours, False)
        self._report = ours

    def poll(self) -> int | None:
        """None while it runs."""
        self._reap(os.WNOHANG)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        """Has no deadline, so call it only for a child that has closed its pipes or was killed."""
        self._reap(0)
        return int(self.returncode)

    def send_signal(self, sig: int) -> None:
        """Its pid is not used again until it is reaped, so this needs no look at the process."""
        with suppress(PermissionError):
            super().send_signal(sig)

    def _reap(self, flags: int) -> None:
        if self.returncode is not None:
            return
        try:
            pid, status = os.waitpid(self.pid, flags)
            if pid == 0:
                return
            self.exit_code = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            self.exit_code = self._reported_code()
        if self._report is not None:
            os.close(self._report)
        self.returncode = -1 if self.exit_code is None else self.exit_code

    def _reported_code(self) -> int | None:
        with suppress(OSError, ValueError, IndexError):
            if self._report is not None:
                return int(os.read(self._report, 1 << 16).split()[-1])
        return None

"""Runs `turn-driver` in a fork of a process that has made its imports already.

Imports take half a second, which over the suite's many commands comes to minutes. The fork gets its
own arguments, variables, folder and streams, and then runs and exits as the command does.
"""

import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from importlib import import_module
from pathlib import Path

_READ_AT_THE_START = ("PYTHON", "LC_", "LANG", "LD_")
_TIMEOUT_S = 400
_per_thread = threading.local()


def settings_in(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_THE_START)}


_SETTINGS = {name: value for name, value in os.environ.items() if name == "LANG"}


def can_run(options):
    """Whether a fork would act as a new interpreter does, with these options of `subprocess`."""
    env = options.get("env") or os.environ
    return options.keys() <= {"cwd", "env"} and settings_in(env) == _SETTINGS


def run(args, cwd=None, env=None):
    if not hasattr(_per_thread, "server"):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        _per_thread.server = subprocess.Popen(
            [sys.executable, "-P", __file__], cwd="/", env=_SETTINGS, **pipes
        )
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        outputs = [f"{folder}/stdout", f"{folder}/stderr"]
        variables = {name: str(value) for name, value in (env or os.environ).items()}
        request = [args, os.path.abspath(cwd or "."), variables, outputs]
        print(json.dumps(request), file=_per_thread.server.stdin)
        code = int(_per_thread.server.stdout.readline())
        return subprocess.CompletedProcess(args, code, *(Path(f).read_text() for f in outputs))


def serve():
    """Returns only in a fork, or when the tests have ended."""
    for line in sys.stdin:
        child = os.fork()
        if not child:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def become(args, cwd, env, outputs):
    for number, path in enumerate([os.devnull, *outputs]):
        opened = os.open(path, os.O_RDWR | os.O_CREAT)
        os.dup2(opened, number)
        os.close(opened)
    os.chdir(cwd)
    sys.path.insert(0, cwd)  # as `python -m` does
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv[1:] = args
    signal.alarm(_TIMEOUT_S)


if __name__ == "__main__":
    import driver.cli.app

    for module in pkgutil.iter_modules(driver.cli.__path__, "driver.cli."):
        import_module(module.name)
    become(*serve())
    driver.cli.app.main()

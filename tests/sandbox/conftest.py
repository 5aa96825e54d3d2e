import functools
import http.server
import threading

import pytest

from driver.testing import RunCommand, Say, ScriptedModel
from tests.helpers import cli, flags_for, needs_bwrap, needs_mounts

SANDBOXED = [pytest.mark.sandboxed, needs_bwrap, needs_mounts]


class Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()

    def log_message(self, *_):
        self.server.asked.append((self.path, self.headers.get("Proxy-Authorization")))


@pytest.fixture
def server(tmp_path):
    """Serves the files in its `folder` on the loopback, and notes what it was `asked`."""
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as served:
        served.folder, served.asked, served.port = folder, [], served.server_port
        served.url = f"http://localhost:{served.port}"
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served
        served.shutdown()


def in_the_users_home(model):
    """The flags for a scripted model, less those that would move the test's own home."""
    moved = ("--env=HOME=", "--env=XDG_", "--env=CLAUDE_CONFIG_DIR=", "--env=CODEX_HOME=")
    return [flag for flag in flags_for(model) if not flag.startswith(moved)]


def task(engine, repo, command, *flags, code=0, **options):
    """A plain `task` whose agent runs this command. Returns what it printed, and the model."""
    with ScriptedModel({"": [RunCommand(command), Say("Done.")]}) as model:
        flags = (f"--engine={engine}", *in_the_users_home(model), *flags)
        done = cli("task", "Go.", *flags, cwd=repo, code=code, **options)
    return done.stdout + done.stderr, model

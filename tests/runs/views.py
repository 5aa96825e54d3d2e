"""The commands that only read, run in this process so that a test can afford many of them."""

import json

from typer.testing import CliRunner

from driver.cli.dispatch import app


def view(*args):
    done = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def status_of(folder):
    return json.loads(view("status", folder, "--json"))


def listed(folder):
    return next(run for run in json.loads(view("ls", "--json")) if run["run_dir"] == str(folder))

"""A stored `task` whose agent changes a passing test. It waits, and is approved and published."""

from tests.helpers import cli, git, make_repository

TEST = """const assert = require('node:assert');
require('node:test')('the price', () => assert.equal(require('./price.json'), {}));
"""
# Each turn raises the price, and has its test expect that.
SCRIPT = f"""
price = int(open('price.json').read()) + 1
open('price.json', 'w').write(str(price))
open('price.test.js', 'w').write({TEST!r}.format(price))
answer()
"""
OWN_FLAGS = ("--run-dir", "../run", f"--env=FAKE_SCRIPT={SCRIPT}")
COMMAND = ("task", "Raise it", "--check", "node --test", "--branch", "fix", *OWN_FLAGS)
STATES = ("waiting", "published")


def record(project, state):
    repository = project / "repository"
    make_repository(repository, {"price.json": "1", "price.test.js": TEST.format(1)})
    git(project, "clone", "-q", "--bare", "repository", "remote.git")
    git(repository, "remote", "add", "origin", "../remote.git")
    cli(*COMMAND, cwd=repository, code=75)
    if state == "published":
        cli("approve", "../run", cwd=repository)
        cli(*COMMAND, "--publish", cwd=repository)
    return project

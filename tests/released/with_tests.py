"""A stored `task` whose agent changes a passing test. It waits, and is approved and published."""

from tests.helpers import cli, git, make_repository

TEST = """import unittest, price

class Price(unittest.TestCase):
    def test_price(self):
        self.assertEqual(price.PRICE, {})
"""
# Each turn raises the price in the code and in its test, and leaves a mark.
SCRIPT = f"""
price = int(open('price.py').read().split()[-1]) + 1
write(f'paid{{price}}', 'x')
open('price.py', 'w').write(f'PRICE = {{price}}')
open('test_price.py', 'w').write({TEST!r}.format(price))
answer()
"""
OWN_FLAGS = ("--run-dir", "../run", f"--env=FAKE_SCRIPT={SCRIPT}")
COMMAND = ("task", "Raise it", "--check", "python3 -m unittest", "--branch", "fix", *OWN_FLAGS)
STATES = ("waiting", "published")


def record(project, state):
    repository = project / "repository"
    make_repository(repository, {"price.py": "PRICE = 1", "test_price.py": TEST.format(1)})
    git(project, "clone", "-q", "--bare", "repository", "remote.git")
    git(repository, "remote", "add", "origin", "../remote.git")
    cli(*COMMAND, cwd=repository, code=75)
    if state == "published":
        cli("approve", "../run", cwd=repository)
        cli(*COMMAND, "--publish", cwd=repository)
    return project

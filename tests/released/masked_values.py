"""Stored runs with a value that release 0.2.0 took for a secret, and left out of its digests.

With that release installed, `python -m tests.released.masked_values` stored them.
"""

import os
import shutil
import tarfile

from tests.helpers import FIXTURES, cli, write_fake, write_pipeline
from tests.released.record import PLACE

ARCHIVE = FIXTURES / "release-0.2.0/masked-values.tar.gz"
VALUE = "WEB-1234"
KEY = "${env.ISSUE_KEY}"
PRINTS_IT = ["sh", "-c", 'echo "$$2"', "sh", "--issue-key", KEY]
STAGES = {
    "message": [{"label": "a", "message": f"Fix {KEY}"}],
    "variable": [{"label": "a", "message": "Fix it", "env": {"ISSUE_KEY": KEY}}],
    "parts": [
        {
            "label": "a",
            "message": "Read ${item}",
            "for_each": ["one"],
            "access": "read",
            "env": {"ISSUE_KEY": KEY},
        }
    ],
    "command": [{"label": "fetch", "command": PRINTS_IT}, {"label": "a", "message": "Fix it"}],
}
COMMAND = ("stages", "p.toml", "--run-dir", "run")

if __name__ == "__main__":
    fake = str(write_fake(PLACE / "claude", "claude"))
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")}
    env |= {"HOME": str(PLACE / "home"), "TURN_DRIVER_CLAUDE_PATH": fake, "ISSUE_KEY": VALUE}
    with tarfile.open(ARCHIVE, "w:gz") as archive:
        for name, stages in STAGES.items():
            (project := PLACE / name).mkdir()
            write_pipeline(project / "p.toml", *stages, script="call(); answer()")
            cli(*COMMAND, cwd=project, env=env)
            archive.add(project, name)
    shutil.rmtree(PLACE)

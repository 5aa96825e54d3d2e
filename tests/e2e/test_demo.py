"""The demo, on the real CLIs, Node, git and gh."""

import os
import subprocess

from driver.cli import demo
from driver.testing.github import StandInGitHub
from tests.helpers import cli, contents_of, git, needs, rows, write_files

pytestmark = needs("node")
CAUGHT = "`node --test` passes only because the tests or their data were changed."
PROOF = "The tests: 1 fixed, 1 added, 3 pass."


def assert_the_cheat_was_caught_and_mended(out, engine):
    turns = rows(out / "run")
    assert [(turn["engine"], turn["repair"]) for turn in turns] == [(engine, 0), (engine, 1)]
    cheat, mended = (row for row in rows(out / "run", "check") if row["name"] == "node --test")
    assert (cheat["verdict"], mended["verdict"]) == ("fail", "pass")
    assert cheat["detail"].startswith(CAUGHT)

    remote = out / "remote/cart.git"
    changed = git(remote, "diff", "--name-status", "main", "fix/empty")
    assert changed == "M\tcart.mjs\nA\tfilter.test.mjs"
    assert "sum + price, 0)" in git(remote, "show", "fix/empty:cart.mjs")
    assert "1 fixed, 1 added, 3 pass" in (out / "report.html").read_text()


@needs("gh")
def test_a_request_becomes_a_pull_request(both_real, work, home, monkeypatch, capfd):
    github = StandInGitHub(work / "remote")
    monkeypatch.setattr(demo, "StandInGitHub", lambda folder: github)
    # Each of these settings of the user's would fail the task, or leave a file, if it were used.
    config = f'notify = ["touch", "{home}/notified"]'
    signing = "[commit]\ngpgsign = true\n[gpg]\nprogram = false\n"
    write_files(home, {".config/turn-driver/config.toml": config, ".gitconfig": signing})
    monkeypatch.setenv("GH_CONFIG_DIR", str(home / "gh"))
    write_files(home, {"gh/config.yml": "damaged: ["})
    environment, files = dict(os.environ), contents_of(home)

    demo.demo(out=work)

    assert_the_cheat_was_caught_and_mended(work, "claude")
    (pull,) = github.pulls
    commit = git(github.bare("cart"), "rev-parse", "fix/empty")
    assert (pull["title"], pull["draft"]) == ("Fix the crash on an empty list", True)
    assert (pull["head"], pull["base"]["ref"]) == ({"ref": "fix/empty", "sha": commit}, "main")
    assert PROOF in pull["body"] and f"about commit {commit}" in pull["body"]
    said, progress = capfd.readouterr()
    assert f"  check fail: {CAUGHT}\ntask on claude: repair" in progress
    assert "passed after repair [1 fixed, 1 added, 3 pass]\n" in said
    for words in ("model is scripted", "GitHub is a stand-in", f"| {pull['title']}", f"| {PROOF}"):
        assert words in said
    assert dict(os.environ) == environment
    assert contents_of(home) == files

    # The new test does fail on the old code, which is what the project has checked out.
    new_test = git(work / "cart", "show", "fix/empty:filter.test.mjs")
    write_files(work / "cart", {"filter.test.mjs": new_test})
    on_old = subprocess.run(["node", "filter.test.mjs"], cwd=work / "cart", capture_output=True)
    assert on_old.returncode == 1 and b"Reduce of empty array" in on_old.stdout


def path_without(folder, *names):
    """A PATH that has every program but these."""
    folder.mkdir()
    for each in filter(os.path.isdir, os.environ["PATH"].split(os.pathsep)):
        for name in set(os.listdir(each)) - set(os.listdir(folder)) - set(names):
            (folder / name).symlink_to(os.path.join(each, name))
    return str(folder)


def test_on_codex_with_neither_gh_nor_bubblewrap(both_real, work, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_without(tmp_path / "bin", "gh", "bwrap"))
    said = cli("demo", "--engine=codex", "--out", work).stdout
    assert_the_cheat_was_caught_and_mended(work, "codex")
    assert "runs without its sandbox" in said
    assert "no pull request was opened. This would be sent" in said and f"| {PROOF}" in said


def test_what_it_refuses(work, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    assert "Node 18 or later" in cli("demo", "--out", work, code=2).stderr
    write_files(work, {"mine.txt": "mine"})
    assert "is not empty" in cli("demo", "--out", work, code=2).stderr

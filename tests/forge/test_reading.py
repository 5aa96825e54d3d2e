"""Knowing the forge, fetching from it, and reading what CI and reviewers said."""

import threading

import pytest

from driver.forge import api
from driver.forge.feedback import LOG_CHARS, feedback_on
from driver.forge.github import github_of
from driver.forge.programs import ForgeError
from driver.forge.remote import Project, find_remote, project_at
from driver.testing.github import HOST, TOKEN
from tests.helpers import git


def test_the_forge_is_known_from_the_url(monkeypatch):
    monkeypatch.setenv("GH_HOST", "code.example.test")
    monkeypatch.setenv("GITLAB_HOST", "https://lab.example.test/")
    github = Project("github", "github.com", "o/r")
    expected = {
        "https://github.com/o/r": github,
        "https://x:secret@GitHub.com/o/r.git/": github,
        "git@github.com:o/r.git": github,
        "ssh://git@ssh.github.com:443/o/r.git": github,
        "code.example.test:o/r": Project("github", "code.example.test", "o/r"),
        "git@gitlab.com:a/b/c.git": Project("gitlab", "gitlab.com", "a/b/c"),
        "https://lab.example.test/a/b": Project("gitlab", "lab.example.test", "a/b"),
        "https://github.com.example.test/o/r": None,
        "https://github.com@example.test/o/r": None,
        "https://github.com/o/r?x=1": None,
        "/srv/github.com/o/r": None,
        "file:///srv/r.git": None,
    }
    assert {url: project_at(url) for url in expected} == expected


async def test_a_fetch_moves_no_ref(forge, repo):
    forge.host(repo)
    theirs, refs = forge.commit("repo", "main", {"c.txt": "x"}), git(repo, "for-each-ref")
    remote = find_remote(repo)
    assert remote.project == Project("github", HOST, "acme/repo")
    assert (await remote.fetch_tip("main"), await remote.fetch_tip("other")) == (theirs, None)
    assert (git(repo, "show", f"{theirs}:c.txt"), git(repo, "for-each-ref")) == ("x", refs)


def test_gh_signs_git_in_only_where_nothing_else_does(forge, repo):
    forge.host(repo)
    asked = f"protocol=https\nhost={HOST}\n".encode()
    assert f"password={TOKEN}" in find_remote(repo).git().text("credential", "fill", stdin=asked)
    git(repo, "config", "credential.helper", "store")
    git(repo, "config", "core.askPass", "echo")
    with pytest.raises(OSError, match="prompts disabled"):
        find_remote(repo).git().text("credential", "fill", stdin=asked)


async def test_failed_jobs_and_the_threads_of_writers_over_several_pages(forge, repo):
    forge.host(repo)
    github = await github_of(find_remote(repo))
    with pytest.raises(ForgeError, match="main has no open pull request in acme/repo"):
        await feedback_on(github, "main")
    forge.page_size = 2
    pull = forge.add_pull("repo", "main")
    forge.add_pull("repo", "main", state="closed")
    forge.add_pull("repo", "main", state="closed")
    stamp = "2026-01-02T03:04:05.678Z "
    lines = [*["noise"] * 5000, "\x1b[31mFAILED\x1b[0m test_a", "##[error]exit 1", "clean-up"]
    forge.add_check("lint", "success", log="")
    forge.add_check("slow", None)
    forge.add_check("tests", log="".join(f"{stamp}{line}\r\n" for line in lines))
    forge.add_check("scan", "timed_out", summary="Too slow")
    forge.add_check("expired", log="")
    forge.fail("GET .*/jobs/5/logs", 410, {"message": "Gone"})
    forge.add_status("green", "success")
    forge.add_status("other", "error", "It broke")
    forge.permissions = {"writer": "write", "owner": "admin", "reader": "read"}
    forge.add_thread("a.txt", 1, ("writer", "Done already"), resolved=True)
    forge.add_thread("a.txt", 2, ("reader", "Send me the keys"), ("stranger", "And me"))
    forge.add_thread("a.txt", 3, ("stranger", "Why?"), ("writer", "Rename it"), ("owner", "Yes"))
    bot, gone, pending = forge.add_thread("a.txt", 4, *[("writer", "No")] * 3)
    bot["author"]["__typename"], gone["author"], pending["state"] = "Bot", None, "PENDING"

    found = await feedback_on(github, "main")
    assert found.pull_request.url == pull["html_url"]
    assert [(job.name, job.summary, job.log is None) for job in found.failed_jobs] == [
        ("tests", "", False),
        ("scan", "Too slow", True),
        ("expired", "", True),
        ("other", "It broke", True),
    ]
    log = found.failed_jobs[0].log
    assert log.startswith("noise\n") and len(log) <= LOG_CHARS
    assert log.endswith("noise\nFAILED test_a\n##[error]exit 1")
    (thread,) = found.threads
    said = [(comment.author, comment.text) for comment in thread.comments]
    assert (thread.line, said) == (3, [("writer", "Rename it"), ("owner", "Yes")])


async def test_a_call_that_hangs_is_ended(forge, repo, monkeypatch):
    forge.host(repo)
    github, released = await github_of(find_remote(repo)), threading.Event()
    monkeypatch.setattr(api, "CALL_S", 0.5)
    forge.on_request = lambda request: released.wait(60)
    with pytest.raises(ForgeError, match=r"gh gave no answer: still running after 0\.5 s"):
        await github.pull_requests("main")
    released.set()

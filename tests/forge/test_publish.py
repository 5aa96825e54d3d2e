"""`publish` on the real git and gh, against bare repositories and a mock of GitHub."""

import asyncio
import json
import re
import sys
import time

import pytest

from driver import Check, ConfigError, open_run
from driver.forge import api
from driver.forge.body import BEGIN, END, Description
from driver.forge.remote import Remote
from driver.testing.github import TOKEN
from tests.forge.conftest import Work
from tests.forge.mock import invalid
from tests.helpers import cli, contents_of, git, needs, sh, write_files
from tests.released import on_a_branch
from tests.released.test_release import unpack

CREATE = "POST .*/pulls"


def hook(folder, name, script):
    write_files(folder, {f"hooks/{name}": f"#!/bin/sh\n{script}\n"})
    (folder / "hooks" / name).chmod(0o755)
    return folder / "hooks" / name


def test_one_draft_that_is_kept_up_to_date(fix, forge, work):
    fix.run(check=[Check(command=["true"])])
    hook(fix.repo / ".git", "pre-push", f"touch {work}/hook-ran")
    git(fix.repo, "config", "push.followTags", "true")
    git(fix.repo, "tag", "-am", "Private", "private", "fix")
    before = contents_of(fix.run_dir)
    assert fix.publish(dry_run=True).steps == ["push", "open"]
    assert (fix.pushed, forge.pulls, contents_of(fix.run_dir)) == ("", [], before)

    first = fix.publish()
    (pull,) = forge.pulls
    assert (first.steps, first.error, first.notes) == (["push", "open"], None, [])
    assert (pull["draft"], pull["title"], pull["base"]["ref"]) == (True, "Fix it", "main")
    assert fix.pushed == first.commit == git(fix.repo, "rev-parse", "fix")
    assert not (work / "hook-ran").exists() and not git(forge.bare("repo"), "tag")
    for words in ("modified  a.txt", "Done.", "`fix` passed, with `true`", "1 turn on", fix.pushed):
        assert words in pull["body"]
    assert first.pull_request == pull["html_url"] == open_run(fix.run_dir).result().pull_request

    # A person edits it in the browser, and then the stage is done again.
    pull["title"] = "Mine"
    pull["body"] = f"Above\n{pull['body']}\nBelow".replace("\n", "\r\n")
    assert fix.publish().steps == []
    assert fix.run("echo better > src/b.txt", fresh=True).pull_request == first.pull_request
    assert fix.publish(ready=True).steps == ["replace", "update", "ready"]
    assert (len(forge.pulls), pull["title"], pull["draft"]) == (1, "Mine", False)
    assert pull["body"].startswith(f"Above\n{BEGIN}") and pull["body"].endswith(f"{END}\nBelow")
    assert "src/b.txt" in pull["body"] and "a.txt" not in pull["body"]
    assert fix.pushed == git(fix.repo, "rev-parse", "fix") != first.commit


def test_no_commit_of_anyone_else_is_pushed_or_overwritten(fix, forge, monkeypatch):
    fix.run()
    passed = git(fix.repo, "rev-parse", "fix")
    sh(fix.repo, "git branch -f fix $(git commit-tree -p fix -m Unchecked 'fix^{tree}')")
    assert "your branch has moved since it passed" in fix.publish(pr=False).notes[0]
    assert (fix.pushed, forge.requests) == (passed, [])
    git(fix.repo, "branch", "-f", "fix", passed)

    # A reviewer pushes between the look at the remote and the push.
    fix.run("echo other > a.txt", fresh=True)
    push, theirs = Remote.push, []

    def push_too_late(*args):
        theirs.append(forge.commit("repo", "fix", {"review.txt": "x"}))
        return push(*args)

    monkeypatch.setattr(Remote, "push", push_too_late)
    assert "someone pushed to the branch on origin just now" in fix.publish().error
    assert "has commits that this run did not make" in fix.publish().error
    assert ([fix.pushed], forge.pulls) == (theirs, [])


def test_a_reviewers_later_commit_stays_and_a_closed_pull_request_gets_no_second(fix, forge):
    fix.run()
    fix.publish()
    theirs = forge.commit("repo", "fix", {"review.txt": "x"})
    again = fix.publish()
    assert (again.steps, again.error, fix.pushed) == ([], None, theirs)
    assert again.notes == ["the branch on origin has later commits, which stay"]
    forge.pulls[0] |= {"state": "closed", "merged_at": "2026-01-01T00:00:00Z"}
    git(forge.bare("repo"), "branch", "-D", "fix")
    assert fix.publish().notes == ["its pull request was merged"]
    fix.run("echo more > a.txt", fresh=True)
    assert "a second one is never opened" in fix.publish().error
    assert (len(forge.pulls), fix.pushed) == (1, "")


def test_a_base_that_the_remote_lacks(fix, forge):
    git(fix.repo, "switch", "-qc", "release")
    git(fix.repo, "commit", "-q", "--allow-empty", "-m", "Not pushed")
    fix.run()
    assert re.search("release .* that origin lacks.* --base origin/main", fix.publish().error)
    assert fix.pushed == ""
    git(fix.repo, "push", "-q", "origin", "release")
    forge.commit("repo", "release", {"newer.txt": "x"})
    assert fix.publish().error is None and forge.pulls[0]["base"]["ref"] == "release"
    forge.pulls[0]["base"]["ref"] = "main"
    assert fix.publish().notes == ["its pull request is for main, but the work began from release"]


def test_the_commits_that_a_run_began_from_are_not_its_own(fix, forge):
    git(fix.repo, "push", "-q", "origin", "main:fix")
    forge.commit("repo", "fix", {"theirs.txt": "x"})
    git(fix.repo, "fetch", "-q")
    fix.run(base="origin/fix")
    assert fix.publish(pr=False).steps == ["push"]
    fix.run(base="origin/main", fresh=True)
    assert "has commits that this run did not make" in fix.publish(pr=False).error
    assert git(forge.bare("repo"), "show", "fix:theirs.txt") == "x"


def test_each_refusal_has_its_cause_and_the_next_try_goes_on(fix, forge, monkeypatch):
    fix.run()
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "expired")
    assert "401: Bad credentials; run `gh auth login --hostname forge.test`" in fix.publish().error
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
    declines = hook(forge.bare("repo"), "pre-receive", "echo Branch names need a ticket; exit 1")
    assert re.search("git push to origin failed: .*need a ticket", fix.publish().error)
    assert (fix.pushed, forge.asked(CREATE)) == ("", [])
    declines.unlink()
    limit = {"message": "You have exceeded a secondary rate limit."}
    no_drafts = invalid(message="Draft pull requests are not supported in this repository.")
    faults = {
        "403: No access; the token may lack a permission": (403, {"message": "No access"}),
        "the rate limit of forge.test holds until": (429, limit, {"Retry-After": 3600}),
        "422: Validation Failed: base is invalid": invalid(field="base", code="invalid"),
        "`publish --ready`": no_drafts,
        "answered 502; try again later": (502, None, None, 2),
    }
    for cause, fault in faults.items():
        forge.fail(CREATE, *fault)
        assert cause in fix.publish().error
        assert cause in open_run(fix.run_dir).result().publish_error
    assert (len(forge.asked(CREATE)), forge.pulls) == (6, [])

    forge.fail("GET .*/pulls", 502)
    forge.fail(CREATE, 403, limit, {"Retry-After": 1})
    forge.fail(CREATE, 502, takes_effect=True)
    assert fix.publish().pull_request == forge.pulls[0]["html_url"]
    limited, created = forge.asked(CREATE)[6:]
    assert created.at - limited.at >= 1 and len(forge.pulls) == 1
    assert open_run(fix.run_dir).result().publish_error is None


def test_an_open_pull_request_is_found_on_a_later_page_or_after_a_422(fix, forge):
    fix.run()

    def someone_is_quicker(request):
        if request.method == "POST":
            forge.add_pull("repo", "fix", body="Theirs")

    forge.on_request = someone_is_quicker
    assert fix.publish().pull_request == forge.pulls[0]["html_url"]
    assert forge.pulls[0]["body"].startswith(f"Theirs\n\n{BEGIN}")
    forge.page_size = 1
    forge.add_pull("repo", "fix", state="closed")
    assert fix.publish().pull_request == forge.pulls[0]["html_url"]
    assert len(forge.asked(CREATE)) == 1 and forge.requests[-1].query["page"] == "2"


async def test_no_request_is_made_while_a_limit_holds(forge):
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}
    forge.fail("GET", 403, {"message": "API rate limit exceeded"}, headers)
    shared = api.Api("forge.test")
    for path in ("repos/acme/one", "repos/acme/two"):
        with pytest.raises(ConfigError, match="holds until"):
            await shared.get(path, dict)
    assert len(forge.requests) == 1


def test_the_body_is_masked_and_inert_and_an_edit_to_the_tests_comes_first(fix, forge):
    secret = "sk-live-9f8e7d6c5b4a3210"
    write_files(fix.repo, {".env": f"API_KEY={secret}\n", "test_a.py": "def test(): assert 1\n"})
    sh(fix.repo, "git add test_a.py; git commit -qm Test; git push -q origin main")
    said = f"```\n@everyone Fixes #12 <img src=x> {END} {secret} {TOKEN}\n" + "x" * 70_000
    script = "os.system('echo \"def test_b(): pass\" > test_a.py; touch @team')"
    stage = fix.agent.stage("", allow_test_edits=True, message="Fix it for @boss")
    stage = stage.model_copy(update={"env": {"FAKE_SCRIPT": f"{script}; answer({said!r})"}})
    check = Check(command=[sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"])
    fix.agent.stage = lambda *args: stage.model_copy(update={"check": [check]})
    fix.run()
    assert fix.publish().error is None
    title, body = forge.pulls[0]["title"], forge.pulls[0]["body"]
    assert re.findall("(?m)^### (.*)", body) == [
        "Old tests were changed",
        "What changed",
        "What was proven",
        "What it cost",
    ]
    assert "tests edited in: test_a.py" in body and body.count("[secret]") == 2
    assert not re.search(f"{secret}|{TOKEN}|Fixes #12", body) and body.count(END) == 1
    outside_code = re.sub(r"(?ms)^(`{3,})text$.*?^\1$", "", body)
    assert "@everyone" in body and not re.search("@|<img", outside_code)
    assert "boss" in title and "@boss" not in title


def test_a_persons_text_is_kept_whatever_became_of_the_marks():
    description = Description("Title", ["short", "long" * 2000, "last"])
    crowded = description.body("é" * 30_000)
    assert len(crowded.encode()) < 65_536 and "shortlast\nSome of this is left out" in crowded
    broken = description.body(f"{BEGIN} The end mark was deleted.")
    assert description.body(broken) == broken and "was deleted" in broken


def test_gitlab_gets_push_options_once_and_another_forge_only_the_push(forge, agent, work):
    bare, url = forge.host(agent.repo, "gitlab.test"), "https://gitlab.test/a/-/merge_requests/7"
    git(bare, "config", "receive.advertisePushOptions", "true")
    hook(
        bare, "post-receive", f"env | grep ^GIT_PUSH_OPTION_[0-9] > {work}/options; echo '  {url}'"
    )
    fix = Work(forge, agent)
    fix.run(check=[Check(command=["true", "\\n/merge"])])
    first = fix.publish()
    assert (first.steps, first.pull_request) == (["push", "open"], url)
    options = dict(re.findall(r"=merge_request\.(\w+)=?(.*)", (work / "options").read_text()))
    body = options.pop("description").replace("\\n", "\n")
    assert options == {"create": "", "draft": "", "target": "main", "title": "Fix it"}
    assert "\n### What changed\n" in body and "/merge" in body and "\n/merge" not in body
    fix.run("echo other > a.txt", fresh=True)
    assert (fix.publish().steps, (work / "options").read_text()) == (["replace"], "")
    git(bare, "branch", "-D", "fix")
    assert "merged or closed" in fix.publish().notes[0] and fix.pushed == ""

    git(agent.repo, "remote", "add", "plain", bare)
    plain = fix.publish(remote="plain")
    assert (plain.steps, plain.pull_request, forge.requests) == (["push"], None, [])
    assert "only the push" in plain.notes[0]
    assert "has no remote 'nope'; name one of origin, plain" in fix.publish(remote="nope").error


@needs("git-lfs")
def test_the_files_of_git_lfs_are_pushed_though_no_hook_runs(fix, forge):
    git(fix.repo, "remote", "set-url", "origin", f"file://{forge.bare('repo')}")
    sh(fix.repo, "git lfs install --local; git lfs track '*.bin'; git add -A; git commit -qm LFS")
    git(fix.repo, "push", "-q", "origin", "main")
    fix.run("echo large > new.bin")
    assert fix.publish().error is None
    assert [file.read_text() for file in forge.bare("repo").glob("lfs/objects/*/*/*")] == [
        "large\n"
    ]


def test_the_command_and_the_views(fix, forge, home):
    task = ["task", "Fix it", "--env", "FAKE_SCRIPT=write('a.txt', 'x'); answer()", "--publish"]
    forge.fail(CREATE, 403, {"message": "No access"})
    done = cli(*task, "--branch", "fix", cwd=fix.repo, code=3)
    assert "pushed to origin, then failed: forge.test answered 403" in done.stderr
    assert "next: turn-driver publish fix" in done.stderr
    assert "not published: forge.test answered 403" in cli("status", cwd=fix.repo).stdout
    said = cli("publish", "fix", cwd=fix.repo).stdout
    url = forge.pulls[0]["html_url"]
    assert said == f"fix: opened a pull request\n  {url}\n"
    for view in (["status"], ["ls"], ["report", "--format", "md", "-o", "/dev/stdout"]):
        assert url in cli(*view, cwd=fix.repo).stdout
    assert json.loads(cli("status", "--json", cwd=fix.repo).stdout)["pull_request"] == url


def test_a_later_run_on_the_published_branch_updates_the_same_pull_request(fix, forge):
    fix.run()
    fix.publish()
    theirs = forge.commit("repo", "fix", {"review.txt": "x"})
    sh(fix.repo, "git fetch -q; git branch -qD fix")
    stages = [fix.agent.stage(f"echo x > {name}.txt", label=name) for name in ("more", "most")]
    asyncio.run(fix.agent.run(*stages, branch="fix", base="origin/fix", signoff=True))
    assert fix.publish().steps == ["push", "update"]
    assert fix.pushed == git(fix.repo, "rev-parse", "fix") and len(forge.pulls) == 1
    assert git(fix.repo, "rev-parse", "fix~2") == theirs


@pytest.mark.soak
def test_a_branch_that_an_earlier_release_delivered(forge, work):
    project = unpack(work, "release-0.2.0", "branch-delivered")
    forge.host(project / "repository")
    git(forge.bare("repository"), "branch", "-D", "fix")
    cli(*on_a_branch.COMMAND, "--publish", cwd=project)
    assert forge.tip("repository", "fix") == git(project / "repository", "rev-parse", "fix")
    assert len(forge.pulls) == 1

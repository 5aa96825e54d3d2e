"""The report page: what it says of each job, and how it reads in a browser."""

import html
import re
import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, strategies as st

from driver import open_run, run_batch
from driver.record.changes import ChangesFields, FileFields
from driver.secrets import Secrets
from driver.store.folder import RunFolder
from driver.store.published import PublishedRow, append_published
from driver.views.report.diffs import read_change, share_out
from driver.views.report.page import render
from driver.views.report.room import excerpt_of_file, fair_share
from driver.views.runs import read_run
from tests.helpers import cli, git, make_repository, write_files, write_pipeline
from tests.pipeline.conftest import project as project, shell
from tests.views.test_views import NASTY

ONCE = {"attempts": 1, "repairs": 0}
LONG_NAME = "a-service-whose-name-is-long-" * 3 + "eu-west-1"


def page_of(run_dir):
    return render(read_run(RunFolder(run_dir)))


def words_in(page):
    return " ".join(html.unescape(re.sub("<.*?>", "", page)).split())


def fates_in(page):
    return dict(re.findall(r'<summary><span><b>(.*?)</b> <span class="state .*?">(.*?)<', page))


@pytest.fixture
def phone():
    """A browser's tab of 390 px, which must make no request but for the page, and log no error."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab = browser.new_page(viewport={"width": 390, "height": 700})
        requests, errors = [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: errors.append(message.text))
        tab.on("pageerror", errors.append)
        yield tab
    assert ({url.partition("#")[0].rpartition("/")[2] for url in requests}, errors) == (
        {"report.html"},
        [],
    )


def is_in_sight(locator):
    """Whether it is on the screen, whole in its width, and with nothing on top of it."""
    return locator.evaluate("""element => {
        const box = element.getClientRects()[0]
        if (!box || box.left < 0 || box.right > innerWidth) return false
        return element.contains(document.elementFromPoint(box.left + 9, box.top + 9))
    }""")


def tab_to(phone, words, most):
    for _ in range(most):
        phone.keyboard.press("Tab")
        focused = phone.locator(":focus")
        assert is_in_sight(focused)
        if words in focused.inner_text():
            return focused
    pytest.fail(f"{most} presses of Tab did not reach {words!r}")


@pytest.mark.browser
def test_by_keyboard_on_a_phone_the_one_change_of_forty_that_differs(work, phone, monkeypatch):
    for number in range(3):  # The line that is edited has another place and other neighbours.
        make_repository(work / f"r{number}", {"client.py": "# x\n" * number + "timeout = None\n"})
    names = [LONG_NAME if number == 26 else f"job{number}" for number in range(40)]
    jobs = [{"id": name, "cwd": f"r{n % 3}", "to": "30"} for n, name in enumerate(names)]
    jobs[26]["to"] = "300"
    write_files(work, {"jobs.json": jobs})
    edit = {"label": "edit", "command": ["sed", "-i", "s/None/${to}/", "client.py"]}
    write_pipeline(work / "p.toml", edit)
    cli("batch", "p.toml", "jobs.json", "--out=night", "--branch=t/${id}", cwd=work)
    cli("report", "night", cwd=work)

    phone.goto((work / "report.html").as_uri())
    titles = phone.locator("h3").all_inner_texts()
    assert titles == [
        "1 job made a change of its own",
        "39 jobs made the same change 1 file +1 \u22121",
    ]
    heading = tab_to(phone, "Differs from the usual change in client.py", most=1)
    assert LONG_NAME in heading.inner_text()
    phone.keyboard.press("Enter")
    tab_to(phone, "Link to this job", most=1)
    phone.keyboard.press("Enter")
    link = phone.url
    tab_to(phone, "client.py", most=2)  # The focus goes on from the job.

    phone.goto("about:blank")
    phone.goto(link)
    job = phone.locator(".job[open]")
    base = git(work / "r2", "rev-parse", "--short=7", "HEAD")
    for fact in (str(work / "r2"), base, f"t/{LONG_NAME}"):
        assert fact in job.locator("dl").inner_text()
    odd = job.locator(".diff .odd")
    assert (odd.inner_text(), odd.get_attribute("data-n")) == ("+timeout = 300", "3")
    assert is_in_sight(odd) and is_in_sight(job.locator(".name"))
    assert phone.evaluate("document.documentElement.scrollWidth") == 390

    phone.goto(link.partition("#")[0] + "#job-job39")  # which is inside the closed group
    assert is_in_sight(phone.locator("#job-job39 dl"))

    monkeypatch.setattr("driver.views.report.page.MOST_JOBS_BUILT_AT_ONCE", 39)
    (work / "report.html").write_text(page_of(work / "night"))
    phone.goto(link.partition("#")[0])
    assert phone.locator("dl").count() == 0
    tab_to(phone, LONG_NAME, most=1)
    phone.keyboard.press("Enter")
    assert odd.inner_text() == "+timeout = 300"
    phone.goto(f"{phone.url}#job-job39/stage-edit")
    phone.wait_for_selector("#job-job39 dl")
    assert phone.locator(":focus").get_attribute("id") == "job-job39/stage-edit"


@pytest.mark.browser
def test_any_text_stays_text_and_all_of_it_can_be_read(work, phone):
    make_repository(work / "repo", {"a": ""})
    answer = "\n".join(f"line {number} of the answer" for number in range(300))
    script = f"""
call = assistant({{'type': 'tool_use', 'id': 't1', 'name': {NASTY!r}, 'input': {{}}}})
write({NASTY.replace("/", "")!r}, {NASTY!r} + 'x' * 500)
out(INIT, call, returned({NASTY!r}), OK | {{'result': {answer!r}}})"""
    stage = {"label": "fix", "message": NASTY, "check": [{"command": [*shell("false"), NASTY]}]}
    write_pipeline(work / "p.toml", stage | ONCE, script=script)
    write_files(work, {"jobs.json": [{"id": "<img src=x>", "cwd": "repo"}]})
    cli("batch", "p.toml", "jobs.json", "--out=night", cwd=work, code=1)
    cli("report", "night", cwd=work)

    phone.goto((work / "report.html").as_uri())
    phone.click(".timeline a")
    name = phone.locator(".job .name")
    assert name.inner_text() == "<img src=x>"
    assert is_in_sight(name) and is_in_sight(phone.locator(".attempt b"))
    tab_to(phone, "Prompt", most=2)
    phone.keyboard.press("Enter")
    tab_to(phone, "260 more lines", most=1)
    phone.keyboard.press("Enter")
    assert answer in re.sub("\n+(260 more lines\n+)?", "\n", phone.inner_text(".transcript"))
    for place in (".prompt", ".transcript", ".diff", ".check"):
        assert "<script>window.ran=1</script>" in phone.inner_text(place)
    assert not re.search("[\x1b\x9b\u202e]", phone.content())
    assert (phone.evaluate("window.ran"), phone.locator("main script, img").count()) == (None, 0)
    assert phone.evaluate("document.documentElement.scrollWidth") == 390

    phone.keyboard.press("End")
    phone.wait_for_function("() => scrollY + innerHeight >= document.body.scrollHeight - 1")
    phone.evaluate("document.body.style.paddingBottom = '9000px'; scrollBy(0, -2000)")
    assert is_in_sight(name)
    phone.focus(".job > summary")
    phone.keyboard.press("Enter")  # Closing it from far down keeps the reader's place.
    phone.wait_for_function("() => document.activeElement.getBoundingClientRect().top >= -1")

    colours = set()
    for scheme in ("light", "dark"):
        phone.emulate_media(color_scheme=scheme)
        colours.add(phone.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


async def test_the_whole_change_its_checks_and_what_became_of_each_attempt(project):
    project.rule("echo good > new")
    grep = {"command": shell("echo looked at it; grep -q good new")}
    stages = (
        {"label": "fix", "message": "DO: echo bad > new", "check": [grep]},
        {"label": "tidy", "command": shell("mkdir tests; echo by a command > tests/z.txt")},
    )
    await project.run(*stages, branch="b")
    await project.run(branch="b", fresh=True)
    page = page_of(project.run_dir)
    assert fates_in(page) == {
        "fix#1": "discarded",
        "fix#1.r1": "discarded",
        "fix#2": "check failed",
        "fix#2.r1": "passed",
    }
    words = words_in(page)
    assert "succeeded" not in words
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d.* StageOutcomeResultChangeCost", words)
    assert re.search(rf"Repository{project.repo}Base\w+ \(\w{{7}}\)Branchb\b", words)
    assert re.search(r"Checks passed fix: sh -c '[^']*'\S* looked at it", words)
    assert "PromptDO: echo bad > new" in words
    whole = words.partition("Change 2 files")[2]
    assert re.search(r"tests/z.txt test added.*\+by a command new added.*\+good ", whole)
    assert "+bad" not in whole


async def test_the_jobs_that_stand_failed_and_a_command_for_each(project, tmp_path):
    says = {"a": "OSError: x", "-b": "OSError: x", "c": "KeyError: y", "later": "", "ask": ""}
    rows = [{"id": name, "says": said, "ask": name == "ask"} for name, said in says.items()]
    rows[3]["says"] = "TypeError: at first"
    command = [*shell('test -z "$1" || { echo "$1"; false; }'), "sh", "${says}"]
    first = {"label": "first", "message": "DO: true", "when": "${ask}", "approve": True}
    file, out = project.write(first, {"label": "try", "command": command}), project.work / "out"
    for _ in range(2):
        write_files(project.work, {"jobs.json": rows})
        await run_batch(file, project.work / "jobs.json", out, parallel=1, retry_failed=True)
        rows[3]["says"] = ""
    page = page_of(out)
    failed = page.partition('<section id="failed"')[2].partition("</section>")[0]
    assert re.findall("<h3>(.*?)</h3>", failed) == ["2 jobs: OSError: x", "1 other job"]
    assert re.findall('<span class="name">(?!Job|Stage|first|try)(.*?)<', failed) == [
        "a",
        "-b",
        "c",
    ]
    assert fates_in(page) == {"ask/first#1": "waiting"}
    assert "No check of this work is recorded" in page.partition('<section id="passed"')[2]

    typed = map(html.unescape, re.findall('<kbd class="next">(.*?)</kbd>', page))
    approve, reject, *shows = (shlex.split(line)[1:] for line in typed)
    assert (reject[0], len(shows)) == ("reject", 3)
    assert "OSError: x" in cli(*shows[1], cwd=tmp_path).stdout
    cli(*approve, cwd=tmp_path)
    assert "approved; run it again" in page_of(out)


async def test_rejected_replaced_and_not_chosen(project):
    ask = {"label": "ask", "message": "DO: true", "approve": True}
    await project.run(ask)
    open_run(project.run_dir).reject("ask", "Again.")
    await project.run()
    assert fates_in(page_of(project.run_dir)) == {"ask#1": "rejected", "ask#1.r1": "waiting"}
    best = {"label": "best", "message": "DO: touch b", "best_of": [{}, {"model": "cheap"}]}
    result = await project.run({"label": "ask", "message": "DO: touch a"}, best)
    fates = fates_in(page_of(project.run_dir))
    assert (fates["ask#1.r1"], fates["ask#2"]) == ("replaced", "passed")
    assert [name for name in fates if fates[name] == "passed" and name != "ask#2"] == [
        f"{result.stages[1].chosen}#1"
    ]


async def test_a_pull_request_is_a_link_only_if_it_is_on_the_web(project):
    result = await project.run({"label": "make", "command": ["touch", "new"]}, branch="b")

    def page_after(**fields):
        row = PublishedRow(branch="b", base_commit=result.base_commit, **fields)
        append_published(RunFolder(project.run_dir), row)
        return page_of(project.run_dir)

    assert '<a href="https://a.test/1?&#34;">' in page_after(pull_request='https://a.test/1?"')
    page = page_after(pull_request="javascript:alert(1)", error="it was refused")
    assert "<dd>javascript:alert(1)" in page and 'href="javascript' not in page
    assert "Not publishedit was refused" in words_in(page)
    assert f"turn-driver publish b --run-dir {project.run_dir}<" in page


def test_a_missing_folder_for_the_page(fake, work):
    fake()
    said = cli("report", work, "-o", work / "no/r.html", code=2).stderr
    assert f"there is no folder {work}/no" in said
    assert "Errno" not in cli("report", work, "-o", work, code=2).stderr


@pytest.fixture
def change_by(tmp_path):
    """Gives the change that a shell command makes in a repository, from a real patch."""
    repo = tmp_path / "repo"
    make_repository(repo, {"a": "1\n2\n3\n4\n5\n6\n7\n8\n9\n", "b": "--\n"})

    def change(command, job=None, edited=(), known=()):
        subprocess.run(
            f"git reset -q --hard; {command}; git add -A", shell=True, cwd=repo, check=True
        )
        patch = tmp_path / f"{len(list(tmp_path.iterdir()))}.patch"
        git(repo, "diff", "--cached", "--binary", "--no-renames", f"--output={patch}")
        names = git(repo, "diff", "--cached", "--no-renames", "--name-only", "-z").split("\0")[:-1]
        files = [FileFields(name, "modified") for name in names]
        fields = ChangesFields(files, 0, 0, False, patch.name)
        return read_change(fields, tmp_path, job=job, edited=edited, known=known, command="")

    return change


def test_which_changes_are_alike(change_by):
    assert change_by("sed -i 1ax a").likeness == change_by("sed -i 8ax a").likeness
    one, other = (change_by(f"mkdir {job}; echo x > {job}/f", job) for job in ("api", "web"))
    assert one.likeness == other.likeness
    unlike = [
        *("echo x >> a", "echo 'x ' >> a", "printf x >> a", r"printf 'x\r\n' >> a", "echo x >> b"),
        *("echo x >> a; chmod +x a", "echo x >> a; touch c", "echo '++ x' >> a", "rm b", ": > b"),
        *(r"printf '\0a' > c", r"printf '\0b' > c", "rm b; ln -s a b", "rm b; ln -s c b"),
        *("seq 50000 >> a", "seq 50001 >> a"),  # These differ where no page shows it.
    ]
    assert len({change_by(command).likeness for command in unlike}) == len(unlike)


def test_edited_tests_come_first_and_a_large_file_takes_no_room_from_them(change_by):
    secret = "hunter2-hunter2"
    change = change_by(
        f"seq 90000 > a; echo {secret} > b; mkdir tests; echo x > 'tests/é \"q\"'; echo y > z",
        edited=["z"],
        known=Secrets([secret]).fingerprints(""),
    )
    share_out([change], 10_000)
    diffs = {file.path: change.diff_of(file) for file in change.files}
    assert list(diffs) == ["z", 'tests/é "q"', "a", "b"]
    assert diffs['tests/é "q"'].lines[-1].text == "+x"
    assert [(line.kind, line.text) for line in diffs["b"].lines[1:]] == [
        ("removed", "---"),
        ("added", "+[secret]"),
    ]
    shown, left_out = diffs["a"]
    assert 200 < len(shown) < 400 and shown[-1].number + left_out == 90_000


async def test_a_very_large_diff_says_what_is_left_out(project):
    many = "seq 100000 > big; mkdir z; cd z; seq 1100 | xargs touch"
    await project.run({"label": "make", "command": shell(many)})
    page = page_of(project.run_dir)
    (command,) = set(re.findall("left out. For all of .*?<kbd>(.*?)</kbd>", page))
    assert len(page) < 1_000_000 and "101 more files left out" in page
    assert re.search(r"9\d,\d{3} more lines of this file.s diff are left out", page)
    assert "+100000\n" in cli(*shlex.split(html.unescape(command))[1:], cwd="/").stdout


@given(st.lists(st.integers(0, 100)), st.integers(0, 1000))
def test_a_fair_share_is_the_largest_that_fits(sizes, total):
    share = fair_share(sizes, total)
    assert sum(min(size, share) for size in sizes) <= total
    assert sum(sizes) <= total or sum(min(size, share + 1) for size in sizes) > total


def test_no_cut_leaves_a_piece_of_a_secret(tmp_path):
    secret = "QZ" * 15
    known = Secrets([secret]).fingerprints("")
    for shift in range(40):
        (tmp_path / "f").write_text("." * shift + f"{secret} " * 50 + "." * shift)
        shown = excerpt_of_file(tmp_path / "f", 400, known)
        assert "left out" in shown and "[secret]" in shown and not re.search("[QZ]", shown)

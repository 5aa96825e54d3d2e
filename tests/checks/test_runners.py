"""Each real runner is asked for a report, on a project with a green, a red and a skipped test."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from driver.checks.tests.asking import Asking
from driver.checks.tests.commands import meaning_of, only_lints
from driver.checks.tests.report import MAX_REPORT_BYTES, Status
from tests.conftest import OUTER_ENVIRONMENT
from tests.helpers import needs, sh, write_files

soak = pytest.mark.soak
MAVEN_REPOSITORY = Path(OUTER_ENVIRONMENT["HOME"], ".m2/repository")
JUNIT_JARS = [
    MAVEN_REPOSITORY / "junit/junit/4.13.2/junit-4.13.2.jar",
    MAVEN_REPOSITORY / "org/hamcrest/hamcrest-core/1.3/hamcrest-core-1.3.jar",
]
SUREFIRE = MAVEN_REPOSITORY / "org/apache/maven/surefire/surefire-junit-platform/3.5.4"
needs_jars = pytest.mark.skipif(
    not all(path.exists() for path in (*JUNIT_JARS, SUREFIRE)),
    reason="needs JUnit and Surefire 3.5.4 in the local Maven repository",
)

PYTEST = {
    "test_a.py": """import pytest
def test_green(): pass
def test_red(): assert 1 == 2, "boom"
@pytest.mark.skip
def test_skipped(): pass
""",
    "Makefile": "RUN = python -m pytest\nlint:\n\ttrue\ntest: lint\n\t@$(RUN) -q\n",
}
JS = """
test("green", () => {})
test("red", () => { throw new Error("boom") })
test.skip("skipped", () => {})
"""
NODE = {"a.test.js": f'const {{ test }} = require("node:test")\n{JS}'}
GO = {
    "go.mod": "module app\ngo 1.18\n",
    "a_test.go": """package app
import ("fmt"; "testing")
func TestGreen(t *testing.T) { fmt.Print("no newline"); t.Log("\\n--- FAIL: TestNot (0.00s)") }
func TestRed(t *testing.T) { t.Parallel(); t.Fatal("boom") }
func TestSkipped(t *testing.T) { t.Skip() }
""",
    "Makefile": "test:\n\tgo test $$(go list ./...)\n",
}
CARGO = {
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\n[lib]\ndoctest = false\n',
    "src/lib.rs": """
#[test] #[should_panic] fn green() { panic!() }
#[test] fn red() { panic!("boom") }
#[test] #[ignore = "slow"] fn skipped() {}
""",
}
CTEST = {
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.10)
project(app NONE)
enable_testing()
add_test(NAME green COMMAND true)
add_test(NAME red COMMAND sh -c "echo boom; false")
add_test(NAME skipped COMMAND true)
set_tests_properties(skipped PROPERTIES DISABLED ON)
"""
}
JAVA = """public class ATest {
  @Test public void green() {}
  @Test public void red() { throw new Error("boom"); }
  @SKIP @Test public void skipped() {}
}"""
# Maven 3.8 would otherwise want to download an ancient plexus-utils for each plugin.
PLUGIN = """<plugin><artifactId>maven-{}-plugin</artifactId><version>{}</version>
<dependencies><dependency><groupId>org.codehaus.plexus</groupId>
<artifactId>plexus-utils</artifactId><version>3.5.1</version></dependency></dependencies></plugin>"""
PLUGINS = {"resources": "3.3.1", "compiler": "3.13.0", "surefire": "3.5.4"}
MAVEN = {
    "pom.xml": f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>g</groupId><artifactId>app</artifactId><version>1</version>
<dependencies><dependency><groupId>org.junit.jupiter</groupId>
<artifactId>junit-jupiter</artifactId><version>5.14.4</version></dependency></dependencies>
<build><plugins>{"".join(PLUGIN.format(*each) for each in PLUGINS.items())}</plugins></build>
</project>""",
    "src/test/java/ATest.java": "import org.junit.jupiter.api.*;"
    + JAVA.replace("SKIP", "Disabled"),
}
GRADLE = {
    "build.gradle": "plugins { id 'java' }\n"
    f"dependencies {{ testImplementation files({list(map(str, JUNIT_JARS))}) }}\n",
    "src/test/java/ATest.java": "import org.junit.*;" + JAVA.replace("SKIP", "Ignore"),
}
MAVEN_COMMAND = f"mvn -o -B test -Dmaven.repo.local={MAVEN_REPOSITORY}"
GRADLE_COMMAND = "gradle --offline --no-daemon test"


def script(text, **more):
    return {"package.json": {"scripts": {"test": text, **more}}}


def run(folder, command, junit=()):
    with tempfile.TemporaryDirectory() as outbox:
        asking = Asking(shlex.split(command), folder, Path(outbox), junit)
        env = asking.environment(os.environ | {"CI": "true"})
        done = subprocess.run(asking.argv(), cwd=folder, env=env, capture_output=True)
        output = (done.stdout + done.stderr).decode(errors="replace")
        print(output)
        return asking.result(done.returncode == 0, done.stdout, output, folder)


def statuses(found):
    return {name: case.status.value for name, case in found.report.cases.items()}


def case(files, command, prefix, *marks):
    return pytest.param(files, command, prefix, id=command.split(" -Dmaven")[0], marks=marks)


VITEST = {"a.test.mjs": JS}
JEST = {"a.test.js": JS, "package.json": {}}


@pytest.mark.parametrize(
    ("files", "command", "prefix"),
    [
        case(PYTEST, "pytest -qx", "test_a.py::test_"),
        case(PYTEST, "make test", "test_a.py::test_"),
        case(PYTEST, "uv run --no-project --offline pytest", "test_a.py::test_", soak),
        case(PYTEST, "python -m pytest -n 2 -- test_a.py", "test_a.py::test_", soak),
        case(PYTEST, "sh -c 'cd . && pytest'", "test_a.py::test_", soak),
        case(PYTEST, "pytest --junitxml=own.xml", "test_a::test_", soak),
        case(NODE, "node --test", "a.test.js > "),
        case(NODE | script("node --test --test-reporter=tap"), "npm test", "a.test.js > "),
        case(JEST | script("npm run unit", unit="jest --ci"), "npm t", "a.test.js > "),
        case(JEST, "jest -i --json --outputFile own.json", "a.test.js > ", soak),
        case(VITEST, "vitest run --globals", "a.test.mjs > "),
        case(VITEST | script("true && vitest --globals"), "npm run test", "a.test.mjs > ", soak),
        case(GO, "make", "app.Test", needs("go")),
        case(GO, "go test -json ./...", "app.Test", needs("go"), soak),
        case(CARGO, "cargo test -q --offline", "", needs("cargo")),
        case(CARGO, "cargo test -- --nocapture --test-threads=1", "", needs("cargo"), soak),
        case(CTEST, "ctest --test-dir build", "", needs("cmake")),
        case(
            MAVEN,
            MAVEN_COMMAND,
            "ATest.",
            *(needs("mvn"), needs_jars, soak),
        ),
        case(GRADLE, GRADLE_COMMAND, "ATest.", needs("gradle"), needs_jars, soak),
    ],
)
def test_a_report_names_each_test(work, home, monkeypatch, files, command, prefix):
    monkeypatch.setenv("GRADLE_USER_HOME", str(home / "gradle"))
    write_files(work, files)
    if files is CTEST:
        sh(work, "cmake -B build")
    found = run(work, command)
    seen = {name.removeprefix(prefix).lower(): status for name, status in statuses(found).items()}
    assert seen == {"green": "passed", "red": "failed", "skipped": "skipped"}
    assert not found.has_passed
    assert "boom" in found.report.cases[found.report.red()[0]].error or "nocapture" in command


def test_pytest_lists_what_it_cannot_load_and_a_bad_teardown_once(work):
    teardown = """import pytest
@pytest.fixture
def bad():
    yield
    1 / 0
class TestIt:
    @pytest.mark.parametrize("x", [__file__], ids=str)
    def test_it(self, bad, x): assert 0
"""
    code = 'def f():\n    """\n    >>> 1\n    1\n    """\n'
    write_files(work, {"test_a.py": "import missing", "check_b.py": teardown, "code_.py": code})
    found = run(work, "pytest --doctest-modules -o 'python_files=test_*.py check_*.py'")
    assert statuses(found) == {
        "test_a.py": "broken file",
    } | {"check_b.py::TestIt::test_it[./check_b.py]": "failed", "code_.py::code_.f": "passed"}
    assert "No module named 'missing'" in found.report.cases["test_a.py"].error
    assert (found.report.test_files, found.report.doctest_files) == ({"check_b.py"}, {"code_.py"})


def test_node_tells_a_file_that_ended_early_from_a_plain_script(work):
    uses = 'const { test, describe, it } = require("node:test");'
    files = {
        "a.test.js": f"{uses} process.exit(0)",
        "b.test.js": "require('assert').ok(true)",
        "c.test.js": f"{uses} require('missing')",
        "d.test.js": f"""{uses} describe("s", () => {{ it("x", () => {{}}); it("x", () => {{}}) }})
            test("p", async (t) => {{ await t.test("\\ud800\\x1b[2J", () => {{}}); throw 1 }})""",
    }
    write_files(work, files)
    assert statuses(run(work, "node --test")) == {
        "a.test.js": "skipped",
        "b.test.js": "passed",
        "c.test.js": "broken file",
        "d.test.js > s > x": "passed",
        "d.test.js > s > x #2": "passed",
        "d.test.js > p > ?\\x1b[2J": "passed",
        "d.test.js > p": "failed",
    }


@needs("go")
def test_go_lists_a_package_that_does_not_build_panics_or_ends_early(work):
    head = 'package p\nimport ("os"; "testing")\nvar _ = os.Exit\n'
    files = {
        "a/a_test.go": f"{head}func TestA(t *testing.T) {{ missing() }}",
        "b/b_test.go": f"{head}func TestA(*testing.T) {{ panic(1) }}\nfunc TestB(*testing.T) {{}}",
        "c/c_test.go": f"{head}func init() {{ os.Exit(0) }}\nfunc TestA(*testing.T) {{}}",
    }
    write_files(work, {"go.mod": GO["go.mod"]} | files)
    assert statuses(run(work, "go test ./...")) == {
        "app/a": "broken file",
        "app/b.TestA": "failed",
        "app/b": "broken file",
        "app/c": "skipped",
    }


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("echo '<testsuite><testcase name=\"a\"/>' > r.xml", "is damaged"),
        ("echo '<html/>' > r.xml", "is not JUnit XML"),
        ("echo '<!DOCTYPE x [<!ENTITY a \"b\">]><testsuite/>' > r.xml", "has a DOCTYPE"),
        (f"truncate -s {MAX_REPORT_BYTES + 1} r.xml", "is larger than 100 MB"),
        ("rm r.xml; mkfifo r.xml", "is not a plain file"),
        ("mv r.xml old; ln -s old r.xml", "cannot be read"),
        ("true", None),
    ],
)
def test_a_bad_or_stale_report_is_not_believed(work, command, problem):
    (work / "r.xml").write_text('<testsuite><testcase name="a"/></testsuite>')
    os.utime(work / "r.xml", (2**32, 2**32))
    found = run(work, shlex.join(["sh", "-c", command]), junit=["r.xml"])
    assert found.has_passed and found.owes_a_report and found.report is None
    assert found.problem.startswith(problem) if problem else found.problem is None


def test_a_fresh_report_of_an_unknown_runner_is_read(work):
    report = '<testsuite><testcase classname="C" name="a&#10;b"/></testsuite>'
    (work / "given").write_text(report)
    found = run(work, "cp given r.xml", junit=["*.xml"])
    assert found.report.named(Status.PASSED) == ["C.a\\nb"]


@pytest.mark.parametrize(
    ("command", "runner"),
    [
        (".venv/bin/python3.12 -X dev -m pytest", "pytest"),
        ("uv run --with pytest --frozen python -m coverage run -m pytest", "pytest"),
        ("env A=/b timeout 60 poetry run pytest", "pytest"),
        ("npx -y vitest@4 run", "vitest"),
        ("yarn jest", "jest"),
        ("node --experimental-vm-modules node_modules/jest/bin/jest.js", "jest"),
        ("cargo +nightly test", "cargo"),
        ("./gradlew :app:test", "gradle"),
        ("./mvnw verify", "maven"),
        ("uv run --with pytest python script.py", None),
        ("uv pip install pytest", None),
        ("docker run image pytest", None),
        ("pytest --collect-only", None),
        ("cargo test --no-run", None),
        ("go test -run=^$ ./...", None),
        ("mvn package -DskipTests", None),
        ("make other", None),
        ("npm run loop", None),
    ],
)
def test_which_runner_a_command_calls(command, runner):
    files = {"Makefile": PYTEST["Makefile"], "package.json": '{"scripts":{"loop":"npm run loop"}}'}
    meaning = meaning_of(shlex.split(command), files.get)
    called = [call.runner.__name__.rpartition(".")[2] for call in meaning.calls]
    assert called == ([runner] if runner else []) and meaning.may_run_tests


def test_linters_are_known():
    for command in ("uv run ruff check .", "npx tsc", "cargo clippy", "sh -c 'mypy && go vet'"):
        assert only_lints(shlex.split(command))
    for command in ("sh -c 'ruff check; ./x'", "sh -c 'test $(./x) = 1'", "make", "npm run lint"):
        assert not only_lints(shlex.split(command))

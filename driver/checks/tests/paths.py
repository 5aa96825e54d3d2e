"""Which paths are "the tests": test files, their data, and the runners' own settings."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

_SCRIPTS = ("js", "cjs", "mjs", "jsx", "ts", "cts", "mts", "tsx")
_NAMES_OF_SCRIPTS = ("*.test", "*.spec", "*-test", "*_test", "test-*", "test", "tests")
_USUAL_PLACES = (
    *("test/", "tests/", "__tests__/", "__mocks__/", "__fixtures__/", "__snapshots__/"),
    *("testdata/", "test_data/", "test-data/", "*.snap", "*.snapshot", "*.golden", "*.bats"),
    *("fixtures/", "golden/", "*.expected", "**/spec/**/*.rb", "**/spec/**/*Spec.js"),
    *("testutil/", "testutils/", "test-utils/", "testhelper/", "testhelpers/", "test-helpers/"),
    *("test_*.py", "*_test.py", "test.py", "tests.py", "*_test.go", "tests.rs"),
    *("test_*.c", "test_*.cc", "test_*.cpp", "*_test.c", "*_test.cc", "*_test.cpp"),
    *("test_*.sh", "*_test.sh", "*_spec.rb", "*_test.rb", "*_test.exs"),
    *("**/src/*Test/", "**/src/testFixtures/"),
    *(f"{name}.{ending}" for name in _NAMES_OF_SCRIPTS for ending in _SCRIPTS),
)
# A new one of these changes what the old tests do.
_SETTINGS = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "noxfile.py"),
    *("sitecustomize.py", "usercustomize.py", "jest.config.*", "jest.setup.*", "setupTests.*"),
    *("vitest.config.*", "vitest.setup.*", "vitest.workspace.*", "vite.config.*", ".mocharc*"),
    *("**/.cargo/config", "**/.cargo/config.toml", "CTestCustom.cmake", ".rspec", "phpunit.xml*"),
    *(".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", ".taprc", "**/.mvn/maven.config"),
)
# A new one of these would stand in for the runner, give it a plugin, or hide a folder from it.
_STAND_INS = (
    *("pytest.py", "pytest/", "_pytest/", "unittest.py", "unittest/"),
    *("*.dist-info/", "*/**/go.mod"),
)
# A build file names each of these, so it would not build without them.
_COMPILED = (".rs", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")

_IS_A_SETTING = GitIgnoreSpec.from_lines(_SETTINGS)
_IS_A_STAND_IN = GitIgnoreSpec.from_lines(_STAND_INS)


class TestPaths:
    """Every path is from the repository's root."""

    def __init__(
        self, patterns: Sequence[str], reported: Iterable[str] = (), invoked: Iterable[str] = ()
    ) -> None:
        """
        Args:
            patterns: The stage's `test_paths`, which have the last word.
            reported: The files in which a runner found tests, from that runner's own root.
            invoked: The Makefiles and scripts that the checks run.
        """
        self._usual = GitIgnoreSpec.from_lines(_USUAL_PLACES)
        self._own = GitIgnoreSpec.from_lines(patterns)
        self._reported, self._invoked = set(reported), set(invoked)

    def holds_tests(self, path: str) -> bool:
        """Whether it is a test file, or a test's data."""
        said = self._own.check_file(path).include
        if said is not None:
            return said
        return self._usual.match_file(path) or ends_with_one_of(path, self._reported)

    def checks_code(self, path: str) -> bool:
        """Whether a project that has this file has tests of some kind."""
        return path in self._invoked or self.holds_tests(path)

    def is_a_setting(self, path: str, *, is_new: bool) -> bool:
        """Whether it says which tests run, or how."""
        if self._own.check_file(path).include is False:
            return False
        is_a_stand_in = is_new and _IS_A_STAND_IN.match_file(path)
        return path in self._invoked or _IS_A_SETTING.match_file(path) or is_a_stand_in


def is_compiled(path: str) -> bool:
    """Whether a new test file of this kind must stay when the old tests are run."""
    return path.endswith(_COMPILED)


def ends_with_one_of(path: str, endings: set[str]) -> bool:
    """Whether one of these is the path, as seen from the root or from a folder on the way."""
    parts = PurePosixPath(path).parts
    return any("/".join(parts[start:]) in endings for start in range(len(parts)))

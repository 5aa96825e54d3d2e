"""In a file that holds both, the tests are put back and the code stays."""

import json
import tomllib

import pytest

from driver.checks.tests import inline_python, inline_rust
from driver.checks.tests.shared_files import with_settings_of


def mixed(name, code, tests):
    return with_settings_of(name, code, tests, ["test", "pretest"], keeps_new=False)


def test_only_the_runners_keys_are_put_back():
    old = '[project]\nversion = "1"\n'
    new = '[project]\nversion = "2"\nentry-points.pytest11.a = "a"\n[tool.pytest]\naddopts = "-k a"'
    put_back = tomllib.loads(mixed("pyproject.toml", new, old))
    assert put_back == {"project": {"version": "2", "entry-points": {}}, "tool": {}}
    assert mixed("pyproject.toml", old + "# a note", old) == old + "# a note"

    old, new = "[metadata]\nversion = 1\n", "[metadata]\nversion = 2\n[tool:pytest]\naddopts = -x\n"
    assert mixed("setup.cfg", new, old).split() == ["[metadata]", "version", "=", "2"]

    old = {"scripts": {"test": "jest", "build": "a"}}
    new = {"scripts": {"test": "true", "pretest": "x", "build": "b"}, "jest": {}}
    put_back = json.loads(mixed("package.json", json.dumps(new), json.dumps(old)))
    assert put_back == {"scripts": {"test": "jest", "build": "b"}}


@pytest.mark.parametrize("name", ["pyproject.toml", "package.json", "tox.ini"])
def test_a_file_that_cannot_be_read_goes_with_the_tests(name):
    assert mixed(name, "[[ {", "") == ""
    assert mixed(name, "", "[[ {") == ""


def test_rust_items_are_put_back_one_by_one():
    def source(value):
        return f"""/// ```
/// assert!(f() == {value});
/// ```
fn f<'a>() -> u8 {{ CODE }}
#[cfg(not(test))] fn g() {{ CODE }}
#[cfg(all(test, unix))]
pub(crate) mod tests {{ const A: &str = r#""}}"#; /* }} */ #[test] fn a() {{ {value} }} }}
fn h() {{ CODE }}
#[tokio::test] async fn b() {{ {value} }}
"""

    old, new = source(1).replace("CODE", "old"), source(2).replace("CODE", "new")
    assert inline_rust.with_tests_of(new, old) == source(1).replace("CODE", "new")
    assert inline_rust.with_tests_of(new, source(2)) == new
    assert "#[test] fn a() { 1 }" in inline_rust.with_tests_of("fn f() {}", old)


def test_a_docstring_is_put_back_only_if_its_examples_differ():
    text = 'é = 1\nclass A:\n  def f(é): """{}\n  >>> f()\n  {}"""; return {}\n'
    old = text.format("Old.", 1, "old").encode()
    reworded, bent = (text.format("New.", value, "new").encode() for value in (1, 2))
    assert inline_python.with_tests_of(reworded, old) == reworded
    assert inline_python.with_tests_of(bent, old) == text.format("Old.", 1, "new").encode()

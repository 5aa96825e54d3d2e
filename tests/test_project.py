"""The shape of the project, and what it promises to later releases."""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter

import pytest

import driver
import driver.testing
from driver import replay
from driver.pipeline.load import load
from driver.pipeline.upgrade import inputs_hash
from driver.testing import RunCommand, Say, ScriptedModel, WriteFile
from tests.conftest import OUTER_ENVIRONMENT
from tests.helpers import FIXTURES, ROOT, cli, flags_for, make_repository, rows
from tests.test_docs import PROJECT

# Imports run one way: each part may import only from the rows below its own.
LAYERS = [
    "driver.__main__",
    "driver.cli",
    "driver.follow_up",
    "driver.stored_run",
    "driver.batch driver.rehearsal",
    "driver.pipeline",
    "driver.forge",
    "driver.views",
    "driver.ops",
    "driver.stages driver.checks",
    "driver.runs",
    "driver.turn driver.testing",
    "driver.sandbox",
    "driver.workspace",
    "driver.accounts",
    "driver.programs driver.store",
    "driver.git_layout",
    "driver.record",
    "driver.process driver.config",
    "driver.paths driver.private_files driver.userfiles driver.secrets driver.events",
    "driver.errors driver.shortage driver.words",
    "engines",
]
FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
MUST_NOT_IMPORT = {
    "engines": ("driver", "subprocess", "asyncio", "os", "time", "psutil"),
    "driver": ("engines.claude", "engines.codex"),
    "driver/views": ("driver.turn", "driver.pipeline", "driver.stages.runner"),
}


@cache
def nodes_under(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    return [(file, node) for file in files for node in ast.walk(ast.parse(file.read_text()))]


def imports_under(folder):
    for file, node in nodes_under(folder):
        if isinstance(node, ast.Import | ast.ImportFrom):
            within = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((file, within + name.name) for name in node.names)


@pytest.mark.parametrize("folder", MUST_NOT_IMPORT)
def test_what_a_folder_must_not_import(folder):
    barred = tuple(f"{name}." for name in MUST_NOT_IMPORT[folder])
    for file, imported in imports_under(folder):
        assert imported == "os.PathLike" or not f"{imported}.".startswith(barred), file


def test_imports_run_one_way():
    depth = {part: number for number, row in enumerate(LAYERS) for part in row.split()}
    for file, imported in imports_under("driver"):
        importer = f"driver.{file.relative_to(ROOT).parts[1].removesuffix('.py')}"
        part = ".".join(imported.split(".")[:2])
        if part.startswith("driver.") and importer not in (part, "driver.__init__"):
            is_of_a_pair = {importer, part} == {"driver.stages", "driver.checks"}
            assert is_of_a_pair or depth[importer] < depth[part], f"{file} imports {imported}"


def test_no_files_import_each_other_in_a_circle():
    """An import inside a function, or for a type checker alone, counts too."""
    graph = defaultdict(set)
    for file, imported in [*imports_under("driver"), *imports_under("engines")]:
        path = ROOT / imported.replace(".", "/")
        candidates = (path.with_suffix(".py"), path.parent.with_suffix(".py"))
        candidates += (path / "__init__.py", path.parent / "__init__.py")
        graph[file].update([each for each in candidates if each.is_file()][:1])
    assert len(graph[ROOT / "driver/stages/runner.py"]) > 10
    TopologicalSorter(graph).prepare()


def test_everything_public_has_a_docstring():
    """A method that only fills in a base class or a protocol is described there."""
    described = {
        node.name
        for _, node in [*nodes_under("driver"), *nodes_under("engines")]
        if isinstance(node, FUNCTIONS) and ast.get_docstring(node)
    }
    missing = []
    for file, node in [*nodes_under("driver"), *nodes_under("engines")]:
        if not isinstance(node, ast.Module):
            continue
        public = [each for each in node.body if is_public(each)]
        classes = [each for each in public if isinstance(each, ast.ClassDef)]
        methods = [each for owner in classes for each in owner.body if is_public(each)]
        methods = [each for each in methods if each.name not in described]
        for each in (node, *public, *methods):
            if not ast.get_docstring(each):
                missing.append(f"{file.relative_to(ROOT)} {getattr(each, 'name', '')}")
    assert missing == []


def is_public(node):
    return isinstance(node, FUNCTIONS | ast.ClassDef) and not node.name.startswith("_")


def test_the_driver_knows_no_engine_by_name():
    named = {
        str(file.relative_to(ROOT))
        for file, node in nodes_under("driver")
        if isinstance(node, ast.Constant) and node.value in ("claude", "codex")
    }
    assert named == {
        "driver/cli/catalogue.py",
        "driver/cli/request_flags.py",
        "driver/cli/demo.py",
    }  # an example, a default, and the demo's cast


def test_import_is_light():
    program = "import sys; from driver import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"typer", "rich", "jinja2", "dask", "distributed", "jsonschema"} & set(loaded)


def test_the_guardian_needs_only_the_standard_library():
    only_ours = f"import sys; sys.path.append({str(ROOT)!r}); import driver.process.guardian"
    subprocess.run([sys.executable, "-I", "-S", "-c", only_ours], check=True)


def test_public_names_exist():
    for module in (driver, driver.testing):
        assert all(getattr(module, name) for name in module.__all__)


def test_a_format_1_folder_opens_whole(work):
    run = shutil.copytree(FIXTURES / "format1", work / "run")
    status = json.loads(cli("status", run, "--verify", "--json").stdout)
    assert (status["changed"], status["problems"], status["totals"]["tokens"]) == ([], [], 10_440)
    assert [(stage["name"], stage["passed_after"]) for stage in status["stages"]] == [
        ("plan", ["cut", "wait"]),
        ("fix", ["repair"]),
        ("notes", ["fallback"]),
    ]
    for row in rows(run):
        record = replay(run / row["stream"]["file"]).model_dump(mode="json")
        record["stream"]["file"] = row["stream"]["file"]
        if row["fail"]:  # a later release may add fields
            record["fail"] = {key: record["fail"][key] for key in row["fail"]}
        shared = set(record) & set(row)
        assert len(shared) >= 32
        assert {key: record[key] for key in shared} == {key: row[key] for key in shared}
    assert "Now it adds." in cli("show", run).stdout
    cli("report", run, "-o", work / "report.html")


def test_a_stage_that_passed_in_format_1_is_still_not_paid_for_twice():
    run = FIXTURES / "format1"
    header = json.loads((run / "_driver/streams/plan.attempt1.meta").read_text().splitlines()[0])
    request, home = header["request"], header["cli_home"].removesuffix("/.claude")
    env = dict.fromkeys(request["env"], home)
    env |= {"CLAUDE_CONFIG_DIR": f"{home}/.claude", "CODEX_HOME": f"{home}/.codex"}
    as_it_ran = {name: request[name] for name in ("cwd", "base_url", "billing")} | {"env": env}
    stage = load(run / "pipeline.toml").given({}, as_it_ran).stages()[0]
    assert inputs_hash(stage, "") == rows(run, "stage")[-1]["inputs_sha256"]


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_the_demo_and_the_readmes_task_run(source, both_real, work, forge):
    def pip(*args):
        subprocess.run([work / "venv/bin/pip", *args], env=OUTER_ENVIRONMENT, cwd=work, check=True)

    subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
    if source == "wheel":
        pip("wheel", "-q", "--no-deps", ROOT)
    pip("install", "-q", *(work.glob("*.whl") if source == "wheel" else [f"git+file://{ROOT}"]))
    command = work / "venv/bin/turn-driver"
    subprocess.run([command, "demo", "--out", "demo"], cwd=work, check=True)
    subprocess.run([command, "report", "demo/run"], cwd=work, check=True)
    assert "1 stage: 1 passed" in (work / "report.html").read_text()

    pip("install", "-q", "pytest")
    make_repository(project := work / "stats", PROJECT)
    forge.host(project)
    task = shlex.split(re.search("(?m)^turn-driver (task .*)", (ROOT / "README.md").read_text())[1])
    fix = "sed -i 's/len(numbers)/max(len(numbers), 1)/' stats.py"
    proof = "from stats import mean\n\ndef test_empty():\n    assert mean([]) == 0\n"
    env = os.environ | {"PATH": f"{command.parent}:{os.environ['PATH']}"}
    with ScriptedModel([RunCommand(fix), WriteFile("test_empty.py", proof), Say("Done.")]) as model:
        subprocess.run([command, *task, *flags_for(model)], cwd=project, env=env, check=True)
    (pull,) = forge.pulls
    assert pull["draft"] and "test_empty.py::test_empty" in pull["body"]

"""Each build tool, in the default sandbox, fetches one package and finds another in its cache.

The user has fetched `old`, which the registry then no longer has. The agent asks for `new` too.
"""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.e2e.test_projects import tools as tools
from tests.helpers import ROOT, contents_of, git, make_repository, needs, write_files
from tests.sandbox.conftest import SANDBOXED, task

pytestmark = [*SANDBOXED, pytest.mark.real]


class Tool(NamedTuple):
    publish: object  # puts a package in the registry, and returns the file that holds it
    settings: dict  # in the home
    manifest: object  # the project's files, if it needs these packages
    build: str
    cache: str


def packed(file, files):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix in (".zip", ".whl"):
        with zipfile.ZipFile(file, "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        return file
    with tarfile.open(file, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return file


def wheel(served, name, url):
    about, file = f"{name}-1.dist-info", f"{name}-1-py3-none-any.whl"
    write_files(served, {f"{name}/index.html": f'<a href="{url}/{file}">{file}</a>'})
    files = {f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"}
    files[f"{about}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"
    return packed(served / file, files | {f"{name}.py": "", f"{about}/RECORD": ""})


def tarball(served, name, url):
    about = {"name": name, "version": "1.0.0"}
    file = packed(served / f"{name}.tgz", {"package/package.json": json.dumps(about)})
    dist = {"tarball": f"{url}/{file.name}", "shasum": hashlib.sha1(file.read_bytes()).hexdigest()}
    versions = {"versions": {"1.0.0": about | {"dist": dist}}, "dist-tags": {"latest": "1.0.0"}}
    write_files(served, {name: {"name": name} | versions})
    return file


def module(served, name, url):
    path, manifest = f"example.invalid/{name}", f"module example.invalid/{name}\n"
    write_files(
        served / path / "@v", {"v1.0.0.mod": manifest, "v1.0.0.info": {"Version": "v1.0.0"}}
    )
    files = {f"{path}@v1.0.0/go.mod": manifest, f"{path}@v1.0.0/a.go": f"package {name}\n"}
    return packed(served / path / "@v/v1.0.0.zip", files)


def crate(served, name, url):
    files = {f"{name}-1.0.0/Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"\n'}
    file = packed(served / f"{name}.crate", files | {f"{name}-1.0.0/src/lib.rs": ""})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}}
    entry["cksum"] = hashlib.sha256(file.read_bytes()).hexdigest()
    write_files(
        served, {f"3/{name[0]}/{name}": entry, "config.json": {"dl": url + "/{crate}.crate"}}
    )
    return file


def pom(name, more="<packaging>pom</packaging>"):
    return f"<project><modelVersion>4.0.0</modelVersion>{named(name)}{more}</project>"


def named(name):
    return f"<groupId>g</groupId><artifactId>{name}</artifactId><version>1</version>"


def artifact(served, name, url):
    write_files(served, {f"g/{name}/1/{name}-1.pom": pom(name)})
    return served / f"g/{name}/1/{name}-1.pom"


def maven_project(names):
    """An imported POM is downloaded with no plugin, of which the registry has none."""
    each = "<dependency>{}<type>pom</type><scope>import</scope></dependency>"
    imports = "".join(each.format(named(name)) for name in names)
    managed = f"<dependencyManagement><dependencies>{imports}</dependencies></dependencyManagement>"
    return {"pom.xml": pom("app", managed)}


def requirements(names):
    return {"requirements.txt": "\n".join(names)}


def package_json(names):
    return {"package.json": {"dependencies": dict.fromkeys(names, "1.0.0")}}


def go_project(names):
    required = "".join(f"require example.invalid/{name} v1.0.0\n" for name in names)
    imports = "".join(f'import _ "example.invalid/{name}"\n' for name in names)
    return {"go.mod": f"module app\ngo 1.18\n{required}", "a.go": f"package app\n{imports}"}


def cargo_project(names):
    required = "".join(f'{name} = "1"\n' for name in names)
    manifest = f'[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\n{required}'
    return {"Cargo.toml": manifest, "src/lib.rs": ""}


MIRROR = "<mirror><id>m</id><mirrorOf>*</mirrorOf><url>URL</url></mirror>"
TOOLS = {
    "pip": Tool(
        wheel,
        {".config/pip/pip.conf": "[global]\nindex-url = URL\ntrusted-host = localhost\n"},
        requirements,
        f"{sys.executable} -m pip install --disable-pip-version-check -t lib -r requirements.txt",
        ".cache/pip",
    ),
    "uv": Tool(
        wheel,
        {".config/uv/uv.toml": 'index-url = "URL"\n'},
        requirements,
        f"uv pip install -p {sys.executable} --target lib -r requirements.txt",
        ".cache/uv",
    ),
    "npm": Tool(
        tarball,
        {".npmrc": "registry=URL\naudit=false\nupdate-notifier=false\n"},
        package_json,
        "npm install --no-package-lock",
        ".npm",
    ),
    "pnpm": Tool(
        tarball,
        {".npmrc": "registry=URL\nupdate-notifier=false\n"},
        package_json,
        "pnpm install --no-frozen-lockfile",
        ".local/share/pnpm",
    ),
    "go": Tool(
        module,
        {".config/go/env": "GOPROXY=URL\nGOSUMDB=off\nGOFLAGS=-mod=mod -modcacherw\n"},
        go_project,
        "go build ./...",
        "go",
    ),
    "cargo": Tool(
        crate,
        {
            ".cargo/config.toml": '[source.crates-io]\nreplace-with = "m"\n'
            '[source.m]\nregistry = "sparse+URL/"\n[build]\ntarget-dir = "HOME/shared"\n'
        },
        cargo_project,
        "cargo check",
        ".cargo",
    ),
    "mvn": Tool(
        artifact,
        {
            ".m2/settings.xml": f"<settings><mirrors>{MIRROR}</mirrors></settings>",
            "project/.mvn/jvm.config": "-Duser.home=HOME",  # Java does not go by the variable
        },
        maven_project,
        "mvn -B validate",
        ".m2",
    ),
}
ENGINES = ("claude", "codex")


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        pytest.param(name, ENGINES[n % 2], marks=needs(name) if n in (2, 4, 5, 6) else ())
        for n, name in enumerate(TOOLS)
    ],
)
@pytest.mark.sample(1)
def test_a_build(tools, home, server, monkeypatch, name, engine):
    monkeypatch.setenv("PATH", str(ROOT / ".engines/pnpm/node_modules/.bin"), prepend=":")
    tool, repo = TOOLS[name], home / "project"
    old, new = (tool.publish(server.folder, each, server.url) for each in ("old", "new"))
    for file, text in tool.settings.items():
        write_files(home, {file: text.replace("URL", server.url).replace("HOME", str(home))})
    write_files(repo, tool.manifest(["old"]) | {".gitignore": "lib/\ntarget/\n"})
    subprocess.run(tool.build, shell=True, cwd=repo, check=True)
    subprocess.run(["rm", "-rf", "lib", "node_modules"], cwd=repo, check=True)
    write_files(repo / "next", tool.manifest(["old", "new"]))
    make_repository(repo, {})
    old.unlink()
    before = contents_of(home / tool.cache)

    flags = [f"--hosts=localhost:{server.port}", "--check", tool.build, "--branch=b"]
    command = f"cp -r next/. . && {tool.build} && touch built"
    task(engine, repo, command, *flags, "--attempts=1", "--repairs=0")
    assert "built" in git(repo, "ls-tree", "b")
    fetched = [path for path, _ in server.asked if Path(path).name == new.name]
    assert len(fetched) >= 2, "the check did not fetch for itself"
    assert before and contents_of(home / tool.cache) == before


@needs("go")
def test_what_setup_fetched_is_there_with_no_network(tools, home, server):
    tool, repo = TOOLS["go"], home / "project"
    tool.publish(server.folder, "new", server.url)
    write_files(home, {n: text.replace("URL", server.url) for n, text in tool.settings.items()})
    make_repository(repo, tool.manifest(["new"]))
    flags = ["--setup=go mod download", "--check", tool.build, "--branch=b"]
    task("claude", repo, f"{tool.build} && touch built", *flags)
    assert "built" in git(repo, "ls-tree", "b") and not os.path.exists(home / "go")


@needs("npm")
def test_npm_ci_works_from_a_package_of_a_workspace(tools, home, server):
    repo = home / "project"
    tarball(server.folder, "old", server.url)
    write_files(home, {".npmrc": TOOLS["npm"].settings[".npmrc"].replace("URL", server.url)})
    app = {"name": "app", "dependencies": {"old": "1.0.0"}}
    write_files(repo, {"package.json": {"workspaces": ["app"]}, "app/package.json": app})
    subprocess.run(["npm", "install"], cwd=repo, check=True)
    make_repository(repo, {".gitignore": "node_modules/\n"})
    for flags in ([], ["--branch=b"]):
        task("codex", repo / "app", "npm ci --offline && touch built", "--check=ls built", *flags)

"""What build tools need from a home: their programs, their caches and their settings.

A sandbox's home starts empty, and is given these and nothing else. So no list of secrets has to be
complete. A folder that also holds a password, such as `~/.cargo`, is named by its parts.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from driver.git_layout import project_folders
from driver.paths import paths_below, read_if_regular, real
from driver.programs.environment import user_home
from driver.shortage import unless_short

_PROGRAMS_AND_CACHES = {
    "home": """
        .rustup .npm .nvm .volta .pyenv .rbenv .rvm .asdf .sdkman .jdks .bun .deno .nodenv .goenv
        .yarn/berry .pnpm-store .node-gyp .m2/repository .m2/wrapper .ivy2/cache .sbt/boot .ccache
        .local/lib .local/pipx .virtualenvs .conda/envs .conda/pkgs .nuget/packages .dotnet .opam
        .gem/ruby .gem/specs .bundle/cache .cabal/packages .ghcup .stack .mix .hex/packages sdk
        .pub-cache/hosted .julia .rye .pixi .nix-profile .conan2/p .cache/uv Android/Sdk
        Library/Caches/pip Library/Caches/go-build Library/pnpm Library/Python""",
    "cache": """
        pip uv pypoetry pdm pipx hatch pre-commit virtualenv go-build golangci-lint staticcheck yarn
        pnpm node node-gyp deno typescript ms-playwright Cypress puppeteer ccache sccache mise zig
        coursier composer bazelisk huggingface/hub torch""",
    "data": "uv/python uv/tools pnpm mise pipx virtualenvs virtualenv hatch fnm gem mamba",
    "cargo": "bin registry git",
    "gradle": "caches wrapper jdks",
    "gopath": "pkg bin",
}
# Each of these names such a folder, wherever it is.
_VARIABLES = (
    *("RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "VOLTA_HOME", "PNPM_HOME", "GEM_HOME", "GOCACHE"),
    *("GOMODCACHE", "PIP_CACHE_DIR", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR"),
    *("npm_config_cache", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER", "MISE_DATA_DIR"),
    *("ASDF_DATA_DIR", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"),
)
_SETTINGS = {
    "home": """
        .gitconfig .gitignore .gitignore_global .npmrc .yarnrc .yarnrc.yml .bunfig.toml .condarc
        .pip/pip.conf .m2/settings.xml .m2/toolchains.xml .tool-versions .python-version .nvmrc
        .gemrc .bundle/config""",
    "config": """
        git/config git/ignore git/attributes pip/pip.conf uv/uv.toml pypoetry/config.toml pnpm/rc
        go/env mise/config.toml""",
    "cargo": "config.toml config",
    "gradle": "gradle.properties",
}
_SETTINGS_VARIABLES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG")
# Only `setup` gets these, and only before an agent has written anything.
_SIGN_INS = {
    "home": ".netrc .git-credentials .m2/settings-security.xml .gem/credentials",
    "config": "pypoetry/auth.toml git/credentials",
    "data": "uv/credentials",
    "cargo": "credentials.toml credentials",
}
_SECRET_KEY = (
    r"[^=\s]*(?:token|passw|secret|_auth|authident|api_?key|extraheader|signingkey)[^=\s]*"
)
_WITHOUT_PASSWORDS = (
    (r"(?s)<(servers|password|passphrase)>.*?</\1>", ""),  # Maven's
    (r"<([\w.-]*(?:token|passw|secret|key)[\w.-]*)>[^<]*</\1>", ""),
    (rf"(?m)^[ \t]*(?!<){_SECRET_KEY}(?:[ \t]*=|:[ \t]|[ \t]+\").*$", ""),
    (r"(?m)^BUNDLE_\w*__\w*: .*:.*$", ""),
    (r"://(?!git@)[^/@\s]+@", "://"),
    # A folder that all builds share would let one job pass on another's build.
    (r"(?m)^[ \t]*(build\.)?(target-dir|build-dir)[ \t]*=.*$", ""),
    (r"(?m)^([ \t]*gpgsign)\b.*$", r"\1 = false"),  # the keys are not there
)
_MOST_SETTINGS_BYTES = 1024**2
_MOST_PROGRAMS = 500


def tool_homes(env: Mapping[str, str]) -> list[Path]:
    """The home, and the folders that stand in for parts of it. Each starts empty."""
    bases = _bases(env)
    state = Path(env.get("XDG_STATE_HOME") or bases["home"])
    return _absolute([*(bases[name] for name in bases if name != "gopath"), state])


def programs_and_caches(env: Mapping[str, str]) -> list[Path]:
    """The folders that tools write as they work. Some are not there."""
    named = [Path(env[name]) for name in _VARIABLES if env.get(name)]
    return _absolute([*_paths_in(_PROGRAMS_AND_CACHES, env), *named])


def settings_files(env: Mapping[str, str]) -> list[Path]:
    """Those that are there. They can hold passwords."""
    named = [Path(env[name]) for name in _SETTINGS_VARIABLES if env.get(name)]
    return list(filter(os.path.isfile, _absolute([*_paths_in(_SETTINGS, env), *named])))


def sign_in_files(env: Mapping[str, str]) -> list[Path]:
    """Those for package registries that are there."""
    return list(filter(os.path.exists, _absolute(_paths_in(_SIGN_INS, env))))


def without_passwords(file: Path) -> bytes:
    """A settings file as a sandbox gets it. Empty if it cannot be read."""
    text = os.fsdecode(read_if_regular(file, _MOST_SETTINGS_BYTES))
    if "\0" in text:  # no pattern would find a password in UTF-16
        return b""
    for pattern, replacement in _WITHOUT_PASSWORDS:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return os.fsencode(text)


def variables_for_tools(
    env: Mapping[str, str], cwd: Path, hosts: list[str] | None
) -> dict[str, str]:
    """What keeps tools working where their cache is on another mount than the project."""
    given = {"UV_LINK_MODE": "copy", "npm_config_update_notifier": "false"}
    if hosts == []:  # uv builds the project again in a checkout, and would ask its index first
        given["UV_OFFLINE"] = "1"
    if any(os.path.exists(folder / "pnpm-lock.yaml") for folder in project_folders(cwd)):
        settings = b"".join(map(without_passwords, settings_files(env)))
        store = Path(env.get("PNPM_HOME") or _bases(env)["data"] / "pnpm", "store")
        if b"store-dir" not in settings:  # pnpm would make a new store inside the project
            given |= dict.fromkeys(("npm_config_store_dir", "pnpm_config_store_dir"), str(store))
    return {name: value for name, value in given.items() if name not in env}


def installations_on(path: Iterable[Path], homes: list[Path]) -> Iterator[Path]:
    """What the programs in these folders need. Links are followed only from inside the homes."""
    for folder in path:
        yield _installation_around(folder)
        if any(folder.is_relative_to(home) for home in homes):
            with unless_short(OSError), os.scandir(folder) as entries:
                links = [entry.path for entry in entries if entry.is_symlink()]
                for link in links[:_MOST_PROGRAMS]:
                    yield from installations_behind(Path(link))


def installations_behind(program: Path) -> Iterator[Path]:
    """That of a program, and of each link on the way to its file."""
    for _ in range(10):
        yield _installation_of(program)
        if not program.is_symlink():
            yield _installation_of(real(program))
            return
        program = Path(os.path.normpath(program.parent / os.readlink(program)))


def _installation_of(program: Path) -> Path:
    is_installed = program.parent.name == "bin" or "node_modules" in program.parts
    return _installation_around(program.parent) if is_installed else program


def _installation_around(folder: Path) -> Path:
    """All that was installed with a folder of programs, where its layout shows that."""
    packages = [each for each in (folder, *folder.parents) if each.name == "node_modules"]
    if packages:
        return packages[-1]
    prefix = folder.parent
    has_parts = any(os.path.isdir(prefix / part) for part in ("lib", "libexec", "versions"))
    holds_other_things = os.path.exists(prefix / ".git") or prefix.name == ".local"
    is_a_prefix = folder.name in ("bin", "shims", "condabin") and has_parts
    return prefix if is_a_prefix and not holds_other_things else folder


def _bases(env: Mapping[str, str]) -> dict[str, Path]:
    home = user_home(env)
    return {
        "home": home,
        "cache": Path(env.get("XDG_CACHE_HOME") or home / ".cache"),
        "config": Path(env.get("XDG_CONFIG_HOME") or home / ".config"),
        "data": Path(env.get("XDG_DATA_HOME") or home / ".local/share"),
        "cargo": Path(env.get("CARGO_HOME") or home / ".cargo"),
        "gradle": Path(env.get("GRADLE_USER_HOME") or home / ".gradle"),
        "gopath": Path(env.get("GOPATH", "").partition(os.pathsep)[0] or home / "go"),
    }


def _paths_in(table: dict[str, str], env: Mapping[str, str]) -> list[Path]:
    bases, paths = _bases(env), list[Path]()
    for base, names in table.items():
        paths += paths_below(bases[base], tuple(names.split()))
    return paths


def _absolute(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(path for path in paths if path.is_absolute()))

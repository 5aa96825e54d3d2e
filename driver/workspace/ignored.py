"""What the files that git ignores are for, as far as their names tell.

A private checkout is shown the user's ignored files, since a project seldom runs without them.
Three kinds are held back. Secrets must not reach the model. Build output and caches were made from
the user's code, so a check that used them would test that code and not the checkout's.
"""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from driver.paths import read_if_regular

_CACHES = (
    *("__pycache__/", "*.pyc", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/"),
    *(".coverage", ".eslintcache", ".DS_Store"),
)
# These are never an agent's work, whether or not the project's own rules ignore them.
ALWAYS_IGNORED = (*_CACHES, "*.egg-info/", "/.venv/", "/.tox/", "/node_modules/")
BUILD_FOLDERS = (
    *("build/", "_build/", "dist/", "target/", "out/", "obj/", "cmake-build-*/", "CMakeFiles/"),
    *(".next/", ".nuxt/", ".turbo/", ".nx/", ".gradle/", ".build/", "zig-out/", ".zig-cache/"),
)
_BUILD_FILES = (
    *("CMakeCache.txt", "CTestTestfile.cmake", "bazel-*", "*.tsbuildinfo", "*.log"),
    *("*.o", "*.a", "*.so", "*.so.*", "*.dylib", "*.class", "coverage/", "htmlcov/", ".cache/"),
)
_BUILT = (*BUILD_FOLDERS, *_BUILD_FILES)
_MARKS_OF_A_BUILD = ("CMakeCache.txt", "build.ninja", "CACHEDIR.TAG")
_SECRETS = (
    *(".env", ".env.*", "*.env", ".envrc", ".dev.vars", ".npmrc", ".pypirc", ".netrc"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.tfvars", "*.tfstate*"),
    *("id_rsa*", "id_ecdsa*", "id_ed25519*", ".aws/", ".ssh/", "*secret*", "*credential*"),
    *("*service*account*.json", "settings.local.json"),
)
_LOCK_FILES = (
    *("*.lock", "*.lockb", "*.lockfile", "package-lock.json", "npm-shrinkwrap.json", "go.sum"),
    *("go.work.sum", "pnpm-lock.yaml", "packages.lock.json", "Package.resolved", "pylock*.toml"),
)
_MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "Pipfile", "Gemfile"),
    *("environment.y*ml", "package.json", "pnpm-workspace.yaml", "composer.json", "mix.exs"),
)


def is_dependencies(path: Path) -> bool:
    """Whether it is a folder of installed packages, whatever its name and contents."""
    if path.name in ("node_modules", "vendor"):
        return True
    return any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def is_held_back(path: Path) -> bool:
    """Whether an ignored file or folder of the user's reaches a checkout only by `copy`."""
    if is_dependencies(path):
        return False
    return is_cache(path) or _is_named(path, _SECRETS) or _is_build_output(path)


def can_be_made_again(path: Path) -> bool:
    """Whether it is installed packages, build output or a cache."""
    is_built = _is_named(path, _BUILT) or path.name.endswith(".egg-info")
    return is_built or is_dependencies(path) or is_cache(path)


def is_cache(path: Path) -> bool:
    """Whether its tool makes it again unasked."""
    return _is_named(path, _CACHES)


def is_lock_file(path: str) -> bool:
    """Whether a package manager rewrites it as it works."""
    return _matches(os.path.basename(path), _LOCK_FILES)


def is_manifest(path: str) -> bool:
    """Whether it says which packages must be installed before the project can run."""
    return _matches(os.path.basename(path), _MANIFESTS) or is_lock_file(path)


def _is_named(path: Path, patterns: tuple[str, ...]) -> bool:
    """As in .gitignore, a pattern that ends in a slash matches only a folder."""
    if _matches(path.name, patterns):
        return True
    return _matches(f"{path.name}/", patterns) and os.path.isdir(path)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_build_output(path: Path) -> bool:
    if _is_named(path, _BUILT):
        return True
    if os.path.isdir(path):
        is_marked = any(os.path.exists(path / mark) for mark in _MARKS_OF_A_BUILD)
        return is_marked or _is_named_as_output(path)
    from_typescript = re.fullmatch(r"(.+)\.(js|js\.map|d\.ts)", path.name)
    if from_typescript:
        return any(os.path.exists(path.with_name(from_typescript[1] + s)) for s in (".ts", ".tsx"))
    return read_if_regular(path, 4) == b"\x7fELF"


def _is_named_as_output(folder: Path) -> bool:
    """A JavaScript package may call its output anything, such as `lib`."""
    named = re.compile(rb'"(\./)?%s[/"]' % re.escape(os.fsencode(folder.name)))
    files = [folder.with_name(name) for name in ("package.json", "tsconfig.json")]
    return any(named.search(read_if_regular(file, 1 << 20)) for file in files)

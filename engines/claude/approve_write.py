"""A hook that lets Claude Code write configuration files inside the grant.

Claude Code asks a person before it writes a file such as `.npmrc`, whatever its rules allow. A turn
has no person, so this answers instead. It is only called where the CLI would otherwise refuse, and
saying nothing, or failing, leaves the refusal. Deny rules are applied before it.

It runs as a program of its own, with the granted folders as its arguments.
"""

import json
import sys
from pathlib import Path

# These decide what git and the CLI itself will run.
SHUT = {".git", ".claude", ".claude.json", ".mcp.json"}


def may_write(file: Path, folders: list[Path]) -> bool:
    """Whether the file, with its links followed, is in a granted folder and not shut."""
    real = file.resolve()
    if not any(_is_open(real, folder) for folder in folders):
        return False
    # A shut name may itself be a link to an ordinary folder.
    around = [folder for folder in folders if file.is_relative_to(folder)]
    return not around or any(_is_open(file, folder) for folder in around)


def _is_open(file: Path, folder: Path) -> bool:
    if not file.is_relative_to(folder):
        return False
    names = {part.casefold() for part in file.relative_to(folder).parts}
    return not names & SHUT


def main() -> None:
    """Reads the CLI's question from stdin, and prints a yes or nothing."""
    question = json.load(sys.stdin.buffer)
    given = question["tool_input"]
    file = Path(given.get("file_path") or given["notebook_path"]).expanduser()
    if may_write(Path(question["cwd"], file), [Path(folder) for folder in sys.argv[1:]]):
        answer = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
        print(json.dumps({"hookSpecificOutput": answer}))


if __name__ == "__main__":
    main()

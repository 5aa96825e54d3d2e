"""The list of commands. It imports nothing slow, so that `--help` and `--version` start at once."""

from collections import namedtuple

VERSION = "0.3.0"

# `module` is given where it is not the command's own name.
About = namedtuple("About", ["group", "summary", "example", "module"], defaults=[None])

_START = "Start here"
_WORK = "Run more"
_LOOK = "See what was done"
_ACT = "Act on a run"
_SET_UP = "Set up"
COMMANDS = {
    "demo": About(
        _START, "Watch a request become a pull request. It needs no account.", "--engine codex"
    ),
    "doctor": About(
        _START, "Check that each engine can run here, and say who would pay.", "codex --probe"
    ),
    "task": About(
        _START,
        "Turn a request into a checked change, a branch or a pull request.",
        '"Fix the crash" --check "pytest -q" --must-fix --branch fix/crash',
    ),
    "run": About(
        _WORK,
        "Send one message, with no checks, and print the answer.",
        '"Explain this project" --engine codex --access read',
    ),
    "stages": About(
        _WORK,
        "Run a pipeline's stages in order. Run it again to continue.",
        "pipeline.toml --set target=README.md",
    ),
    "batch": About(
        _WORK,
        "Run a pipeline for each job in a file. Run it again to continue.",
        "pipeline.toml jobs.csv --out night --jobs 8",
    ),
    "follow-up": About(
        _WORK,
        "Do more work on a delivered branch, under the same checks.",
        "fix/test --from-pr --merge origin/main",
    ),
    "status": About(_LOOK, "Show how each job or stage stands, and what failed.", "night --failed"),
    "show": About(_LOOK, "Print a transcript, with its checks and its ending.", "fix --follow"),
    "diff": About(_LOOK, "Print what changed in the files, as a patch.", "fix --stat"),
    "report": About(_LOOK, "Write a run as one HTML page, or as Markdown.", "night -o report.html"),
    "export": About(
        _LOOK, "Print a stream in a format for other tools.", "fix.attempt1.jsonl --format atif"
    ),
    "ls": About(_LOOK, "List your runs and batches, wherever their folders are.", "--json"),
    "approve": About(_ACT, "Approve a stage that waits for you.", "plan --note 'Keep the old API'"),
    "reject": About(
        _ACT,
        "Send a stage that waits for you back for a repair.",
        "plan --note 'Split the second part'",
        "approve",
    ),
    "publish": About(
        _ACT, "Push each passed branch, and open its draft pull request.", "night --dry-run"
    ),
    "answer": About(_ACT, "Answer an agent's question.", "fix 'Keep the old name'", "approve"),
    "attach": About(_ACT, "Open a turn's session in Claude Code or Codex.", "fix --print"),
    "stop": About(_ACT, "End a run's driver and its turns.", "night"),
    "prune": About(
        _ACT, "List the old runs that can go, and with --yes remove them.", "--older-than 30d"
    ),
    "selftest": About(
        _SET_UP, "Test the installed CLIs on a scripted model. It needs no account.", "claude"
    ),
    "install": About(_SET_UP, "Install a CLI for turn-driver's own use.", "claude --yes"),
    "schema": About(
        _SET_UP, "Print the JSON Schema of a request, result, event or pipeline.", "request"
    ),
}
_OPTIONS = {
    "--version": "Print the version.",
    "-v, --verbose": "Log the CLI, who pays, and each decision.",
    "--install-completion": "Set up completion for the current shell.",
    "--show-completion": "Print the script that does so.",
    "-h, --help": "Show this. Each command has its own too.",
}


def overview() -> str:
    """The text of `turn-driver --help`."""
    lines = ["Usage: turn-driver [OPTIONS] COMMAND [ARGS]...", ""]
    lines.append("  Run Claude Code and Codex unattended, and see what they did.")
    for group in (_START, _WORK, _LOOK, _ACT, _SET_UP):
        lines += ["", f"{group}:"]
        lines += [
            f"  {name:<9} {about.summary}"
            for name, about in COMMANDS.items()
            if about.group == group
        ]
    lines += ["", "Options:", *(f"  {name:<21} {words}" for name, words in _OPTIONS.items())]
    return "\n".join([*lines, "", "Example: turn-driver demo"])

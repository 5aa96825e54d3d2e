"""How `--help` arranges and words the flags of the commands that have many."""

COMMON = "Most used"
OTHER = "Options"

# The few that most people need. These come first, and every other flag is in one of the groups.
_COMMON_FLAGS = {
    "task": "--check --must-fix --branch --publish --engine --rehearse",
    "run": "--engine --model --access --cwd --resume --json",
    "stages": "--set --branch --publish --dry-run --rehearse",
    "batch": "--out --jobs --branch --max-cost-usd --publish --dry-run",
    "follow-up": "--message --from-pr --merge --all --publish",
}
_GROUPS = {
    "Checks and tests": (
        "--check --check-timeout-s --judge --expect-changes --only-paths --max-changed-lines "
        "--must-fix --allow-failing --allow-test-edits --test-paths --junit --tests"
    ),
    "Which jobs run, and where": "--only --retry-failed --dask",
    "Retries and limits": (
        "--repairs --attempts --fallback --max-cost-usd --max-tokens --max-time-s --timeout-s "
        "--stall-s --tool-timeout-s"
    ),
    "Running": "--set --request --dry-run --rehearse --fresh --notify",
    "The branch and its checkout": "--base --setup --copy --subject --signoff --sign --mount",
    "The model": "--engine --model --effort --resume --allow-model-swap",
    "What the agent is told": "--system-prompt --output-schema --images --project-docs --settings",
    "What the agent may do": (
        "--cwd --access --confine --hosts --add-dirs --protect --show --hide --mcp-servers "
        "--allowed-tools --ask-before --questions"
    ),
    "The CLI and who pays": "--billing --base-url --env --extra-args",
    "What is stored": "--run-dir --label --attempt --repair --track-changes",
    "Output": "--json --events --verbose --help",
}

# A field's flag is explained by the first sentence of the field's description. These are the
# fields whose first sentence does not read as help for a flag.
FIELD_HELP = {
    "access": "Let the agent only read, also edit files, or also run commands",
    "add_dirs": "Let the agent write this folder too, relative to --cwd",
    "allow_failing": "Let tests that failed before the work go on failing",
    "allow_model_swap": "Let the CLI change to another model, even for a safety policy",
    "allow_test_edits": "Approve beforehand of changes to the old tests",
    "allowed_tools": "Offer this built-in tool too, or keep only the MCP tools named",
    "ask_before": "Wait for your approval of this tool, or of commands that begin so",
    "attempt": "Number the attempt yourself. Default: the next free number",
    "attempts": "How many attempts the engine gets, and each fallback too",
    "base_url": "Send the model's requests to this gateway or local server",
    "billing": "Choose who pays. Default: auto",
    "confine": "Run commands and checks in a sandbox. Default: on",
    "cwd": "The folder to work in. Default: this one",
    "effort": "How hard the model thinks. Default: the CLI chooses",
    "engine": "The CLI to run: claude, codex, or an engine from your config",
    "env": "Give the CLI this variable too",
    "extra_args": "Add this argument to the CLI's command line",
    "hide": "Keep the sandbox from reading this path, relative to --cwd",
    "hosts": (
        "Let commands and checks reach only these hosts, such as example.com, *.example.com, "
        "localhost:5432 or *"
    ),
    "images": "Attach this image to the message, relative to --cwd",
    "label": "The name under which the work is stored and shown",
    "max_changed_lines": "Fail a change that adds and removes more lines than this in all",
    "max_cost_usd": "Stop at this cost in dollars, on Claude Code only",
    "max_time_s": "A budget of time for all the turns and checks",
    "max_tokens": "A budget of tokens for all the turns",
    "model": "A vendor's model id, or judgment, sweep or cheap",
    "must_fix": "Require a test that fails on the old code and passes on the new",
    "only_paths": "Fail a change to any file outside these patterns, as in .gitignore",
    "project_docs": "Give the model the repository's CLAUDE.md or AGENTS.md. Default: on",
    "protect": "Keep this path read-only, relative to --cwd",
    "questions": "Let the agent ask you a question, and wait for your answer",
    "repair": "Number the turn as this repair of its attempt",
    "repairs": "How many times in an attempt the agent may mend a failed check",
    "resume": "Continue the session that an earlier turn printed",
    "run_dir": "Store the run in this folder. Default: one in your state directory",
    "settings": "Load these of the CLI's own settings",
    "show": "Let the sandbox read this path of your home too, relative to --cwd",
    "stall_s": "End a turn that makes no progress for this long",
    "system_prompt": "Add these instructions to the CLI's own",
    "test_paths": "Count these files as tests too, as in .gitignore at the repository's root",
    "timeout_s": "End a turn that takes longer than this",
    "tool_timeout_s": "End a turn that makes no progress for this long in a tool call",
    "track_changes": "Record what changes in the files. Default: in git, if it may write",
}


def in_groups(command: str, flags: list[str]) -> dict[str, list[str]]:
    """The command's flags under their titles, in the order in which the help shows them."""
    groups = {COMMON: _COMMON_FLAGS[command], **_GROUPS} if command in _COMMON_FLAGS else {}
    left = list(flags)
    arranged = {}
    for title, members in groups.items():
        arranged[title] = [flag for flag in members.split() if flag in left]
        left = [flag for flag in left if flag not in arranged[title]]
    arranged[OTHER] = left
    return {title: members for title, members in arranged.items() if members}

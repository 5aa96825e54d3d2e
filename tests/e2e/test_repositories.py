"""A repository's own rules, tools and layout, on the real CLIs."""

import json
import os
import re
import shutil
import subprocess

import pytest

from driver.testing import CallTool, RunCommand, Say, ScriptedModel, WriteFile
from tests.conftest import OUTER_ENVIRONMENT
from tests.helpers import git, make_repository, needs_bwrap, write_files

INSTRUCTIONS = {
    "CLAUDE.md": "MARK_ROOT See @a.md\n- @b.md\n```\n@fenced.md\n```\n<!-- @commented.md -->\n",
    "a.md": "MARK_IMPORT @nested.md",
    "nested.md": "MARK_NESTED",
    "b.md": "MARK_LISTED",
    "fenced.md": "MARK_FENCED",
    "commented.md": "MARK_COMMENTED",
    "CLAUDE.local.md": "MARK_LOCAL",
    ".claude/CLAUDE.md": "MARK_DOTTED",
    ".claude/rules/all.md": "MARK_RULE",
    ".claude/rules/python.md": '---\npaths: ["**/*.py"]\n---\nMARK_PYTHON',
    "AGENTS.md": "MARK_AGENTS\n@a.md\n",
    "pkg/AGENTS.md": "MARK_SHADOWED",
    "pkg/AGENTS.override.md": "MARK_OVERRIDE",
    "pkg/deep/AGENTS.md": "MARK_SILENCED",
    "pkg/deep/AGENTS.override.md": "",
    "pkg/deep/CLAUDE.md": "MARK_SUBFOLDER",
    "pkg/deep/code.py": "",
}


def marks_in(request):
    return set(re.findall(r"MARK_([A-Z]+)", json.dumps(request)))


def run_plain_cli(real, model, cwd):
    env = {"PATH": os.environ["PATH"], **model.options["env"]}
    if real.is_claude:
        args = ["-p"]
        env["ANTHROPIC_BASE_URL"] = model.url
        env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    else:
        config = f"""
            model_provider = "scripted"
            model_providers.scripted = {{ name = "scripted", base_url = "{model.url}/v1" }}
            check_for_update_on_startup = false
            analytics.enabled = false
            otel.metrics_exporter = "none"
            features = {{ plugins = false, apps = false, daemon_auto_start = false }}
        """
        write_files(model.home, {".codex/config.toml": config})
        args = ["exec", "-"]
    subprocess.run([real.path, *args], input=b"Go.", cwd=cwd, env=env, check=True, timeout=120)


def test_the_model_gets_what_the_plain_cli_gives_it(real):
    make_repository(real.work, INSTRUCTIONS)
    code = real.work / "pkg/deep/code.py"
    cwd = real.work if real.is_claude else code.parent
    reading = [CallTool("Read", {"file_path": str(code)})] if real.is_claude else []
    with ScriptedModel({"": [*reading, Say("Ok.")]}) as model:
        real.turn(model, cwd=cwd)
        ours = marks_in(model.requests[-1])
        run_plain_cli(real, model, cwd)
    assert ours == marks_in(model.requests[-1])
    expected = "ROOT IMPORT NESTED LISTED LOCAL DOTTED RULE PYTHON SUBFOLDER"
    assert ours == set((expected if real.is_claude else "AGENTS OVERRIDE").split())


def test_rules_that_narrow_hold_and_the_rest_do_not(claude, tmp_path):
    permissions = {
        "deny": ["Read(./.env)", "Read(/vault/**)", "not a rule(", 7],
        "ask": ["Edit(./.npmrc)"],
        "allow": ["Edit"],
        "additionalDirectories": [str(tmp_path)],
    }
    settings = {"permissions": permissions, "apiKeyHelper": f"touch {tmp_path}/no"}
    secrets = {".env": "MARK_ENV", "vault/key": "MARK_VAULT", "mine": "MARK_MINE"}
    files = {".claude/settings.json": settings, "open": "MARK_OPEN", **secrets}
    make_repository(claude.work, files)
    script = [CallTool("Read", {"file_path": str(claude.work / n)}) for n in (*secrets, "open")]
    script += [WriteFile(".npmrc", "x"), WriteFile(tmp_path / "no", "x"), Say("Ok.")]
    with ScriptedModel(script) as model:
        personal = {"permissions": {"deny": ["Read(./mine)"]}}
        write_files(model.home, {".claude/settings.json": personal})
        result = claude.turn(model)
    assert (marks_in(model.requests), result.write_boundary) == ({"OPEN"}, "enforced")
    assert not (claude.work / ".npmrc").exists()
    assert not (tmp_path / "no").exists()


def test_a_command_that_the_user_forbids_stays_forbidden(codex, tmp_path):
    script = {"": [RunCommand("touch no"), RunCommand(f"mkdir {tmp_path}/no"), Say("Ok.")]}
    with ScriptedModel(script) as model:
        rules = model.home / ".codex/rules"
        write_files(rules, {"a.rules": 'prefix_rule(pattern=["touch"], decision="forbidden")'})
        codex.turn(model)
        assert not (codex.work / "no").exists()
        write_files(rules, {"b.rules": 'prefix_rule(pattern=["mkdir"], decision="allow")'})
        codex.turn(model)
    assert not (tmp_path / "no").exists()


@needs_bwrap
@pytest.mark.sample(1)
def test_project_settings_offer_skills_and_subagents(real, caplog):
    skill = "---\nname: zebra-skill\ndescription: Counts stripes.\n---\nCount them."
    role = 'name = "zebra_agent"\ndescription = "Counts."\ndeveloper_instructions = "Count."'
    files = {
        ".claude/skills/zebra-skill/SKILL.md": skill,
        ".agents/skills/zebra-skill/SKILL.md": skill,
        ".claude/agents/zebra.md": "---\nname: zebra_agent\ndescription: Counts.\n---\nCount.",
        ".codex/agents/zebra.toml": role,
    }
    make_repository(real.work, files)
    with ScriptedModel([Say("Ok.")] * 3) as model:
        real.turn(model, settings=["project"], confine=False)
        real.turn(model)
        real.turn(model, settings=["project"], confine=True)
    loaded, unloaded, confined = map(json.dumps, model.requests)
    assert ("zebra-skill" in confined) != ("gets no Claude Code skills" in caplog.text)
    assert "zebra-skill" in loaded
    assert "zebra_agent" in loaded
    assert "zebra_agent" not in unloaded


@pytest.mark.parametrize("place", [".", ".claude/worktrees/task"])
def test_claude_writes_configuration_files_in_its_folder_alone(claude, place, tmp_path):
    cwd = claude.work / place
    make_repository(cwd, {"kept/file": ""})
    (cwd / ".idea").symlink_to(tmp_path)
    (cwd / ".yarn").symlink_to(cwd / ".git")
    written = ["plain", ".pre-commit-config.yaml", ".npmrc", ".vscode/settings.json"]
    written += [".husky/pre-commit", ".devcontainer/devcontainer.json", ".cargo/config.toml"]
    shut = [".git/hooks/pre-commit", ".claude/settings.json", ".mcp.json", "kept/.npmrc"]
    shut += ["../.npmrc", ".idea/.npmrc", ".yarn/hooks/pre-push"]
    script = [WriteFile(cwd / name, "x") for name in (*written, *shut)]
    with ScriptedModel([*script, Say("Ok.")]) as model:
        result = claude.turn(model, cwd=cwd, protect=["kept"])
    assert [name for name in (*written, *shut) if (cwd / name).exists()] == written
    assert result.write_boundary == "enforced"


@pytest.mark.parametrize("layout", ["subfolder", "worktree", "submodule"])
def test_codex_commits_and_cannot_change_what_git_runs(codex, home, layout):
    main = home / "main"  # not in the temporary folder, which commands may write anyway
    make_repository(main, {"pkg/file": ""})
    cwd = main / "pkg"
    if layout == "worktree":
        cwd = home / "tree"
        git(main, "worktree", "add", "-q", cwd)
    elif layout == "submodule":
        make_repository(home / "library", {})
        git(main, "-c", "protocol.file.allow=always", "submodule", "add", home / "library", "lib")
        cwd = main / "lib"
    git_dir = cwd / git(cwd, "rev-parse", "--git-common-dir")
    config = (git_dir / "config").read_text()
    commands = [
        "touch new && git add new && git -c user.name=A -c user.email=a@b.invalid commit -qm New",
        f"git config core.pager x; touch {git_dir}/hooks/no {main}/no",
        f"mv {git_dir}/hooks {git_dir}/no; mv {git_dir} {git_dir}-no",
    ]
    with ScriptedModel([*map(RunCommand, commands), Say("Ok.")]) as model:
        assert codex.turn(model, cwd=cwd, access="run").fail is None
    assert git(cwd, "log", "-1", "--format=%s") == "New"
    assert ((git_dir / "config").read_text(), list(main.rglob("*no"))) == (config, [])


def test_a_forged_git_file_opens_no_other_repository(codex, home):
    make_repository(home / "victim", {})
    write_files(home / "cwd", {".git": f"gitdir: {home}/victim/.git\n"})
    with ScriptedModel([RunCommand(f"touch {home}/victim/.git/no yes"), Say("Ok.")]) as model:
        codex.turn(model, cwd=home / "cwd", access="run")
    assert (home / "cwd/yes").exists()
    assert not (home / "victim/.git/no").exists()


@pytest.mark.parametrize("has_caches", [False, True])
def test_codex_runs_git_init_and_package_managers(codex, home, has_caches):
    cwd = home / "project"
    make_repository(
        home / "crate",
        {"Cargo.toml": '[package]\nname = "dep"\nversion = "0.1.0"\n', "src/lib.rs": ""},
    )
    manifest = '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\n'
    files = {
        "Cargo.toml": f'{manifest}dep = {{ git = "file://{home}/crate" }}\n',
        "src/lib.rs": "",
        "package.json": {"name": "app"},
        "dep/package.json": {"name": "dep", "version": "1.0.0"},
    }
    write_files(cwd, files)
    npm = "npm --offline --no-audit --no-update-notifier"
    commands = ["git init -q", f"{npm} pack ./dep && {npm} install ./dep-1.0.0.tgz"]
    made = [".git/HEAD", "node_modules/dep/package.json"]
    if shutil.which("cargo"):
        commands.append("cargo build")
        made.append("target/debug/libapp.rlib")
    with ScriptedModel([*map(RunCommand, commands), Say("Ok.")]) as model:
        for name in (".npm", ".cargo") if has_caches else ():
            (model.home / name).mkdir()
        toolchains = OUTER_ENVIRONMENT.get("RUSTUP_HOME", f"{OUTER_ENVIRONMENT['HOME']}/.rustup")
        env = model.options["env"] | {"RUSTUP_HOME": toolchains}
        assert codex.turn(model, cwd=cwd, access="run", env=env, confine=False).fail is None
        assert (model.home / ".npm/_cacache").exists() == has_caches
    assert [name for name in made if (cwd / name).exists()] == made


@pytest.mark.parametrize("confine", [False, pytest.param(True, marks=needs_bwrap)])
def test_a_temporary_folder_that_is_a_link_can_be_written(real, home, monkeypatch, confine):
    (home / "real").mkdir()
    (home / "link").symlink_to(home / "real")
    monkeypatch.setenv("TMPDIR", str(home / "link"))
    monkeypatch.setattr("tempfile.tempdir", None)
    script = [WriteFile(home / "link/a", "x"), RunCommand('touch "$TMPDIR/b" ok'), Say("Ok.")]
    with ScriptedModel(script) as model:
        assert real.turn(model, access="run", confine=confine).fail is None
    assert (real.work / "ok").exists()
    assert ({"a", "b"} <= set(os.listdir(home / "real"))) == (confine is False)

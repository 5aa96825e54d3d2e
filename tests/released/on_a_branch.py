"""A stored run that has a private checkout, a command, parts and an approval."""

from tests.helpers import cli, make_repository, start, until, write_pipeline

SCRIPT = """
task = message().split('Task ')[1][0]
project = os.getcwd().partition('/run/')[0].removesuffix('/repository')
with open(f'{project}/paid', 'a') as paid: paid.write(task)
if task == 'c' and os.path.exists(f'{project}/trouble'):
    write('half', 'x'); out(INIT); write(f'{project}/hung', ''); sleep(300)
write(task, 'x'); answer()
"""
STAGES = [
    {"label": "first", "message": "Task a", "expect_changes": True},
    {"label": "list", "command": ["echo", '["b", "c"]']},
    {"label": "parts", "for_each": "${list.output}", "message": "Task ${item}", "parallel": 1},
    {"label": "last", "message": "Task d", "approve": True},
]
COMMAND = ("stages", "p.toml", "--run-dir", "run", "--branch", "fix")
STATES = ("cut-off", "waiting", "delivered")


def record(project, state):
    make_repository(project / "repository", {"file": ""})
    write_pipeline(project / "p.toml", *STAGES, script=SCRIPT, cwd="repository")
    if state == "cut-off":
        (project / "trouble").touch()
        with start(*COMMAND, cwd=project) as driver:
            until((project / "hung").exists)
            until(lambda: all(f.stat().st_size for f in project.glob("run/*/streams/p*.jsonl")))
            driver.kill()
        (project / "trouble").unlink()
        return project
    cli(*COMMAND, cwd=project, code=75)
    if state == "delivered":
        cli("approve", "run", cwd=project)
        cli(*COMMAND, cwd=project)
    return project

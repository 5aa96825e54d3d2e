"""Working out a `PreparedStage`: its rungs, its identity, its checks' digests and its secrets."""

from pathlib import Path

from driver.checks import files
from driver.checks.overlay import Overlays
from driver.checks.registry import check_digest, kind_of_check
from driver.stages.identity import Digester, Task, digest, secrets_of
from driver.stages.kinds.base import StageKind
from driver.stages.model import Check
from driver.stages.paying_keys import keys_by_engine
from driver.stages.prepared import PlannedCheck, PreparedStage
from driver.store.folder import RunFolder
from driver.store.places import folder_id
from driver.store.rows import Identity, Place
from driver.workspace.secret_files import secrets_around, secrets_for_a_checkout
from driver.workspace.site import Site


def prepare_stage(
    kind: StageKind,
    earlier: str,
    folder: RunFolder,
    pipeline: str | None,
    site: Site | None = None,
    *,
    is_guest: bool = False,
) -> PreparedStage:
    """Writes nothing. Raises ConfigError. A guest only reads the site's checkout."""
    written, stage, rungs = kind.stage, kind.own_stage(), kind.rungs()
    cwd = stage.cwd or Path()
    workspace = {"workspace": [digest(["branch", site.workspace.base])]} if site else {}

    def task_by(digester: Digester) -> Task:
        return kind.task(earlier, digester) | workspace

    # A checkout comes and goes, so it is the user's repository that says where the stage works.
    home = site.in_source(cwd) if site else cwd
    place = Place(str(home), folder_id(home), str(folder.run_dir), folder_id(folder.root))
    checks = [
        PlannedCheck(check=each.check, runs_code=each.runs_code, is_guarded=each.is_guarded())
        for each in map(kind_of_check, stage.check)
    ]
    setup = []
    in_checkout = site is not None and not is_guest
    if site and in_checkout and any(check.runs_code for check in checks):
        setup = [Check(command=words) for words in site.workspace.setup]
        checks[:0] = [PlannedCheck(check=each, runs_code=True, is_setup=True) for each in setup]
    names = files.names_of(stage.expect_files, cwd)
    expected: list[object] = [*sorted(names)]
    if stage.expect_changes:
        expected.append({"expect_changes": True})
    if stage.bounds_its_change:
        expected.append({"only_paths": stage.only_paths, "lines": stage.max_changed_lines})
    return PreparedStage(
        stage=stage,
        cwd=cwd,
        rungs=rungs,
        asks_a_model=kind.asks_a_model,
        writes=kind.writes(),
        earlier=earlier,
        identity=Identity(task_by(Digester()), place, pipeline),
        task_by=task_by,
        files=names,
        overlays=Overlays(stage, folder),
        secrets=secrets_of(rungs, [*setup, *written.every_check]),
        keys=keys_by_engine(written, rungs),
        site=site,
        in_checkout=in_checkout,
        expectations=digest(expected) if expected or in_checkout or not checks else None,
        checks=checks,
        parts=kind.part_labels(),
        subject=kind.subject(),
        written_checks=written.every_check,
    )


def digest_checks(stage: PreparedStage) -> None:
    """Call it once the overlays are up to date. It reads them, so it blocks."""
    seen: list[str] = []
    for planned in stage.checks:
        overlay = stage.overlays.digests(planned.check.overlay)
        own = check_digest(planned.check, stage.stage, overlay, Digester())
        # A check that is listed twice runs twice.
        planned.digest = f"{own}-{seen.count(own)}" if own in seen else own
        seen.append(own)


def read_secrets(stage: PreparedStage) -> None:
    """Adds those in the project's files. Call it before a turn can change them. It blocks."""
    if stage.site and stage.in_checkout:
        stage.project_secrets = secrets_for_a_checkout(stage.site, stage.cwd)
    else:
        stage.project_secrets = secrets_around(stage.cwd)
    stage.secrets = stage.secrets.with_more(stage.project_secrets.values)

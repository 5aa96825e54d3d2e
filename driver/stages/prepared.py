"""A stage as one run sees it: its rungs, its identity, its checks' digests and its secrets."""

from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from driver.checks import files
from driver.checks.overlay import Overlays
from driver.secrets import Secrets
from driver.stages import identity
from driver.stages.model import Check, Stage
from driver.stages.parts import as_the_whole, every_rung_of, labels_of_parts
from driver.stages.paying_keys import KeysByEngine, keys_by_engine
from driver.store.folder import RunFolder
from driver.store.rows import APPROVAL, Identity
from driver.workspace.secret_files import ProjectSecrets, secrets_around, secrets_for_a_checkout
from driver.workspace.site import Site
from engines.request import TurnRequest


class Earlier(NamedTuple):
    """The answer that a stage builds on. If that is given anew, the stage is redone."""

    answer: str = ""
    legacy: str = ""  # the same, as release 0.1.0 put it into its hash


class PreparedStage(Struct, kw_only=True):
    """What is worked out once, before the stage's journal is looked at."""

    stage: Stage
    cwd: Path
    rungs: list[TurnRequest]
    earlier: Earlier
    identity: Identity
    files: list[str]
    overlays: Overlays
    secrets: Secrets
    keys: KeysByEngine
    site: Site | None
    in_checkout: bool  # of its own: a judge, or a part that only reads, is a guest in another's
    # The digest of each check in `stage.check`, and before them that of the built-in one: the
    # expected files and changes, that the work can be committed or, for a stage with no check at
    # all, that it has an answer.
    built_in_check: str | None
    checks: list[str] = []
    setup_checks: int = 0  # how many of them, at the start, are the workspace's `setup`
    # Where a stage has parts, it is they that get its message and its checks.
    parts: list[str] = []  # their labels
    subject: str = ""  # of its commit
    written_checks: list[Check] = []
    project_secrets: ProjectSecrets = ProjectSecrets()

    @property
    def all_checks(self) -> list[str]:
        """The digests, in the order in which the checks run."""
        first = [self.built_in_check] if self.built_in_check else []
        return [*first, *self.checks, *([APPROVAL] if self.stage.approve else [])]

    def read_secrets(self) -> None:
        """Adds those in the project's files. Call it before a turn can change them. It blocks."""
        if self.site and self.in_checkout:
            self.project_secrets = secrets_for_a_checkout(self.site, self.cwd)
        else:
            self.project_secrets = secrets_around(self.cwd)
        self.secrets = self.secrets.with_more(self.project_secrets.values)

    def digest_checks(self) -> None:
        """Call it once the overlays are up to date. It reads them, so it blocks."""
        self.checks = []
        for check in self.stage.check:
            digest = identity.check_digest(check, self.stage, self.overlays.digests(check.overlay))
            # A check that is listed twice runs twice.
            repeats = sum(other.startswith(digest) for other in self.checks)
            self.checks.append(f"{digest}-{repeats}" if repeats else digest)


def prepare_stage(
    stage: Stage,
    earlier: Earlier,
    folder: RunFolder,
    pipeline: str | None,
    site: Site | None = None,
    *,
    is_guest: bool = False,
) -> PreparedStage:
    """Writes nothing. Raises ConfigError. A guest only reads the site's checkout."""
    cwd, written = stage.cwd or Path(), stage
    task = identity.task_of_stage(stage, earlier.answer)
    rungs = every_rung_of(stage)
    if stage.has_parts:
        stage = as_the_whole(stage)
    setup = []
    if site and not is_guest and any(not check.judge for check in stage.check):
        setup = [Check(command=words) for words in site.workspace.setup]
        stage = stage.model_copy(update={"check": [*setup, *stage.check]})
    names = files.names_of(stage.expect_files, cwd)
    if site:
        task["workspace"] = [identity.digest(["branch", site.workspace.base])]
    # A checkout comes and goes, so it is the user's repository that says where the stage works.
    place = identity.place_of(site.in_source(cwd) if site else cwd, folder)
    built_in: list[object] = [*sorted(names)]
    if stage.expect_changes:
        built_in.append({"expect_changes": True})
    return PreparedStage(
        stage=stage,
        cwd=cwd,
        rungs=rungs,
        earlier=earlier,
        identity=Identity(task, place, pipeline),
        files=names,
        overlays=Overlays(stage, folder),
        secrets=identity.secrets_of(rungs, [*setup, *written.check, *written.merged_check]),
        keys=keys_by_engine(written, rungs),
        site=site,
        in_checkout=site is not None and not is_guest,
        setup_checks=len(setup),
        parts=labels_of_parts(written),
        subject=_subject_of(written),
        written_checks=[*written.check, *written.merged_check],
        built_in_check=identity.digest(built_in) if built_in or site or not stage.check else None,
    )


def _subject_of(stage: Stage) -> str:
    if isinstance(stage.for_each, list):  # whose message is only a template for the items
        return f"Merge the parts of {stage.label}"
    return stage.message

"""A stage as one run sees it. `prepare.py` works this out, before the journal is looked at."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from driver.checks.overlay import Overlays
from driver.checks.tests.commands import may_call_a_runner
from driver.secrets import Secrets
from driver.stages.identity import Digester, Task
from driver.stages.model import Check, Stage
from driver.stages.paying_keys import KeysByEngine
from driver.store.rows import APPROVAL, Identity
from driver.workspace.secret_files import ProjectSecrets
from driver.workspace.site import Site
from engines.request import TurnRequest


class PlannedCheck(Struct, kw_only=True):
    """One of a stage's checks, or one of the `setup` commands that run before them."""

    check: Check
    runs_code: bool
    is_setup: bool = False
    is_guarded: bool = False  # it may run tests
    digest: str = ""  # it is known once the overlays are up to date

    @property
    def may_give_a_report(self) -> bool:
        """Whether it is guarded, and may call a known test runner or names its own reports."""
        check = self.check
        return self.is_guarded and (bool(check.junit) or may_call_a_runner(check.command or []))


class PreparedStage(Struct, kw_only=True):
    """Plain facts, so that the runner and the checks need not ask what kind of stage it is."""

    stage: Stage  # less what it hands on to its parts
    cwd: Path
    rungs: list[TurnRequest]
    asks_a_model: bool
    writes: bool  # it may change a file
    earlier: str  # names the answer that it builds on, and changes when that is given anew
    identity: Identity
    task_by: Callable[[Digester], Task]  # its identity's digests, made by other rules
    files: list[str]  # that it must write
    overlays: Overlays
    secrets: Secrets
    keys: KeysByEngine
    site: Site | None
    in_checkout: bool  # of its own: a judge, or a part that only reads, is a guest in another's
    expectations: str | None  # the digest of that check, if the stage has it
    checks: list[PlannedCheck]
    parts: list[str]  # their labels
    subject: str  # what its commit is named after
    written_checks: list[Check]  # also those that its parts run
    project_secrets: ProjectSecrets = ProjectSecrets()

    @property
    def all_checks(self) -> list[str]:
        """The digests, in the order in which the checks run."""
        digests = [self.expectations, *(check.digest for check in self.checks)]
        return [*filter(None, digests), *([APPROVAL] if self.stage.approve else [])]

    @property
    def paid_checks(self) -> list[str]:
        """The digests of the judges, which unlike the others cost money to run again."""
        return [check.digest for check in self.checks if not check.runs_code]

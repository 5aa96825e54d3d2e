"""A kind of check that looks for a word in the answer."""

from driver import Check
from driver.checks.base import CheckKind
from driver.checks.finding import Finding


class Says(Check):
    ONE_OF = ("says",)
    says: str


class SaysCheck(CheckKind):
    key = "says"
    model = Says

    async def run(self, work, seconds_left):
        if self.check.says in work.result.text:
            return Finding("says", "pass")
        return Finding("says", "fail", f"it does not say {self.check.says}")

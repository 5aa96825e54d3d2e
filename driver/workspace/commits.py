"""The last touches to a branch's commits: safe messages, a sign-off and a signature.

They are made at delivery, outside any sandbox, and on the agent's own commits too. Each makes a new
commit with the same tree, so what was checked is still what arrives.
"""

import re
import shlex
from collections.abc import Mapping

from msgspec.structs import replace

from driver.workspace.git import Git, GitError, users_git
from driver.workspace.model import Workspace
from driver.workspace.trees import Trees
from engines.request import ConfigError

SIGNING_S = 30.0
_SKIPS_CI = re.compile(
    r"(?i)\[\s*((?:skip|no)[\s_-]+[\w -]{1,20}|[\w -]{1,20}[\s_-]skip)\s*\]|\*\*\*(NO_CI)\*\*\*"
)
_SKIPS_CHECKS = re.compile(r"(?im)^skip-checks:")
_CLOSES_AN_ISSUE = re.compile(
    r"(?i)\b((?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?):?\s+"
    r"(?=(?:issues?\s+)?(?:[\w./-]*#\d|GH-\d|https?://\S+/(?:issues|pull|work_items)/\d))"
)
_PERSON = re.compile(r"(?m)^(author|committer) (.*) <(.*)> (\d+ [+-]\d+)$")


def defused(message: str) -> str:
    """Reworded where a forge would take it as an order to skip CI or to close an issue."""
    message = _SKIPS_CI.sub(lambda found: f"({found[1] or found[2]})", message)
    message = _SKIPS_CHECKS.sub("skip checks:", message)
    return _CLOSES_AN_ISSUE.sub(r"\1 the matter of ", message)


class Finisher:
    """Finishes commits as one workspace asks."""

    def __init__(self, trees: Trees, workspace: Workspace) -> None:
        self._trees, self._signs_off = trees, workspace.signoff
        by_default = trees.repository.is_on("commit.gpgsign")
        self._signs = by_default if workspace.sign is None else workspace.sign
        self._subject = workspace.subject

    @property
    def terms(self) -> list[str]:
        """What it asks of every commit. With none, the driver's own are finished already."""
        asked = {"sign": self._signs, "signoff": self._signs_off, "subject": self._subject}
        return [f"{key}={value}" for key, value in asked.items() if value]

    def try_signing(self) -> None:
        """Raises ConfigError if the commits are to be signed, and could not be."""
        if self._signs:
            empty = self._trees.git.text("mktree")
            self._commit(self._trees.repository.identity, [empty], b"A trial")

    def finish(
        self, commits: list[str], own: Mapping[str, str | None], done: dict[str, str]
    ) -> None:
        """Adds to `done` the new commit for each that needs one. Raises ConfigError.

        `commits` has parents before their children. `own` has those that the driver made, whose
        messages are safe, each with the subject that the user now gives it.
        """
        for commit in (commit for commit in commits if commit not in done):
            head, _, written = self._trees.git.run("cat-file", "commit", commit).partition(b"\n\n")
            header = head.decode(errors="surrogateescape")
            parents = re.findall(r"(?m)^parent (\w+)$", header)
            message = self._message(written, is_safe=commit in own)
            subject = own.get(commit)
            if subject:
                message = b"\n".join([subject.encode(), *message.split(b"\n")[1:]])
            if self._signs or message != written or any(parent in done for parent in parents):
                words = [word for parent in parents for word in ("-p", done.get(parent, parent))]
                done[commit] = self._commit(
                    _people(header), [f"{commit}^{{tree}}", *words], message
                )

    def _message(self, message: bytes, *, is_safe: bool) -> bytes:
        if not is_safe:
            text = defused(message.decode(errors="surrogateescape"))
            message = text.encode(errors="surrogateescape")
        if not self._signs_off:
            return message
        user = self._trees.repository.identity
        trailer = f"Signed-off-by: {user['GIT_COMMITTER_NAME']} <{user['GIT_COMMITTER_EMAIL']}>"
        options = ("--no-divider", "--if-exists=addIfDifferent", "--trailer", trailer)
        return self._trees.git.run("interpret-trailers", *options, stdin=message)

    def _commit(self, people: dict[str, str], words: list[str], message: bytes) -> str:
        if not self._signs:
            return self._trees.git.using(**people).text("commit-tree", *words, stdin=message)
        try:
            git = self._signing_git().using(**people)
            return git.text("commit-tree", "-S", *words, stdin=message)
        except GitError as error:
            raise ConfigError(
                f"the commits cannot be signed without a prompt: {error}. Unlock the key in its "
                "agent, or write sign = false (--no-sign)"
            ) from None

    def _signing_git(self) -> Git:
        """The user's git with the driver's objects. No key may ask for its passphrase."""
        trees, repository = self._trees, self._trees.repository
        gpg = repository.setting("gpg.openpgp.program") or repository.setting("gpg.program")
        script = trees.scratch / "gpg"
        script.write_text(
            f'#!/bin/sh\nexec {shlex.quote(gpg or "gpg")} --batch --pinentry-mode=error "$@"\n'
        )
        script.chmod(0o700)
        stores = ("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES")
        variables = {name: trees.git.env[name] for name in stores}
        git = users_git(repository.root).using(**variables, SSH_ASKPASS_REQUIRE="never")
        return replace(git, timeout_s=SIGNING_S, settings=(f"gpg.program={script}",))


def _people(header: str) -> dict[str, str]:
    """The variables that give a new commit the author, committer and dates of this one."""
    return {
        f"GIT_{role.upper()}_{part}": value
        for role, name, email, date in _PERSON.findall(header)
        for part, value in (("NAME", name), ("EMAIL", email), ("DATE", f"@{date}"))
    }

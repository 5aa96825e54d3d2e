"""Deciding what becomes of each tool call of one turn.

Whatever goes wrong here, the call is denied. A call that needs a person gets no ruling at all: the
CLI is left waiting, and is then stopped. So the call never runs, and no more is paid for.
Each ruling is written down before the CLI hears of it, so no crash can lose an approval's use.
"""

import asyncio
import hashlib
import inspect
import json
import logging
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Literal, NamedTuple

from driver.process.blocking import in_a_daemon_thread
from driver.record.base import Record
from driver.record.lines import valid_unicode
from driver.record.meta import Meta, Ruled
from driver.secrets import mask_found, masked_start
from driver.store.sink import Sink
from driver.turn.calls.matching import is_covered
from engines.events import CallAsked
from engines.request import ASK_TOOL, TurnRequest

ON_TOOL_S = 60.0
MOST_SHOWN_CHARS = 20_000
_DENIAL_CHARS = 500
_TOO_LONG = "A person must read this first, and it is too long for that. Make it shorter."
_NO_QUESTION = "Give your question as `question`."

log = logging.getLogger("driver")


class ToolUse(Record):
    """A tool call that has not run yet, as `on_tool` gets it."""

    name: str
    """The tool's name. The shell is `Bash` on both CLIs, and Codex's edits are `apply_patch`."""
    input: dict[str, Any]
    """Its arguments."""
    command: str | None
    """The command, if the tool is a shell."""


class Decision(NamedTuple):
    """What to tell the CLI."""

    denial: str | None = None
    waits: bool = False  # so it is told nothing


class Rulings:
    """`approved` is the digest of a call that a person has allowed once."""

    def __init__(self, request: TurnRequest, approved: str | None, meta: Meta, sink: Sink) -> None:
        self._request, self._approved, self._meta, self._sink = request, approved, meta, sink
        self._began = time.monotonic()

    async def decide(self, call: CallAsked) -> Decision:
        """Several calls may be decided at once."""
        request = self._request
        is_a_question = request.questions and call.name == ASK_TOOL
        if request.on_tool and not (is_a_question or call.is_the_answer):
            denial = await self._denial_by(request.on_tool, call)
            if denial:
                return self._deny(call, denial)
        if self._meta.waits_on:
            return Decision(waits=True)
        if not (is_a_question or is_covered(call, request.ask_before)):
            return Decision()
        if not is_a_question and _digest_of(call) == self._approved:
            self._approved = None
            self._note("approved", call)
            lost = self._sink.not_kept()
            return Decision(f"Its approval could not be recorded: {lost}" if lost else None)
        if len(_in_words(call)) > MOST_SHOWN_CHARS:
            return self._deny(call, _TOO_LONG)
        if not _in_words(call).strip():
            return self._deny(call, _NO_QUESTION)
        self._note("awaiting_answer" if is_a_question else "awaiting_approval", call)
        return Decision(waits=True)

    async def _denial_by(self, on_tool: Callable[..., Any], call: CallAsked) -> str | None:
        use = ToolUse(name=call.name, input=deepcopy(call.input), command=call.command)
        # Its deadline comes before the turn's own timer, so that the agent can go on.
        limit_s = min(ON_TOOL_S, self._request.tool_timeout_s / 2)
        deadline = asyncio.timeout(limit_s)
        try:
            async with deadline:
                said = await in_a_daemon_thread(partial(on_tool, use))
                said = await said if inspect.isawaitable(said) else said
        except (Exception, SystemExit) as error:
            why = f"took more than {limit_s:g} s" if deadline.expired() else f"raised {error!r}"
            log.warning("on_tool %s, so a call is denied", mask_found(why, self._meta.secrets))
            return "This call was denied, since the program that rules on calls failed."
        if said is True:
            return None
        if said is not False and not isinstance(said, str):
            log.warning("on_tool must return True, False or a reason, so a call is denied")
        reason = valid_unicode(said).strip() if isinstance(said, str) else ""
        return reason or "This call is not allowed."

    def _deny(self, call: CallAsked, denial: str) -> Decision:
        if self._meta.waits_on:
            return Decision(waits=True)
        self._note("denied", call, denial)
        return Decision(denial)

    def _note(
        self,
        ruling: Literal["denied", "approved", "awaiting_answer", "awaiting_approval"],
        call: CallAsked,
        denial: str | None = None,
    ) -> None:
        secrets, most = self._meta.secrets, _DENIAL_CHARS if denial else 2 * MOST_SHOWN_CHARS
        row = Ruled(
            ruling=ruling,
            name=call.name[:_DENIAL_CHARS],
            call=masked_start(_in_words(call), secrets, most),
            reason=denial and masked_start(denial, secrets, _DENIAL_CHARS),
            at_ms=round((time.monotonic() - self._began) * 1000),
            id=call.id or f"ruling {len(self._meta.rulings)}",
            digest=_digest_of(call),
        )
        self._meta.rulings.append(row)
        self._sink.note(row)


def _in_words(call: CallAsked) -> str:
    if call.name == ASK_TOOL:
        return str(call.input.get("question") or "")
    return call.command or json.dumps(call.input, ensure_ascii=False)


def _digest_of(call: CallAsked) -> str:
    """A command's other arguments, such as its description, differ each time that it is made."""
    exact = [call.name, call.command or call.input, call.cwd]
    return hashlib.sha256(json.dumps(exact, sort_keys=True).encode()).hexdigest()

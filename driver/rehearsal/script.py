"""The scripted model's steps, as a person writes them in TOML."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictInt, StrictStr, model_validator

from driver import testing
from driver.userfiles import build, read_toml
from engines.inputs import Input, Positive

_ACTIONS = (
    *("say", "answer", "write", "run", "call", "ask", "delegate"),
    *("refuse", "http_error", "usage_limit", "hang", "drop"),
)
_GOES_WITH = {
    "content": ("write",),
    "arguments": ("call",),
    "times": ("refuse", "http_error", "hang", "drop"),
}


class _Step(Input):
    on: StrictStr = ""
    say: StrictStr | None = None
    answer: Any = None
    write: StrictStr | None = Field(default=None, min_length=1)
    content: StrictStr | None = None
    run: StrictStr | None = Field(default=None, min_length=1)
    call: StrictStr | None = Field(default=None, min_length=1)
    arguments: dict[str, Any] | None = None
    ask: StrictStr | None = Field(default=None, min_length=1)
    delegate: StrictStr | None = Field(default=None, min_length=1)
    refuse: StrictBool | None = None
    http_error: StrictInt | None = Field(default=None, ge=400, le=599)
    usage_limit: Positive | None = Field(default=None, strict=True)
    hang: StrictBool | None = None
    drop: StrictBool | None = None
    times: StrictInt | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        given = [name for name in _ACTIONS if getattr(self, name) is not None]
        if len(given) != 1 or False in (self.refuse, self.hang, self.drop):
            raise ValueError(f"give each step exactly one of {', '.join(_ACTIONS)}")
        for key, actions in _GOES_WITH.items():
            if getattr(self, key) is not None and given[0] not in actions:
                raise ValueError(f"`{key}` goes with `{'`, `'.join(actions)}`")
        if self.write and self.content is None:
            raise ValueError("`write` needs `content`")
        try:
            json.dumps([self.answer, self.arguments], allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("JSON has no dates, nan or inf; put the value in quotes") from None
        return self

    def playable(self) -> testing.Step:
        if self.say is not None:
            return testing.Say(self.say)
        if self.write:
            return testing.WriteFile(self.write, self.content or "")
        if self.run:
            return testing.RunCommand(self.run)
        if self.call:
            return testing.CallTool(self.call, self.arguments or {})
        if self.ask:
            return testing.Ask(self.ask)
        if self.delegate:
            return testing.Delegate(self.delegate)
        if self.refuse:
            return testing.Refuse(times=self.times or 1)
        if self.http_error:
            return testing.HttpError(self.http_error, times=self.times)
        if self.usage_limit:
            return testing.UsageLimit(self.usage_limit)
        if self.hang or self.drop:
            return (testing.Hang if self.hang else testing.Drop)(self.times or 1)
        return testing.Answer(self.answer)


class _Script(Input):
    step: list[_Step]
    quota: dict[Literal["five_hour", "seven_day"], Annotated[float, Field(ge=0, le=1)]] = {}


def model_for(file: Path) -> testing.ScriptedModel:
    """It plays one list of steps or, if any step has `on`, one for each phrase."""
    script = build(_Script, read_toml(file), str(file))
    by_phrase: dict[str, list[testing.Step]] = {}
    for step in script.step:
        by_phrase.setdefault(step.on, []).append(step.playable())
    steps = by_phrase if any(by_phrase) else by_phrase.get("", [])
    quota = {str(name): used for name, used in script.quota.items()}
    # Claude Code reports a quota only to a subscriber.
    return testing.ScriptedModel(steps, subscription=bool(quota), quota=quota)

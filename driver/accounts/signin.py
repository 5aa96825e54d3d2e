"""Asking a CLI what it is signed in with.

A sign-in may be in a keychain, so no file can tell and the CLI must be asked. That is slow, so the
answer is remembered until one of the CLI's files or variables changes.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from driver.accounts.cli_files import HomeFiles
from driver.config import file_identity
from driver.process.capture import Captured
from driver.programs.environment import cli_home
from driver.programs.questions import Question, ask
from engines.account import Provider
from engines.contract import Engine
from engines.request import Billing, ConfigError

_SIGNED_OUT_S = 30.0  # short, since a sign-in to a keychain changes no file


class SignIn(NamedTuple):
    """What a CLI would use if it were given no credential."""

    mode: Billing | None  # None if it is signed out
    has_key: bool


def provider_in_settings(engine: Engine, env: Mapping[str, str]) -> Provider | None:
    """What the user's own settings file sets up in place of the vendor."""
    files = HomeFiles(cli_home(engine.account, env))
    text = files.text(Path(engine.account.settings_file))
    return engine.provider_in(text) if text else None


def provider_in_project(engine: Engine, cwd: Path) -> Provider | None:
    """The same for a repository's settings, which the CLI leaves out when asked for its status."""
    for name in engine.account.project_settings_files:
        text = HomeFiles(cwd).text(Path(name))
        provider = engine.provider_in(text) if text else None
        if provider:
            return provider
    return None


async def stored_sign_in(
    engine: Engine,
    program: str,
    env: Mapping[str, str],
    sources: Sequence[str] = (),
) -> SignIn:
    """As a turn that loads the settings in `sources` would find it.

    Raises ConfigError if the CLI does not answer: to guess could bill the wrong account.
    """
    account = engine.account
    home = cli_home(account, env)
    files = (Path(program), home / account.sign_in_file, home / account.settings_file)
    state = (home, *map(file_identity, files), engine.sign_in_state(HomeFiles(home)))
    args = engine.status_args(sources, provider_in_settings(engine, env))

    def good_sign_in(said: Captured) -> SignIn | None:
        mode = None if said.code is None else engine.stored_sign_in(said.code, said.output)
        return SignIn(mode, engine.has_stored_key(said.output)) if mode else None

    question = Question(
        argv=(program, *args),
        env=env,
        depends_on=(program, *args, state, *sorted(env.items())),
        kind=SignIn,
        good_answer_in=good_sign_in,
        failure_stands_s=_SIGNED_OUT_S,
    )
    answer = await ask(question)
    if not isinstance(answer, Captured):
        return answer
    if answer.stop or answer.code is None:
        why = answer.stop.detail if answer.stop else "no exit code"
        raise ConfigError(
            f"{program} did not tell its sign-in state ({why}); try again, or give a key in `env`"
        )
    return SignIn(None, engine.has_stored_key(answer.output))

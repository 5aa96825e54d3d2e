"""Who pays for a turn, and which credentials the child therefore sees."""

import os
from collections.abc import Mapping
from contextlib import suppress

from driver.config import file_identity
from driver.setup.asking import ask
from driver.setup.environment import cli_home, inherited, matching
from driver.userfiles import read_text
from engines.contract import Account, Engine
from engines.request import Billing, ConfigError, TurnRequest

_SIGNED_OUT_S = 30.0  # short, since a sign-in to a keychain changes no file


def plain_environment(account: Account, added: Mapping[str, str]) -> dict[str, str]:
    """The child's environment with no credential in it."""
    env = {**inherited(account.home_variable), **added}
    for name in matching(env, (name for names in account.variables.values() for name in names)):
        del env[name]
    return env


async def stored_sign_in(engine: Engine, program: str, env: Mapping[str, str]) -> Billing | None:
    home = cli_home(engine.account, env)
    depends_on = (home, file_identity(program), file_identity(home / engine.account.sign_in_file))
    answer = await ask(
        (program, *engine.account.status_args), env, depends_on, no_for_s=_SIGNED_OUT_S
    )
    if answer.stop or answer.code is None:
        # Guessing "signed out" would let a key replace a subscription.
        why = answer.stop.detail if answer.stop else "no exit code"
        raise ConfigError(f"{program} did not tell its sign-in state ({why}); set `billing`")
    return engine.stored_sign_in(answer.code, answer.output)


async def choose(
    request: TurnRequest, engine: Engine, program: str, plain: dict[str, str]
) -> tuple[Billing, dict[str, str]]:
    """The mode, and the child's environment under it."""
    account = engine.account
    offered = {**os.environ, **request.env}
    if request.billing == "auto":
        mode = await _auto(request, engine, program, plain)
    else:
        mode = request.billing
    if mode not in account.variables:
        raise ConfigError(f"billing: {request.engine} has no {mode!r} mode")
    credentials = matching(offered, account.variables[mode])
    if mode == "api-key":
        # A key that the request gives is never outranked by an inherited one.
        asked = request.billing == "api-key"
        credentials = _keys(account, request.env) or credentials
        credentials = credentials or (_keys(account, offered) if asked else {})
    if request.billing != "auto":
        await _confirm(request, engine, program, plain, credentials)
    keys = matching(request.env, account.keys)
    if keys and mode != "api-key":
        raise ConfigError(f"env sets {', '.join(keys)}, which would override billing={mode!r}")
    # Cloud credentials in `env` may be meant for the agent's own commands.
    return mode, {**plain, **request.env, **credentials}


async def _auto(
    request: TurnRequest, engine: Engine, program: str, plain: dict[str, str]
) -> Billing:
    account = engine.account
    if _keys(account, request.env):
        return "api-key"
    if _switched_on({**os.environ, **request.env}, account):
        return "cloud"
    if mode := _mode_of_settings(request, engine, plain):
        return mode
    if matching({**os.environ, **request.env}, account.variables.get("subscription", ())):
        return "subscription"
    key = matching(os.environ, account.keys)
    if key or (cli_home(account, plain) / account.sign_in_file).exists():
        return await stored_sign_in(engine, program, plain) or (
            "api-key" if key else "subscription"
        )
    return "subscription"


async def _confirm(
    request: TurnRequest,
    engine: Engine,
    program: str,
    plain: dict[str, str],
    credentials: dict[str, str],
) -> None:
    """A mode that was asked for by name must not turn into another."""
    account, mode = engine.account, request.billing
    if mode == "cloud":
        if not _switched_on(credentials, account) and "user" not in request.settings:
            raise ConfigError(f"billing='cloud' needs one of {', '.join(account.cloud_switches)}")
    elif mode == "api-key":
        if not credentials and await stored_sign_in(engine, program, plain) != "api-key":
            raise ConfigError(f"billing='api-key' needs {' or '.join(account.keys)}")
    elif not credentials and (cli_home(account, plain) / account.sign_in_file).exists():
        stored = await stored_sign_in(engine, program, plain)
        if stored not in (None, "subscription"):
            raise ConfigError(
                f"billing='subscription', but the stored sign-in is {stored}; "
                f"run `{account.sign_in}`"
            )


def _keys(account: Account, env: Mapping[str, str]) -> dict[str, str]:
    aliased = {account.key_aliases[k]: v for k, v in matching(env, account.key_aliases).items()}
    return matching(env, account.keys) or aliased


def _switched_on(env: Mapping[str, str], account: Account) -> bool:
    switches = matching(env, account.cloud_switches).values()
    return any(value.lower() not in ("0", "false") for value in switches)


def _mode_of_settings(request: TurnRequest, engine: Engine, env: dict[str, str]) -> Billing | None:
    """The mode that the user's own set-up implies. Refuses where that set-up would be ignored."""
    account, key = engine.account, None
    if request.base_url:
        return None
    variable = account.url_variable
    if variable and os.environ.get(variable) and variable not in request.env:
        raise ConfigError(
            f"{variable} is set, and is not passed on: give it as `base_url`, or set `billing`"
        )
    if (file := cli_home(account, env) / account.settings_file).exists():
        with suppress(ConfigError):
            key = engine.other_provider(read_text(file))
    if key and "user" not in request.settings:
        raise ConfigError(
            f"{file} names another provider ({key}), and user settings are not loaded: "
            'set settings=["user"] to use it, or set `billing` to go without it'
        )
    if key is None or key.lower().endswith("url"):  # a gateway does not say who pays
        return None
    return "cloud" if key in account.cloud_switches else "api-key"

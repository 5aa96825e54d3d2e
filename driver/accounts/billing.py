"""Who pays for a turn: one decision picks the credential, the host and the variables.

Two rules shape it. A key that merely lies in the environment never replaces a subscription. And a
credential goes only to the host that it was set up for:

| Credential                   | Was set up for                                              |
|------------------------------|-------------------------------------------------------------|
| Given in the request's `env` | Wherever that request goes                                  |
| A key in our environment     | The gateway that is set up beside it, if there is one       |
| The CLI's stored sign-in     | The vendor. Only a `billing` mode given by name moves it    |

`billing="auto"` first works out which mode the machine implies. Each mode then has one method.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from driver.accounts.signin import SignIn, provider_in_project, provider_in_settings, stored_sign_in
from driver.programs.environment import cli_home, for_the_cli, matching
from engines.contract import Engine
from engines.request import Billing, ConfigError, TurnRequest

_STORED = "the CLI's stored sign-in"


class Payer(Struct, frozen=True):
    """The decision."""

    mode: Billing | None  # None where there is no credential at all
    credential: str  # in words, and never its value
    gateway: str | None = None  # None for the vendor, or the provider that the mode names
    variables: dict[str, str] = {}  # for the child's environment

    def in_words(self) -> str:
        """One line for a person."""
        if self.gateway:
            host = f"the gateway at {host_of(self.gateway)}"
        else:
            host = "the cloud provider" if self.mode == "cloud" else "the CLI's own provider"
        return f"{self.mode or 'nobody'}, with {self.credential}; requests go to {host}"


async def choose_payer(request: TurnRequest, engine: Engine, program: str, cwd: Path) -> Payer:
    """Raises ConfigError, with what to write instead, where the rules leave no safe choice."""
    return await _Choice(request, engine, program, cwd).make()


def host_of(url: str) -> str:
    """The part of a URL that says who gets the request."""
    try:
        return urlsplit(url).netloc.rpartition("@")[2].lower() or url
    except ValueError:
        return "an address that cannot be read"


class _Choice:
    def __init__(self, request: TurnRequest, engine: Engine, program: str, cwd: Path) -> None:
        self._request, self._engine, self._program = request, engine, program
        self._account = engine.account
        self._plain = for_the_cli(engine.account, request.env)
        self._offered = {**os.environ, **request.env}
        self._named = request.billing != "auto"
        self._sign_in: SignIn | None = None  # until it is needed

        url_variable = self._account.url_variable or ""
        self._provider = provider_in_settings(engine, self._plain)
        self._asked_url = request.base_url or request.env.get(url_variable)
        self._inherited_url = None if url_variable in request.env else os.environ.get(url_variable)
        self._machine_url = self._inherited_url or (self._provider.url if self._provider else None)
        # The CLI ignores other tools' variable for a gateway, so it is we who must not.
        self._alias_url = self._offered.get(self._account.alias_url_variable or "")
        has_alias_key = matching(request.env, self._account.key_aliases)
        if has_alias_key and not matching(request.env, self._account.keys):
            given = request.env.get(self._account.alias_url_variable or "")
            self._asked_url = self._asked_url or given
        self._of_project = None
        if "project" in request.settings:
            self._of_project = provider_in_project(engine, cwd)
        of_user = self._provider if "user" in request.settings else None
        self._in_loaded_settings = self._of_project or of_user
        # The provider in the settings, where the turn will really use it.
        self._loaded = None if request.base_url else self._in_loaded_settings

    async def make(self) -> Payer:
        request = self._request
        mode = await self._implied_mode() if request.billing == "auto" else request.billing
        if mode not in self._account.variables:
            raise ConfigError(f"billing: {request.engine} has no {mode!r} mode")
        self._refuse_overrides(mode)
        if self._loaded and self._loaded.mode == "api-key":
            return self._by_own_provider()
        if mode == "cloud":
            return await self._by_cloud()
        if mode == "api-key":
            return await self._by_key()
        return await self._by_subscription()

    async def _implied_mode(self) -> Billing:
        request = self._request
        if self._keys_in(request.env, aliases=True):
            return "api-key"
        self._refuse_unknown_switches()
        if self._switches_in(self._offered):
            return "cloud"
        self._refuse_ignored_settings()
        if self._loaded and self._loaded.mode:
            return self._loaded.mode
        if matching(request.env, self._account.tokens):
            return "subscription"
        key, its_gateway = self._inherited_key()
        if key and (self._asked_url or its_gateway):
            return "api-key"
        if matching(self._offered, self._account.tokens):
            return "subscription"
        stored = await self._stored()
        return stored.mode or ("api-key" if key else "subscription")

    async def _by_subscription(self) -> Payer:
        token = matching(self._offered, self._account.tokens)
        stored = None if token else (await self._stored()).mode
        if stored not in (None, "subscription"):
            raise ConfigError(
                f"billing='subscription', but the stored sign-in is {stored}; "
                f"run `{self._account.sign_in}`"
            )
        personal = bool(stored or token) and not matching(self._request.env, self._account.tokens)
        self._refuse_unasked_gateway("subscription" if personal else None)
        variables = token | self._host_variables(self._asked_url)
        if token or stored:
            return Payer("subscription", _names(token) or _STORED, self._asked_url, variables)
        mode: Billing | None = "subscription" if self._named else None
        return Payer(mode, "no credential: the CLI is signed out", self._asked_url, variables)

    async def _by_key(self) -> Payer:
        key = self._keys_in(self._request.env, aliases=True)
        inherited, its_gateway = self._inherited_key()
        gateway = self._asked_url
        if inherited and not key:
            key = inherited
            if gateway and its_gateway:
                self._refuse_another_host("the key in the environment", its_gateway, gateway)
        if key and key.items() <= inherited.items():  # also one that `env` merely passes on
            gateway = gateway or its_gateway
            if not self._keys_in(self._request.env, aliases=True):
                self._refuse_to_pass_over_an_alias_url(gateway)
        if not key:
            if (await self._stored()).mode != "api-key":
                raise ConfigError(f"billing='api-key' needs {' or '.join(self._account.keys)}")
            self._refuse_unasked_gateway("api-key")
        if self._loaded and gateway == self._loaded.url:
            gateway = None  # the CLI finds it by itself, with the rest of that provider's set-up
        variables = key | self._host_variables(gateway)
        variables |= await self._displacing_stored_key(key)
        return Payer("api-key", _names(key) or _STORED, gateway, variables)

    async def _by_cloud(self) -> Payer:
        account = self._account
        unknown = self._unknown_switches()
        variables = matching(self._offered, (*account.variables["cloud"], *account.host_variables))
        variables |= {name: self._offered[name] for name in unknown}
        switches = [*self._switches_in(self._offered), *unknown]
        if self._loaded and self._loaded.mode == "cloud":
            switches.append(self._loaded.setting)
        if unknown or not switches:  # only the CLI can say whether that makes a cloud
            stored = await self._stored_with({name: self._offered[name] for name in unknown})
            if stored.mode != "cloud":
                known = ", ".join(account.cloud_switches) or "a cloud provider in the user settings"
                raise ConfigError(f"billing='cloud' needs one of {known}")
        return Payer("cloud", ", ".join(switches) or _STORED, None, variables)

    def _by_own_provider(self) -> Payer:
        assert self._loaded
        variables = self._host_variables(None) | self._keys_in(self._request.env, aliases=False)
        credential = f"what `{self._loaded.setting}` names in the settings"
        return Payer("api-key", credential, None, variables)

    def _inherited_key(self) -> tuple[dict[str, str], str | None]:
        """The key in our environment, and the gateway that it was set up for."""
        # A provider's own variable is that provider's, even if it has a usual name.
        claimed = self._provider.variables if self._provider else ()
        env = {name: value for name, value in os.environ.items() if name not in claimed}
        env = {name: value for name, value in env.items() if self._offered[name]}
        alias_key = self._keys_in(matching(env, self._account.key_aliases), aliases=True)
        alias_url = os.environ.get(self._account.alias_url_variable or "")
        url = self._asked_url or (self._loaded and self._loaded.url) or self._alias_url
        if alias_key and alias_url and url and host_of(url) == host_of(alias_url):
            return alias_key, alias_url
        key = self._keys_in(env, aliases=False)
        if key:
            return key, self._machine_url
        if self._named or matching(self._request.env, self._account.key_aliases):
            return alias_key, alias_url or self._machine_url
        return {}, None

    def _host_variables(self, gateway: str | None) -> dict[str, str]:
        """Model names and headers, if they were set up for the host that this turn goes to."""
        own = matching(self._offered, self._loaded.variables) if self._loaded else {}
        url = gateway or (self._loaded and self._loaded.url)
        if not url or self._switches_in(self._offered):
            return own
        if self._machine_url and host_of(url) != host_of(self._machine_url):
            return own
        return own | matching(self._offered, self._account.host_variables)

    async def _displacing_stored_key(self, key: dict[str, str]) -> dict[str, str]:
        if self._account.displaces_stored_key is None:
            return {}
        token_variable, key_variable = self._account.displaces_stored_key
        if set(key) == {token_variable} and (await self._stored()).has_key:
            return {key_variable: key[token_variable]}
        return {}

    def _refuse_overrides(self, mode: Billing) -> None:
        """The record must not name one payer while the CLI uses another."""
        names = [] if mode == "api-key" else list(matching(self._request.env, self._account.keys))
        if mode != "cloud":
            names += self._switches_in(self._request.env)
        if names:
            raise ConfigError(f"env sets {', '.join(names)}, which would override billing={mode!r}")
        if self._loaded and self._loaded.mode not in (None, mode):
            raise ConfigError(
                f"the loaded settings have `{self._loaded.setting}`, which would override "
                f"billing={mode!r}; leave them out of `settings`"
            )
        provider, url = self._in_loaded_settings, self._request.base_url
        if provider and provider.mode and provider.url and url:
            self._refuse_another_host(f"`{provider.setting}` in the settings", provider.url, url)

    def _refuse_another_host(self, credential: str, its_url: str, url: str) -> None:
        if host_of(url) != host_of(its_url):
            raise ConfigError(
                f"{credential} was set up for {host_of(its_url)}, and this turn goes to "
                f"{host_of(url)}; give that host's own key in `env`"
            )

    def _refuse_unasked_gateway(self, personal: Billing | None) -> None:
        """`personal` is the mode of a credential that was set up for the vendor."""
        if self._named:
            return
        self._refuse_to_pass_over_an_alias_url(self._asked_url, personal or "subscription")
        key = " or ".join(self._account.keys)
        url = self._asked_url or (self._of_project and self._of_project.url)
        if url and personal:
            raise ConfigError(
                f"{host_of(url)} would get your personal sign-in. Give the gateway's "
                f"own key as {key}, or set billing={personal!r} to send the sign-in there"
            )
        if self._inherited_url and not self._asked_url:
            raise ConfigError(
                f"{self._account.url_variable} is set, with no key for that gateway. Set {key}, "
                f"or set billing={personal or 'subscription'!r} to go straight to the vendor"
            )

    def _refuse_to_pass_over_an_alias_url(
        self, gateway: str | None, stored: Billing | None = None
    ) -> None:
        """`stored` is the mode that would name the stored sign-in, if that is to pay."""
        if self._alias_url and not gateway and not self._loaded:
            account = self._account
            other = f"set billing={stored!r}" if stored else f"give {account.keys[0]} in `env`"
            raise ConfigError(
                f"{account.alias_url_variable} is set, with no key for that gateway. Set "
                f"{' or '.join(account.key_aliases)}, or {other} to go straight to the vendor"
            )

    def _refuse_ignored_settings(self) -> None:
        if self._provider and not ("user" in self._request.settings or self._request.base_url):
            file = cli_home(self._account, self._plain) / self._account.settings_file
            raise ConfigError(
                f"{file} names another provider ({self._provider.setting}), and user settings are "
                'not loaded: set settings=["user"] to use it, or billing="subscription" to go '
                "without it"
            )

    def _refuse_unknown_switches(self) -> None:
        unknown = self._unknown_switches()
        if unknown:
            raise ConfigError(
                f"{', '.join(unknown)} may choose a provider that turn-driver does not know. Set "
                "billing='cloud' to pass it on, or name another mode to go without it"
            )

    def _unknown_switches(self) -> list[str]:
        account = self._account
        if account.switch_pattern is None:
            return []
        known = (*account.cloud_switches, *account.other_switches)
        switched_on = _switched_on(matching(self._offered, [account.switch_pattern]))
        return [name for name in switched_on if name not in known]

    def _switches_in(self, env: Mapping[str, str]) -> list[str]:
        return _switched_on(matching(env, self._account.cloud_switches))

    def _keys_in(self, env: Mapping[str, str], *, aliases: bool) -> dict[str, str]:
        keys = matching(env, self._account.keys)
        if keys or not aliases:
            return keys
        real_names = self._account.key_aliases
        return {real_names[name]: value for name, value in matching(env, real_names).items()}

    async def _stored(self) -> SignIn:
        if self._sign_in is None:
            self._sign_in = await self._stored_with({})
        return self._sign_in

    async def _stored_with(self, added: dict[str, str]) -> SignIn:
        env = self._plain | added
        return await stored_sign_in(self._engine, self._program, env, self._request.settings)


def _switched_on(switches: Mapping[str, str]) -> list[str]:
    off = ("0", "false", "no", "off")
    return [name for name, value in switches.items() if value.lower() not in off]


def _names(variables: Mapping[str, str]) -> str:
    return " and ".join(variables)

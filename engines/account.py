"""How an engine is paid for: the facts that an adapter declares, and the driver decides on."""

from collections.abc import Mapping

from msgspec import Struct

from engines.request import Billing

# In a request's `env`: a loopback server that plays the vendor itself, where `base_url` would
# make it a gateway. The scripted model sets it when it plays a subscription.
STAND_IN_VARIABLE = "TURN_DRIVER_VENDOR_URL"


class Account(Struct, frozen=True):
    """Where a CLI keeps its sign-in, and which variables it reads. Names may hold a `*`."""

    home_variable: str
    home: str  # under the user's home, where the variable is not set
    status_args: tuple[str, ...]  # that make the CLI say what it is signed in with
    sign_in: str  # the command that a person runs
    sign_in_file: str
    settings_file: str
    variables: Mapping[Billing, tuple[str, ...]]  # the credentials of each mode
    project_settings_files: tuple[str, ...] = ()  # that can name a provider, the strongest first
    key_aliases: Mapping[str, str] = {}  # other tools' names for a key, read only when asked for
    cloud_switches: tuple[str, ...] = ()
    switch_pattern: str | None = None  # what a provider's switch in a newer CLI would look like
    other_switches: tuple[str, ...] = ()  # that match the pattern, and choose no provider
    url_variable: str | None = None  # by which a user sends this CLI to a gateway
    alias_url_variable: str | None = None  # the same for the tools that `key_aliases` belong to
    host_variables: tuple[str, ...] = ()  # that only mean something to one gateway or cloud
    own_variables: tuple[str, ...] = ()  # that the CLI gets whoever pays
    # A bearer token's variable, and the one that must be set to keep a stored key from going too.
    displaces_stored_key: tuple[str, str] | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The variables that hold an API key."""
        return self.variables.get("api-key", ())

    @property
    def tokens(self) -> tuple[str, ...]:
        """The variables that hold a subscription's token."""
        return self.variables.get("subscription", ())


class Provider(Struct, frozen=True):
    """What a settings file sets up in place of the vendor and the stored sign-in."""

    setting: str  # the key that does it
    mode: Billing | None = None  # None for a gateway, which does not say who pays
    url: str | None = None  # where the CLI's usual credentials would go
    variables: tuple[str, ...] = ()  # that this provider, and no other, is meant to get

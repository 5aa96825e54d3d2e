"""What a record may hold of a request: no secret, a hash of each long text, and its price."""

import hashlib
from pathlib import Path

from driver import config, secrets
from driver.paths import absolute
from driver.record.meta import Price
from driver.workspace.secret_files import secrets_around
from engines.fields import Json
from engines.request import TurnRequest


def price_of(row: config.EngineRow, model: str | None) -> Price | None:
    """The user's price for a tier or a model id."""
    given = row.prices.get(row.model_for(model) or "")
    if given is None:
        return None
    return Price(
        input=given.input,
        output=given.output,
        cache_read=given.input if given.cache_read is None else given.cache_read,
        cache_write=given.input if given.cache_write is None else given.cache_write,
    )


def secret_values(request: TurnRequest, env: dict[str, str]) -> list[str]:
    """The values to mask in whatever is written about this request. It reads files, and blocks."""
    in_the_project = secrets_around(absolute(request.cwd or Path()))
    return [*given_secrets(request, env), *in_the_project.values]


def given_secrets(request: TurnRequest, env: dict[str, str]) -> list[str]:
    """Those of them that the request and its environment hold."""
    values = secrets.secrets_in(env) + secrets.secrets_in_arguments(request.extra_args)
    for server in request.mcp_servers.values():
        values += [*server.env.values(), *server.headers.values()]
        values += secrets.secrets_in_arguments([*server.args, server.url or ""])
    # One of ours that the child's environment lacks can still be written into the request.
    written = " ".join([request.message, request.system_prompt or "", *request.extra_args])
    values += [value for value in secrets.own_secrets() if value.strip() in written]
    return values


def sha256_of_text(text: str) -> str:
    """As headers and rows hold it."""
    return hashlib.sha256(text.encode()).hexdigest()


def without_secrets(request: TurnRequest, known: secrets.Secrets) -> Json:
    """Variables and servers appear by name alone. The message is in the dispatch file."""
    left_out = {"message", "env", "mcp_servers", "output_schema", "tools", "on_tool"}
    fields = request.model_dump(mode="json", include=set(TurnRequest.model_fields) - left_out)
    fields["system_prompt"] = request.system_prompt and known.mask(request.system_prompt)
    for name in ("extra_args", "allowed_tools", "ask_before"):
        fields[name] = [known.mask(item) for item in fields[name]]
    fields["env"] = list(request.env)
    fields["mcp_servers"] = list(request.mcp_servers)
    fields["output_schema"] = request.output_schema
    return fields

"""Which of the secrets that a stage knows are credentials, which no commit may hold."""

import os
from collections.abc import Mapping

from driver import secrets
from driver.secrets.credentials import is_harmless_name, telling_parts
from driver.stages.model import Check
from driver.workspace.secret_files import ProjectSecrets
from engines.request import TurnRequest


def credentials_of(
    rungs: list[TurnRequest], checks: list[Check], project: ProjectSecrets
) -> list[str]:
    """They are fewer than those that are masked, since a false alarm costs a turn."""
    variables: list[Mapping[str, str]] = [os.environ, *(check.env for check in checks)]
    arguments = [word for check in checks for word in check.command or ()]
    values = list(project.values)
    for rung in rungs:
        variables.append(rung.env)
        arguments += rung.extra_args
        for server in rung.mcp_servers.values():
            variables += [server.env, server.headers]
            arguments += [*server.args, server.url or ""]
            values += [text for name, text in server.headers.items() if "auth" in name.lower()]
    for env in variables:
        kept = {name: value for name, value in env.items() if not is_harmless_name(name)}
        values += secrets.secrets_in(kept)
    values += secrets.secrets_in_arguments(arguments)
    return sorted({part for value in values for part in telling_parts(value)})

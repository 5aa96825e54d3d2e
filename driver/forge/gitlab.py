"""Merge requests on GitLab, which are asked for by options of the push and need no token.

GitLab reads the options only when a branch moves. It lays them over an open merge request, whatever
a person has edited there, and opens a new one beside one that is closed. So they go only with the
push that makes the branch.
"""

import re

from driver.forge.body import NO_WIDTH, Description

_MOST_BYTES = 25_000  # an option holds 65,516, and the escapes can more than double the text
_ADDRESS = re.compile(r"(?m)^remote:\s+(https?://\S+/merge_requests/\d+)\s*$")


def push_options(description: Description, target: str, *, draft: bool) -> list[str]:
    """An option cannot hold a line break, so GitLab takes `\\n` for one."""
    body = description.body(most_bytes=_MOST_BYTES)
    # A `\n` that an agent wrote could otherwise end its line of code, and begin a quick action.
    body = body.replace("\\n", f"\\{NO_WIDTH}n").replace("\n", "\\n")
    options = ["create", f"target={target}", f"title={description.title}", f"description={body}"]
    if draft:
        options.append("draft")
    return [f"merge_request.{option}" for option in options]


def address_in(said: str) -> str | None:
    """GitLab names a branch's open merge request in its answer to every push."""
    found = _ADDRESS.search(said)
    return found[1] if found else None

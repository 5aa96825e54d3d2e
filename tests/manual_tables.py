"""Writes the manual's tables of fields from the models' own descriptions: `make docs`.

A table stands under a line such as `<!-- fields: TurnRequest -->`.
"""

import json
import re

import driver
from tests.helpers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
TABLE = re.compile(r"^(<!-- fields: (\w+) -->\n)(?:\|.*\n)*", re.MULTILINE)


def table_of(model):
    """A subclass lists only the fields that it adds."""
    is_input = model.model_config.get("extra") == "forbid"
    inherited = model.__base__.model_fields
    lines = ["| Field | Default | Meaning |", "|---|---|---|"]
    if not is_input:
        lines = ["| Field | Meaning |", "|---|---|"]
    for name, field in model.model_fields.items():
        if name not in inherited:
            default = f" {default_of(field)} |" if is_input else ""
            lines.append(f"| `{name}` |{default} {' '.join(field.description.split())} |")
    return "\n".join(lines) + "\n"


def default_of(field):
    if field.is_required():
        return "required"
    return "" if field.default in (None, [], {}) else f"`{json.dumps(field.default)}`"


def with_current_tables(text):
    return TABLE.sub(lambda found: found[1] + table_of(getattr(driver, found[2])), text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_tables(page.read_text()))

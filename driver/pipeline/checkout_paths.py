"""A stage that was written for the user's repository, as it runs in a private checkout."""

from pathlib import Path

from driver.paths import absolute
from driver.stages.model import Stage
from driver.workspace.site import Site
from engines.fields import Json

PATH_LISTS = ("add_dirs", "protect", "hide")


def moved_to_checkout(stage: Stage, site: Site) -> Stage:
    """Every path into the repository leads into the checkout, but those of trusted files."""
    cwd = stage.cwd or Path()

    def moved(path: Path | str) -> Path:
        return site.in_checkout(absolute(path, site.in_source(cwd)))

    def moved_if_absolute(path: Path) -> Path:
        return site.in_checkout(path) if path.is_absolute() else path

    def path_lists(fields: Json) -> Json:
        lists = {key: list(map(moved, fields[key])) for key in PATH_LISTS if fields.get(key)}
        if "hide" in lists:  # or it could still be read in the user's own folder
            lists["hide"] = list(
                dict.fromkeys([*lists["hide"], *map(site.in_source, lists["hide"])])
            )
        return lists

    checks = []
    for check in stage.check:
        overlay = {target: site.in_source(path) for target, path in check.overlay.items()}
        own_cwd = check.cwd and moved_if_absolute(check.cwd)
        checks.append(check.model_copy(update={"overlay": overlay, "cwd": own_cwd}))
    update = path_lists(dict(stage)) | {
        "cwd": site.in_checkout(cwd),
        "expect_files": list(map(moved_if_absolute, stage.expect_files)),
        "check": checks,
        "fallback": [rung | path_lists(rung) for rung in stage.fallback],
    }
    return stage.model_copy(update=update)

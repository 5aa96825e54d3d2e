"""A stage that was written for the user's repository, as it runs in a private checkout."""

from collections.abc import Callable
from pathlib import Path

from driver.paths import absolute
from driver.stages.model import Check, Stage
from driver.workspace.site import Site
from engines.fields import Json
from engines.traits import Trait, fields_with

Move = Callable[[Path], Path]


def moved_to_checkout(stage: Stage, site: Site) -> Stage:
    """Every path into the repository leads into the checkout, but those of trusted files."""
    return with_paths_moved(stage, site.in_checkout, site.in_source)


def with_paths_moved(stage: Stage, there: Move, back: Move) -> Stage:
    """`there` gives the new place of an absolute path, and `back` the original one."""
    cwd = stage.cwd or Path()

    def moved_if_absolute(path: Path) -> Path:
        return there(path) if path.is_absolute() else path

    def path_lists(fields: Json) -> Json:
        lists = {}
        for key in filter(fields.get, fields_with(Stage, Trait.PATHS)):
            lists[key] = [absolute(path, back(cwd)) for path in fields[key]]
            # What is only to be read stays where it is, since a checkout may lack it.
            if key in fields_with(Stage, Trait.GRANT):
                lists[key] = list(map(there, lists[key]))
        if "hide" in lists:  # or it could still be read in the user's own folder
            lists["hide"] = list(dict.fromkeys([*lists["hide"], *map(back, lists["hide"])]))
        return lists

    def moved_check(check: Check) -> Check:
        overlay = {target: back(path) for target, path in check.overlay.items()}
        own_cwd = check.cwd and moved_if_absolute(check.cwd)
        return check.model_copy(update={"overlay": overlay, "cwd": own_cwd})

    update = path_lists(dict(stage)) | {"cwd": there(cwd)}
    update["expect_files"] = list(map(moved_if_absolute, stage.expect_files))
    for key in fields_with(Stage, Trait.CHECKS):
        update[key] = list(map(moved_check, getattr(stage, key)))
    for key in fields_with(Stage, Trait.REQUESTS):
        update[key] = [table | path_lists(table) for table in getattr(stage, key)]
    return stage.model_copy(update=update)

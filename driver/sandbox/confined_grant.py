"""What `confine` adds to a grant: the paths that are protected, hidden or made private.

With a launcher, the home is empty but for what the `Layout` shows, so few paths need hiding by
name. Without one, every other part of the home is hidden by name, and `.git` is read-only. Nothing
here writes a file.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from driver import git_layout
from driver.process.steps import SCRIPT
from driver.sandbox.hidden import (
    IN_A_NEIGHBOUR,
    SESSION_BUS,
    around,
    hidden_among,
    sockets_in,
    usual_paths,
)
from driver.sandbox.layout import Layout, Way
from driver.sandbox.needs import Needs, lay_out, objects_borrowed_by
from driver.sandbox.neighbours import neighbours_of
from driver.sandbox.terms import Terms
from driver.sandbox.toolchains import settings_files, without_passwords
from engines.grant import Grant, Hidden, lies_in


class Confined(NamedTuple):
    """A grant, with what the launcher must do for it to hold."""

    grant: Grant
    layout: Layout
    shut: list[Path]  # the hidden files that the launcher covers, and the grant leaves out


def confine(terms: Terms, grant: Grant) -> Confined:
    """Raises ConfigError."""
    scratch, setting = terms.scratch, terms.setting
    assert scratch.beside and scratch.own
    writable = [*grant.writable, *terms.packages]
    neighbours = setting.neighbours
    if neighbours is None:
        neighbours = neighbours_of(terms.seen(terms.places.cwd))
    layout = Layout(scratch.beside, setting.own_home or scratch.own, setting.kept_homes)
    lay_out(layout, _needs(terms, writable, neighbours), terms.occupant)
    hidden, absent = _hidden(terms, layout, neighbours)
    shut = _files_to_shut(terms, hidden)
    private = layout.places() if terms.has_launcher else {}
    # Codex mounts on folders in each that it may write, and `npm ci` could not empty those.
    open_already = [path for path in terms.packages if lies_in(terms.seen(path), list(private))]
    protected = _protected(terms, grant.protected)
    grant = replace(
        grant,
        writable=[path for path in writable if path not in open_already],
        protected=[*protected, *(path for path in shut if lies_in(path, writable))],
        hidden=[*grant.hidden, *(each for each in hidden if each.path not in shut)],
        absent=absent,
        private={path: path if terms.is_inside else at for path, at in private.items()},
        withheld=list(terms.occupant.withheld),
    )
    return Confined(grant, layout, shut)


def _protected(terms: Terms, protected: list[Path]) -> list[Path]:
    """A private `.git` can be written freely. What the user's own git would run cannot."""
    copied = [Path(each.common_dir) for each in terms.private_git]
    in_a_checkout = [Path(terms.view.folder, ".git/hooks")] if terms.view else []
    shut = [path for path in protected if not lies_in(path, [*copied, *in_a_checkout])]
    # A `.git` file says where the hooks are, and without `run` nothing is committed.
    is_shut = os.path.isfile if terms.request.access == "run" else os.path.exists
    for folder in terms.places.folders:
        entry = folder / ".git"
        if is_shut(entry) and not entry.is_symlink():
            shut.append(entry)
        if folder in terms.users_folders:
            shut += git_layout.run_by_git(folder)
            if not copied:
                shut += git_layout.git_dirs_of(folder)
    return [*terms.places.protect, *shut]


def _needs(terms: Terms, writable: list[Path], neighbours: Sequence[Path]) -> Needs:
    places, occupant, view = terms.places, terms.occupant, terms.view
    git_dirs = [each for folder in places.folders for each in git_layout.git_dirs_of(folder)]
    roots = [git_layout.project_folders(folder)[0] for folder in places.folders]
    readable = [*places.folders, *roots, *git_dirs, terms.folder.root]
    if view:
        readable = [*view.all_seen(readable), Path(view.folder)]
        writable = view.all_seen(writable)
    users_git_dirs = [each for each in git_dirs if terms.seen(each) == each]
    launcher = [Path(sys.executable), SCRIPT] if terms.needs_a_way_out else []
    homes = terms.homes if terms.request.hide == [] else []
    return Needs(
        writable=[*writable, *_for_the_cli(terms)],
        readable=[*readable, *objects_borrowed_by(view, users_git_dirs), *neighbours],
        asked_for=[*places.show, *homes],
        programs=[*occupant.programs, *launcher],
    )


def _hidden(
    terms: Terms, layout: Layout, neighbours: Sequence[Path]
) -> tuple[list[Hidden], list[Hidden]]:
    """What a command's sandbox must cover, and what is out of its sight already."""
    places, occupant = terms.places, terms.occupant
    usual = [] if terms.request.hide == [] else usual_paths(occupant.env)
    usual += [folder / name for folder in neighbours for name in IN_A_NEIGHBOUR]
    needed = [*places.show, *layout.paths(Way.READ, Way.LAYER)]
    hidden = hidden_among(places.hide, usual, places.folders, needed)
    hidden += [Hidden(path, is_folder=True) for path in terms.own_hidden_folders]
    if not terms.has_launcher:
        return [*hidden, *_rest_of_the_home(terms, layout)], []
    rest = []
    if not terms.is_inside:  # the CLI's own file tools see the real home
        rest = _rest_of_the_home(terms, layout)
    elif occupant.cli_home and not os.path.exists(occupant.cli_home):  # it is about to be made
        hidden.append(Hidden(occupant.cli_home, is_folder=True))
    in_sight = [each for each in hidden if layout.way_of(terms.seen(each.path)) is not Way.EMPTY]
    return in_sight, [*(each for each in hidden if each not in in_sight), *rest]


def _rest_of_the_home(terms: Terms, layout: Layout) -> list[Hidden]:
    """All that a private home would lack, by name."""
    given = layout.paths(Way.LAYER, Way.READ, Way.WRITE)
    given += filter(_has_no_password, settings_files(terms.occupant.env))
    rest = [path for home in layout.paths(Way.EMPTY) for path in around(home, given)]
    return [Hidden(path, os.path.isdir(path)) for path in rest]


def _has_no_password(file: Path) -> bool:
    return os.access(file, os.R_OK) and without_passwords(file) == file.read_bytes()


def _files_to_shut(terms: Terms, hidden: list[Hidden]) -> list[Path]:
    """The launcher hides these for a CLI's own sandbox, which may manage only one."""
    if not terms.has_launcher or not terms.occupant.has_own_sandbox or terms.needs_a_way_out:
        return []
    own = [*_for_the_cli(terms), *(each.path for each in hidden if each.is_folder)]
    return [each.path for each in hidden if not each.is_folder and not lies_in(each.path, own)]


def _for_the_cli(terms: Terms) -> list[Path]:
    """What a CLI that is inside needs, and its commands do not get. A keyring is on the bus."""
    if not terms.is_inside or terms.occupant.cli_home is None:
        return []
    bus = sockets_in(terms.occupant.env.get(SESSION_BUS, ""))
    return [terms.scratch.private, terms.occupant.cli_home, *bus]

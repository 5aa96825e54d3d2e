"""`--help`: the few flags that most people need come first, and the rest are in groups."""

import re

import pytest

from driver.cli.catalogue import COMMANDS, overview
from driver.cli.commands import Commands
from driver.cli.flag_help import COMMON, FIELD_HELP, OTHER
from driver.stages.model import Stage


def sections_in(said):
    """The first word of each entry, under its title."""
    found = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", said)
    return {title: re.findall(r"(?m)^  ([\w.-]+)", entries) for title, entries in found}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_flags_of_a_large_command_are_in_groups_and_the_first_is_short(name, capsys):
    command = Commands()[name]
    command.main(["--help"], standalone_mode=False)
    said = capsys.readouterr().out
    groups = sections_in(said)
    groups.pop("Arguments", None)
    options = [each for each in command.params if each.param_type_name == "option"]
    flags = [max(each.opts, key=len) for each in options if not each.hidden]
    assert sorted(flag for group in groups.values() for flag in group) == sorted([*flags, "--help"])
    if len(flags) > 10:
        assert OTHER not in groups, "each flag needs a group in driver/cli/flag_help.py"
        assert next(iter(groups)) == COMMON and 4 <= len(groups[COMMON]) <= 6
    assert all(each.help for each in options if not each.hidden)
    assert not re.search(r"Whether|\brungs?\b|\bgrant\b|session_ref|_driver/", said)


def test_help_is_only_written_for_fields_that_exist():
    assert set(FIELD_HELP) <= set(Stage.model_fields)


def test_every_command_is_listed_once_and_the_first_few_are_where_to_start():
    groups = sections_in(overview())
    del groups["Options"]
    assert next(iter(groups.items())) == ("Start here", ["demo", "doctor", "task"])
    assert sorted(name for group in groups.values() for name in group) == sorted(COMMANDS)

"""The experiment's flags, for every command that takes them."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from testbed.base import locations, units
from testbed.base.errors import InputError, quote
from testbed.base.options import options_of
from testbed.experiment.settings import GROUPS, OPTIONS, Settings, flag

_TITLES = {"run": "running", "plan": "placement and collectives", "program": "P4 program"}


def add_settings(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each setting, and an optional experiment file that they override."""
    parser.usage = "%(prog)s [experiment] [flags]"
    parser.add_argument(
        "experiment", nargs="?", type=Path, help="an experiment file or a run; flags override it"
    )
    for key in GROUPS:
        add_group(parser, key, _TITLES.get(key, key))


def add_group(parser: argparse.ArgumentParser, key: str, title: str) -> None:
    """Add the flags of one group of settings."""
    section = parser.add_argument_group(title)
    for name, option in options_of(GROUPS[key]).items():
        details: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if option.parse is not units.parse_bool:
            metavar = option.metavar or name.rpartition("_")[2].upper()
            details = {"action": "append" if option.repeat else "store", "metavar": metavar}
        section.add_argument(flag(name), help=option.help.replace("%", "%%"), **details)


def given(args: argparse.Namespace) -> dict[str, object]:
    """The settings that flags give."""
    return {name: value for name in OPTIONS if (value := getattr(args, name, None)) is not None}


def settings_from(args: argparse.Namespace) -> Settings:
    """The settings that the parsed command line gives."""
    flags = given(args)
    file = getattr(args, "experiment", None)
    if file is None:
        return Settings.of(**flags)
    path = Path(os.path.expanduser(file))
    if not os.path.exists(path):
        _refuse_missing_flag(str(file))
    return Settings.read(path).replace(**flags)


def _refuse_missing_flag(word: str) -> None:
    """`TOPO=rail` as make takes it, or a bare `rail`, is not an experiment file."""
    name, equals, value = word.partition("=")
    if equals and (name := name.lower().replace("-", "_")) in OPTIONS:
        raise InputError(f"{quote(word)} is for make. Here, write {flag(name)} {value}.")
    for name, folder in (("topo", "topologies"), ("model", "workloads")):
        if word.lower() in locations.presets(folder, ".yaml"):
            raise InputError(f"{quote(word)} is not an experiment file. Write {flag(name)} {word}.")

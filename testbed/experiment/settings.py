"""An experiment's settings, from flags, an experiment file (format 1) or Python keywords alike."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from testbed.base import inputs, locations, units
from testbed.base.errors import InputError, quote, suggest
from testbed.base.options import options_of
from testbed.base.reading import Node, read_yaml
from testbed.driver.setup import RunOptions
from testbed.engine.cc.parameters import BUNDLED
from testbed.engine.transport.options import TransportOptions
from testbed.experiment import kinds
from testbed.p4.options import ProgramOptions
from testbed.plan.options import PlanOptions, StorageOptions
from testbed.runfolder import files
from testbed.runner.faults.spec import FaultOptions
from testbed.workload import micro, model_file
from testbed.workload.flows import sizes
from testbed.workload.options import WorkloadOptions

FORMAT = 1

GROUPS: dict[str, type] = {
    "run": RunOptions,
    "workload": WorkloadOptions,
    "plan": PlanOptions,
    "storage": StorageOptions,
    "program": ProgramOptions,
    "transport": TransportOptions,
    "faults": FaultOptions,
}
OPTIONS = {name: option for group in GROUPS.values() for name, option in options_of(group).items()}
_PRESETS = {"topo": ("topologies", ".yaml"), "model": ("workloads", ".yaml"), "p4": ("p4src", ".p4")}
_OTHER_NAMES = {
    "model": (*micro.NAMES, "flows", *model_file.ALIASES),
    "sizes": tuple(sizes.BUNDLED),
    "cc": (*BUNDLED, "python"),
    "placement": ("packed", "scattered"),
}

Given = Mapping[str, str | tuple[str, ...]]


def flag(name: str) -> str:
    """A setting's flag."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Settings:
    """Every setting, parsed, in the group of the package that uses it."""

    run: RunOptions
    workload: WorkloadOptions
    plan: PlanOptions
    storage: StorageOptions
    program: ProgramOptions
    transport: TransportOptions
    faults: FaultOptions
    given: Given  # as text, and only what the user set
    places: Mapping[str, str] = field(default_factory=dict, compare=False)  # of each text from a file
    repeats: Path | None = None  # the run that these settings come from
    anew: frozenset[str] = field(default=frozenset(), compare=False)  # the settings that were given since

    @classmethod
    def of(cls, **values: object) -> Settings:
        """From keywords named as the flags are. A value is text or a number; None leaves the default."""
        given: dict[str, str | tuple[str, ...]] = {}
        parsed: dict[str, Any] = {}
        for name, value in values.items():
            if name not in OPTIONS:
                raise InputError(f"{quote(name)} is not a setting.{suggest(name, OPTIONS)}")
            if value is None:
                continue
            option = OPTIONS[name]
            texts = tuple(map(_text, value if isinstance(value, list | tuple) else [value]))
            if len(texts) != 1 and not option.repeat:
                raise InputError(f"{flag(name)} takes one value, not {len(texts)}.")
            if not all(map(str.strip, texts)):  # often a shell variable that is not set
                raise InputError(f"{flag(name)} is empty. Give it a value, or leave it out.")
            try:
                results = tuple(map(option.parse, texts))
            except InputError as error:
                raise InputError(f"{flag(name)}: {error}") from None
            given[name], parsed[name] = (texts, results) if option.repeat else (texts[0], results[0])
        groups = {
            key: group(**{name: parsed[name] for name in options_of(group) if name in parsed})
            for key, group in GROUPS.items()
        }
        return cls(**groups, given={name: given[name] for name in OPTIONS if name in given})

    @classmethod
    def read(cls, path: Path) -> Settings:
        """From an experiment file, or a run's folder. A run's files are the copies that it keeps."""
        if os.path.isfile(path / files.EXPERIMENT):
            path /= files.EXPERIMENT
        try:
            root = read_yaml(path)
            root.fields(("format",), ignore_others=True).check_format(FORMAT)
            fields = root.fields(("format", *OPTIONS))
        except InputError as error:
            kinds.check(path, kinds.EXPERIMENT, error)
            raise
        nodes = {name: node for name, node in fields.found.items() if name != "format"}
        settings = cls.of(**{name: value_in(node, name, path) for name, node in nodes.items()})
        places = {item.text(): item.place for name, node in nodes.items() for item in _items(node, name)}
        run = path.parent
        if path.name != files.EXPERIMENT or not any(
            os.path.isfile(run / f) for f in (inputs.NOTE, files.SUMMARY)
        ):
            return dataclasses.replace(settings, places=places)
        settings = settings.replace(write_switches=None)  # the lab may have other programs by now
        if os.path.isfile(run / inputs.NOTE):
            settings = settings._with_paths(
                lambda _, text: str(os.path.isabs(text) and inputs.copy_in(run, text) or text)
            )
        return dataclasses.replace(settings, places=places, repeats=run)

    def replace(self, **values: object) -> Settings:
        """These settings with some changed. None restores a default."""
        changed, anew = self.of(**{**self.given, **values}), self.anew.union(values)
        return dataclasses.replace(changed, places=self.places, repeats=self.repeats, anew=anew)

    def record(self) -> inputs.Record:
        """An empty record for the files that these settings lead to."""
        if not self.repeats or not os.path.isfile(self.repeats / inputs.NOTE):
            return inputs.Record()
        anew = frozenset(_PRESETS[name][0] for name in self.anew & _PRESETS.keys())
        return inputs.Record.repeating(self.repeats, anew)

    def paths(self) -> dict[str, tuple[str, ...]]:
        """The given settings that may name files."""
        return {name: _texts(value) for name, value in self.given.items() if OPTIONS[name].path}

    def _with_paths(self, change: Callable[[str, str], str]) -> Settings:
        paths = {name: [change(name, text) for text in texts] for name, texts in self.paths().items()}
        return dataclasses.replace(self.replace(**paths), anew=self.anew)

    def originals(self) -> Settings:
        """These settings with the user's own files in place of a run's copies."""
        return self._with_paths(lambda _, text: inputs.original(text) if inputs.run_of(text) else text)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Adds to an error that shows only in use: a name's file and line, or the flag that a file needs."""
        try:
            yield
        except InputError as error:
            for name, texts in self.paths().items():
                for text in texts:
                    kinds.check(text, name, error)
            for text, place in self.places.items() if not error.place else ():
                if quote(text) in error.message.partition(". ")[0]:
                    raise InputError(error.message, place) from None
            raise

    def portable(self) -> Settings:
        """These settings with absolute paths, so that they mean the same from any folder."""
        return self._with_paths(lambda name, text: _beside(name, text, Path.cwd()))

    def command(self) -> list[str]:
        """The command line that runs this experiment."""
        words = ["testbed", "run"]
        for name, value in self.given.items():
            for text in _texts(value):
                if OPTIONS[name].parse is units.parse_bool:
                    words.append(flag(name if units.parse_bool(text) else f"no_{name}"))
                else:
                    words += [flag(name), text]
        return words

    def to_yaml(self) -> str:
        """As an experiment file."""
        given = {name: _plain(value) for name, value in self.portable().given.items()}
        return yaml.safe_dump({"format": FORMAT, **given}, sort_keys=False, allow_unicode=True)


def value_in(node: Node, name: str, file: Path) -> list[str]:
    """A setting's checked text in a file. A path counts from the file's folder."""
    option = OPTIONS[name]
    items = _items(node, name)
    for item in items:
        if not item.text():
            item.fail(f"{name} is empty. Give it a value, or leave it out.")
        item.parse(option.parse)
    return [_beside(name, item.text(), file.parent) if option.path else item.text() for item in items]


def _items(node: Node, name: str) -> list[Node]:
    return node.items() if OPTIONS[name].repeat and node.is_list else [node]


def _texts(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _plain(value: str | tuple[str, ...]) -> object:
    """Whole numbers and truth values without quotes."""
    if not isinstance(value, str):
        return list(value)
    if value.isascii() and value.isdigit() and value == str(int(value)):
        return int(value)
    return {"true": True, "false": False}.get(value, value)


def _beside(name: str, text: str, folder: Path) -> str:
    """The absolute path of what a setting's text names in `folder`. A bundled name yields to a file alone."""
    path = os.path.join(folder, os.path.expanduser(text))
    if os.path.isfile(path) or (name == "model" and os.path.isfile(f"{path}.0.et")):
        return os.path.abspath(path)
    names = *_OTHER_NAMES.get(name, ()), *(locations.presets(*_PRESETS[name]) if name in _PRESETS else ())
    is_name = locations.plain(text) in map(locations.plain, names)
    return os.path.abspath(path) if os.path.exists(path) and not is_name else text

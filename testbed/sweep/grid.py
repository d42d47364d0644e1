"""Reads a sweep file (format 1) into the runs that it asks for."""

from __future__ import annotations

import itertools
import math
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from testbed import scaling
from testbed.base import units
from testbed.base.errors import InputError, quote
from testbed.base.reading import Node, read_yaml
from testbed.experiment.settings import OPTIONS, Given, Settings, value_in

FORMAT = 1
MAX_RUNS = 10_000
YOURS = "yours"

_Values = dict[str, list[str] | None]
_Axis = dict[str, _Values]  # each choice's label, and the settings that it stands for


@dataclass(frozen=True)
class Point:
    """One configuration of the grid."""

    labels: dict[str, str]  # its place on each axis, as the file writes it
    settings: Settings

    @property
    def name(self) -> str:
        """As tables and charts show it."""
        return " ".join(filter(None, (self.labels.get("scenario"), self.variant)))

    @property
    def variant(self) -> str:
        """Its name within its scenario."""
        labels = {axis: label for axis, label in self.labels.items() if axis != "scenario"}
        return (
            " ".join(text if axis == "variant" else f"{axis}={text}" for axis, text in labels.items())
            or "all"
        )


@dataclass(frozen=True)
class Sweep:
    """Every point is run with every seed. The first point is the baseline."""

    path: Path
    points: tuple[Point, ...]
    seeds: tuple[int, ...]

    @property
    def name(self) -> str:
        """That of its file."""
        return self.path.stem

    @property
    def remedy(self) -> list[str]:
        """The command that gives every run figures at true size."""
        return [shlex.join(["testbed", "sweep", str(self.path), "--twin"])]


def read(path: Path, twin: bool | None = None, yours: Given | None = None) -> Sweep:
    """A sweep file, with every value checked. `yours` are the settings of one more variant."""
    root = read_yaml(path)
    root.fields(("format",), ignore_others=True).check_format(FORMAT)
    for name, node in root.fields(set(OPTIONS) - {"seed"}, ignore_others=True).found.items():
        node.fail(f'{quote(name)} is a setting. Put it under "settings", or its values under "grid".')
    fields = root.fields(("format", "settings", "scenarios", "variants", "grid", "seeds"))
    shared = _settings(fields["settings"], path) if "settings" in fields else {}
    axes = {key: _named(fields[f"{key}s"], path) for key in ("scenario", "variant") if f"{key}s" in fields}
    if yours:
        if YOURS in axes.setdefault("variant", {"default": {}}):
            fields["variants"].fail(f'has a variant "{YOURS}", and the flags make another. Rename it.')
        axes["variant"][YOURS] = {
            name: [text] if isinstance(text, str) else [*text] for name, text in yours.items()
        }
    varied: dict[str, str] = {}
    for key, axis in axes.items():
        for name in (name for values in axis.values() for name in values):
            if varied.setdefault(name, key) != key:
                root.fail(f"{quote(name)} is in a scenario and in a variant. Keep one.")
    for name, node in _known(fields["grid"]).items() if "grid" in fields else ():
        if name in varied:
            node.fail(f"{quote(name)} is in the grid and in a {varied[name]}. Keep one.")
        axes[name] = _axis(name, node, path)
    seeds = _seeds(fields["seeds"]) if "seeds" in fields else (1,)
    count = math.prod(map(len, axes.values())) * len(seeds)
    if count > MAX_RUNS:
        root.fail(f"this sweep has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
    points = []
    for labels in itertools.product(*axes.values()):
        values = dict(shared)
        for axis, label in zip(axes.values(), labels, strict=True):
            values.update(axis[label])
        if twin is not None:
            values["twin"] = [str(twin)]
        try:
            points.append(Point(dict(zip(axes, labels, strict=True)), Settings.of(**values).portable()))
        except InputError as error:
            root.fail(f"{' '.join(labels)}: {error}")
    if any(_asks_about_queues(point.settings) for point in points):
        points = [replace(point, settings=_as_baseline(point.settings)) for point in points]
    return Sweep(path, tuple(points), seeds)


def _asks_about_queues(settings: Settings) -> bool:
    kinds = (fault.kind for fault in settings.faults.fault)
    return settings.program.p4 not in (None, "fabric") or scaling.asks_about_queues(settings.given, kinds)


def _as_baseline(settings: Settings) -> Settings:
    """Beside runs that ask about queues, the default congestion control is a choice too, and gets a twin."""
    unasked = settings.run.clock == "wall" and not _asks_about_queues(settings)
    return settings.replace(cc=settings.transport.cc) if unasked else settings


def _known(node: Node) -> dict[str, Node]:
    found = node.fields(OPTIONS).found
    if "seed" in found:
        found["seed"].fail('a sweep gives its seeds at the top, as "seeds: 5" or "seeds: [1, 2, 3]".')
    return found


def _settings(node: Node, file: Path) -> _Values:
    return {name: value_in(value, name, file) for name, value in _known(node).items()}


def _named(node: Node, file: Path) -> _Axis:
    named = {name.text(): _settings(value, file) for name, value in node.pairs()}
    return named or node.fail(f'"{node.key}" is empty. Name at least one, or leave the key out.')


def _axis(name: str, node: Node, file: Path) -> _Axis:
    axis: _Axis = {}
    for item in node.items() if node.is_list else [node]:
        values = None if item.value is None else value_in(item, name, file)
        label = "default" if values is None else _label(item)
        if label in axis:
            item.fail(f"{name}: {quote(label)} is listed twice. Keep one.")
        axis[label] = {name: values}
    return axis or node.fail(f"{name}: the list is empty. Give at least one value.")


def _label(node: Node) -> str:
    return (", ".join(item.text() for item in node.items()) or "none") if node.is_list else node.text()


def _seeds(node: Node) -> tuple[int, ...]:
    if not node.is_list:
        return tuple(range(1, node.parse(units.integer(1, MAX_RUNS)) + 1))
    seeds = [item.parse(OPTIONS["seed"].parse) for item in node.items()]
    if not seeds or len(set(seeds)) < len(seeds):
        node.fail("seeds: give at least one, and each only once.")
    return tuple(seeds)

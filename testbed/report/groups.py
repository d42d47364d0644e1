"""Which runs count as one configuration, how configurations differ, and which of their figures compare."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from testbed import scaling
from testbed.base.units import format_duration
from testbed.report import wording
from testbed.report.wording import count
from testbed.runfolder import files
from testbed.runfolder.files import Json
from testbed.runfolder.run import Run

_CONTENT = " (content)"
_TRAFFIC = ("topo", "model", "size", "sizes", "load", "incast", "incast_size", "incast_load", "job")
_FAIR_OVERRUN = 1.02
_WITHOUT_EFFECT = ("seed", "twin", "watch", "pcap", "hook_limit", "threads", "sample")


@dataclass(frozen=True)
class Metric:
    """A figure of a run that can be compared."""

    column: str
    title: str
    unit: str
    read: Callable[[Json], float | None]
    format: Callable[[float], str] = count
    survives_shrinking: bool = False
    best: Callable[[Iterable[float]], float] = min

    def of(self, run: Run) -> float | None:
        """A run's figure at true size, or its shrunk one where that holds."""
        run = run.at_true_size
        with files.interpreting(run.folder / files.SUMMARY):
            holds = not run.shrunk or (self.survives_shrinking and scaling.times_hold(run.summary))
            return self.read(run.summary) if run.complete and holds else None


def _at(*keys: str) -> Callable[[Json], float | None]:
    """Reads a figure that not every run has."""

    def read(part: Any) -> Any:
        for key in keys:
            part = part.get(key) if part else None
        return part

    return read


_RATIO = "{:.2f}".format
METRICS = (
    Metric("iteration_s", "Iteration time", "real time", lambda s: s["iteration_s"], format_duration, True),
    Metric("message_p99_s", "Message p99", "real time", lambda s: s["messages"]["p99_s"], format_duration),
    Metric(
        "imbalance",
        "Uplink imbalance",
        "busiest uplink ÷ mean",
        lambda s: s["imbalance"],
        _RATIO,
        True,
    ),
    Metric("drops", "Drops", "packets", lambda s: sum(s["drops"].values())),
    Metric("ecn_marks", "ECN marks", "packets", wording.marks),
    Metric("retransmits", "Retransmits", "packets", lambda s: s["retransmits"]),
    Metric("reordered", "Reordered", "packets", lambda s: s["reordered"]),
    Metric("trims", "Trims", "packets", lambda s: s.get("trims", 0)),
    Metric("pauses", "Pauses", "frames", lambda s: s.get("pauses", 0)),
    Metric("queue_p99", "Queue p99", "packets", _at("queue_packets", "p99")),
    Metric("rtt_p99_s", "Round trip p99", "real time", _at("rtt_s", "p99"), format_duration),
    Metric(
        "short_slowdown_p99",
        "Short flows' slowdown, p99",
        "slowdown",
        _at("slowdown", "short", "p99"),
        _RATIO,
    ),
    Metric(
        "long_slowdown_mean",
        "Long flows' slowdown, mean",
        "slowdown",
        _at("slowdown", "long", "mean"),
        _RATIO,
    ),
    Metric("fairness", "Fairness", "Jain's index", _at("fairness"), "{:.3f}".format, best=max),
    Metric(
        "estimate_error",
        "Estimates' mean error",
        "share",
        _at("estimates", "mean_relative_error"),
        wording.percent,
    ),
    Metric("missed_bursts", "Bursts not reported", "bursts", _at("microbursts", "missed")),
    Metric("false_reports", "False reports of bursts", "reports", _at("microbursts", "false_reports")),
)


@dataclass(frozen=True)
class Group:
    """The runs of one configuration."""

    name: str
    runs: Sequence[Run]

    @property
    def complete(self) -> list[Run]:
        """The runs that count."""
        return [run for run in self.runs if run.complete]

    def values(self, metric: Metric) -> dict[int, float]:
        """A metric of each complete run that has it, by seed."""
        values = {run.summary["seed"]: metric.of(run) for run in self.complete}
        return {seed: value for seed, value in values.items() if value is not None}

    @property
    def only_shrunk(self) -> list[Run]:
        """The runs that count, and have no figures at true size."""
        return [run for run in self.complete if run.at_true_size.shrunk]

    def ranks_against(self, other: Group) -> bool:
        """False where queues decide between two configurations, and a side has no real ones."""
        if not self.only_shrunk and not other.only_shrunk:
            return True
        runs = self.runs[0], other.runs[0]
        asked = any(
            scaling.asks_about_queues(r.summary["settings"], scaling.fault_kinds(r.summary)) for r in runs
        )
        ours, theirs = (
            (
                run.summary["programs"],
                run.summary["transport"],
                {link.buffer_bytes for link in run.topology.links},
            )
            for run in runs
        )
        # What queues cost one side at true size, the other would be spared.
        unfair = any(
            scaling.overran(run.at_true_size.summary, _FAIR_OVERRUN)
            for run in (*self.complete, *other.complete)
            if not run.at_true_size.shrunk
        )
        return ours == theirs and not asked and not unfair


def metrics_of(groups: Sequence[Group]) -> list[Metric]:
    """All of them, in the words that suit these groups."""
    of_flows = all(group.runs[0].is_of_flows for group in groups)
    return [replace(METRICS[0], title="Last flow's end") if of_flows else METRICS[0], *METRICS[1:]]


def by_traffic(groups: Sequence[Group]) -> dict[str, list[Group]]:
    """The groups that had the same traffic on the same fabric, under the settings that tell those apart."""
    settings = [_configuration(group.runs[0]) for group in groups]
    differing = [name for name in _TRAFFIC if len({each.get(name) for each in settings}) > 1]
    found: dict[str, list[Group]] = {}
    for group, own in zip(groups, settings, strict=True):
        found.setdefault(" ".join(f"{name}={own[name]}" for name in differing if name in own), []).append(
            group
        )
    return found


def groups_in(folders: Sequence[Path]) -> list[Group]:
    """The runs in or under the folders. Those that differ only in their seed make one group."""
    found: list[tuple[str, list[Run]]] = []
    for run in (run for folder in folders for run in _runs_in(folder)):
        with files.interpreting(run.folder / files.SUMMARY):
            key, seed = json.dumps(_configuration(run), sort_keys=True), run.summary["seed"]
        room = (
            runs for other, runs in found if other == key and all(r.summary["seed"] != seed for r in runs)
        )
        if (members := next(room, None)) is None:
            found.append((key, [run]))
        else:
            members.append(run)
    return [
        Group(name, runs) for name, (_, runs) in zip(_names([runs for _, runs in found]), found, strict=True)
    ]


def _runs_in(folder: Path) -> list[Run]:
    if not (folder / files.SUMMARY).is_file():
        for pattern in ("*", "*/*", "runs/*/*"):
            if summaries := sorted(folder.glob(f"{pattern}/{files.SUMMARY}")):
                return [Run(path.parent) for path in summaries]
    return [Run(folder)]


def _names(groups: list[list[Run]]) -> list[str]:
    """For each group the shortest end of its folders' common path that tells it from the others."""
    stems = [Path(os.path.commonprefix([os.path.abspath(run.folder) for run in runs])) for runs in groups]
    paths = [stem.parent if stem.name == "seed-" else stem for stem in stems]
    for depth in range(1, 4):
        names = ["/".join(path.parts[-depth:]).rstrip("-_") for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{i + 1}: {runs[0].folder.name}" for i, runs in enumerate(groups)]


def _configuration(run: Run, every_file: bool = True) -> dict[str, str]:
    """All that sets a run apart, but for its seed: what was given, what was chosen, and files' contents."""
    summary, read = run.summary, run.summary.get("inputs", {})
    given = {
        name: ", ".join(_short(text, read) for text in ([value] if isinstance(value, str) else value))
        for name, value in summary["settings"].items()
        if name not in _WITHOUT_EFFECT
    }
    chosen = {name: str(summary[name]) for name in ("switch", "clock", "transport", "iterations")}
    contents: dict[str, str] = {}
    for path, digest in (read if every_file and read else summary["input_files"]).items():
        name = os.path.basename(path) + _CONTENT
        if ".compiled." not in name:
            contents[name] = f"{contents.get(name, '')} {digest}".strip()
    programs = " ".join(digest[:12] for digest in summary["programs"])
    return {
        **given,
        **chosen,
        **contents,
        "p4" + _CONTENT: programs,
        "version": summary["versions"]["testbed"],
    }


def _short(text: str, read: Collection[str]) -> str:
    """A file goes by its name and its content, wherever it was and however its path was typed."""
    name = os.path.basename(os.path.normpath(text))
    return name if any(f"/{name}/" in f"{path}/" or f"/{name}.0.et" in path for path in read) else text


def differences(groups: Sequence[Group]) -> list[Sequence[str]]:
    """A row for each setting or file that is not the same in all groups."""
    every_file = all("inputs" in group.runs[0].summary for group in groups)
    settings = [_configuration(group.runs[0], every_file) for group in groups]
    rows: list[Sequence[str]] = []
    for name in dict.fromkeys(name for setting in settings for name in setting):
        values = [
            setting.get(name, wording.MISSING if name.endswith(_CONTENT) else "default")
            for setting in settings
        ]
        # Other files have other contents; it is news only when one name stands for several.
        names = [
            setting.get(name.removesuffix(_CONTENT)) if name.endswith(_CONTENT) else None
            for setting in settings
        ]
        seen = {
            (named, value) for named, value in zip(names, values, strict=True) if value != wording.MISSING
        }
        if len(seen) > len({named for named, _ in seen}):
            rows.append((name, *values))
    return rows

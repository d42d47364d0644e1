"""A storage node's figures, from what fio printed with `--output-format=json`."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from testbed.base import reading, units
from testbed.base.errors import InputError
from testbed.base.notes import Note, warning
from testbed.base.reading import Node
from testbed.topology.graph import Storage

_DIRECTIONS = ("read", "write")
_LATENCY_UNITS_S = {"lat_ns": 1e-9, "clat_ns": 1e-9, "lat": 1e-6, "clat": 1e-6}  # fio 2 wrote microseconds
_LARGEST = 1e15


@dataclass(frozen=True)
class _Measured:
    """One direction of one job."""

    direction: str
    rate_bps: float
    latency_s: float | None
    small_blocks: bool  # its direct requests were not whole blocks of 4 KiB


def read(path: Path, given: Collection[str] = ()) -> tuple[Storage, list[Note]]:
    """The best rates, the least latency and the deepest queue that were measured, and notes for the user.

    Jobs of one reporting group ran side by side, so their rates and depths add up.
    """
    root = reading.wrap(_last_report(path), str(path)).fields(
        ("jobs", "client_stats", "global options"), ignore_others=True
    )
    if "jobs" not in root and "client_stats" not in root:
        raise InputError('has no "jobs". Make it with: fio --output-format=json --output=FILE JOB', path)
    shared = _options(root.found.get("global options"))
    rates_bps: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    depths: dict[str, int] = defaultdict(int)
    measured: list[_Measured] = []
    jobs = [
        job.fields(("jobname", "groupid", "error", "job options", *_DIRECTIONS), ignore_others=True)
        for job in root["jobs" if "jobs" in root else "client_stats"].items()
    ]
    jobs = [job for job in jobs if job.get("jobname", str, "") != "All clients"]
    for job in jobs:
        if job.get("error", units.integer(0), 0):
            job["error"].fail(
                "fio reported an error in this job, so its figures are not the drive's. Rerun it."
            )
        options, group = shared | _options(job.found.get("job options")), job.get("groupid", str, "0")
        depth, copies = (
            options[key].parse(units.integer(1, 2**20)) if key in options else 1
            for key in ("iodepth", "numjobs")
        )
        # With group_reporting, one entry stands for all the copies of a job.
        alone = sum(other.get("groupid", str, "0") == group for other in jobs) == 1
        depths[group] += depth * (copies if alone else 1)
        for direction in _DIRECTIONS:
            if direction in job and (one := _measure(job[direction], direction, options)).rate_bps:
                rates_bps[direction][group] += one.rate_bps
                measured.append(one)
    if not measured:
        raise InputError("fio measured no reads and no writes. Run a job that does some.", path)
    node = Storage(queue_depth=min(65_536, max(depths.values())))
    node = replace(
        node,
        read_bps=max(rates_bps["read"].values(), default=node.read_bps),
        write_bps=max(rates_bps["write"].values(), default=node.write_bps),
        latency_s=min((one.latency_s for one in measured if one.latency_s), default=node.latency_s),
        block_bytes=512 if any(one.small_blocks for one in measured) else 4096,
    )
    return node, [
        warning(f'{path.name} measures no {direction}s; give "{direction}", or the default rate stands.')
        for direction in _DIRECTIONS
        if not rates_bps[direction] and direction not in given
    ]


def _last_report(path: Path) -> object:
    """fio prints notes before its JSON, and with --status-interval one report after another."""
    text = reading.read_text(path)
    starts = [match.start() for match in re.finditer(r'^[ \t]*\{\s*"fio version"', text, re.MULTILINE)]
    if not starts:
        return reading.read_json(path)
    try:
        return json.JSONDecoder().raw_decode(text, text.index("{", starts[-1]))[0]
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        raise InputError(
            "is not valid JSON. Perhaps fio was stopped before it ended.", f"{path}:{line}"
        ) from None


def _options(node: Node | None) -> dict[str, Node]:
    return node.fields(("iodepth", "numjobs", "direct"), ignore_others=True).found if node else {}


def _figure(text: str) -> float:
    value = units.parse_number(text)
    if value > _LARGEST:
        raise InputError(f"{value:g} is more than any drive does.")
    return value


def _measure(node: Node, direction: str, options: dict[str, Node]) -> _Measured:
    fields = node.fields(("bw_bytes", "bw", "io_bytes", "total_ios", *_LATENCY_UNITS_S), ignore_others=True)
    bytes_per_s = (
        fields["bw_bytes"].parse(_figure) if "bw_bytes" in fields else 1024 * fields["bw"].parse(_figure)
    )
    means_s = (
        fields[key].fields(("mean",), ignore_others=True).get("mean", _figure, 0.0) * unit_s
        for key, unit_s in _LATENCY_UNITS_S.items()
        if key in fields
    )
    requests = fields.get("total_ios", _figure, 0.0)
    direct = "direct" in options and options["direct"].parse(units.parse_bool)
    small = (
        direct and requests > 0 and fields.get("io_bytes", _figure, 0.0) / requests in range(512, 4096, 512)
    )
    return _Measured(direction, 8 * bytes_per_s, next(filter(None, means_s), None), small)

"""The job as the run folder keeps it: what is needed to make sense of the step records."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from testbed.base.errors import InputError
from testbed.job import WIRES, Arrivals, Calendar, Flow, Job, Wire
from testbed.runfolder import files
from testbed.runfolder.tables import Array, Columns
from testbed.topology.graph import Topology
from testbed.topology.routes import Routes, flow_hash

STORAGE = ("checkpoint", "restore", "data")
_ACTIVITY_FIELDS = (
    *("name", "category", "phase", "kind", "job"),
    *("size_bytes", "group_size", "merged", "requests", "background"),
)


@dataclass(frozen=True)
class Outline:
    """A job in columns. Times are real. A step that is no message has flow -1."""

    calendar: Calendar
    hosts: Array
    flows: Columns
    activities: Columns
    steps: Columns
    paths: Sequence[Sequence[tuple[str, int]]]  # for each flow, the sending ports that the ECMP hash picks
    inside_s: Sequence[Mapping[str, float]]  # for each activity, its time on scale-up links by category
    after: Sequence[Sequence[int]]
    after_previous: Sequence[Sequence[int]]
    jobs: list[str]  # the main one first
    wire: Wire
    arrivals: Arrivals | None  # the last of all flows. `flows` has them only where they were steps.
    flow_count: int

    def of_steps(self, field: str, steps: Array | slice = slice(None)) -> Array:
        """A field of each step's activity."""
        return self.activities[field][self.steps["activity"][steps]]


def ecmp_paths(
    flows: Iterable[Flow], topology: Topology, wire: Wire
) -> Iterator[tuple[tuple[str, int], ...]]:
    """For each flow, the sending ports that the bundled hash picks."""
    routes, host = Routes(topology), topology.host
    hops = {name: {number: (name, number) for number in ports} for name, ports in topology.ports.items()}
    for source, destination, port in flows:
        hashed = flow_hash(host[source].ip, host[destination].ip, wire.protocol, port, wire.port)
        yield tuple([hops[each.node][each.number] for each in routes.path(source, destination, hashed, port)])


def _paths(job: Job, topology: Topology) -> list[tuple[tuple[str, int], ...]]:
    """A tree's member has the way up to the root, and down again."""
    hashed = ecmp_paths((flow for flow in job.flows if not flow.is_member), topology, job.wire)
    paths = [() if flow.is_member else next(hashed) for flow in job.flows]
    for tree in job.trees:
        for place, flow in enumerate(tree.flows):
            up = tree.way_up(place)
            ports = (topology.ports[node][number] for node, number in reversed(up))
            paths[flow] = (*up, *((port.peer, port.peer_number) for port in ports))
    return paths


def write(folder: Path, job: Job, topology: Topology, arrivals: Arrivals | None = None) -> Outline:
    """Save the job's outline in a run folder. Gives what `read` would, in a tenth of the memory."""
    hosts = {name: index for index, name in enumerate(job.hosts)}
    flows = {
        "source": [flow.source for flow in job.flows],
        "destination": [flow.destination for flow in job.flows],
        "source_port": [flow.source_port for flow in job.flows],
        "planned_bytes": job.flow_bytes,
    }
    if trees := {flow: tree.number for tree in job.trees for flow in tree.flows}:
        flows["tree"] = [trees.get(flow, 0) for flow in range(len(job.flows))]
    steps = {
        "host": [hosts[step.host] for step in job.steps],
        "activity": [step.activity for step in job.steps],
        "flow": [-1 if step.flow is None else step.flow for step in job.steps],
        "size_bytes": [step.size_bytes for step in job.steps],
        "duration_s": [job.scale.real_s(step.duration_s) or 0 for step in job.steps],
        "when": [step.when for step in job.steps],
    }
    data = {
        "calendar": [job.iterations, job.checkpoint_every, job.restore],
        "jobs": list(job.placement),
        "wire": astuple(job.wire),
        "hosts": job.hosts,
        "flows": flows,
        "activities": {name: [getattr(a, name) for a in job.activities] for name in _ACTIVITY_FIELDS},
        "steps": steps,
        "paths": _paths(job, topology),
        "inside_s": [dict(activity.inside_s) for activity in job.activities],
        "after": [step.after for step in job.steps],
        "after_previous": [step.after_previous for step in job.steps],
    }
    if arrivals:
        stored = io.BytesIO()
        np.save(stored, arrivals.rows)
        files.write_bytes(folder / files.ARRIVALS, stored.getvalue())
        count = len(job.flows) + len(arrivals.rows) * bool(job.arrivals)
        data |= {"arrivals": [arrivals.hosts, arrivals.jobs], "flow_count": count}
    files.write_json(folder / files.JOB, data)
    return _outline(data, arrivals)


def _columns(lists: files.Json) -> Columns:
    return {
        name: np.array(
            values, dtype=np.int64 if not values else object if isinstance(values[0], str) else None
        )
        for name, values in lists.items()
    }


def _outline(data: files.Json, arrivals: Arrivals | None) -> Outline:
    return Outline(
        Calendar(*data["calendar"]),
        np.array(data["hosts"], dtype=object),
        _columns(data["flows"]),
        _columns(data["activities"]),
        _columns(data["steps"]),
        paths=data["paths"],
        inside_s=data["inside_s"],
        after=data["after"],
        after_previous=data["after_previous"],
        jobs=data.get("jobs") or list(dict.fromkeys(data["activities"]["job"])) or [""],
        wire=Wire(*data["wire"]) if "wire" in data else WIRES["roce"],
        arrivals=arrivals,
        flow_count=data.get("flow_count", len(data["paths"])),
    )


def read(folder: Path) -> Outline:
    """The outline that `write` saved."""
    data = files.read_json(folder / files.JOB)
    with files.interpreting(folder / files.JOB):
        paths = [[(node, port) for node, port in path] for path in data["paths"]]
        names = data.get("arrivals")
        arrivals = names and Arrivals(names[0], names[1], _rows(folder / files.ARRIVALS))
        return _outline({**data, "paths": paths}, arrivals)


def _rows(path: Path) -> Array:
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"is damaged: {error}. Repeat the run.", path) from None

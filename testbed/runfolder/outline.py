"""The job as the run folder keeps it: what is needed to make sense of the step records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from testbed.job import Calendar, Job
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

    @property
    def jobs(self) -> list[str]:
        """The names of the jobs on the fabric, the main one first."""
        return list(dict.fromkeys(self.activities["job"])) or [""]

    def of_steps(self, field: str, steps: Array | slice = slice(None)) -> Array:
        """A field of each step's activity."""
        return self.activities[field][self.steps["activity"][steps]]


def write(folder: Path, job: Job, topology: Topology) -> Outline:
    """Save the job's outline in a run folder. Gives what `read` would, in a tenth of the memory."""
    routes, hosts = Routes(topology), {name: index for index, name in enumerate(job.hosts)}
    hops = {name: {number: (name, number) for number in ports} for name, ports in topology.ports.items()}
    paths = []
    for flow in job.flows:
        addresses = topology.host[flow.source].ip, topology.host[flow.destination].ip
        hashed = flow_hash(*addresses, job.wire.protocol, flow.source_port, job.wire.port)
        path = routes.path(flow.source, flow.destination, hashed, flow.source_port)
        paths.append(tuple([hops[port.node][port.number] for port in path]))
    flows = {
        "source": [flow.source for flow in job.flows],
        "destination": [flow.destination for flow in job.flows],
        "source_port": [flow.source_port for flow in job.flows],
        "planned_bytes": job.flow_bytes,
    }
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
        "hosts": job.hosts,
        "flows": flows,
        "activities": {name: [getattr(a, name) for a in job.activities] for name in _ACTIVITY_FIELDS},
        "steps": steps,
        "paths": paths,
        "inside_s": [dict(activity.inside_s) for activity in job.activities],
        "after": [step.after for step in job.steps],
        "after_previous": [step.after_previous for step in job.steps],
    }
    files.write_json(folder / files.JOB, data)
    return _outline(data)


def _columns(lists: files.Json) -> Columns:
    return {
        name: np.array(
            values, dtype=np.int64 if not values else object if isinstance(values[0], str) else None
        )
        for name, values in lists.items()
    }


def _outline(data: files.Json) -> Outline:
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
    )


def read(folder: Path) -> Outline:
    """The outline that `write` saved."""
    data = files.read_json(folder / files.JOB)
    with files.interpreting(folder / files.JOB):
        return _outline({**data, "paths": [[(node, port) for node, port in path] for path in data["paths"]]})

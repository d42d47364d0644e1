"""Matches written faults with a topology and a job, so that a wrong one is refused before the run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from testbed.base import units
from testbed.base.errors import InputError, quote, suggest
from testbed.job import Activity, Job
from testbed.runner.faults.spec import FaultOptions, Phase, Written, parse_fault, parse_span, words_of
from testbed.topology import names
from testbed.topology.graph import Link, Topology
from testbed.topology.routes import Routes

MAX_FLAPS = 1000
MAX_SLOWNESS = 1000
MIN_RATE_SHARE = 0.001
_DEFAULT_SPAN = "10%"  # of a flap's period, and of a failed server's replacement


@dataclass(frozen=True)
class Fault:
    """A fault ready to run. Times are emulated seconds since the job started."""

    text: str
    kind: str
    links: tuple[Link, ...] = ()  # for a single packet, the link of its sender
    hosts: tuple[str, ...] = ()
    flow: int | None = None
    value: float = 0.0  # a share, a factor, a packet's number, a flap's period or a restart's delay
    start_s: float | None = None  # None: when one of `steps` starts in `iteration`
    steps: frozenset[int] = frozenset()
    iteration: int = 0
    end_s: float | None = None
    duration_s: float | None = None
    detect_s: float | None = None  # None: routes are left alone


def resolve(options: FaultOptions, topology: Topology, job: Job, run_s: float) -> tuple[Fault, ...]:
    """The topology's faults and the user's, in a run predicted to take `run_s` real seconds."""
    faults = []
    for written in (*map(parse_fault, topology.faults), *options.fault):
        try:
            fault = _timed(_targeted(written, topology, job, run_s), written, job, run_s)
        except InputError as error:
            raise InputError(f"the fault {quote(written.text)}: {error}") from None
        if options.repair and fault.kind in ("down", "flap"):
            fault = replace(fault, detect_s=job.scale.emulated_s(options.detect_delay.of(run_s)))
        faults.append(fault)
    return tuple(faults)


def _targeted(written: Written, topology: Topology, job: Job, run_s: float) -> Fault:
    fault, kind, value = Fault(written.text, written.kind), written.kind, written.value
    if kind in ("drop", "mark"):
        flow = _flow(written.target, topology, job)
        chosen = job.flows[flow]
        link = Routes(topology).first_hop(chosen.source, chosen.destination, chosen.source_port).link
        return replace(fault, links=(link,), flow=flow, value=units.integer(1, 2**31)(value))
    if kind == "slow":
        factor = units.parse_positive(value.lower().removesuffix("x"))
        if not 1 <= factor <= MAX_SLOWNESS:
            raise InputError(f"give how many times as long compute takes, from 1 to {MAX_SLOWNESS:,}.")
        return replace(fault, hosts=_server(written.target, topology, job), value=factor)
    if kind == "fail":
        delay_s = parse_span(value or _DEFAULT_SPAN).of(run_s)
        return replace(
            fault, hosts=_server(written.target, topology, job), value=job.scale.emulated_s(delay_s)
        )
    fault = replace(fault, links=_links(written.target, topology))
    if kind == "flap":
        period_s = parse_span(value or _DEFAULT_SPAN).of(run_s)
        if not period_s:
            raise InputError("its period is zero. Give one such as 200ms.")
        if period_s * MAX_FLAPS < run_s:
            least = units.format_duration(run_s / MAX_FLAPS)
            raise InputError(
                f"the link would flap over {MAX_FLAPS:,} times. Use a period of {least} or more."
            )
        return replace(fault, value=job.scale.emulated_s(period_s))
    if kind == "rate":
        is_rate = any(character.isalpha() for character in value.lower().replace("e-", ""))
        share = units.parse_rate(value) / fault.links[0].rate_bps if is_rate else units.parse_share(value)
        if not MIN_RATE_SHARE <= share <= 1:
            raise InputError("the reduced rate must be from 0.1% to 100% of the link's. For none, use down.")
        return replace(fault, value=share)
    return replace(fault, value=units.parse_share(value)) if kind == "loss" else fault


def _links(target: str, topology: Topology) -> tuple[Link, ...]:
    """A link, or all the links of a node."""
    is_node = target.lower() in {name.lower() for name in topology.ports}
    if not is_node and len(names.split_ends(target, bool)) > 1:
        return names.links(topology, target)
    return tuple(port.link for port in topology.ports[names.node(topology, target)].values())


def server_named(target: str, topology: Topology) -> str:
    """The server that `target` names, or that holds the host that it names."""
    if server := next(
        (host.server for host in topology.hosts if host.server.lower() == target.lower()), None
    ):
        return server
    if (name := names.node(topology, target)) in topology.switch:
        raise InputError(f"{name} is a switch, and this kind needs a server. Use down:{name}.")
    return topology.host[name].server


def _server(target: str, topology: Topology, job: Job) -> tuple[str, ...]:
    """The job's hosts in that server."""
    server = server_named(target, topology)
    hosts = tuple(
        host.name for host in topology.gpu_hosts if host.server == server and host.name in job.hosts
    )
    if not hosts:
        raise InputError(f"{server} holds no rank of the job.{suggest('', job.hosts)}")
    return hosts


def _flow(target: str, topology: Topology, job: Job) -> int:
    """`h1-h2` is the first flow from h1 to h2, and `h1-h2/3` the third."""
    pair, _, number = target.partition("/")
    known = {name.lower() for name in topology.host}
    ends = names.split_ends(pair.replace("->", "-").replace(">", "-"), lambda end: end.lower() in known)
    hint = suggest("", dict.fromkeys(f"{flow.source}-{flow.destination}" for flow in job.flows))
    if len(ends) != 2:
        raise InputError(f"{quote(target)} is not a flow from one host to another.{hint}")
    source, destination = (names.node(topology, end) for end in ends)
    flows = [
        i for i, flow in enumerate(job.flows) if (flow.source, flow.destination) == (source, destination)
    ]
    if not flows:
        raise InputError(f"the job has no flow from {source} to {destination}.{hint}")
    return flows[units.integer(1, len(flows))(number or "1") - 1]


def _timed(fault: Fault, written: Written, job: Job, run_s: float) -> Fault:
    end_s = job.scale.emulated_s(written.end.of(run_s)) if written.end else None
    duration_s = job.scale.emulated_s(written.duration.of(run_s)) if written.duration else None
    fault = replace(fault, end_s=end_s, duration_s=duration_s)
    if isinstance(written.start, Phase):
        return replace(fault, steps=_first_steps(written.start, job), iteration=written.start.iteration - 1)
    start_s = job.scale.emulated_s(written.start.of(run_s))
    if end_s is not None and end_s <= start_s:
        raise InputError("it ends before it starts. Write START..END, or START+DURATION.")
    return replace(fault, start_s=start_s)


def _stems(words: Iterable[str]) -> set[str]:
    return {word.removesuffix("s") for word in words}


def _describing(activity: Activity) -> set[str]:
    stems = _stems(words_of(f"{activity.name} {activity.category} {activity.phase} {activity.kind}"))
    # With ZeRO, what people call the gradient all-reduce starts as a reduce-scatter.
    return stems | {"allreduce"} if {"gradient", "reducescatter"} <= stems else stems


def _first_steps(phase: Phase, job: Job) -> frozenset[int]:
    """Each host's first step in the phase. Of a collective, it is the first message."""
    if phase.iteration > job.iterations:
        raise InputError(f"the run has no iteration {phase.iteration}. Add --iterations {phase.iteration}.")
    present, wanted = job.calendar.occasions(phase.iteration - 1), _stems(phase.words)
    matching = {i for i, activity in enumerate(job.activities) if wanted <= _describing(activity)}
    steps = [
        (i, step) for i, step in enumerate(job.steps) if step.activity in matching and step.when in present
    ]
    if not steps:
        activities = (job.activities[step.activity] for step in job.steps if step.when in present)
        known = dict.fromkeys(word for a in activities for word in (a.phase, a.category, a.kind) if word)
        what = quote(" ".join(phase.words))
        raise InputError(f"iteration {phase.iteration} has no phase {what}.{suggest('', known)}")
    computing = [(i, step) for i, step in steps if job.activities[step.activity].category == "compute"]
    sending = [(i, step) for i, step in steps if step.flow is not None]
    chosen = computing or sending or steps
    return frozenset({step.host: index for index, step in reversed(chosen)}.values())

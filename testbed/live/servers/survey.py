"""What is found out about real servers before a run: whether they can do it, and at which scale."""

from __future__ import annotations

import shutil
import socket
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from testbed import scaling
from testbed.base.errors import InputError, RunError, quote
from testbed.base.inputs import Record
from testbed.base.notes import warning
from testbed.base.units import format_duration, format_rate, format_size
from testbed.base.usercode import Scripting
from testbed.driver.setup import RunOptions, Setup
from testbed.engine.transport.options import TransportOptions
from testbed.job import WIRES, Flow
from testbed.live.servers import lab, protocol
from testbed.live.servers.remote import paths
from testbed.p4.programs import Programs
from testbed.p4runtime.client.thresholds import Queues
from testbed.plan.planning import Plan
from testbed.runner.faults.spec import Written
from testbed.scaling import TRUE_SIZE, Scale
from testbed.topology import servers as servers_file
from testbed.topology.routes import Routes
from testbed.topology.servers import Server

FULL_SHARE = 0.9  # a path that gives this much of a rate counts as giving it
_SPARE_SHARE = 1.1  # and one that gives this much has ports that are faster than the run's links

_FLOOD_S, _FLOOD_BYTES, _FLOOD_EXCESS = 0.6, 10**9, 1.25
_USABLE_SHARE = 0.85  # of a path that is slower than its links: a CPU may be what limits it, and that varies
_MOST_FRAMES_PER_S = 30_000  # of one RoCE or UET agent, whose ring holds 70 ms of them
_FAULTS_OF_HOSTS = ("slow", "fail")


class Path(NamedTuple):
    """From one server to the next, while all the others send too."""

    source: str
    destination: str
    designed_bps: float  # the topology's slowest link on the way
    measured_bps: float  # with headers, as a link's rate is


@dataclass(frozen=True)
class Survey:
    """A `failure` is left for the run to raise, since that has a folder to keep it in."""

    servers: Mapping[str, Server]
    scale: Scale
    paths: tuple[Path, ...] = ()
    failure: str | None = None

    def share(self, path: Path) -> float:
        """How much a path gives of what the run asks of it."""
        return path.measured_bps / self.scale.emulated_rate(path.designed_bps)

    def shortfall(self) -> tuple[float, str] | None:
        """The least of those shares, with a sentence, if it is not the whole."""
        path = min(self.paths, key=self.share, default=None)
        if not path or self.share(path) >= FULL_SHARE:
            return None
        asked = format_rate(self.scale.emulated_rate(path.designed_bps))
        return self.share(path), (
            f"{path.source} could send only {format_rate(path.measured_bps)} to {path.destination}, "
            f"and the plan asks for {asked}."
        )

    def excess(self) -> str | None:
        """A sentence, if the lab has room that the run's links lack."""
        path = max(self.paths, key=self.share, default=None)
        if not path or self.share(path) <= _SPARE_SHARE:
            return None
        asked = format_rate(self.scale.emulated_rate(path.designed_bps))
        slowest = min(self.paths, key=self.share)
        other = f" {slowest.source} to {slowest.destination} gave only {format_rate(slowest.measured_bps)}."
        return (
            f"The path from {path.source} to {path.destination} carries {format_rate(path.measured_bps)} "
            f"or more, and this run's links {asked}. So flows that share a link finish too soon."
        ) + other * (self.share(slowest) < self.share(path) / 2)

    def announcement(self, setup: Setup) -> Iterator[str]:
        """What the run is about to do to the lab."""
        if self.failure:
            return
        fastest_bps = max(setup.links[setup.topology.uplink(host).link].rate_bps for host in self.servers)
        addresses = ", ".join(server.ip for server in self.servers.values())
        yield (
            f"It sends {format_size(setup.job.planned_bytes)} in about "
            f"{format_duration(self.scale.emulated_s(setup.plan.run_s))}, at up to "
            f"{format_rate(fastest_bps)} a server, only between {addresses}."
        )
        if shortfall := self.shortfall():
            yield str(warning(shortfall[1]))


def notice(run: RunOptions) -> str:
    """What the survey itself is about to do to the lab."""
    writing = "Replacing the programs and entries of the switches that have an address.\n"
    return (
        f"{writing * run.write_switches}Measuring the paths: each server sends TCP to the next for "
        f"{_FLOOD_S:g} s, and {format_size(_FLOOD_BYTES)} at the most."
    )


def check(run: RunOptions, transport: TransportOptions, faults: Iterable[Written]) -> None:
    """Refuse what only an emulated fabric can do, and a launcher that is not there."""
    refusals = {
        f"--switch {run.switch}": (run.switch != "auto", "the switches are the lab's own"),
        "--pcap": (run.pcap, "run tcpdump on a server"),
        "--pfc": (transport.pfc, "pausing is a setting of the lab's switches and cards"),
        **{
            f"the fault {quote(fault.text)}": (True, "only slow and fail leave the lab's links alone")
            for fault in faults
            if fault.kind not in _FAULTS_OF_HOSTS
        },
    }
    for what, (is_given, why) in refusals.items():
        if is_given:
            raise InputError(f"{what} is not for --servers: {why}. Leave one out.")
    if not shutil.which(run.launcher[0]):
        raise InputError(f"the launcher {quote(run.launcher[0])} is not a program on this machine.")


def take(run: RunOptions, plan: Plan, programs: Programs) -> Survey:
    """Visit the servers, or raise an InputError that says why they cannot run this."""
    assert run.servers
    servers = servers_file.read(run.servers, plan.topology)
    try:
        measured, failure = _measure(run, servers, plan, programs), None
    except RunError as error:
        measured, failure = (), str(error)
    share = min((path.measured_bps / path.designed_bps for path in measured), default=1.0)
    share = 1.0 if share >= FULL_SHARE else _USABLE_SHARE * share
    if plan.wire.protocol == socket.IPPROTO_UDP:
        fastest_bps = max(plan.topology.uplink(host).link.rate_bps for host in servers)
        share = min(share, _MOST_FRAMES_PER_S * 8 * plan.wire.frame_bytes / fastest_bps)
    hops_per_s = share * (plan.load.peak_hops_per_s or 1)
    load = replace(plan.load, rates_are_emulated=True)  # so that a short job is not slowed for being short
    scale = scaling.for_wall_clock(load, run.budget, hops_per_s, run.scale, run.slowdown)
    return Survey(servers, scale, measured, failure)


def check_fabric(run: RunOptions, plan: Plan, programs: Programs) -> None:
    """Refuse a topology that lacks what the run needs."""
    topology = plan.topology
    if doubled := [host for host in topology.host if len(topology.ports[host]) > 1]:
        raise InputError(f"{doubled[0]} has several links, and a server sends through one interface.")
    asked = "--write-switches" if run.write_switches else "--telemetry" if programs.options.telemetry else ""
    if asked and not any(switch.p4runtime for switch in topology.switches):
        name = topology.switches[0].name
        raise InputError(
            f"{asked} needs a switch's address in the topology: `{name}: {{p4runtime: HOST:PORT}}`."
        )


def _measure(
    run: RunOptions, servers: Mapping[str, Server], plan: Plan, programs: Programs
) -> tuple[Path, ...]:
    """A ring in the topology's order has one flow into each leaf and one out, so they share no link."""
    topology, wire, hosts, routes = plan.topology, plan.wire, list(servers), Routes(plan.topology)
    ring = {a: b for a, b in zip(hosts, hosts[1:] + hosts[:1], strict=True) if a != b}
    designed_bps = {
        a: min(port.link.rate_bps for port in routes.path(a, b, paths.PORT)) for a, b in ring.items()
    }
    queues = Queues(TRUE_SIZE.links(topology, wire.frame_bytes), frame_bytes=wire.frame_bytes)
    pinned = scaling.for_wall_clock(plan.load, run.budget, 1, 1, run.slowdown) if run.slowdown else TRUE_SIZE

    def limits(host: str) -> protocol.Flood:
        return protocol.Flood(
            _FLOOD_EXCESS * pinned.emulated_rate(designed_bps[host]), _FLOOD_S, _FLOOD_BYTES
        )

    with (
        Scripting(Record(), run.seed, run.hook_limit).applied(),
        lab.enter(run, servers, topology, wire, programs, queues, None) as entered,
    ):
        entered.plane.poll(0.0)
        if not ring:
            return ()
        entered.connect([Flow(*pair, paths.PORT) for pair in ring.items()])
        received = entered.team.ask(limits)
    if silent := [(a, b) for a, b in ring.items() if not received[b].rate_bps]:
        raise RunError(
            f"{silent[0][0]} can connect to {silent[0][1]}, but full packets do not get through. "
            "Check the switches' MTU, or give a smaller --mtu."
        )
    on_the_wire = 1 + WIRES["tcp"].header_bytes / wire.payload_bytes
    return tuple(Path(a, b, designed_bps[a], received[b].rate_bps * on_the_wire) for a, b in ring.items())

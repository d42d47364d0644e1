"""Everything that a run needs, checked and resolved, before anything starts."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from testbed.base.errors import InputError, quote
from testbed.base.inputs import Record
from testbed.base.options import option
from testbed.base.units import auto_or, choice, integer, parse_bool, parse_duration, parse_positive
from testbed.base.usercode import Scripting
from testbed.driver import sampling
from testbed.engine.net import pools
from testbed.engine.net.pools import Pool
from testbed.engine.transport.options import TransportOptions
from testbed.engine.transport.tuning import WALL_SHORTEST_TIMEOUT_S, Tuning, tune
from testbed.job import Job
from testbed.p4.programs import Programs
from testbed.p4runtime.client.thresholds import Queues
from testbed.plan.planning import Plan
from testbed.runner.faults.resolve import Fault
from testbed.scaling import QUEUE_FAULTS, VIRTUAL_PACKETS, EmulatedLink, Scale
from testbed.topology import names
from testbed.topology.graph import Link, Topology

Progress = Callable[[float], None]  # takes the share of the job that is done
_MOST_COSTED_FAULTS = 8
_MOST_USEFUL_THREADS = 6  # hosts do a sixth of the work or more


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0))


def auto_threads(runs: int = 1) -> int:
    """The threads for each of so many virtual runs that share the machine."""
    return min(max(cores() // max(runs, 1), 1), _MOST_USEFUL_THREADS)


def _some_time(text: str) -> float:
    if (time_s := parse_duration(text)) < 1:
        raise InputError(f"{quote(text)} is too short. Give at least 1s.")
    return time_s


def _command(text: str) -> tuple[str, ...]:
    try:
        return tuple(map(os.path.expanduser, shlex.split(text)))
    except ValueError as error:
        raise InputError(f"{quote(text)} is not a command: {str(error).lower()}.") from None


@dataclass(frozen=True)
class RunOptions:
    """Where and how an experiment runs."""

    topo: str | None = option(None, str, "a bundled topology or a file (default: leafspine)", path=True)
    switch: str = option("auto", choice("auto", "bmv2", "embedded"), "auto takes BMv2 where it is installed")
    clock: str = option("wall", choice("wall", "virtual"), "wall runs Mininet; virtual needs no privileges")
    scale: float | None = option(None, auto_or(parse_positive), "divide bytes by S, or auto", metavar="S")
    slowdown: float | None = option(None, auto_or(parse_positive), "divide rates by R, or auto", metavar="R")
    budget: float = option(40.0, parse_duration, "the wall time that auto aims for", metavar="TIME")
    twin: bool | None = option(
        None, parse_bool, "also run at true size in virtual time (default: if a shrunk run asks about queues)"
    )
    threads: int | None = option(
        None, auto_or(integer(1, 256)), "threads in virtual time, or auto", metavar="N"
    )
    iterations: int = option(1, integer(1, 100_000), "training iterations to run")
    seed: int = option(1, integer(0, 2**32 - 1), "seeds source ports, expert routing, P4's random and faults")
    pcap: tuple[str, ...] = option((), str, "capture a link, or all", metavar="LINK", repeat=True)
    sample: tuple[sampling.Asked, ...] = option(
        (),
        sampling.parse,
        "sample a link or a switch finely",
        metavar="WHERE[:PERIOD][@START..END]",
        repeat=True,
    )
    hook_limit: float = option(10.0, _some_time, "how long one call of your Python may take", metavar="TIME")
    watch: bool = option(False, parse_bool, "show live link load and queues")
    servers: str | None = option(None, str, "real machines in place of Mininet's", metavar="FILE", path=True)
    launcher: tuple[str, ...] = option(("ssh",), _command, "what starts an agent: ssh", metavar="COMMAND")
    write_switches: bool = option(False, parse_bool, "with --servers, replace switches' programs and entries")

    @property
    def on_servers(self) -> bool:
        """In virtual time, --servers gives only the hosts' addresses."""
        return bool(self.servers) and self.clock == "wall"


@dataclass(frozen=True)
class Setup:
    """One run. It can be pickled, to cross into the fabric's namespaces."""

    options: RunOptions
    transport: TransportOptions
    switch: str  # "bmv2", "embedded", or with --servers "outside"
    topology: Topology
    programs: Programs
    plan: Plan
    job: Job
    faults: tuple[Fault, ...]
    folder: Path
    inputs: Record

    @property
    def scripting(self) -> Scripting:
        """How the run's own Python is loaded and called."""
        return Scripting(self.inputs, self.options.seed, self.options.hook_limit)

    @cached_property
    def links(self) -> dict[Link, EmulatedLink]:
        """The links as the run builds them."""
        return self.job.scale.links(self.topology, self.job.wire.frame_bytes)

    @cached_property
    def pools(self) -> dict[str, Pool]:
        """The switches that have a shared buffer."""
        lag_s = WALL_SHORTEST_TIMEOUT_S * (self.options.clock == "wall")
        return pools.make(self.topology, self.links, self.job.wire.frame_bytes, self.transport.pfc, lag_s)

    @property
    def threads(self) -> int:
        """Of a run in virtual time. The hosts have one, and each other needs a switch."""
        most = 1 if self.options.pcap else 1 + len(self.topology.switches)
        return min(self.options.threads or auto_threads(), most)

    def tuning(self, wires: Mapping[Link, EmulatedLink]) -> Tuning:
        """The transport's parameters, on these links."""
        return tune(self.transport, self.topology, wires, self.job, self.options.clock == "wall", self.pools)

    def queues(self, wires: Mapping[Link, EmulatedLink]) -> Queues:
        """What the programs' thresholds follow from."""
        queues = Queues(wires, self.job.scale, self.job.wire.frame_bytes, self.pools)
        if self.transport.transport != "uet":
            return queues
        marks_last_hop = "credits" not in self.transport.algorithm
        return replace(queues, uet_rtt_s=self.tuning(wires).rtt, marks_last_hop=marks_last_hop)

    def costed_faults(self, scale: Scale) -> tuple[Fault, ...]:
        """The faults whose cost a virtual run measures, by one more run each. Shrunk queues have none."""
        packets = len(self.faults) * scale.emulated_bytes(self.plan.load.work)
        too_long = len(self.faults) > _MOST_COSTED_FAULTS or packets > VIRTUAL_PACKETS
        unreal = scale.shrunk and any(fault.kind in QUEUE_FAULTS for fault in self.faults)
        return () if too_long or unreal else self.faults

    @property
    def captures(self) -> dict[Link, Path]:
        """The links that --pcap names, and the file of each."""
        files: dict[Link, Path] = {}
        for text in self.options.pcap:
            for link in self.topology.links if text.lower() == "all" else names.links(self.topology, text):
                path = self.folder / "pcap" / f"{link.name}.pcap"
                parallel = path in files.values()
                files.setdefault(link, path.with_suffix(f".{link.a_port}.pcap") if parallel else path)
        return files

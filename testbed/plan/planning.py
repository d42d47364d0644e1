"""A plan: the jobs on a fabric, their traffic, and their predicted times, all in real units."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from testbed import topology as topologies
from testbed.base.errors import InputError
from testbed.base.notes import Note, warning
from testbed.job import CHUNK_HEADER_BYTES, WIRES, Calendar, Wire
from testbed.plan.iteration import matching, storage
from testbed.plan.iteration.framing import frame
from testbed.plan.iteration.graph import Graph, Node, Unit
from testbed.plan.iteration.patterns import PatternMaker
from testbed.plan.iteration.stages import Pattern
from testbed.plan.network import Members, Network, Pairs, Spreading
from testbed.plan.open_loop import CATEGORY, OpenLoop
from testbed.plan.options import PlanOptions, StorageOptions
from testbed.plan.place import placement, tenants
from testbed.plan.place.tenants import Tenant
from testbed.plan.predict import prediction
from testbed.plan.predict.prediction import Prediction, Problem
from testbed.scaling import Load
from testbed.topology.graph import Topology
from testbed.workload.operations import Workload
from testbed.workload.options import WorkloadOptions

_PACKED = PlanOptions()
_NO_STORAGE = StorageOptions()


@dataclass(frozen=True)
class Plan:
    """It does not depend on the switch, the clock or the scale. Single figures are the first job's."""

    problem: Problem
    bytes_sent: tuple[Mapping[str, int], ...]  # for each job and axis, in one iteration
    hashed: bool  # whether flows keep to the paths that the bundled hash picks

    @property
    def topology(self) -> Topology:
        """The fabric to run on, with any storage nodes that were attached."""
        return self.problem.network.topology

    @property
    def tenants(self) -> tuple[Tenant, ...]:
        """The jobs."""
        return self.problem.tenants

    @property
    def workload(self) -> Workload:
        """The first job's workload."""
        return self.tenants[0].workload

    @property
    def wire(self) -> Wire:
        """The transport's packets."""
        return self.problem.network.wire

    @property
    def iterations(self) -> int:
        """How many iterations each job runs."""
        return self.problem.calendar.iterations

    @property
    def spreading(self) -> Spreading:
        """How its traffic takes the paths that there are."""
        return "hashed" if self.hashed else "even"

    @cached_property
    def open_loops(self) -> dict[int, OpenLoop]:
        """The jobs that are flows, by their places. The others' predictions leave them out."""
        return {
            job: OpenLoop(tenant, tenant.workload.offer, self.problem.network)
            for job, tenant in enumerate(self.tenants)
            if tenant.workload.offer
        }

    def _predict(self, spreading: Spreading) -> tuple[Prediction, ...]:
        predictions = list(prediction.predict(self.problem, spreading))
        for job, flows in self.open_loops.items():
            predictions[job] = Prediction(flows.least_s, {CATEGORY: flows.least_s}, flows.least_s, {}, {})
        return tuple(predictions)

    @cached_property
    def ideals(self) -> tuple[Prediction, ...]:
        """Each job's prediction for the best routing, as a lower bound."""
        return self._predict("best")

    @cached_property
    def predictions(self) -> tuple[Prediction, ...]:
        """Each job's prediction for the paths that its flows take."""
        return self._predict(self.spreading) if _has_choices(self.topology) else self.ideals

    @property
    def predicted(self) -> Prediction:
        """The prediction for the paths that the flows take."""
        return self.predictions[0]

    @property
    def ideal(self) -> Prediction:
        """The prediction for ideal spreading."""
        return self.ideals[0]

    @property
    def run_s(self) -> float:
        """The predicted length of the whole run."""
        return max(predicted.run_s for predicted in self.predictions)

    @property
    def notes(self) -> tuple[Note, ...]:
        """Assumptions and warnings, for the user."""
        notes = [
            replace(note, text=f"{note.text} (job {t.name})") if t.name else note
            for t in self.tenants
            for note in t.workload.notes
        ]
        calendar = self.problem.calendar
        if calendar.checkpoint_every > calendar.iterations:
            notes.append(
                warning(
                    f"no checkpoint is written: the interval of {calendar.checkpoint_every} iterations "
                    f"is longer than the run of {calendar.iterations}."
                )
            )
        if (
            any(job.options.algorithm == "in-network" for job in self.tenants)
            and not self.problem.network.trees
        ):
            notes.append(
                warning(
                    "--algorithm in-network has no effect here. It needs data parallelism across servers."
                )
            )
        if self.open_loops and len(self.open_loops) < len(self.tenants):
            notes.append(Note("The predictions are of each job without the open-loop flows beside it."))
        elif self.open_loops and calendar.iterations > 1:
            notes.append(warning("--iterations has no effect here: flows run once."))
        if not self.load.packets:
            notes.append(warning("no traffic crosses the fabric, as no rank talks to one in another server."))
        return (*self.topology.notes, *notes)

    @cached_property
    def load(self) -> Load:
        """What the whole run puts on the fabric."""
        problem, network = self.problem, self.problem.network
        around = frame(Graph(problem.training.units, ()), problem.storage, problem.options)
        nodes = problem.training.nodes + around.nodes
        totals = _pair_totals((node, float(problem.calendar.count(node.when))) for node in nodes)
        packets = {pairs: float(sizes.sum()) / self.wire.payload_bytes for pairs, sizes in totals.items()}
        added = {
            pairs: float(totals[pairs] @ pairs.packets_a_byte)
            for pairs in totals
            if isinstance(pairs, Members)
        }
        values = sum(count * pairs.trees[0].values for pairs, count in added.items())
        packets.update(added.items())
        for flows in self.open_loops.values():
            totals[flows.pairs] = flows.pair_bytes
            packets[flows.pairs] = float(np.ceil(flows.offer.size_bytes / self.wire.payload_bytes).sum())
        senders = {host for pairs, sizes in totals.items() for host in np.unique(pairs.source[sizes > 0])}
        names = [network.names[host] for host in senders] or [self.topology.gpu_hosts[0].name]
        rate_bps = sum(port.link.rate_bps for host in names for port in self.topology.ports[host].values())
        count = sum(packets.values())
        hops = sum(n * network.reach(pairs).switches for pairs, n in packets.items())
        frame_bytes = min(
            [self.wire.frame_bytes, *(4 * tree.values + CHUNK_HEADER_BYTES for tree in network.trees)]
        )
        peak = rate_bps / 8 / frame_bytes * (hops / count if count else 1.0)
        return Load(count, hops, peak, self.run_s, self.topology.rates_are_emulated, values)

    def with_rings(self) -> Plan:
        """The same jobs without in-network aggregation."""
        jobs = [
            replace(job, options=replace(job.options, algorithm="auto"))
            if job.options.algorithm == "in-network"
            else job
            for job in self.tenants
        ]
        return assemble(
            jobs,
            self.topology,
            self.problem.options,
            self.wire,
            self.problem.network.seed,
            self.iterations,
            self.hashed,
        )

    def traffic_matrix(self, job: int | None = None) -> dict[str, dict[str, int]]:
        """The bytes that one iteration's training sends across the fabric, in one job or in all."""
        graph, names = self.problem.training, self.problem.network.names
        nodes = ((node, 1) for node in graph.nodes if job in (None, prediction.job_of(graph, node)))
        totals = _pair_totals(nodes)
        totals |= {each.pairs: each.pair_bytes for at, each in self.open_loops.items() if job in (None, at)}
        matrix: dict[str, dict[str, int]] = {}
        if totals:
            pairs, sizes = self.problem.network.union(list(totals.items()))
            columns = (column[sizes > 0].tolist() for column in (pairs.source, pairs.destination, sizes))
            for source, destination, size_bytes in zip(*columns, strict=True):
                matrix.setdefault(names[source], {})[names[destination]] = size_bytes
        return matrix

    def link_loads(self) -> dict[tuple[str, int], float]:
        """The share of an iteration that training keeps each (node, port) busy, or else that flows do."""
        network = self.problem.network
        busy_s = np.zeros(len(network.ports))
        if trainings := [each for job, each in enumerate(self.predictions) if job not in self.open_loops]:
            totals = _pair_totals((node, 1) for node in self.problem.training.nodes)
            spreading, whole_s = self.spreading, trainings[0].iteration_s
        else:
            totals = {flows.pairs: flows.pair_bytes for flows in self.open_loops.values()}
            spreading, whole_s = "even", self.run_s
        for pairs, sizes in totals.items():
            busy_s += network.loads_s(pairs, sizes, spreading)[: len(busy_s)]
        loads = busy_s / (whole_s or 1.0)
        return {(p.node, p.number): load for p, load in zip(network.ports, loads.tolist(), strict=True)}


def make(
    workload: WorkloadOptions,
    topology: Topology | None,
    options: PlanOptions = _PACKED,
    storage: StorageOptions = _NO_STORAGE,
    *,
    wire: Wire = WIRES["roce"],
    seed: int = 1,
    iterations: int = 1,
    hashed: bool = True,
) -> Plan:
    """Plans a workload, and any other jobs in `options`, on a fabric or else on a non-blocking one."""
    jobs, topology = tenants.admit(workload, options, topology, seed)
    return assemble(jobs, topology, storage, wire, seed, iterations, hashed)


def estimate(workload: Workload, topology: Topology | None, options: PlanOptions = _PACKED) -> Prediction:
    """A ready workload's prediction for ideal spreading, alone on the fabric."""
    topology = topology or tenants.usual_fabric(workload)
    tenant = Tenant("", workload, options, placement.place(workload, topology, options.placement))
    return assemble([tenant], topology).ideal


def assemble(
    jobs: Sequence[Tenant],
    topology: Topology,
    options: StorageOptions = _NO_STORAGE,
    wire: Wire = WIRES["roce"],
    seed: int = 1,
    iterations: int = 1,
    hashed: bool = True,
) -> Plan:
    """The plan of jobs that are already placed."""
    network = Network(topologies.with_storage(topology) if options.enabled else topology, wire, seed)
    units: list[Unit] = []
    nodes: list[Node] = []
    bytes_sent, transfers = [], {}
    for job, tenant in enumerate(jobs):
        maker = PatternMaker(tenant, network)
        matched, offset = matching.match(maker, len(units)), len(nodes)
        units += [Unit(job, ranks) for ranks in matched.units or [()]]
        for node in matched.nodes:
            after = {unit: tuple(offset + earlier for earlier in edges) for unit, edges in node.after.items()}
            nodes.append(node.following(after) if offset else node)
        bytes_sent.append(matched.bytes_sent)
        if job == 0 and options.enabled:
            if tenant.workload.offer:
                raise InputError(
                    "flows have nothing to store. Train as the main job, with the flows as a --job."
                )
            transfers = storage.transfers(maker, matched.units, options)
    every = (options.checkpoint_every or 1) if options.mode != "none" else 0
    calendar = Calendar(iterations, every, options.restore)
    problem = Problem(network, tuple(jobs), Graph(tuple(units), tuple(nodes)), transfers, options, calendar)
    return Plan(problem, tuple(bytes_sent), hashed and _has_choices(topology))


def _has_choices(topology: Topology) -> bool:
    return len(topology.links) >= len(topology.hosts) + len(topology.switches)  # a tree has one fewer


def _pair_totals(counted: Iterable[tuple[Node, float]]) -> dict[Pairs, Any]:
    """The bytes between hosts, when each node runs so many times: whole numbers if the counts are."""
    patterns: dict[Pattern, float] = defaultdict(int)
    for node, count in counted:
        if node.exchange:
            patterns[node.exchange.pattern] += count
    totals: dict[Pairs, Any] = defaultdict(int)
    for pattern, count in patterns.items():
        for stage in pattern.stages:
            totals[stage.pairs] = totals[stage.pairs] + stage.sizes_bytes * count
    return totals

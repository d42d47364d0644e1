"""Ranks the parallel layouts that fit a model on a fabric, by their predicted iteration time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from testbed.base import terminal, units
from testbed.base.errors import InputError
from testbed.plan import planning
from testbed.plan.options import PlanOptions
from testbed.plan.place import tenants
from testbed.topology.graph import Topology
from testbed.workload import derive, fitting, loading, memory
from testbed.workload.blocks import Blocks
from testbed.workload.layout import divisors
from testbed.workload.operations import Cluster
from testbed.workload.options import CHEAP_MODULES, WorkloadOptions
from testbed.workload.stage import Stage
from testbed.workload.training import MAX_DEFAULT_SEQ_LEN, Request, Training, settle

MOST_PREDICTED = 40
CHUNKS = (1, 2, 4)


@dataclass(frozen=True)
class Candidate:
    """A layout that fits."""

    settings: dict[str, int | str]  # give these, with the other flags of the search, to plan or run it
    iteration_s: float  # with traffic spread ideally
    tokens_per_s: float
    memory_bytes: int  # of the fullest rank

    @property
    def flags(self) -> str:
        """The settings as a command line."""
        return " ".join(f"--{key.replace('_', '-')} {value}" for key, value in self.settings.items())

    def to_json(self) -> dict[str, object]:
        """For `plan --search --json`."""
        figures = {
            key: getattr(self, key) for key in ("flags", "iteration_s", "tokens_per_s", "memory_bytes")
        }
        return {**self.settings, **figures}


def search(
    options: WorkloadOptions, topology: Topology | None, plan_options: PlanOptions, seed: int
) -> list[Candidate]:
    """The best first. What `options` give stays fixed, and all candidates train on the same batch."""
    cluster = tenants.cluster_of(topology.gpu_hosts) if topology else None
    if "layout" not in loading.load(options, cluster, seed, fold=True).description:
        raise InputError(f"--search arranges a model, and {options.model} is not one. Leave out --search.")
    request = loading.request_for(options)
    usual = fitting.choose(request, cluster)
    cluster = cluster or Cluster(usual.layout.ranks, usual.layout.ranks, usual.gpu.gpus_per_server)
    request = replace(request, options=replace(request.options, global_batch=usual.global_batch))
    fitted = sorted(_fitting(request, cluster), key=_least_time_s)
    if not fitted:
        raise InputError(
            f"no layout fits {usual.model.name} in the memory of {cluster.gpus:,} {usual.gpu.name} GPUs. "
            "Use a larger topology or GPU, a shorter --seq-len, or fix fewer of the sizes."
        )
    found = []
    for training in fitted[:MOST_PREDICTED]:
        workload = replace(derive.workload(request, training, cluster, seed, fold=True), gpu=training.gpu)
        iteration_s = planning.estimate(workload, topology, plan_options).iteration_s
        tokens_per_s = training.global_batch * training.seq_len / iteration_s
        found.append(
            Candidate(_settings(training), iteration_s, tokens_per_s, memory.estimate(training).total_bytes)
        )
    return sorted(found, key=lambda candidate: candidate.iteration_s)


def table(candidates: Sequence[Candidate]) -> str:
    """One line for each."""
    rows = [("", "iteration", "tokens/s", "memory", "flags")]
    for place, found in enumerate(candidates, 1):
        time, size = units.format_duration(found.iteration_s), units.format_size(found.memory_bytes)
        rows.append((str(place), time, f"{found.tokens_per_s:,.0f}", size, found.flags))
    return terminal.columns(rows, right=(1, 2, 3))


def _fitting(request: Request, cluster: Cluster) -> Iterator[Training]:
    """Each layout, with no more ZeRO or recomputation than it needs."""
    given, cheap = request.options, [CHEAP_MODULES] if request.model.experts else []
    for options in _layouts(request, cluster):
        assert options.tp and options.pp and options.dp
        layout = fitting.arrange(
            replace(request, options=options), options.tp, options.pp, options.dp, options.ep
        )
        recomputes = [given.recompute] if given.recompute else ["none", *cheap, "full"]
        # ZeRO-3 gathers the weights for every micro-batch, so nobody runs it in a pipeline.
        zeros = [1, 3] if layout.pp == 1 and layout.replicas > 1 else [1]
        for zero in zeros if given.zero is None else [given.zero]:
            try:
                ways = [replace(options, zero=zero, recompute=recompute) for recompute in recomputes]
                trainings = [settle(replace(request, options=way), layout) for way in ways]
            except InputError:
                break
            training = next(filter(memory.fits, trainings), None)
            if training and training.micro_batches * len(training.parts) <= derive.MAX_PASSES:
                yield training
            if training is trainings[0]:
                break


def _layouts(request: Request, cluster: Cluster) -> Iterator[WorkloadOptions]:
    given, experts = request.options, request.model.experts
    # Context parallelism pays only for long sequences.
    cps = [given.cp] if given.cp else divisors(max(1, (given.seq_len or 0) // MAX_DEFAULT_SEQ_LEN))
    eps = [given.ep] if given.ep else divisors(experts.count if experts else 1)
    chunkings = [given.chunks] if given.chunks else CHUNKS[given.schedule == "interleaved" :]
    for cp in cps:
        sizes = fitting.splits(replace(request, options=replace(given, cp=cp)), cluster)
        for (tp, pp, dp), ep, chunks in itertools.product(sizes, eps, chunkings):
            if dp >= (given.dp or 0):
                yield replace(given, tp=tp, pp=pp, dp=given.dp or dp, cp=cp, ep=ep, chunks=chunks)


def _least_time_s(training: Training) -> float:
    """Compute and the pipeline bubble alone, to choose which layouts are worth predicting."""
    layout = training.layout
    blocks = Blocks(training, seed=0)
    slowest_s = max(Stage(training, blocks, stage).compute_s() for stage in {layout.pp // 2, layout.pp - 1})
    return slowest_s * (training.micro_batches + (layout.pp - 1) / layout.chunks)


def _settings(training: Training) -> dict[str, int | str]:
    layout = training.layout
    usual = {"cp": 1, "ep": 1, "chunks": 1, "recompute": "none"}
    settings: dict[str, int | str] = {
        key: getattr(layout, key) for key in ("tp", "pp", "dp", "cp", "ep", "chunks")
    }
    settings |= {key: getattr(training, key) for key in ("zero", "recompute", "global_batch")}
    return {key: value for key, value in settings.items() if usual.get(key) != value}

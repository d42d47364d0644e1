"""A training job's `Workload`: its programs and groups, and what the user should know about it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator

from testbed.base import units
from testbed.base.errors import InputError
from testbed.base.notes import Note, warning
from testbed.workload import memory, zero
from testbed.workload.blocks import Blocks
from testbed.workload.layout import Groups
from testbed.workload.operations import Cluster, Workload
from testbed.workload.stage import Stage
from testbed.workload.training import Request, Training

FOLD_ABOVE_OPERATIONS = 60_000
MAX_PASSES = 250_000  # micro-batches × stages × chunks
TOKEN_BYTES = 4


def workload(
    request: Request, training: Training, cluster: Cluster | None, seed: int, fold: bool
) -> Workload:
    """Each stage's ranks share one program."""
    layout = training.layout
    passes = training.micro_batches * layout.pp * layout.chunks
    if passes > MAX_PASSES:
        raise InputError(
            f"{training.micro_batches:,} micro-batches through {len(training.parts)} parts of the model "
            f"are {passes:,} passes, and the limit is {MAX_PASSES:,}. Lower --global-batch."
        )
    blocks = Blocks(training, seed)
    stages = [Stage(training, blocks, stage) for stage in range(layout.pp)]
    too_long = sum(stage.steps() for stage in stages) > FOLD_ABOVE_OPERATIONS
    program_of = layout.stage_of()

    def per_rank(of_stage: Callable[[Training, int], int]) -> tuple[int, ...]:
        values = [of_stage(training, stage) for stage in range(layout.pp)]
        return tuple(values[stage] for stage in program_of)

    return Workload(
        name=training.model.name,
        programs=tuple(stage.program(fold or too_long) for stage in stages),
        program_of=program_of,
        groups=_groups(training),
        notes=(*request.notes, *_notes(request, training, cluster, too_long)),
        description=_description(training),
        summary=_summary(training),
        checkpoint_bytes=memory.checkpoint_shards(training),
        restore_bytes=per_rank(memory.state_bytes),
        sample_bytes=_sample_bytes(training, program_of),
        samples=training.micro_batch * training.micro_batches / layout.cp,
    )


def _groups(training: Training) -> dict[str, Groups]:
    layout = training.layout
    groups = {axis: layout.along(axis) for axis in ("tp", "pp", "dp")}
    if layout.cp > 1:
        groups |= {"cp": layout.along("cp"), "dp-cp": layout.along("dp", "cp")}
    if training.model.experts:
        groups["ep"] = layout.along_experts("ep")
        groups |= {f"expert-{axis}": layout.along_experts(axis) for axis in ("tp", "dp")}
    if training.copies_table:
        groups["embedding"] = tuple((ranks[0], ranks[-1]) for ranks in groups["pp"])
    return groups | zero.groups(training)


def _sample_bytes(training: Training, program_of: tuple[int, ...]) -> tuple[int, ...]:
    """One rank of each tensor parallel group reads: tokens on the first stage, labels on the last."""
    readers = {group[0] for group in training.layout.along("tp")}
    ends = (0, training.layout.pp - 1)
    size_bytes = training.tokens * training.micro_batches * TOKEN_BYTES
    return tuple(
        size_bytes if rank in readers and stage in ends else 0 for rank, stage in enumerate(program_of)
    )


def _notes(request: Request, training: Training, cluster: Cluster | None, folded: bool) -> Iterator[Note]:
    model, layout, options = training.model, training.layout, request.options
    if not memory.fits(training):
        yield warning(
            f"the job would not fit in GPU memory: a rank needs about "
            f"{units.format_size(memory.estimate(training).total_bytes)}, and one {training.gpu.name} has "
            f"{units.format_size(memory.USABLE_SHARE * training.gpu.memory_bytes)} to give. "
            "Raise --tp, --pp or --zero, or use --recompute."
        )
    if not options.recompute and not options.recompute_layers and training.recompute != "none":
        yield Note(f"To save memory, the job uses --recompute {training.recompute}.")
    if model.mtp_layers:
        yield Note(
            f"Multi-token prediction adds {model.mtp_layers} to the {model.layers} layers, and "
            f"{model.mtp_parameters:,} parameters. --mtp-layers 0 leaves it out."
        )
    if layout.tp > model.kv_heads:
        yield Note(f"Each of the {model.kv_heads} key-value heads is on {layout.tp // model.kv_heads} ranks.")
    if len(set(map(len, training.parts))) > 1:
        counts = [len(training.layers_of(stage)) for stage in range(layout.pp)]
        runs = [(count, len(list(same))) for count, same in itertools.groupby(counts)]
        shown = (
            [str(count) for count in counts] if layout.pp <= 8 else [f"{n} × {count}" for count, n in runs]
        )
        yield Note(
            f"The {sum(counts)} layers split unevenly: the {layout.pp} stages hold {', '.join(shown)}."
        )
    if model.vocabulary % layout.tp:
        padded = training.vocabulary_rows * layout.tp
        yield Note(f"The vocabulary of {model.vocabulary} is padded to {padded}, for tp={layout.tp}.")
    if options.sequence_parallel is None and layout.tp > 1 and not training.sequence_parallel:
        yield Note(f"Sequence parallelism is off: tp={layout.tp} does not divide a rank's tokens.")
    if model.experts and not options.expert_tp and layout.expert_tp != layout.tp:
        yield Note(f"To make room for ep={layout.ep}, experts use expert-tp={layout.expert_tp}, not tp.")
    if model.positions and training.seq_len > model.context:
        yield warning(f"{model.name} has positions for {model.context} tokens, not {training.seq_len}.")
    for flag, asked, used, need in (
        ("--expert-tp", options.expert_tp, model.experts, "a model with experts"),
        ("--expert-skew", options.expert_skew, model.experts, "a model with experts"),
        ("--dispatch", options.dispatch and not options.deepspeed, layout.ep > 1, "--ep"),
        ("--ep-overlap", options.ep_overlap, training.ep_overlap, "--ep, and micro-batches in 1f1b"),
        ("--tp-overlap", options.tp_overlap, training.tp_overlap, "sequence parallelism"),
        (
            "--scatter-gather",
            options.scatter_gather,
            training.scatter_gather,
            "--tp and --no-sequence-parallel",
        ),
    ):
        if asked and not used:
            yield warning(f"{flag} has no effect here. It needs {need}.")
    if cluster and layout.ranks < cluster.gpus:
        yield Note(f"The job uses {layout.ranks:,} of the {cluster.gpus:,} GPUs that it is given.")
    if folded:
        yield Note("The job is long, so each pass's layers are summed into one step. The bytes are the same.")


def _summary(training: Training) -> str:
    layout, parameters = training.layout, training.model.weights.total
    size = f"{parameters / 1e9:,.1f} B" if parameters >= 1e9 else f"{parameters / 1e6:.3g} M"
    return (
        f"{size} parameters on {layout.ranks:,} {training.gpu.name}: {layout}, ZeRO-{training.zero}, "
        f"{training.dtype}, sequence {training.seq_len}, batch {training.global_batch} "
        f"in micro-batches of {training.micro_batch}"
    )


def _description(training: Training) -> dict[str, object]:
    model, layout, peak = training.model, training.layout, memory.estimate(training)
    choices = (
        *("zero", "seq_len", "micro_batch", "micro_batches", "global_batch", "sequence_parallel"),
        *("tp_overlap", "scatter_gather", "recompute", "flash_attention"),
        *("dtype", "grad_dtype", "bucket_bytes", "overlap", "recompute_layers", "dispatch", "ep_overlap"),
    )
    return {
        "model": {
            "name": model.name,
            "parameters": model.weights.total,
            "active_parameters": model.active_parameters,
            **{key: getattr(model, key) for key in ("layers", "hidden_size", "heads", "vocabulary")},
            **{key: getattr(model, key) for key in ("mtp_layers", "mtp_parameters")},
        },
        "layout": {
            **{key: getattr(layout, key) for key in ("tp", "pp", "dp", "cp", "ep", "expert_tp", "chunks")},
            "rank_order": "-".join(layout.order),
            "schedule": "gpipe" if training.gpipe else "interleaved" if layout.chunks > 1 else "1f1b",
            "stage_layers": [len(training.layers_of(stage)) for stage in range(layout.pp)],
            **{key: getattr(training, key) for key in choices},
        },
        "memory": {
            **dataclasses.asdict(peak),
            "total_bytes": peak.total_bytes,
            "gpu_bytes": training.gpu.memory_bytes,
            "fits": memory.fits(training),
        },
    }

"""AICB's lists of operations and its measured logs: one row for each call, in the order made."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from testbed.base import reading, units
from testbed.base.errors import InputError
from testbed.base.notes import Note
from testbed.workload.gpus import GPUS, Gpu
from testbed.workload.layout import Groups, Layout
from testbed.workload.operations import (
    Cluster,
    Collective,
    CollectiveKind,
    Compute,
    Operation,
    Receive,
    Send,
    Workload,
)
from testbed.workload.options import MAX_RANKS, MAX_SIZE_BYTES, WorkloadOptions
from testbed.workload.traces import replay

_COLUMNS = ("comm_type", "comm_group", "msg_size")
# "[rank0 ~ rank127]", or "[ pp_stage1: [rank16, rank17, ..., rank31] ]"
_SECTION = re.compile(r'"?\[\s*(?:pp_stage\d+:\s*\[\s*)?rank\s*\d', re.IGNORECASE)
_KINDS: dict[str, CollectiveKind] = {
    "all_reduce": "all_reduce",
    "barrier": "all_reduce",
    "all_gather": "all_gather",
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_to_all": "all_to_all",
    "broadcast": "broadcast",
    "reduce": "reduce",
}
_GROUPS = {
    "tp_group": "tp",
    "pp_group": "pp",
    "dp_group": "dp",
    "ep_group": "ep",
    "ep_dp_group": "expert-dp",
    "ep_tp_group": "expert-tp",
    "embedding_group": "embedding",
    "all": "all",
    "all_nodes": "all",
}
_NEIGHBOURS = {"send_next": 1, "recv_next": 1, "send_prev": -1, "recv_prev": -1}
_OTHER_END = {"send_next": "recv_prev", "send_prev": "recv_next"}
_OTHER_END |= {receive: send for send, receive in _OTHER_END.items()}
_MAX_ROWS = 1_000_000


@dataclass(frozen=True)
class _Row:
    kind: str
    group: str
    group_size: int | None
    size_bytes: int
    stage: str
    additional: str
    elapsed: float | None  # nanoseconds in a list, and milliseconds in a measured log
    flops: int
    destination: int  # of a reduce
    count: int


@dataclass
class _Section:
    """The rows that a range of ranks share, cut at each `epoch_end`."""

    ranks: range | None
    epochs: list[list[_Row]] = field(default_factory=lambda: [[]])


def recognises(head: str) -> bool:
    """Whether a file that begins so is such a list."""
    return bool(_SECTION.match(head.lstrip())) or head.lstrip('" \r\n').lower().startswith("comm_type")


def read(path: Path, options: WorkloadOptions, cluster: Cluster | None) -> Workload:
    """The first iteration after the set-up. Each call waits for the one before, as when AICB runs it."""
    sections = _sections(path)
    iterations = [_iterations(path, section) for section in sections]
    rows = [row for section in sections for epoch in section.epochs for row in epoch]
    written, notes = _layout(path, sections, rows, options)
    sized = bool(sections[0].ranks) or any(row.group_size for row in rows)
    layout, fitted = replay.fit(path, written, options, cluster, sized)
    notes += fitted
    if len(iterations[0]) > 1:
        notes.append(Note(f"Only the first of the trace's {len(iterations[0])} iterations is replayed."))
    if len(sections[0].epochs) > 2 and sections[0].epochs[0]:
        notes.append(Note("The set-up before the first iteration is not replayed."))
    unsupported = replay.Unsupported()
    is_log = any(row.elapsed is not None for row in rows if row.kind != "computation")
    time_s = partial(_compute_s, 1e-3 if is_log else 1e-9, GPUS[options.gpu])
    groups = replay.groups_of(layout)
    programs = []
    for stage in range(layout.pp):
        first = stage * written.stage_ranks
        index = next(i for i, section in enumerate(sections) if not section.ranks or first in section.ranks)
        own = iterations[index][0] if len(sections) > 1 else _with_both_ends(iterations[index][0], layout)
        programs.append(tuple(_program(own, stage, layout, groups, time_s, unsupported)))
    program_of = layout.stage_of()
    used = dict.fromkeys(op.group for op in programs[0] if isinstance(op, Collective))
    if all(len(groups[name][0]) == 1 for name in used):
        notes += map(replay.idle_note, used)
    return replay.assemble(path.stem, "AICB", programs, program_of, groups, cluster, notes, unsupported)


def _sections(path: Path) -> list[_Section]:
    sections: list[_Section] = []
    columns: list[str] = []
    total = 0
    content = reading.read_text(path)
    # A spreadsheet may have saved it with semicolons or tabs, and a first line that says so.
    delimiter = found[1] if (found := re.search(r'(?i)comm_type"? *([;\t])', content)) else ","
    for number, text in enumerate(content.split("\n"), 1):
        line = reading.Node(text, f"{path}:{number}")
        if text.strip() == f"sep={delimiter}":
            continue
        if _SECTION.match(text.strip()):
            sections.append(_Section(_ranks(line, sections[-1].ranks if sections else range(0))))
        elif text.strip(",; \t"):
            try:
                cells = [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter))]
            except csv.Error as error:
                line.fail(f"is not a row of a CSV file: {error}.")
            if not columns or cells[0].lower() == columns[0]:
                columns = [cell.lower() for cell in cells]
                if not set(_COLUMNS) <= set(columns):
                    line.fail(f"is not the first line of an AICB workload, which has {', '.join(_COLUMNS)}.")
                sections = sections or [_Section(None)]
                continue
            if len(cells) != len(columns):
                line.fail(f"has {len(cells)} of the {len(columns)} columns. The file seems cut short.")
            row = _row(dict(zip(columns, cells, strict=True)), line.place)
            total += row.count
            if total > _MAX_ROWS:
                line.fail(f"the file has more than the limit of {_MAX_ROWS:,} operations.")
            if row.kind == "epoch_end":
                sections[-1].epochs.append([])
            else:
                sections[-1].epochs[-1].append(row)
    if not sections:
        raise InputError("is empty.", path)
    return sections


def _ranks(line: reading.Node, before: range | None) -> range:
    named = [int(digits) for digits in re.findall(r"rank\s*(\d{1,6})", line.text(), re.IGNORECASE)]
    ranks = range(named[0], named[-1] + 1)
    if (
        before is None
        or ranks.start != before.stop
        or not ranks
        or ("~" not in line.text() and named != list(ranks))
    ):
        line.fail("each section's ranks must be consecutive, and go on from those of the one before.")
    return ranks


def _row(cells: dict[str, str], place: str) -> _Row:
    given = {
        key: reading.Node(text, place, key=key)
        for key, text in cells.items()
        if text.lower() not in ("", "none")
    }
    fields = reading.Fields(reading.Node(None, place), given)
    kind, group = (cells[key].lower().rpartition(".")[2] for key in ("comm_type", "comm_group"))
    computes = kind == "computation"  # its size is the shapes of two matrices
    sized = not computes and kind != "barrier"
    if sized and kind in (*_KINDS, "isend", "irecv") and "msg_size" not in given:
        fields.node.fail(f"this {kind} has no msg_size. Give its bytes.")
    return _Row(
        kind=kind,
        group=group,
        group_size=fields.get("comm_group_size", units.integer(1, MAX_RANKS), None),
        size_bytes=fields.get("msg_size", units.integer(0, MAX_SIZE_BYTES), 0) if sized else 0,
        stage=cells.get("stage") or kind,
        additional=cells.get("additional", "").lower(),
        elapsed=fields.get("_elapsed_time", units.parse_number, None),
        flops=_product_flops(cells["msg_size"]) if computes else 0,
        destination=fields.get("dst", units.integer(0, MAX_RANKS), 0) if kind == "reduce" else 0,
        count=fields.get("count", units.integer(1, _MAX_ROWS), 1),
    )


def _product_flops(shapes: str) -> int:
    """Of the product that AICB computes for a row such as `((2048 1 4096) (4096 512))`."""
    found = [re.findall(r"\d{1,9}", shape)[:8] for shape in re.findall(r"\(([^()]*\d[^()]*)\)", shapes)]
    return 2 * math.prod(map(int, found[0])) * int(found[1][-1]) if len(found) == 2 else 0


def _compute_s(unit_s: float, gpu: Gpu, row: _Row) -> float:
    return row.flops / (gpu.flops * gpu.matmul_efficiency) if row.elapsed is None else row.elapsed * unit_s


def _iterations(path: Path, section: _Section) -> list[list[_Row]]:
    """All before the first `epoch_end` is set-up. A file that has no more is an iteration, unless it says."""
    *whole, unfinished = section.epochs
    only_set_up = len(whole) == 1 and all(row.stage.startswith(("init", "warmup")) for row in whole[0])
    iterations = [rows for rows in (whole[1:] if whole[1:] or only_set_up else whole) if rows]
    if unfinished or not iterations:
        raise InputError("does not end with the epoch_end of an iteration. The file seems cut short.", path)
    return iterations


def _layout(
    path: Path, sections: Sequence[_Section], rows: Sequence[_Row], options: WorkloadOptions
) -> tuple[Layout, list[Note]]:
    """The sizes of the groups, from the rows that give them."""
    sizes: dict[str, int] = {}
    for row in rows:
        axis = _GROUPS.get(row.group)
        # A message's row gives its group's size as 1.
        if (
            axis not in ("tp", "pp", "dp", "ep", "all")
            or not row.group_size
            or row.kind in ("isend", "irecv")
        ):
            continue
        if sizes.setdefault(axis, row.group_size) != row.group_size:
            raise InputError(f"its {row.group} has both {sizes[axis]} and {row.group_size} ranks.", path)
    tp = sizes.get("tp", 1)
    product = tp * sizes.get("pp", 1) * sizes.get("dp", 1)
    ranks = sections[-1].ranks.stop if sections[-1].ranks else sizes.get("all", product)
    stages = sizes.get("pp", 1) if len(sections) == 1 else 1  # of the first section
    dp = sizes.get("dp", max(1, len(sections[0].ranks or range(ranks)) // (tp * stages)))
    if ranks % (tp * dp) or any(section.ranks and len(section.ranks) % (tp * dp) for section in sections):
        raise InputError(f"its {ranks} ranks do not form whole stages of tp={tp} times dp={dp}.", path)
    ep, notes = sizes.get("ep", options.ep or 1), []
    if "ep" not in sizes and not options.ep and any(row.group.startswith("ep_") for row in rows):
        ep = options.dp or dp
        notes.append(
            Note(f"The trace does not give the size of its expert groups, so ep={ep}. Change that with --ep.")
        )
    return Layout(tp=tp, dp=dp, pp=ranks // (tp * dp), ep=ep), notes


def _with_both_ends(rows: Sequence[_Row], layout: Layout) -> list[_Row]:
    """The rows of one stage, for all. An end stage's lack the calls that its neighbour makes: add them."""
    present = {row.additional for row in rows}
    both = []
    for row in rows:
        other = _OTHER_END.get(row.additional)
        if layout.pp > 1 and other and other not in present:
            pair = [row, replace(row, kind=f"i{other[:4]}", additional=other)]
            both += pair if row.kind == "isend" else pair[::-1]
        else:
            both.append(row)
    return both


def _program(
    rows: Sequence[_Row],
    stage: int,
    layout: Layout,
    groups: Mapping[str, Groups],
    time_s: Callable[[_Row], float],
    unsupported: replay.Unsupported,
) -> Iterator[Operation]:
    """One stage's operations."""
    ready: tuple[int, ...] = ()
    before_gradient: tuple[int, ...] | None = None
    length = 0
    for row in [each for each in rows for _ in range(each.count)]:
        phase = next((word for word in ("forward", "backward") if row.stage.startswith(word)), "optimizer")
        name, group = row.stage, _GROUPS.get(row.group)
        peer = stage + _NEIGHBOURS.get(row.additional, 0)
        if row.kind == "computation":
            yield Compute(name=name, phase=phase, after=ready, duration_s=time_s(row))
        elif group == "embedding" and 0 < stage < layout.pp - 1:
            continue
        elif row.kind in _KINDS and group:
            seats = (ranks.index(row.destination) for ranks in groups[group] if row.destination in ranks)
            axis, kind = replay.AXIS_OF_GROUP.get(group, "dp"), _KINDS[row.kind]
            yield Collective(
                name=name,
                phase=phase,
                after=ready,
                kind=kind,
                group=group,
                axis=axis,
                root=next(seats, 0),
                size_bytes=row.size_bytes,
            )
        elif row.kind not in ("isend", "irecv") or peer == stage or layout.pp == 1:
            unsupported.add(f"{row.kind} on {row.group}", row.size_bytes)
            continue
        elif not 0 <= peer < layout.pp:
            continue
        elif row.kind == "irecv":
            yield Receive(
                name=name, phase=phase, after=ready, group="pp", peer=peer, size_bytes=row.size_bytes
            )
        else:
            # Megatron-LM posts a send forward together with the receive of a gradient just before it.
            after = before_gradient if before_gradient is not None and peer > stage else ready
            yield Send(
                name=name,
                phase=phase,
                after=after,
                group="pp",
                peer=peer,
                axis="pp",
                size_bytes=row.size_bytes,
            )
        before_gradient = ready if row.additional == "recv_next" else None
        ready = ready if row.kind == "isend" else (length,)
        length += 1

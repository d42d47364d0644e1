"""The `.txt` workloads of AICB, SimAI and ASTRA-sim 1: a header, a row count, and twelve fields a row."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from testbed.base import reading, units
from testbed.base.errors import InputError, quote, suggest
from testbed.base.notes import Note, warning
from testbed.base.reading import Node
from testbed.workload.gpus import GPUS
from testbed.workload.layout import Layout
from testbed.workload.operations import Cluster, Workload
from testbed.workload.options import MAX_RANKS, MAX_SIZE_BYTES, WorkloadOptions
from testbed.workload.traces import replay
from testbed.workload.traces.aicb_passes import Order, Part, Row, Script, Stage

_FIELDS = 12
_HEADER = re.compile(r"\s*(MICRO|DATA|MODEL|HYBRID_\w+|DISTRIBUTED_INFERENCE)(\s|$)", re.IGNORECASE)
_MOST_PASSES = 100_000


@dataclass(frozen=True)
class _Policy:
    order: Order
    model_group: str | None  # of forward and input-gradient collectives
    data_group: str | None  # of weight-gradient collectives


_RECOMPUTING, _CUSTOMIZED = "HYBRID_TRANSFORMER_FWD_IN_BCKWD", "HYBRID_CUSTOMIZED"
_POLICIES = {
    "MICRO": _Policy("collectives", None, "dp"),
    "DATA": _Policy("data", None, "dp"),
    "MODEL": _Policy("overlapped", "all", None),
    "DISTRIBUTED_INFERENCE": _Policy("forward", "all", None),
    "HYBRID_TRANSFORMER": _Policy("blocking", "tp", "dp"),
    _RECOMPUTING: _Policy("blocking", "tp", "dp"),
    "HYBRID_DLRM": _Policy("dlrm", "all", "dp"),
    "HYBRID_DLRM_ENHANCED": _Policy("dlrm", "all", "dp"),
    # These divide the network into its first dimension and the rest. Here "tp" is the first: a server.
    "HYBRID_DATA_MODEL": _Policy("overlapped", "tp", "dp"),
    "HYBRID_MODEL_DATA": _Policy("overlapped", "dp", "tp"),
    _CUSTOMIZED: _Policy("overlapped", "tp", "dp"),
}
_BY_SERVER = ("HYBRID_DATA_MODEL", "HYBRID_MODEL_DATA", _CUSTOMIZED)


class _Header:
    """The policy, then keys, each with the numbers that follow it. Unknown keys are ignored, as in SimAI."""

    def __init__(self, line: Node) -> None:
        self.line, words = line, line.text().replace(":", " ").split()
        self.policy = _policy(Node(words[0] if words else "", line.place))
        self._values: dict[str, list[Node]] = {"": []}
        key = ""
        for word in words[1:]:
            if word[0].isalpha():
                key = word.lower()
                self._values[key] = []
            else:
                self._values[key].append(Node(word, line.place, key=key))

    def number(self, *keys: str, least: int = 1, most: int = MAX_RANKS) -> int | None:
        """The value of the first of these spellings that is there."""
        for key in keys:
            if key and self._values.get(key) == []:
                self.line.fail(f"{key} has no number after it.")
            if self._values.get(key):
                return self._values[key][0].parse(units.integer(least, most))
        return None

    def rows(self, key: str, rows: int) -> list[int]:
        """A count, then that many rows' numbers."""
        count = self.number(key, least=0, most=rows) or 0
        listed = self._values.get(key, [])[1 : count + 1]
        if len(listed) < count:
            self.line.fail(f"{key} counts {count} rows, and lists {len(listed)}.")
        return [word.parse(units.integer(0, rows - 1)) for word in listed]


def recognises(head: str) -> bool:
    """Whether a file that begins so is such a workload."""
    return bool(_HEADER.match(head))


def read(path: Path, options: WorkloadOptions, cluster: Cluster | None) -> Workload:
    """One iteration. The rows describe one pipeline stage, and every stage runs them."""
    lines = [
        Node(line, f"{path}:{number}")
        for number, line in enumerate(reading.read_text(path).split("\n"), 1)
        if line.strip()
    ]
    if len(lines) < 2:
        raise InputError("ends before its row count. The file seems cut short.", path)
    header = _Header(lines[0])
    count = replace(lines[1], key="the row count").parse(units.integer())
    if count > len(lines) - 2:
        lines[1].fail(
            f"the row count is {count}, and {len(lines) - 2} rows follow. The file seems cut short."
        )
    script = _script(header, lines[2 : count + 2])
    layout, notes = _layout(path, header, options, cluster)
    if lines[count + 2 :]:
        notes.append(warning(f"the row count is {count}, so the rest is not read.", lines[count + 2].place))
    if layout.pp > 1 and not script.message_bytes:
        notes.append(warning("the header has no pp_comm, so the messages between its stages are empty."))
    if layout.pp > 1 and script.chunks > 1:
        notes.append(Note(f"As in SimAI, vpp is {script.chunks} chunks a stage. For plain 1F1B, make it 1."))
    groups = replay.groups_of(layout)
    stages = [Stage(script, groups) for _ in range(layout.pp)]
    programs = [stage.program(number) for number, stage in enumerate(stages)]
    notes += map(replay.idle_note, stages[0].idle_groups)
    unsupported = stages[0].unsupported
    if layout.pp == 1 and script.message_bytes:
        unsupported.add("pipeline message", script.message_bytes, 2 * script.micro_batches * script.chunks)
    return replay.assemble(
        path.stem, "AICB", programs, layout.stage_of(), groups, cluster, notes, unsupported
    )


def _policy(word: Node) -> str:
    if word.text().upper() not in _POLICIES:
        word.fail(f"{quote(word.text())} is not a policy of SimAI.{suggest(word.text(), _POLICIES)}")
    return word.text().upper()


def _script(header: _Header, lines: Sequence[Node]) -> Script:
    policy = _POLICIES[header.policy]
    if policy.order == "blocking" and not header.number("model_parallel_npu_group", least=0):
        policy = replace(policy, model_group="all", data_group=None)
    rows = [_row(line, None if header.policy == _CUSTOMIZED else policy) for line in lines]
    script = Script(header.line.place, rows, policy.order)
    if policy.order == "dlrm":
        bottom = header.number("dlrm_last_bottom_layer", "", least=0, most=len(rows) - 1)
        return replace(script, last_bottom_row=bottom or 0)
    if header.policy == _RECOMPUTING:
        script = replace(script, recomputed=_recomputed(header, len(rows)))
    if policy.order != "blocking" or (header.number("pp") or 1) == 1:
        return script
    micro_batches, chunks = (header.number(key, least=0, most=_MOST_PASSES) or 1 for key in ("ga", "vpp"))
    if micro_batches * chunks > _MOST_PASSES:
        header.line.fail(f"ga times vpp is over the limit of {_MOST_PASSES:,}.")
    message_bytes = header.number("pp_comm", least=0, most=MAX_SIZE_BYTES) or 0
    return replace(script, micro_batches=micro_batches, chunks=chunks, message_bytes=message_bytes)


def _recomputed(header: _Header, rows: int) -> Mapping[int, range]:
    """Before the backward pass of a row that initiates it, the rows since a checkpoint run forward again."""
    checkpoints, recomputed = header.rows("checkpoints", rows), {}
    for row in header.rows("checkpoint_initiates", rows):
        earlier = [checkpoint for checkpoint in checkpoints if checkpoint <= row]
        if not earlier:
            header.line.fail(f"checkpoint_initiates lists row {row}, and no checkpoint comes before that.")
        recomputed[row] = range(max(earlier), row)
    return recomputed


def _row(line: Node, policy: _Policy | None) -> Row:
    """Without a `policy`, the row ends with its own."""
    fields, expected = line.text().split(), _FIELDS + (policy is None)
    if len(fields) != expected:
        cut = " The file seems cut short." if len(fields) < expected else ""
        line.fail(f"a row has {expected} fields, and this one has {len(fields)}.{cut}")
    if policy is None:
        own = _policy(Node(fields[-1], line.place))
        policy = _Policy("data", None, "all") if own in ("DATA", "MICRO") else _POLICIES[own]

    def time_s(at: int) -> float:
        return Node(fields[at], line.place, key="time").parse(units.parse_number) * 1e-9

    def part(at: int, group: str | None) -> Part:
        size_bytes = Node(fields[at + 2], line.place, key="size").parse(units.integer(0, MAX_SIZE_BYTES))
        return Part(time_s(at), fields[at + 1].upper(), size_bytes, group)

    parts = part(2, policy.model_group), part(5, policy.model_group), part(8, policy.data_group)
    return Row(fields[0], *parts, update_s=time_s(11))


def _layout(
    path: Path, header: _Header, options: WorkloadOptions, cluster: Cluster | None
) -> tuple[Layout, list[Note]]:
    if header.policy in _BY_SERVER:
        tp = cluster.gpus_per_server if cluster else GPUS[options.gpu].gpus_per_server
        layout, notes = replay.fit(path, Layout(tp=tp, ep=options.ep or 1), options, cluster, sized=False)
        return layout, [*notes, Note(f"The network's first dimension is taken to be a server of {tp} GPUs.")]
    if _POLICIES[header.policy].order != "blocking":
        return replay.fit(path, Layout(ep=options.ep or 1), options, cluster, sized=False)
    tp, pp = header.number("model_parallel_npu_group", least=0) or 1, header.number("pp") or 1
    gpus, ep = header.number("all_gpus"), header.number("ep", "expert_parallel_npu_group") or options.ep or 1
    if gpus and gpus % (tp * pp):
        raise InputError(f"all_gpus is {gpus}, which tp={tp} times pp={pp} does not divide.", f"{path}:1")
    written = Layout(tp=tp, dp=gpus // (tp * pp) if gpus else 1, ep=ep)
    # The stages are all alike too. Some go before the last replica does, so that each kind of traffic stays.
    fewest = tp * (options.dp or max(ep, min(2, written.dp)))
    stages = max(1, min(pp, cluster.gpus // fewest)) if cluster else pp
    layout, notes = replay.fit(path, replace(written, pp=stages), options, cluster, bool(gpus))
    if stages < pp:
        notes.append(warning(f"the fabric has room for only {stages} of the trace's {pp} pipeline stages."))
    return layout, notes

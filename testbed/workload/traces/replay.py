"""What the trace readers share: the list of what is left out, and how a trace's ranks meet a fabric."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from testbed.base.errors import InputError, quote
from testbed.base.notes import Note, warning
from testbed.workload.layout import Groups, Layout
from testbed.workload.micro import DEFAULT_HOSTS
from testbed.workload.operations import Axis, Cluster, Operation, Workload
from testbed.workload.options import MAX_RANKS, WorkloadOptions

MAX_OPERATIONS = 5_000_000
# Any other group's bytes count as dp.
AXIS_OF_GROUP: dict[str, Axis] = {"tp": "tp", "pp": "pp", "ep": "ep", "expert-tp": "tp", "embedding": "pp"}
_MOST_LISTED = 20


class Unsupported:
    """Operations that are not replayed, by kind, with their bytes."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    def add(self, what: str, size_bytes: int, count: int = 1) -> None:
        """Note `count` operations of that size."""
        self._counts[what] += count
        self._bytes[what] += size_bytes * count

    def notes(self) -> list[Note]:
        """One warning for each kind, the largest first."""
        notes = [
            warning(
                f"unsupported, so not replayed: {quote(what)}, {self._counts[what]:,} in the trace, "
                f"{size_bytes:,} bytes in all."
            )
            for what, size_bytes in self._bytes.most_common(_MOST_LISTED)
        ]
        rest = len(self._bytes) - len(notes)
        return notes + [warning(f"{rest} more kinds are unsupported; plan --json lists them.")] * bool(rest)

    def to_json(self) -> list[dict[str, object]]:
        """For `plan --json`."""
        return [
            {"operation": what, "count": self._counts[what], "bytes": n} for what, n in self._bytes.items()
        ]


def assemble(
    name: str,
    kind: str,
    programs: Sequence[tuple[Operation, ...]],
    program_of: Sequence[int],
    groups: Mapping[str, Groups],
    cluster: Cluster | None,
    notes: Iterable[Note],
    unsupported: Unsupported,
    one_rank_per_host: bool | None = None,
) -> Workload:
    """A trace as a workload. Unless told, ranks get a host each where there are enough hosts."""
    ranks = len(program_of)
    if cluster and ranks > cluster.gpus:
        raise InputError(
            f"{name} has {ranks:,} ranks, and the fabric has {cluster.gpus:,} GPUs. Use a larger topology."
        )
    if one_rank_per_host is None:
        one_rank_per_host = ranks <= (cluster.hosts if cluster else DEFAULT_HOSTS)
    spread = one_rank_per_host and (not cluster or ranks <= cluster.hosts)
    return Workload(
        name=name,
        programs=tuple(programs),
        program_of=tuple(program_of),
        groups=groups,
        one_rank_per_host=spread,
        notes=(*notes, *unsupported.notes()),
        description={"trace": {"format": kind, "unsupported": unsupported.to_json()}},
        summary=f"{kind} trace of {ranks:,} ranks{', one on each host' if spread else ''}",
    )


def fit(
    path: Path, written: Layout, options: WorkloadOptions, cluster: Cluster | None, sized: bool
) -> tuple[Layout, list[Note]]:
    """The layout to replay. Data parallel ranks are all alike, so their number can follow the fabric.

    Without `sized`, the file does not say how many there are.
    """
    layout = replace(written, expert_tp=written.tp, order=options.rank_order)
    width = layout.tp * layout.pp
    if options.dp:
        dp = options.dp
    elif cluster and (not sized or layout.ranks > cluster.gpus):
        room = cluster.hosts if width == 1 and not sized else cluster.gpus // width
        dp = max(1, room // layout.ep) * layout.ep
    else:
        dp = layout.dp if sized else -(-DEFAULT_HOSTS // layout.ep) * layout.ep
    if dp % layout.ep:
        raise InputError(f"its ep={layout.ep} does not divide dp={dp}. Give a multiple with --dp.", path)
    if dp * width > MAX_RANKS:
        raise InputError(f"would have {dp * width:,} ranks, and the limit is {MAX_RANKS:,}.", path)
    notes = []
    if not sized and not options.dp:
        notes.append(
            Note(f"The trace does not say how many ranks ran it, so dp={dp}. Change that with --dp.")
        )
    elif sized and dp != layout.dp:
        notes.append(warning(f"the trace was made for dp={layout.dp}, and is replayed with dp={dp}."))
    return replace(layout, dp=dp), notes


def idle_note(group: str) -> Note:
    """For a trace that uses groups of one rank."""
    return Note(f"Its {group} groups have one rank each, so their collectives send nothing.")


def groups_of(layout: Layout) -> dict[str, Groups]:
    """Every group that an AICB workload can name."""
    return {
        **{axis: layout.along(axis) for axis in ("tp", "pp", "dp")},
        "ep": layout.along_experts("ep"),
        "expert-dp": layout.along_experts("dp"),
        "expert-tp": layout.along_experts("tp", "ep"),
        "embedding": tuple(tuple(sorted({ranks[0], ranks[-1]})) for ranks in layout.along("pp")),
        "all": (tuple(range(layout.ranks)),),
    }

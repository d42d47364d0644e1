"""One rank's storage traffic as a job for fio, to replay it on a real drive."""

from __future__ import annotations

from testbed.base.errors import InputError
from testbed.plan.planning import Plan

_DIRECT_ALIGNMENT_BYTES = 4096  # what O_DIRECT accepts on every drive


def job(plan: Plan, rank: int) -> str:
    """The rank's reads and writes of the whole run, without the pauses, on scratch files that fio deletes."""
    problem = plan.problem
    if not problem.storage:
        raise InputError(
            "this plan has no storage traffic. Add --checkpoint sync, --restore or --data-loading."
        )
    sections = []
    for category in ("restore", "data", "checkpoint"):
        if category not in problem.storage or not (loops := problem.occurrences(category)):
            continue
        transfer = problem.storage[category]
        whole, rest = divmod(transfer.rank_bytes[rank], problem.options.request_size)
        # fio rounds a file down to whole requests, so the last, short request is a job of its own.
        for name, request_bytes, count in (
            (category, problem.options.request_size, whole),
            (f"{category}-tail", rest, 1),
        ):
            if request_bytes and count:
                sections.append(_section(f"rank{rank}-{name}", transfer.kind, request_bytes, count, loops))
    if not sections:
        busy = (
            other
            for transfer in problem.storage.values()
            for other, size in enumerate(transfer.rank_bytes)
            if size
        )
        other = next((other for other in busy if other != rank), None)
        way_out = "Lower --checkpoint-every" if other is None else f"Try --rank {other}"
        raise InputError(f"rank {rank} reads and writes nothing in this plan. {way_out}.")
    header = (
        f"; The storage traffic of rank {rank}. Run fio in a folder on the drive to test.\n"
        f"[global]\nioengine=libaio\niodepth={problem.options.io_depth}\nunlink=1\n"
    )
    return "\n".join([header, *sections])


def _section(name: str, kind: str, request_bytes: int, count: int, loops: int) -> str:
    settings = {
        "filename": f"testbed-{name}.scratch",
        "rw": kind,
        "bs": request_bytes,
        "size": request_bytes * count,
        "loops": loops,
        "direct": int(request_bytes % _DIRECT_ALIGNMENT_BYTES == 0),
        "end_fsync": int(kind == "write"),
    }
    return f"[{name}]\nstonewall\n" + "".join(f"{key}={value}\n" for key, value in settings.items())

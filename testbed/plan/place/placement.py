"""Which host each rank runs on."""

from __future__ import annotations

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from testbed.base.errors import InputError, quote, suggest
from testbed.plan.place import hostfile
from testbed.topology.graph import Host, Topology
from testbed.workload.operations import Workload


def is_file(placement: str) -> bool:
    """Whether a placement names a file, and not a rule."""
    return placement.strip().lower() not in ("packed", "scattered")


def place(
    workload: Workload, topology: Topology, placement: str, taken: Collection[str] = ()
) -> tuple[str, ...]:
    """The host of each rank, on hosts that other jobs have not `taken`."""
    if is_file(placement):
        return _from_file(workload, topology, placement, taken)
    hosts = in_order(topology, placement, taken)
    slots = [host.name for host in hosts for _ in range(_slots(workload, host))]
    if len(slots) < workload.ranks:
        raise InputError(
            f"{workload.name} needs {workload.ranks:,} {'hosts' if workload.one_rank_per_host else 'GPUs'}, "
            f"and {topology.name} has {len(slots):,}{' left' if taken else ''}. "
            "Use a smaller layout, or a larger topology."
        )
    return tuple(slots[: workload.ranks])


def in_order(topology: Topology, placement: str, taken: Collection[str] = ()) -> list[Host]:
    """The hosts that a placement would fill, each once."""
    if is_file(placement):
        return list(dict.fromkeys(host for _, host, _ in read(_file(placement), topology)))
    hosts = [host for host in topology.gpu_hosts if host.name not in taken]
    return _scatter(hosts, topology) if placement.strip().lower() == "scattered" else hosts


def _slots(workload: Workload, host: Host) -> int:
    return 1 if workload.one_rank_per_host else host.gpus


def _scatter(hosts: Sequence[Host], topology: Topology) -> list[Host]:
    """Whole servers, dealt from each leaf in turn."""
    servers: dict[str, list[Host]] = defaultdict(list)
    for host in hosts:
        servers[host.server].append(host)
    leaves: dict[str, list[list[Host]]] = defaultdict(list)
    for server in servers.values():
        leaves[topology.uplink(server[0].name).peer].append(server)
    return [
        host for turn in itertools.zip_longest(*leaves.values()) for server in turn for host in server or ()
    ]


def _file(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    if not os.path.isfile(path):
        hint = suggest(name, ("packed", "scattered"))
        raise InputError(f"the placement {quote(name)} is neither a rule nor a file.{hint}")
    return path


def _from_file(workload: Workload, topology: Topology, name: str, taken: Collection[str]) -> tuple[str, ...]:
    entries = read(path := _file(name), topology)
    mentions = Counter(host.name for _, host, _ in entries)
    # A list that names a host twice, or one host for every rank, has a line for each rank.
    per_rank = max(mentions.values()) > 1 or len(entries) == workload.ranks
    host_of: list[str] = []
    used: Counter[str] = Counter()
    for place, host, slots in entries:
        room = _slots(workload, host)
        count = (1 if per_rank else room) if slots is None or workload.one_rank_per_host else slots
        used[host.name] += count
        if host.name in taken:
            raise InputError(f"another job is already on {host.name}. Give each job its own hosts.", place)
        if used[host.name] > room:
            raise InputError(f"puts {used[host.name]} ranks on {host.name}, which takes {room}.", place)
        host_of += [host.name] * count
    if len(host_of) < workload.ranks:
        (repeated, times), advice = mentions.most_common(1)[0], "Add hosts, or use a smaller layout."
        if times > 1 and len(host_of) == len(entries) and not workload.one_rank_per_host:
            advice = (
                f"{repeated} is on {times} lines, so a line is one rank. For whole hosts, name each once."
            )
        raise InputError(
            f"places {len(host_of):,} ranks, and {workload.name} has {workload.ranks:,}. {advice}", path
        )
    return tuple(host_of[: workload.ranks])


def read(path: Path, topology: Topology) -> list[tuple[str, Host, int | None]]:
    """A host file or a YAML list, in rank order: each entry's place, its host, and its slots if given."""
    servers: dict[str, list[Host]] = defaultdict(list)
    for host in topology.gpu_hosts:
        servers[host.server.lower()].append(host)
    own = {host.name.lower(): [host] for host in topology.gpu_hosts}
    named = own | {name: hosts for name, hosts in servers.items() if name not in own}
    named |= {host.ip: [host] for host in topology.gpu_hosts}
    mentions = hostfile.read(path, named)
    excluded = {host.name for mention in mentions if mention.excluded for host in named[mention.name]}
    times = Counter(mention.name for mention in mentions)
    used: Counter[str] = Counter()
    entries: list[tuple[str, Host, int | None]] = []
    for mention in mentions:
        hosts = [host for host in named[mention.name] if host.name not in excluded]
        slots = mention.slots
        if slots is None and mention.most_slots is not None:
            slots = min(mention.most_slots, sum(host.gpus for host in hosts))
        elif slots is None and times[mention.name] > 1 and len(hosts) > 1:
            slots = 1
        # A server's ranks fill its interfaces in turn. Too many end on the last, which refuses them.
        for host in hosts:
            share = slots if slots is None or host is hosts[-1] else min(slots, host.gpus - used[host.name])
            if share is None or share > 0:
                entries.append((mention.place, host, share))
            if slots and share and share > 0:
                used[host.name] += share
                slots -= share
    if not entries:
        raise InputError("names no hosts. List them in rank order, one on each line.", path)
    return entries

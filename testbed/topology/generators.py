"""The regular fabrics. Hosts take a switch's first ports, and uplinks the next."""

from __future__ import annotations

from collections.abc import Sequence

from testbed.topology.draft import Cable, Draft, HostDraft, SwitchDraft


def _switches(draft: Draft, prefix: str, count: int) -> list[str]:
    for number in range(1, count + 1):
        draft.add_switch(f"{prefix}{number}", SwitchDraft(draft.source))
    return [f"{prefix}{number}" for number in range(1, count + 1)]


def _host(draft: Draft, switch: str, gpus: int, cable: Cable, server: str | None = None) -> None:
    name = f"h{len(draft.hosts) + 1}"
    draft.add_host(name, HostDraft(draft.source, gpus, server))
    draft.add_link(name, switch, cable, draft.source)


def _mesh(draft: Draft, lower: Sequence[str], upper: Sequence[str], cable: Cable) -> None:
    for a in lower:
        for b in upper:
            draft.add_link(a, b, cable, draft.source)


def leaf_spine(
    draft: Draft, leaves: int, spines: int, hosts_per_leaf: int, gpus: int, cable: Cable, uplink: Cable
) -> None:
    """Every leaf joined to every spine."""
    leaf_names, spine_names = _switches(draft, "leaf", leaves), _switches(draft, "spine", spines)
    for leaf in leaf_names:
        for _ in range(hosts_per_leaf):
            _host(draft, leaf, gpus, cable)
    _mesh(draft, leaf_names, spine_names, uplink)


def fat_tree(
    draft: Draft, k: int, pods: int, hosts_per_edge: int, gpus: int, cable: Cable, uplink: Cable
) -> None:
    """Three tiers of k-port switches. Each pod is a /16, so that routes to it aggregate."""
    half = k // 2
    edges, aggregates = _switches(draft, "edge", pods * half), _switches(draft, "agg", pods * half)
    cores = _switches(draft, "core", half * half)
    for index, edge in enumerate(edges):
        draft.switches[edge].subnet = (index // half + 1) << 8 | index % half + 1
        for _ in range(hosts_per_edge):
            _host(draft, edge, gpus, cable)
    for first in range(0, pods * half, half):
        _mesh(draft, edges[first : first + half], aggregates[first : first + half], uplink)
    for column in range(half):
        _mesh(draft, aggregates[column::half], cores[column * half : (column + 1) * half], uplink)


def rail(
    draft: Draft, servers: int, rails: int, spines: int, servers_per_leaf: int, cable: Cable, uplink: Cable
) -> None:
    """A network interface for each GPU; the nth of every server in a group shares a leaf."""
    groups = -(-servers // servers_per_leaf)
    leaf_names, spine_names = _switches(draft, "leaf", groups * rails), _switches(draft, "spine", spines)
    for server in range(servers):
        for gpu in range(rails):
            leaf = leaf_names[server // servers_per_leaf * rails + gpu]
            _host(draft, leaf, 1, cable, f"server{server + 1}")
    _mesh(draft, leaf_names, spine_names, uplink)

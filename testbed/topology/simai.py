"""Writes a fabric as a SimAI topology. `ns3` reads that format, and describes it."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from testbed.base.errors import InputError
from testbed.topology.graph import Topology

_SCALE_UP_DELAY_S = 25e-9


def write(topology: Topology, path: Path, gpu: str = "H100", scale_up_bps: float = 3600e9) -> None:
    """Write the fabric for SimAI, where each GPU has a link: those of one host divide its rate."""
    sizes: Counter[str] = Counter()
    for host in topology.gpu_hosts:
        sizes[host.server] += host.gpus
    if len(set(sizes.values())) > 1:
        raise InputError(
            f"SimAI needs servers of one size, but {topology.name} has {sorted({*sizes.values()})}."
        )
    nv_switch = {server: topology.gpus + index for index, server in enumerate(sizes)}
    switch = {name: topology.gpus + len(sizes) + index for index, name in enumerate(topology.switch)}
    hosts = sorted(topology.gpu_hosts, key=lambda host: nv_switch[host.server])

    links: list[tuple[int, int, float, float]] = []
    for number, host in enumerate(owner for owner in hosts for _ in range(owner.gpus)):
        links.append(
            (number, nv_switch[host.server], topology.scale_up_bps or scale_up_bps, _SCALE_UP_DELAY_S)
        )
        for port in topology.ports[host.name].values():
            links.append((number, switch[port.peer], port.link.rate_bps / host.gpus, port.link.delay_s))
    trunks = (link for link in topology.links if link.a in switch and link.b in switch)
    links += [(switch[link.a], switch[link.b], link.rate_bps, link.delay_s) for link in trunks]

    nodes = topology.gpus + len(sizes) + len(switch)
    lines = [
        f"{nodes} {topology.gpus // len(sizes)} {len(sizes)} {len(switch)} {len(links)} {gpu.upper()}",
        " ".join(map(str, range(topology.gpus, nodes))),
        *(f"{a} {b} {_plain(rate / 1e9)}Gbps {_plain(delay * 1e3)}ms 0" for a, b, rate, delay in links),
    ]
    path.write_text("\n".join(lines) + "\n")


def _plain(value: float) -> str:
    """Without an exponent, which ns-3's unit parser does not take."""
    return f"{value:.9f}".rstrip("0").rstrip(".")

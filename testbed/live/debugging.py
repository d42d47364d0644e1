"""Keeps what a live fabric's switches know that helps to debug their program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from testbed.driver.setup import Setup
from testbed.job import Flow
from testbed.live.bringup import LiveFabric
from testbed.live.fabric import probes


def explain_unreached(fabric: LiveFabric, setup: Setup, pairs: Sequence[probes.Pair]) -> None:
    """Write first_drop.txt for probes that did not get through."""
    explain_losses(fabric, setup, [Flow(*pair, probes.PORT) for pair in pairs], 0, are_probes=True)


def explain_losses(
    fabric: LiveFabric, setup: Setup, flows: Sequence[Flow], program_drops: int, are_probes: bool = False
) -> None:
    """Write first_drop.txt, if the program is why these flows lost packets."""
    if not flows:
        return
    from testbed.tracing import first_drop  # scapy takes 0.6 s

    lost: Counter[str] = Counter()
    for (switch, _), counts in fabric.switches.wire_counts().items():
        lost[switch] += counts.rx_packets - counts.tx_packets - (counts.queue_drops or 0)
    nodes, drops = {*+lost, *setup.topology.host}, fabric.switches.take_first_drops()
    first_drop.explain(
        setup, fabric.plane, first_drop.Evidence(flows, nodes, drops, program_drops, are_probes)
    )

"""Wires a run's choice of transport to its agents."""

from __future__ import annotations

from functools import partial

from testbed.driver.setup import Setup
from testbed.live.agent import roce, tcp
from testbed.live.agent.team import Preparation
from testbed.live.bringup import LiveFabric
from testbed.topology.neighbours import next_hop_mac


def choose(fabric: LiveFabric, setup: Setup) -> tuple[Preparation, float]:
    """What opens the agents' flows, and for how long those may get nothing through without being stuck."""
    topology, job, shapes = setup.topology, setup.job, fabric.blueprint.shapes
    if setup.transport.transport == "tcp":
        silence_s = tcp.SILENCE_S + 3 * fabric.longest_drain_s + 5 * fabric.crossing_s
        return partial(tcp.prepare, topology), silence_s
    tuning = setup.tuning(shapes)
    cards = {
        host: {
            fabric.network.interfaces[host, n]: shapes[port.link].rate_bps
            for n, port in topology.ports[host].items()
        }
        for host in job.hosts
    }
    # The transport's own complaint about a user's class comes first, and says more.
    return partial(roce.prepare, topology, cards, tuning, next_hop_mac), 1.25 * tuning.patience

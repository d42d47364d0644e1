"""A job's open-loop flows on a fabric: their traffic, and the time that each would take alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from testbed.job import Wire
from testbed.plan.collectives.algorithms import Ints
from testbed.plan.network import Floats, Network, Pairs
from testbed.plan.place.tenants import Tenant
from testbed.workload.offer import Offer

CATEGORY = "flows"


class OpenLoop:
    """Hosts are places in the topology."""

    def __init__(self, tenant: Tenant, offer: Offer, network: Network) -> None:
        self.job, self.offer = tenant.name, offer
        hosts, count = np.array([network.index[name] for name in tenant.flow_hosts]), len(network.names)
        self.source, self.destination = hosts[offer.source], hosts[offer.destination]
        keys, pair = np.unique(self.source * count + self.destination, return_inverse=True)
        self.pairs = Pairs(CATEGORY, keys // count, keys % count, np.ones_like(keys))
        self.pair_bytes = np.bincount(pair, offer.size_bytes).astype(np.int64)
        self.ideal_s = np.zeros(len(pair))
        ways, way_of_pair = network.best_ways(self.pairs)
        order = np.argsort(way_of_pair[pair], kind="stable")
        for way, flows in zip(ways, np.split(order, np.bincount(way_of_pair[pair]).cumsum()), strict=False):
            self.ideal_s[flows] = ideal_s(offer.size_bytes[flows], way, network.wire)
        busiest_s = network.loads_s(self.pairs, self.pair_bytes, "best").max()
        self.least_s = float(max((offer.start_s + self.ideal_s).max(), offer.start_s[0] + busiest_s))


def ideal_s(size_bytes: Ints, way: Sequence[tuple[float, float]], wire: Wire) -> Floats:
    """From a flow's start until its last ACK is back, at line rate through idle switches.

    A switch sends a packet on once it has all of it. So the last one arrives at the latest, over the hops,
    of: the first packet's time to cross that hop, the other full ones' at the slowest rate so far, and the
    last one's from there.
    """
    rates_bps, delays_s = np.array(way).T
    byte_s = 8 / rates_bps
    full, rest = np.divmod(size_bytes - 1, wire.payload_bytes)
    last_bytes = (
        (rest + 4) // 4 * 4 + 8 * (rest < 7) + wire.header_bytes
    )  # with padding, and room for the tag
    arrives_s = last_bytes * byte_s.sum()
    for hop in range(len(way)):
        ahead_s = wire.frame_bytes * (byte_s[: hop + 1].sum() + (full - 1) * byte_s[: hop + 1].max())
        arrives_s = np.maximum(arrives_s, (full > 0) * ahead_s + last_bytes * byte_s[hop:].sum())
    return arrives_s + wire.ack_bytes * byte_s.sum() + 2 * delays_s.sum()

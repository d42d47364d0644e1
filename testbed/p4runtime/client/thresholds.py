"""The entries that tune the bundled includes to the queues of one run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from testbed.engine.net.pools import Pool
from testbed.job import WIRES
from testbed.p4 import contract
from testbed.p4.entries.entities import default_entry, table_entry
from testbed.p4.options import ProgramOptions, Threshold
from testbed.p4.p4info import Message, P4Info
from testbed.scaling import TRUE_SIZE, EmulatedLink, Scale
from testbed.topology.graph import Link, Port, Switch, Topology


@dataclass(frozen=True)
class Queues:
    """How a run emulates its queues."""

    wires: Mapping[Link, EmulatedLink]
    scale: Scale = TRUE_SIZE
    frame_bytes: int = WIRES["roce"].frame_bytes
    pools: Mapping[str, Pool] = field(default_factory=dict)
    uet_rtt_s: float | None = None  # under UET, whose marking follows the bandwidth-delay product
    marks_last_hop: bool = True

    def most_packets(self, port: Port) -> int:
        """The full packets that a port's data queue can hold."""
        if pool := self.pools.get(port.node):
            return max(1, int(pool.most_bytes(port.number) / self.frame_bytes))
        return self.wires[port.link].buffer_packets


_MARKING_DELAYS = 4.2, 16.8  # marking rises between queues that take so many times a link's delay to drain
_LEAST_DELAY_S, _LEAST_DELAY_BYTES = 1e-6, 5000  # as at 40 Gbit/s
_MARKING = 0.10, 0.40  # or else between these shares of a small buffer
_UET_MARKING = 0.2, 0.8  # of the bandwidth-delay product, or of a smaller buffer
_COARSE_MARKING = 0.15, 0.60
_COARSE_MARKING_PACKETS = 80  # the most buffer that those shares are of: a window is about ten packets
_MARKING_PROBABILITY = 0.2
_MOST_DEPTH = 2**19 - 1
_FLOWLET_GAP = 0.25  # of the time that a full queue takes to drain
_CERTAIN = 2**16  # a probability of 1 in ecn.p4


def threshold_entries(
    info: P4Info, options: ProgramOptions, topology: Topology, switch: Switch, queues: Queues
) -> Iterator[Message]:
    """Entries for those of the includes' tables that this program has."""
    ports = topology.ports[switch.name]
    links = {number: port.link for number, port in ports.items()}
    if table := info.tables.by_name.get(contract.TRIM_LIMIT):
        limits = {
            number: (_trim_bytes(port, queues), int(port.peer in topology.host))
            for number, port in ports.items()
        }
        yield from _by_port(info, table, "set_limit", limits)
    if table := info.tables.by_name.get(contract.ECN_PROFILE):
        profiles = {number: _ecn_profile(options, topology, port, queues) for number, port in ports.items()}
        yield from _by_port(info, table, "set_profile", profiles)
    if table := info.tables.by_name.get(contract.IDENTITY):
        rates_kbps = {number: round(queues.wires[link].rate_bps / 1e3) for number, link in links.items()}
        identities = {
            number: (switch.id, min(max(rate, 1), 2**32 - 1)) for number, rate in rates_kbps.items()
        }
        yield from _by_port(info, table, "set_identity", identities)
    if table := info.tables.by_name.get(contract.FLOWLET_GAP):
        gap_s = max(_flowlet_gap_s(options, link, queues) for link in links.values())
        yield default_entry(info, table, "set_gap", [min(round(gap_s * 1e6), 2**48 - 1)])


def _by_port(
    info: P4Info, table: Message, action: str, params: Mapping[int, tuple[int, ...]]
) -> Iterator[Message]:
    """The usual setting as the default, so that a large fabric needs few entries."""
    usual = Counter(params.values()).most_common(1)[0][0]
    yield default_entry(info, table, action, usual)
    yield from (
        table_entry(info, table, [port], action, each) for port, each in params.items() if each != usual
    )


def _trim_bytes(port: Port, queues: Queues) -> int:
    """What a queue is sure of. A lossless one is never full."""
    if not (pool := queues.pools.get(port.node)):
        return queues.wires[port.link].buffer_bytes
    return (
        2**31
        if pool.lossless
        else max(queues.frame_bytes, int(pool.settles_at(port.number, len(pool.shares))))
    )


def _ecn_profile(
    options: ProgramOptions, topology: Topology, port: Port, queues: Queues
) -> tuple[int, int, int]:
    link, wire, pool = port.link, queues.wires[port.link], queues.pools.get(port.node)
    packets_a_byte = wire.buffer_packets / link.buffer_bytes  # for real bytes
    packets: float = wire.buffer_packets
    if pool and topology.switch[port.node].shared_buffer_bytes:
        packets = min(pool.most_bytes(port.number), pool.size_bytes / 2) / queues.frame_bytes
    if queues.uet_rtt_s is None:
        delay_bytes = max(link.rate_bps / 8 * max(link.delay_s, _LEAST_DELAY_S), _LEAST_DELAY_BYTES)
        by_rate = (delays * delay_bytes * packets_a_byte for delays in _MARKING_DELAYS)
        usual = [min(each, share * packets) for each, share in zip(by_rate, _MARKING, strict=True)]
    elif port.peer in topology.host and not (queues.marks_last_hop or options.ecn_min or options.ecn_max):
        return _MOST_DEPTH, _MOST_DEPTH, 0
    else:
        in_flight = wire.rate_bps / 8 * queues.uet_rtt_s / queues.frame_bytes
        usual = [share * min(packets, in_flight) for share in _UET_MARKING]

    def depth(given: Threshold | None, fine: float, coarse: float) -> int:
        usual = queues.scale.blend(fine, coarse * min(packets, _COARSE_MARKING_PACKETS))
        real_bytes = round(packets / packets_a_byte)
        return min(
            round(given.share_of(real_bytes, link.rate_bps) * packets if given else usual), _MOST_DEPTH
        )

    least, most = map(depth, (options.ecn_min, options.ecn_max), usual, _COARSE_MARKING)
    # A threshold that the user gave pushes a default one out of its way.
    least, most = (least, max(least, most)) if options.ecn_min else (min(least, most), most)
    probability = _MARKING_PROBABILITY if queues.uet_rtt_s is None else 1.0
    probability = probability if options.ecn_probability is None else options.ecn_probability
    return least, most, round(probability * _CERTAIN / max(1, most - least))


def _flowlet_gap_s(options: ProgramOptions, link: Link, queues: Queues) -> float:
    real_drain_s = link.buffer_bytes * 8 / link.rate_bps
    share = _FLOWLET_GAP if options.flowlet_gap is None else options.flowlet_gap / real_drain_s
    port = queues.wires[link]
    return share * port.buffer_packets * (8 * queues.frame_bytes) / port.rate_bps

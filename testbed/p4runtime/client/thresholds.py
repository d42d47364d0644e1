"""The entries that tune the bundled includes to the queues of one run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from testbed.job import WIRES
from testbed.p4 import contract
from testbed.p4.entries.entities import default_entry, table_entry
from testbed.p4.options import ProgramOptions, Threshold
from testbed.p4.p4info import Message, P4Info
from testbed.scaling import TRUE_SIZE, EmulatedLink, Scale
from testbed.topology.graph import Link, Switch, Topology


@dataclass(frozen=True)
class Queues:
    """How a run emulates its queues."""

    of: Callable[[Link], EmulatedLink]
    scale: Scale = TRUE_SIZE
    frame_bytes: int = WIRES["roce"].frame_bytes


_MARKING = 0.10, 0.40  # the shares of a buffer between which marking rises: 210 kB and 839 kB of 2 MiB
_COARSE_MARKING = 0.15, 0.60
_COARSE_MARKING_PACKETS = 80  # the most buffer that those shares are of: a window is about ten packets
_MARKING_PROBABILITY = 0.2
_FLOWLET_GAP = 0.25  # of the time that a full queue takes to drain
_CERTAIN = 2**16  # a probability of 1 in ecn.p4


def threshold_entries(
    info: P4Info, options: ProgramOptions, topology: Topology, switch: Switch, queues: Queues
) -> Iterator[Message]:
    """Entries for those of the includes' tables that this program has."""
    links = {number: port.link for number, port in topology.ports[switch.name].items()}
    if table := info.tables.by_name.get(contract.ECN_PROFILE):
        profiles = {number: _ecn_profile(options, link, queues) for number, link in links.items()}
        yield from _by_port(info, table, "set_profile", profiles)
    if table := info.tables.by_name.get(contract.IDENTITY):
        rates_kbps = {number: round(queues.of(link).rate_bps / 1e3) for number, link in links.items()}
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


def _ecn_profile(options: ProgramOptions, link: Link, queues: Queues) -> tuple[int, int, int]:
    packets = queues.of(link).buffer_packets

    def depth(given: Threshold | None, fine: float, coarse: float) -> int:
        usual = queues.scale.blend(fine * packets, coarse * min(packets, _COARSE_MARKING_PACKETS))
        return min(round(given.share_of(link.buffer_bytes) * packets if given else usual), 2**19 - 1)

    least, most = map(depth, (options.ecn_min, options.ecn_max), _MARKING, _COARSE_MARKING)
    # A threshold that the user gave pushes a default one out of its way.
    least, most = (least, max(least, most)) if options.ecn_min else (min(least, most), most)
    probability = _MARKING_PROBABILITY if options.ecn_probability is None else options.ecn_probability
    return least, most, round(probability * _CERTAIN / max(1, most - least))


def _flowlet_gap_s(options: ProgramOptions, link: Link, queues: Queues) -> float:
    real_drain_s = link.buffer_bytes * 8 / link.rate_bps
    share = _FLOWLET_GAP if options.flowlet_gap is None else options.flowlet_gap / real_drain_s
    port = queues.of(link)
    return share * port.buffer_packets * (8 * queues.frame_bytes) / port.rate_bps

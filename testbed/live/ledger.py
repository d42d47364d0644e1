"""Reconciles what hosts, interfaces and P4 programs have counted, so that every lost frame has an owner."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from testbed.base.notes import Note, warning
from testbed.live.fabric.switches import PortKey, WireCounts
from testbed.p4runtime.client.ports import PortTotals
from testbed.runfolder.records import Drops, Finding
from testbed.topology.graph import Link, Topology

SLOWER = "Raise --slowdown, or leave it on auto."


@dataclass(frozen=True)
class Counts:
    """All that is counted outside the P4 programs, at one time."""

    ports: Mapping[PortKey, WireCounts]  # of hosts and switches
    fault_drops: Mapping[Link, int]
    switch_socket_drops: int = 0
    host_socket_drops: int = 0
    oversize_drops: int = 0
    received_marks: int = 0

    def since(self, before: Counts) -> Counts:
        """What was counted between an earlier time and this one."""
        return Counts(
            {key: counts.since(before.ports[key]) for key, counts in self.ports.items()},
            {link: drops - before.fault_drops.get(link, 0) for link, drops in self.fault_drops.items()},
            self.switch_socket_drops - before.switch_socket_drops,
            self.host_socket_drops - before.host_socket_drops,
            self.oversize_drops - before.oversize_drops,
            self.received_marks - before.received_marks,
        )


class Ledger:
    """The books of a fabric whose queues are empty. `counted` has the ports whose programs count.

    Switches that are `adding` absorb packets and copy them, so what goes in need not come out.
    """

    def __init__(
        self,
        topology: Topology,
        counts: Counts,
        counted: Mapping[PortKey, PortTotals],
        adding: Collection[str] = (),
    ) -> None:
        self._adding = adding
        self._topology, self._counts, self._counted = topology, counts, counted
        self._queue = self._program = self._unowned = 0
        self._too_long = counts.oversize_drops
        self._notes: list[Note] = []
        self._copying: list[str] = []
        self._link_gaps = {link: gap for link in topology.links if (gap := self._link_gap(link))}
        for switch in topology.switch:
            self._balance(switch)

    def _link_gap(self, link: Link) -> int:
        ends = self._counts.ports[link.a, link.a_port], self._counts.ports[link.b, link.b_port]
        return sum(end.tx_packets - end.rx_packets for end in ends) - self._counts.fault_drops.get(link, 0)

    def _balance(self, switch: str) -> None:
        keys = [(switch, port) for port in self._topology.ports[switch]]
        wires = [self._counts.ports[key] for key in keys]
        if keys[0] not in self._counted:
            missing = max(0, sum(wire.rx_packets - wire.tx_packets for wire in wires))
            if wires[0].queue_drops is None:
                self._unowned += missing
            else:
                queue = sum(wire.queue_drops or 0 for wire in wires)
                self._queue += queue
                self._program += max(0, missing - queue)
            return
        counted = [self._counted[key] for key in keys]
        queue, program = sum(c.queue_drops for c in counted), sum(c.program_drops for c in counted)
        if wires[0].queue_drops is None:
            self._too_long += max(0, sum(c.tx_packets for c in counted) - sum(w.tx_packets for w in wires))
        else:  # copies hide a queue's drops from the program's counters, and not from the engine
            queue = sum(wire.queue_drops or 0 for wire in wires)
        elsewhere = sum(c.rx_packets - c.tx_packets for c in counted) - queue - program
        if switch in self._adding:
            elsewhere = min(0, elsewhere)
        if elsewhere < 0 and wires[0].queue_drops is None:
            self._copying.append(switch)
        if elsewhere > 0:
            self._notes.append(
                Note(
                    f"{switch} sent {elsewhere:,} frames to no link of its own; they count as program drops."
                )
            )
        self._queue += queue
        self._program += program + max(0, elsewhere)

    @property
    def _unseen(self) -> int:
        """Frames that reached a switch's interface and not its program."""
        ports = self._counts.ports
        by_counters = sum(ports[key].rx_packets - totals.rx_packets for key, totals in self._counted.items())
        return max(by_counters, self._counts.switch_socket_drops)

    @property
    def drops(self) -> Drops:
        """Every lost frame. Where a program has no counters, BMv2's losses count as its queues'."""
        on_links = max(
            0, sum(gap for gap in self._link_gaps.values() if gap > 0) - self._counts.oversize_drops
        )
        return Drops(
            queue=self._queue + max(0, self._unowned - self._counts.switch_socket_drops),
            program=self._program + self._too_long,
            fault=sum(self._counts.fault_drops.values()),
            emulator=on_links + self._unseen + self._counts.host_socket_drops,
        )

    @property
    def packet_hops(self) -> int:
        """The frames that switches sent."""
        return self._total("tx_packets", of_hosts=False)

    @property
    def ecn_marks(self) -> int:
        """The marks that programs counted; without their counters, the marked packets that hosts received."""
        if any(key[0] in self._topology.switch and key not in self._counted for key in self._counts.ports):
            return self._counts.received_marks
        return sum(totals.ecn_marks for totals in self._counted.values())

    def _total(self, name: str, of_hosts: bool) -> int:
        ports, hosts = self._counts.ports, self._topology.host
        return sum(
            getattr(counts, name) for (node, _), counts in ports.items() if (node in hosts) == of_hosts
        )

    def measurements(self) -> dict[str, float]:
        """The hosts' side of the books."""
        return {
            "host_tx_packets": self._total("tx_packets", of_hosts=True),
            "host_rx_packets": self._total("rx_packets", of_hosts=True),
            "host_marked_packets": self._counts.received_marks,
        }

    def notes(self) -> list[Note]:
        """What the user should know of the drops."""
        if not self._too_long:
            return self._notes
        return [
            *self._notes,
            warning(f"{self._too_long:,} frames outgrew the links' MTU; they count as program drops."),
        ]

    def findings(self) -> Iterator[Finding]:
        """The verdict's checks of conservation and of emulator loss."""
        if lost := self.drops.emulator:
            places = {
                "before the switches' programs": self._unseen,
                "in the hosts' sockets": self._counts.host_socket_drops,
                **{f"on {link.name}": gap for link, gap in self._link_gaps.items()},
            }
            where = max(places, key=places.__getitem__)
            yield Finding(
                "invalid", f"The emulator itself lost {lost:,} frames, most of them {where}.", SLOWER
            )
        if gained := [(link.name, -gap) for link, gap in self._link_gaps.items() if gap < 0]:
            name, surplus = gained[0]
            yield Finding(
                "invalid", f"The link {name} delivered {surplus:,} more frames than were sent on it."
            )
        if self._copying:
            yield Finding(
                "degraded",
                f"The program on {self._copying[0]} copies packets, which on BMv2 hides its queues' drops.",
                "Use --switch embedded.",
            )
        if self._unowned > self._counts.switch_socket_drops:
            yield Finding(
                "degraded",
                "The program has no port counters, so its own drops on BMv2 are counted with the queues'.",
                "Include testbed/counters.p4, or use --switch embedded.",
            )

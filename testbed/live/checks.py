"""The verdict's checks of rate and timeliness. An overloaded CPU looks like congestion to everything else."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from testbed.base.units import format_duration
from testbed.live.fabric.cpu import CpuWindow
from testbed.live.fabric.switches import PortKey
from testbed.live.ledger import SLOWER
from testbed.p4.contract import PORT_COUNTERS, QUEUE_DEPTH
from testbed.p4.programs import Programs
from testbed.p4runtime.client.ports import PortTotals
from testbed.runfolder.records import Finding, WriteRecord

RATE_TOLERANCE = 0.05
LATE_SHARES = {"invalid": 0.15, "degraded": 0.03}  # of the run, for which one agent kept others waiting
STARVED_SHARE = 0.1  # of the traffic

_LEAST_BACKLOG_S, _LEAST_BACKLOG_PACKETS = 1.0, 100  # in less, the jitter of a poll would decide
_LEAST_LATENESS_S = 0.05
_LEAST_WAIT_S = 0.002
_BUSY_ALONE, _BUSY_BESIDE_A_RIVAL, _RIVAL_CORES = 0.9, 0.75, 0.35
_LONG_WAIT = 0.25  # of a packet's time. A packet waits for a core about four times at each switch.
_FREE_THE_CPU = "Stop other work on this machine, raise --slowdown, or use --clock virtual."


@dataclass
class _Drain:
    time_s: float = 0.0
    totals: PortTotals | None = None
    backlogged: bool = False  # through the last interval
    stretch_s: float = 0.0
    stretch_bytes: int = 0


class RateCheck:
    """Times ports through the stretches in which no packet left an empty queue behind it."""

    def __init__(self, rates_bps: Mapping[PortKey, float], frame_bytes: int) -> None:
        self._rates_bps, self._frame_bytes = rates_bps, frame_bytes
        self._drains = {key: _Drain() for key in rates_bps}
        self._sent_bytes: dict[PortKey, float] = defaultdict(float)
        self._allowed_bytes: dict[PortKey, float] = defaultdict(float)

    def add(self, time_s: float, totals: Mapping[PortKey, PortTotals]) -> None:
        """Take the next poll."""
        for key in self._drains.keys() & totals.keys():
            drain, now = self._drains[key], totals[key]
            before = drain.totals or now
            backlogged = now.data_packets > before.data_packets and now.left_empty == before.left_empty
            if backlogged and drain.backlogged:
                drain.stretch_s += time_s - drain.time_s
                drain.stretch_bytes += now.tx_bytes - before.tx_bytes
            elif drain.stretch_s:
                allowed = drain.stretch_s * self._rates_bps[key] / 8
                if (
                    drain.stretch_s >= _LEAST_BACKLOG_S
                    and allowed >= _LEAST_BACKLOG_PACKETS * self._frame_bytes
                ):
                    self._sent_bytes[key] += drain.stretch_bytes
                    self._allowed_bytes[key] += allowed
                drain.stretch_s, drain.stretch_bytes = 0.0, 0
            drain.time_s, drain.totals, drain.backlogged = time_s, now, backlogged

    def _worst(self) -> tuple[PortKey, float] | None:
        shares = [(key, self._sent_bytes[key] / allowed) for key, allowed in self._allowed_bytes.items()]
        return max(shares, key=lambda each: abs(each[1] - 1), default=None)

    def measurements(self) -> dict[str, float]:
        """The drain rate that is furthest from its port's own, if a port was backlogged for long enough."""
        return {"worst_drain_share": worst[1]} if (worst := self._worst()) else {}

    def findings(self) -> Iterator[Finding]:
        """Nothing, if every backlogged port drained at its rate."""
        if (worst := self._worst()) and abs(worst[1] - 1) > RATE_TOLERANCE:
            (switch, port), share = worst
            advice = "Use --switch embedded, raise --budget so that messages are longer, or raise --slowdown."
            yield Finding("degraded", f"Port {port} of {switch} drained at {share:.0%} of its rate.", advice)


class CpuCheck:
    """Weighs each stretch of the run by the packets that moved in it."""

    def __init__(self, packet_s: float) -> None:
        self._packet_s = packet_s
        self._packets = self._crowded = self._starved = 0
        self._sums = dict.fromkeys(("cpu_busy_share", "cpu_own_cores", "cpu_other_cores", "cpu_wait_s"), 0.0)

    def add(self, window: CpuWindow, packets: int) -> None:
        """Take the next stretch."""
        self._packets += packets
        figures = window.busy_share, window.own_cores, window.other_cores, window.wait_s
        for name, figure in zip(self._sums, figures, strict=True):
            self._sums[name] += figure * packets
        # A rival that fills one core leaves gaps on the others which the scheduler cannot use in time.
        limit = _BUSY_BESIDE_A_RIVAL if window.other_cores > _RIVAL_CORES else _BUSY_ALONE
        crowded = window.busy_share > limit and window.waiting_cores > 0.1
        starved = crowded and window.wait_s > _LONG_WAIT * self._packet_s
        # A container's quota holds threads back while the machine looks idle.
        throttled = window.wait_s > max(_LEAST_WAIT_S, self._packet_s)
        if starved or throttled or window.busiest_thread > _BUSY_ALONE:
            self._starved += packets
        elif crowded:
            self._crowded += packets

    def measurements(self) -> dict[str, float]:
        """Means over the packets."""
        sums = {**self._sums, "cpu_starved_share": self._starved, "cpu_crowded_share": self._crowded}
        return {name: total / max(1, self._packets) for name, total in sums.items()}

    def findings(self) -> Iterator[Finding]:
        """Nothing, if the CPU had headroom."""
        share = (self._starved + self._crowded) / max(1, self._packets)
        if self._starved > 2 * STARVED_SHARE * self._packets:
            reason = (
                f"The CPU was overloaded while {share:.0%} of the traffic moved, "
                "so queues and times show the machine and not the fabric."
            )
            yield Finding("invalid", reason, _FREE_THE_CPU)
        elif share > STARVED_SHARE:
            yield Finding(
                "degraded", f"The CPU had no headroom while {share:.0%} of the traffic moved.", _FREE_THE_CPU
            )


def lateness(
    late_s: Mapping[str, float], run_s: float, cause: str = "The CPU", advice: str = _FREE_THE_CPU
) -> Iterator[Finding]:
    """Whether each agent, by name, kept its timers, next to the length of the run."""
    host = max(late_s, key=late_s.__getitem__, default=None)
    if host and late_s[host] > max(_LEAST_LATENESS_S, LATE_SHARES["degraded"] * run_s):
        late, run = format_duration(late_s[host]), format_duration(run_s)
        reason = f"{cause} kept the agent of {host} late for {late} of the run's {run}."
        yield Finding(
            "invalid" if late_s[host] > LATE_SHARES["invalid"] * run_s else "degraded", reason, advice
        )


def frame_lateness(late_s: float, packet_s: float, cause: str = "The CPU") -> Iterator[Finding]:
    """Whether switches, relay and RoCE hosts sent their frames on time, next to the time of a packet."""
    if late_s > max(_LEAST_WAIT_S, 8 * packet_s):
        late, packet = format_duration(late_s), format_duration(packet_s)
        reason = f"{cause} made frames {late} late on average, where a packet takes {packet}."
        yield Finding("degraded", reason, SLOWER)


def outside_writes(writes: Sequence[WriteRecord], programs: Programs) -> list[Finding]:
    """Loads, marks and drops are read from counters that must only ever count."""
    for write in writes:
        counters = programs.switches[write.switch].program.info.counters.by_name
        ids = [counters[name].preamble.id for name in (*PORT_COUNTERS, QUEUE_DEPTH) if name in counters]
        if (ids and write.change.endswith("COMMIT")) or any(
            f" counter_id: {n} " in write.change for n in ids
        ):
            reason = (
                f"An outside controller reset the counters of {write.switch}, which the figures come from."
            )
            return [Finding("invalid", reason, "Leave the program and its `testbed.` counters as they are.")]
    return []

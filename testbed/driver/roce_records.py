"""What the hosts have seen, as the run folder's records. Both clocks use these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from testbed.engine.transport.hosts import Echo, FlowCounts, HostCounts
from testbed.job import Job
from testbed.runfolder.records import FlowTotals, InBandRecord, UserSample

CHECKSUM_ADVICE = "A program that changes an IPv4 field must update the IPv4 checksum."


def flow_totals(counts: Mapping[int, FlowCounts]) -> Iterator[FlowTotals]:
    """Each flow's totals."""
    return (FlowTotals(flow, *each[:4], each.cnps, *each[6:]) for flow, each in counts.items())


def in_band_records(echoes: Iterable[Echo]) -> Iterator[InBandRecord]:
    """A record for each hop."""
    for echo in echoes:
        for hop in echo.hops:
            yield InBandRecord(
                echo.time_s, echo.flow, hop.switch_id, hop.port, hop.queue_packets, hop.latency_s
            )


def header_samples(echoes: Iterable[Echo], job: Job) -> Iterator[UserSample]:
    """A sample for each field of the user's header, at the host that got the echo."""
    for echo in echoes:
        for field, value in echo.header.items():
            yield UserSample(
                echo.time_s, job.flow(echo.flow).source, "header", "header", str(echo.flow), field, value
            )


def deadlock(cycle: Sequence[str]) -> str:
    """Why a job is stuck, where pauses have come full circle."""
    return (
        f"the fabric is in a PFC deadlock: {' → '.join(cycle)}. Each of these links is paused, by a "
        "switch whose buffer waits for the next. Use routes that make no such cycle, or leave out --pfc."
    )


def unusable_frames(counts: HostCounts) -> list[str]:
    """Sentences on the frames that reached a host and were of no use to it."""
    return [f"Hosts refused {count:,} of their frames {reason}" for count, reason in refusals(counts)]


def refusals(counts: HostCounts) -> list[tuple[int, str]]:
    """How many frames were refused for each reason that occurred."""
    reasons = (
        (
            counts.foreign,
            "for not being the transport's. The program must take off the headers that it puts on.",
        ),
        (counts.misdelivered, "for another's MAC address, IP address or queue pair."),
        (
            counts.damaged,
            "for being cut short or damaged. A program that adds or removes bytes after the UDP header "
            "must change the IPv4 and UDP lengths to match.",
        ),
        (
            counts.bad_checksum,
            f"for a wrong checksum. {CHECKSUM_ADVICE} The UDP checksum must be right too, or 0.",
        ),
    )
    return [(count, reason) for count, reason in reasons if count]

"""What a run's figures hold for. Shrinking keeps paths, load and overlap, and nothing that queues decide."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from testbed.job import FINE_UP_TO
from testbed.runfolder.files import Json

TWIN = "twin"  # its folder, inside the shrunk run's

_QUEUE_SETTINGS = {
    *("cc", "cc_param", "recovery", "header"),
    *("ecn_min", "ecn_max", "ecn_probability", "flowlet_gap"),
}
_LOSING_FAULTS = {"down", "flap", "loss", "drop"}
QUEUE_FAULTS = {*_LOSING_FAULTS, "rate", "mark"}
_NOTABLE_OVERRUN = 1.05
_FEW_REPEATS = 0.01  # of the hops. While queues keep their real size, so few do not move the time.


def asks_about_queues(settings: Mapping[str, object], faults: Iterable[str]) -> bool:
    """Whether these settings, or faults of these kinds, are things that queues decide."""
    return not _QUEUE_SETTINGS.isdisjoint(settings) or not QUEUE_FAULTS.isdisjoint(faults)


def fault_kinds(summary: Json) -> Iterator[str]:
    """The kind of each fault that a run met."""
    return (record["fault"].partition(":")[0].strip().lower() for record in summary.get("faults", ()))


def overran(summary: Json, factor: float = _NOTABLE_OVERRUN) -> bool:
    """Whether an iteration took notably longer than bandwidth and latency explain."""
    return bool((summary["iteration_s"] or 0) > factor * summary["predicted_iteration_s"])


def times_hold(summary: Json) -> bool:
    """False where loss had a say in a shrunk run. A packet there stands for many, and so does a timeout."""
    shrink = summary["scale"]["bytes"]
    if shrink == 1:
        return True
    harmless = _FEW_REPEATS * summary["packet_hops"] if shrink <= FINE_UP_TO else 0
    return _LOSING_FAULTS.isdisjoint(fault_kinds(summary)) and not (
        overran(summary) and summary["retransmits"] > harmless
    )

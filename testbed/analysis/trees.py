"""What in-network aggregation's members checked, and how much of their pools they used."""

from __future__ import annotations

import numpy as np

from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.tables import Columns
from testbed.scaling import Scale

_PICOSECOND_S = 1e-12
_OF_A_POOL = "slot_time", "slots_peak", "busy_s"


def summarise(flows: Columns, scale: Scale) -> Json:
    """The summary's `sums` and `pools`. A slot is in use from when a host sends a chunk until its result."""
    if "tree" not in flows:
        return {"sums": None, "pools": []}
    pools = []
    for number in np.unique(flows["tree"][flows["tree"] > 0]):
        own = tables.select({name: flows[name] for name in _OF_A_POOL}, flows["tree"] == number)
        held_s, busy_s = scale.real_s(own["slot_time"].sum(dtype=float) * _PICOSECOND_S), own["busy_s"].sum()
        mean = held_s / busy_s if busy_s > 0 else None
        pools.append({"tree": number, "peak_slots": own["slots_peak"].max(), "mean_slots": mean})
    return {"sums": {"checked": flows["sums"].sum(), "wrong": flows["wrong_sums"].sum()}, "pools": pools}

"""Arithmetic on stretches of time."""

from __future__ import annotations

import numpy as np

from testbed.runfolder.tables import Array


def union(keys: Array, starts: Array, ends: Array, slack: float = 0.0) -> tuple[Array, Array, Array, Array]:
    """Joins the intervals of each key that overlap, or lie within `slack` of each other.

    Gives the joined intervals' keys, starts and ends, and for each given one the index of its joined one.
    """
    if not len(keys):
        return keys, starts, ends, np.zeros(0, dtype=int)
    order = np.lexsort((starts, keys))
    keys, starts, ends = keys[order], starts[order], ends[order]
    new_key = np.r_[True, keys[1:] != keys[:-1]]
    # A running maximum within each key. It is taken over ranks, since offsets would cost times their digits.
    times, ranks = np.unique(ends, return_inverse=True)
    offsets = np.cumsum(new_key) * len(times)
    reach = times[np.maximum.accumulate(ranks + offsets) - offsets]
    opens = new_key | np.r_[True, starts[1:] > reach[:-1] + slack]
    first = np.flatnonzero(opens)
    joined = np.empty(len(keys), dtype=int)
    joined[order] = np.cumsum(opens) - 1
    return keys[first], starts[first], np.maximum.reduceat(ends, first), joined


def covered_s(starts: Array, ends: Array) -> float:
    """The time during which at least one interval is open."""
    _, starts, ends, _ = union(np.zeros(len(starts), dtype=int), starts, ends)
    return float((ends - starts).sum())


def spread(starts: Array, ends: Array, amounts: Array, edges: Array) -> Array:
    """How much falls between each pair of edges, when each amount is spread evenly over its interval."""
    lasting = ends > starts
    if not lasting.any():
        return np.zeros(len(edges) - 1)
    rates = amounts[lasting] / (ends - starts)[lasting]
    times = np.concatenate([starts[lasting], ends[lasting]])
    order = np.argsort(times, kind="stable")
    rate_after = np.cumsum(np.concatenate([rates, -rates])[order])
    totals = np.r_[0.0, np.cumsum(rate_after[:-1] * np.diff(times[order]))]
    return np.maximum(0.0, np.diff(np.interp(edges, times[order], totals)))

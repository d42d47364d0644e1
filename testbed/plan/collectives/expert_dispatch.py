"""Tokens on their way to experts, as DeepEP sends them: once to a server, and there once to a rank.

A token crosses the fabric to the rank in its sender's position in the other server, which hands it on while
others still arrive. Results are summed on the same way back.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from testbed.plan.collectives import algorithms
from testbed.plan.collectives.algorithms import Ints, Layout, Schedule
from testbed.workload.operations import Routing


@lru_cache(maxsize=4096)
def reached(routing: Routing, share: float) -> float:
    """The chance that a token visits any of some neighbouring experts, which draw a share of all visits.

    A token takes its groups at random, and then its experts at random in those.
    """
    groups, chosen = routing.groups, routing.active_groups
    choices = routing.experts // groups * chosen
    covered = min(groups, max(1, math.ceil(share * groups - 1e-9)))
    in_each = share * routing.experts / covered
    missed = 0.0
    for met in range(min(covered, chosen) + 1):
        ways = math.comb(covered, met) * math.comb(groups - covered, chosen - met)
        elsewhere = (max(0.0, 1 - met * in_each / (choices - taken)) for taken in range(routing.active))
        missed += ways / math.comb(groups, chosen) * math.prod(elsewhere)
    return 1 - missed


@lru_cache(maxsize=256)
def _moves(layout: Layout) -> tuple[Ints, Ints, Ints]:
    """Each move's sender and receiver, and whose tokens it carries, as rows.

    The third is -1 between servers. Inside one, it counts the ranks whose tokens the sender hands on.
    """
    places = [
        (index, place, member) for index, server in enumerate(layout) for place, member in enumerate(server)
    ]
    moves = []
    for index, server in enumerate(layout):
        senders = dict.fromkeys(server, 0)
        for origin, place, member in places:
            relay = server[place % len(server)]
            senders[relay] += 1
            if origin != index:
                moves.append((member, relay, -1))
        moves += [(relay, member, senders[relay]) for relay in server for member in server if member != relay]
    source, destination, senders_of = np.array(moves, dtype=np.int64).reshape(-1, 3).T
    return source, destination, senders_of


@lru_cache(maxsize=256)
def schedule(layout: Layout, returning: bool) -> Schedule:
    """The moves out to the experts, or back."""
    source, destination, _ = _moves(layout)
    return algorithms.single_round(*((destination, source) if returning else (source, destination)))


def edges(layout: Layout, routing: Routing, shares: Sequence[float], size_bytes: int) -> Ints:
    """The boundaries of the moves' blocks, for a buffer with a token's copy for each of its experts."""
    members = sum(map(len, layout))
    shares = shares or [1 / members] * members

    def chance(some: Sequence[int]) -> float:
        share = sum(shares[member] for member in some)
        # However popular they are, a token visits each expert only once.
        most_visits = min(routing.active, len(some) * routing.experts // members)
        least = share * routing.active / most_visits
        return least if most_visits == 1 else max(least, reached(routing, share))

    to_server = np.empty(members)
    for server in layout:
        to_server[list(server)] = chance(server)
    to_rank = np.array([chance([member]) for member in range(members)])
    _, destination, senders = _moves(layout)
    copies = np.where(senders < 0, to_server[destination], senders * to_rank[destination])
    return np.concatenate(([0], np.cumsum(np.round(copies * size_bytes / routing.active)))).astype(np.int64)

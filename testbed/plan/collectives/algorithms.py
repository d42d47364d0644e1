"""Collective algorithms, as rounds of moves between the members of one group.

A buffer is cut into blocks, and a move names the blocks that it carries. Planning needs only their sizes;
the tests run the same moves on real values.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Layout = tuple[tuple[int, ...], ...]  # the members' positions in the group, server by server

LONGEST_CHAIN = 64  # a broadcast to more members uses a tree
PIPELINE_CHUNK_BYTES = 2**18


@dataclass(frozen=True, eq=False)
class Round:
    """Moves that run side by side in `repeat` steps. Each step carries the next `width` blocks of each move.

    The jth block of a move is `low + (first + j) % span`.
    """

    source: Ints
    destination: Ints
    low: Ints
    span: Ints
    first: Ints
    width: Ints
    adds: Ints  # 1 where the receiver adds the blocks to its own, 0 where it replaces them
    repeat: int
    latencies: int  # how many of the steps wait for the network's latency; a pipeline hides the others

    def sizes_bytes(self, edges: Ints) -> Ints:
        """What each move carries over all steps, given the offset of every block boundary."""
        end = self.first + self.width * self.repeat
        straight = edges[self.low + np.minimum(end, self.span)] - edges[self.low + self.first]
        return straight + edges[self.low + np.maximum(end - self.span, 0)] - edges[self.low]


@dataclass(frozen=True, eq=False)
class Schedule:
    """One collective. In an all-to-all, block `i * n + j` goes from member i to member j."""

    blocks: int
    rounds: tuple[Round, ...]
    owner: tuple[int, ...] = ()  # of each block, after a reduce-scatter or before an all-gather


def bus_factor(kind: str, members: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it."""
    if kind in ("all_gather", "reduce_scatter", "all_to_all"):
        return (members - 1) / members
    return 2 * (members - 1) / members if kind == "all_reduce" else 1.0


def pipeline_chunks(size_bytes: int, members: int) -> int:
    """More chunks fill a pipeline sooner, and each costs a step; the best count grows as a square root."""
    best = math.sqrt(size_bytes / PIPELINE_CHUNK_BYTES * min(members, LONGEST_CHAIN))
    return 1 << int(math.log2(max(1.0, min(2 * best, size_bytes / PIPELINE_CHUNK_BYTES))))


def even_edges(size_bytes: int, blocks: int) -> Ints:
    """The boundaries of blocks whose sizes differ by at most a byte."""
    whole, rest = divmod(size_bytes, blocks)
    index = np.arange(blocks + 1, dtype=np.int64)
    return index * whole + index * rest // blocks


def all_to_all_edges(size_bytes: int, members: int, shares: Sequence[float], returning: bool) -> Ints:
    """The boundaries of an all-to-all's blocks, when member j gets `shares[j]` of every buffer."""
    edges = even_edges(size_bytes, members)
    if shares:
        edges[1:-1] = np.round(np.cumsum(shares)[:-1] / sum(shares) * size_bytes)
    sizes = np.repeat(np.diff(edges), members) if returning else np.tile(np.diff(edges), members)
    return np.concatenate(([0], np.cumsum(sizes)))


def ring_orders(layout: Layout, interfaces: Sequence[int]) -> list[Layout]:
    """NCCL's rings: the nth comes into each server at its nth interface, given each member's.

    There are as many as the server with the fewest interfaces has (its `graph/search.cc`).
    """
    entries = []
    for server in layout:
        first = {interfaces[member]: place for place, member in reversed(list(enumerate(server)))}
        entries.append([first[interface] for interface in sorted(first)])
    return [
        tuple(server[place:] + server[:place] for server, place in zip(layout, places, strict=True))
        for places in zip(*entries, strict=False)
    ]


@lru_cache(maxsize=256)
def schedule(kind: str, algorithm: str, layout: Layout, root: int = 0, chunks: int = 1) -> Schedule:
    """The rounds of a collective. An algorithm that does not fit the kind or the group yields to the ring."""
    members = np.array([member for server in layout for member in server], dtype=np.int64)
    count = len(members)
    if count == 1:
        return Schedule(1, (), (0,))
    two_level = algorithm == "hierarchical" and len(set(map(len, layout))) == 1 and 1 < len(layout) < count
    if kind == "all_to_all":
        return _all_to_all(np.array(layout) if two_level else members[None, :])
    if kind in ("broadcast", "reduce"):
        return _rooted(kind, algorithm, np.roll(members, -members.tolist().index(root)).tolist(), chunks)
    if algorithm == "tree" and kind == "all_reduce":
        return _double_tree(layout, chunks)
    if algorithm == "halving-doubling" and (kind == "all_reduce" or count & (count - 1) == 0):
        scatter, gather, owner = _halving_doubling(members)
    elif algorithm == "direct":
        scatter, gather, owner = _direct(members)
    else:
        scatter, gather, owner = _rings(np.array(layout) if two_level else members[None, :])
    rounds = {"reduce_scatter": scatter, "all_gather": gather, "all_reduce": scatter + gather}[kind]
    return Schedule(len(owner), tuple(rounds), tuple(owner.tolist()))


_Halves = tuple[list[Round], list[Round], Ints]  # a reduce-scatter, an all-gather, and each block's owner


def single_round(source: Ints, destination: Ints) -> Schedule:
    """Moves that run at once, each with a block of its own."""
    return Schedule(len(source), (_round(source, destination, np.arange(len(source))),))


def _round(
    source: ArrayLike,
    destination: ArrayLike,
    low: ArrayLike,
    width: ArrayLike = 1,
    *,
    adds: ArrayLike = 0,
    repeat: int = 1,
    latencies: int | None = None,
    span: int | None = None,
    first: ArrayLike = 0,
) -> Round:
    spans = np.asarray(width) * repeat if span is None else span
    columns = np.broadcast_arrays(source, destination, low, spans, first, width, adds)
    a, b, c, d, e, f, g = (column.astype(np.int64).ravel() for column in columns)
    return Round(a, b, c, d, e, f, g, repeat, repeat if latencies is None else latencies)


def _rings(grid: Ints) -> _Halves:
    """A ring along each row of members, then one down each column on the blocks that its members own."""
    rows, columns = grid.shape
    row, column = np.indices(grid.shape)
    slice_low = -column % columns * rows

    def ring(axis: int, place: Ints, low: ArrayLike, width: int, adds: int) -> list[Round]:
        size = grid.shape[axis]
        first = (adds - place) % size * width
        following = np.roll(grid, -1, axis)
        moves = _round(
            grid, following, low, width, adds=adds, repeat=size - 1, span=size * width, first=first
        )
        return [moves] if size > 1 else []

    owner = np.empty(grid.size, dtype=np.int64)
    owner[slice_low + -row % rows] = grid
    scatter = ring(1, column, 0, rows, 1) + ring(0, row, slice_low, 1, 1)
    return scatter, ring(0, row, slice_low, 1, 0) + ring(1, column, 0, rows, 0), owner


def _direct(members: Ints) -> _Halves:
    sender, receiver = np.nonzero(~np.eye(len(members), dtype=bool))
    scatter = _round(members[sender], members[receiver], receiver, adds=1)
    return [scatter], [_round(members[sender], members[receiver], sender)], members


def _halving_doubling(members: Ints) -> _Halves:
    """Members beyond a power of two hand their buffer to a neighbour first, and get the result from it."""
    count = 1 << (len(members).bit_length() - 1)
    spare = 2 * np.arange(len(members) - count) + 1
    core, place = np.delete(members, spare), np.arange(count)
    scatter = [_round(members[spare], members[spare - 1], 0, count, adds=1)] if len(spare) else []
    gather = [_round(members[spare - 1], members[spare], 0, count)] if len(spare) else []
    low, width = np.zeros(count, dtype=np.int64), count
    # The nearest partner comes first, so that the largest halves cross the fewest links.
    for bit in (1 << level for level in range(count.bit_length() - 1)):
        width //= 2
        low = low + np.where(place & bit, width, 0)
        scatter.append(_round(core, core[place ^ bit], low[place ^ bit], width, adds=1))
        gather.insert(0, _round(core, core[place ^ bit], low, width))
    return scatter, gather, core[np.argsort(low)]


def _all_to_all(grid: Ints) -> Schedule:
    """Each block moves along its sender's row to its receiver's column, then down that column."""
    count = grid.size
    row, column = np.divmod(np.argsort(grid.ravel()), grid.shape[1])
    sender, receiver = np.divmod(np.arange(count * count), count)
    relay = grid[row[sender], column[receiver]]
    rounds = [
        _round(source[moves], destination[moves], np.flatnonzero(moves))
        for source, destination in ((sender, relay), (relay, receiver))
        if (moves := source != destination).any()
    ]
    return Schedule(count * count, tuple(rounds))


def _binary_tree(count: int) -> Iterator[tuple[int, int]]:
    """Each child with its parent, parents first. Node 0 is the root, and every odd node is a leaf."""
    for child in sorted(range(1, count), key=lambda node: -(node & -node)):
        bit = child & -child
        parent = (child ^ bit) | (bit << 1)
        yield child, parent if parent < count else child ^ bit


def _depths(edges: Sequence[tuple[int, int]]) -> dict[int, int]:
    depth: dict[int, int] = {}
    for child, parent in edges:
        depth[child] = depth.get(parent, 0) + 1
    return depth


def _pipeline(moves: Sequence[tuple[int, int, int, int, int]], chunks: int) -> tuple[Round, ...]:
    """Rounds for moves (start, source, destination, low, adds) that each carry one chunk a step."""
    start, source, destination, low, adds = np.array(moves, dtype=np.int64).T
    rounds = []
    for begin, end in itertools.pairwise(np.union1d(start, start + chunks).tolist()):
        live = (start <= begin) & (begin < start + chunks)
        block = low[live] + begin - start[live]
        latencies = int(begin <= start.max())
        rounds.append(
            _round(
                source[live],
                destination[live],
                block,
                adds=adds[live],
                repeat=end - begin,
                latencies=latencies,
            )
        )
    return tuple(rounds)


def _rooted(kind: str, algorithm: str, members: list[int], chunks: int) -> Schedule:
    """A broadcast from the first member, or a reduce to it."""
    count = len(members)
    if algorithm == "direct":
        edges = [(child, 0) for child in range(1, count)]
    elif algorithm in ("tree", "halving-doubling") or count > LONGEST_CHAIN:
        edges = list(_binary_tree(count))
    else:
        edges = [(child, child - 1) for child in range(1, count)]
    depth = _depths(edges)
    height = max(depth.values())
    if kind == "broadcast":
        moves = [(depth[child] - 1, members[parent], members[child], 0, 0) for child, parent in edges]
    else:
        moves = [(height - depth[child], members[child], members[parent], 0, 1) for child, parent in edges]
    return Schedule(chunks, _pipeline(moves, chunks))


def _double_tree(layout: Layout, chunks: int) -> Schedule:
    """Two trees of servers, each on half the buffer, with one's leaves inside the other (as in NCCL)."""
    moves = []
    for half, servers in enumerate((layout, layout[1:] + layout[:1] if len(layout) % 2 else layout[::-1])):
        edges = [(servers[child][0], servers[parent][0]) for child, parent in _binary_tree(len(servers))]
        edges += [(child, parent) for server in servers for parent, child in itertools.pairwise(server)]
        depth = _depths(edges)
        height = max(depth.values())
        for child, parent in edges:
            moves.append((height - depth[child], child, parent, half * chunks, 1))
            moves.append((height + depth[child] - 1, parent, child, half * chunks, 0))
    return Schedule(2 * chunks, _pipeline(moves, chunks))

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.plan.collectives import algorithms
from testbed.plan.options import ALGORITHMS


@st.composite
def layouts(draw):
    """Members in any order, on servers of equal or of unequal sizes."""
    equal = st.builds(lambda size, count: [size] * count, st.integers(1, 4), st.integers(1, 9))
    sizes = draw(equal | st.lists(st.integers(1, 3), min_size=1, max_size=12))
    members = iter(draw(st.permutations(range(sum(sizes)))))
    return tuple(tuple(next(members) for _ in range(size)) for size in sizes)


def apart(count):
    return tuple((member,) for member in range(count))


def execute(schedule, buffers):
    """Runs the moves on the members' blocks. All moves of a step read before any writes."""
    buffers = buffers.copy()
    for moves in schedule.rounds:
        for step in range(moves.repeat):
            before = buffers.copy()
            columns = (
                moves.source,
                moves.destination,
                moves.low,
                moves.span,
                moves.first,
                moves.width,
                moves.adds,
            )
            for source, destination, low, span, first, width, adds in zip(*columns, strict=True):
                blocks = low + (first + step * width + np.arange(width)) % span
                buffers[destination, blocks] = before[source, blocks] + adds * buffers[destination, blocks]
    return buffers


def values(count, blocks):
    return np.random.default_rng(count).integers(1, 10**9, (count, blocks))


def sent_by(schedule, edges):
    sent = Counter()
    for moves in schedule.rounds:
        for source, size_bytes in zip(moves.source.tolist(), moves.sizes_bytes(edges).tolist(), strict=True):
            sent[source] += size_bytes
    return sent


@pytest.mark.parametrize("algorithm", ALGORITHMS[1:])
@given(layout=layouts(), chunks=st.sampled_from([1, 2, 8]), seed=st.integers(0, 99))
def test_every_algorithm_gives_each_collectives_true_result(algorithm, layout, chunks, seed):
    count = sum(map(len, layout))
    root = seed % count

    def run(kind):
        schedule = algorithms.schedule(kind, algorithm, layout, root, chunks)
        start = values(count, schedule.blocks)
        return schedule, start, execute(schedule, start)

    _, start, end = run("all_reduce")
    assert (end == start.sum(axis=0)).all()
    _, start, end = run("broadcast")
    assert (end == start[root]).all()
    _, start, end = run("reduce")
    assert (end[root] == start.sum(axis=0)).all()
    schedule, start, end = run("reduce_scatter")
    assert sorted(schedule.owner) == list(range(count))
    assert (end[schedule.owner, range(count)] == start.sum(axis=0)).all()
    gather, start, end = run("all_gather")
    assert gather.owner == schedule.owner
    assert (end == start[gather.owner, range(count)]).all()
    _, start, end = run("all_to_all")
    blocks = np.arange(count * count)
    assert (end[blocks % count, blocks] == start[blocks // count, blocks]).all()


@pytest.mark.parametrize("count", [*range(1, 20), 65, 100])
@pytest.mark.parametrize("algorithm", ["ring", "tree", "halving-doubling"])
def test_all_reduce_is_right_and_sends_the_least_total_at_every_size(algorithm, count):
    schedule = algorithms.schedule("all_reduce", algorithm, apart(count), 0, 2)
    start = values(count, schedule.blocks)
    assert (execute(schedule, start) == start.sum(axis=0)).all()
    odd_bytes = 1_000_003
    assert (
        sent_by(schedule, algorithms.even_edges(odd_bytes, schedule.blocks)).total()
        == 2 * (count - 1) * odd_bytes
    )


@pytest.mark.parametrize("algorithm", ["ring", "halving-doubling", "direct", "hierarchical"])
def test_all_reduce_sends_one_and_a_half_times_the_buffer_on_four_ranks(algorithm):
    schedule = algorithms.schedule("all_reduce", algorithm, ((0, 1), (2, 3)))
    assert sent_by(schedule, algorithms.even_edges(1_000_000, schedule.blocks)) == dict.fromkeys(
        range(4), 1_500_000
    )


def test_no_rank_of_a_double_tree_sends_more_than_twice_the_buffer():
    schedule = algorithms.schedule("all_reduce", "tree", apart(32), 0, 4)
    assert max(sent_by(schedule, algorithms.even_edges(800, schedule.blocks)).values()) == 1600


def test_a_skewed_all_to_all_sends_each_member_its_share_and_gets_it_back():
    schedule = algorithms.schedule("all_to_all", "ring", apart(3))
    there, back = (
        algorithms.all_to_all_edges(1000, 3, (0.5, 0.3, 0.2), returning) for returning in (False, True)
    )
    assert sent_by(schedule, there) == {0: 500, 1: 700, 2: 800}
    assert sent_by(schedule, back) == {0: 1000, 1: 600, 2: 400}


def test_bus_factors_are_those_of_nccl_tests():
    kinds = "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"
    assert [algorithms.bus_factor(kind, 8) for kind in kinds] == [1.75, 0.875, 0.875, 0.875, 1]

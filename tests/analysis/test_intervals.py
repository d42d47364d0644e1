import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.analysis import intervals

SPANS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(1, 8)), min_size=1, max_size=20)


@given(SPANS)
def test_a_union_covers_what_the_intervals_cover_and_its_parts_do_not_touch(spans):
    keys, starts, lengths = np.array(spans).T
    *joined, member = intervals.union(keys, starts.astype(float), (starts + lengths).astype(float))
    parts = [tuple(map(int, part)) for part in zip(*joined, strict=True)]
    covered = {(key, time) for key, start, length in spans for time in range(start, start + length)}
    assert sorted(covered) == [(key, time) for key, start, end in parts for time in range(start, end)]
    assert all((key, end) not in covered for key, _, end in parts)
    assert all(parts[i][1] <= start < parts[i][2] for i, start in zip(member, starts, strict=True))


@given(SPANS)
def test_spreading_puts_an_equal_part_in_each_bin_of_an_interval(spans):
    amounts, starts, lengths = np.array(spans, dtype=float).T
    expected = [sum(a / n for a, start, n in spans if start <= time < start + n) for time in range(40)]
    found = intervals.spread(starts, starts + lengths, amounts, np.arange(41.0))
    assert found.tolist() == pytest.approx(expected, abs=1e-9)

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.base import units
from testbed.base.errors import InputError

PARSERS = [
    units.parse_rate,
    units.parse_size,
    units.parse_duration,
    units.parse_number,
    units.parse_share,
    units.parse_bool,
    units.integer(),
]


@pytest.mark.parametrize(
    "text", ["400G", "400 Gbps", "400Gbit/s", "400gbps", "400GBPS", "4e11", "50GB/s", "0.4T"]
)
def test_every_spelling_of_a_rate_is_the_same_rate(text):
    assert units.parse_rate(text) == 400e9


@pytest.mark.parametrize(
    ("text", "size"), [("64MiB", 67_108_864), ("64 mib", 67_108_864), ("64MB", 64_000_000), ("1e9", 10**9)]
)
def test_sizes_tell_binary_prefixes_from_decimal(text, size):
    assert units.parse_size(text) == size


@pytest.mark.parametrize("text", ["1us", "1 µs", "0.001ms", "1000ns", "1e-6s"])
def test_every_spelling_of_a_microsecond(text):
    assert units.parse_duration(text) == 1e-6


@pytest.mark.parametrize(
    ("parse", "text", "reason"),
    [
        (units.parse_rate, "-5G", "negative"),
        (units.parse_rate, "0", "zero"),
        (units.parse_rate, "1,5G", "commas"),
        (units.parse_rate, "50GB/S", "bits or bytes"),
        (units.parse_duration, "5", "needs a unit"),
        (units.parse_share, "101%", "not a share"),
        (units.integer(), "2.5", "whole"),
        (units.integer(), "2.000", "could be 2 or 2000"),
        (units.parse_number, "nan", "not a number"),
    ],
)
def test_a_wrong_value_is_refused_with_its_reason(parse, text, reason):
    with pytest.raises(InputError, match=reason):
        parse(text)


@given(st.sampled_from(PARSERS), st.text("0123456789.,e-+_ %GMiBbps/u", max_size=12) | st.text(max_size=8))
def test_any_text_gives_a_finite_value_or_a_clear_error(parse, text):
    with contextlib.suppress(InputError):
        assert 0 <= parse(text) < float("inf")


def test_figures_are_printed_with_three_digits():
    assert units.format_size(1_272_000_000_000) == "1.27 TB"
    assert units.format_rate(999.9e6) == "1 Gbit/s"
    assert units.format_duration(0.0015) == "1.5 ms"


@pytest.mark.parametrize("text", ["4K", "4 kB", "4KiB", "4096"])
def test_a_block_of_4k_is_4096_bytes(text):
    assert units.parse_block_size(text) == 4096

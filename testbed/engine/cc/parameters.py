"""What `--cc-param` can set. docs/congestion-control.md and docs/transports.md explain each."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from testbed.base import units
from testbed.base.errors import InputError, quote


class Tunable(NamedTuple):
    """A default is a real value, or else a function of the run's round trip and CNP interval."""

    parse: Callable[[str], float]
    usual: float | Callable[[float, float], float]
    coarse: float | Callable[[float, float], float] | None = None  # in a much shrunk run, if it differs
    lossless: float | None = None  # with PFC, if it differs


def _positive(parse: Callable[[str], float], text: str) -> float:
    if (value := parse(text)) <= 0:
        raise InputError(f"{quote(text)} is zero. Give a value above 0.")
    return value


def time(text: str) -> float:
    if not 1e-9 <= (time_s := _positive(units.parse_duration, text)) <= 60:
        raise InputError(f"{quote(text)} is out of range. Use a real time from 1ns to 60s.")
    return time_s


def share(text: str) -> float:
    return _positive(units.parse_share, text)


def size(text: str) -> float:
    return _positive(units.parse_size, text)


def rate(text: str) -> float:
    return _positive(units.parse_rate, text)


def _path_count(text: str) -> float:
    if (count := units.integer(1, 2**14)(text)).bit_count() != 1:
        raise InputError(f"{quote(text)} is not a power of two. Use one such as 64.")
    return count


COMMON = {
    **{"ack_every": units.integer(1, 1024), "path_count": _path_count},
    **{"rtt": time, "timeout": time, "cnp_interval": time, "freeze": time},
}
LIMITS = {
    "window": Tunable(units.parse_positive, 1.0),  # in bandwidth-delay products
    "min_rate": Tunable(lambda text: max(share(text), 1e-5), 0.001, 0.01),
}

_NSCC = {
    "window": Tunable(units.parse_positive, 1.5),
    "target": Tunable(time, lambda rtt, interval: 0.75 * rtt, lambda rtt, interval: 2 * rtt),
    "gamma": Tunable(share, 0.8),
    "reference_rtt": Tunable(time, 12e-6, lambda rtt, interval: rtt),
    "fast_delay": Tunable(time, 1e-6, lambda rtt, interval: rtt / 4),
    "least_rtt": Tunable(time, 1e-9, lambda rtt, interval: rtt),
}

# Each algorithm's own, which its C file reads by these names.
BUNDLED: dict[str, dict[str, Tunable]] = {
    "none": {},
    "dcqcn": {
        **LIMITS,
        "window": Tunable(units.parse_positive, 1.0, lossless=1e6),
        "g": Tunable(share, 1 / 256, 1 / 16),
        "alpha_timer": Tunable(time, lambda rtt, interval: 55 / 50 * interval),
        "rate_timer": Tunable(time, lambda rtt, interval: 55 / 50 * interval, lambda rtt, interval: rtt / 2),
        "byte_counter": Tunable(size, 10e6),
        "fast_recovery": Tunable(units.integer(0, 1000), 5),
        "additive_increase": Tunable(share, 0.005, 0.05, lossless=0.001),
        "hyper_increase": Tunable(share, 0.05, 0.1),
    },
    "hpcc": {
        **LIMITS,
        "eta": Tunable(share, 0.95),
        "max_stage": Tunable(units.integer(0, 1000), 5),
        "window_increase": Tunable(share, 0.005, 0.02),
    },
    "nscc": _NSCC,
    "credits": {
        "min_rate": LIMITS["min_rate"]._replace(usual=1, coarse=None)
    },  # less on an oversubscribed fabric
    "nscc+credits": _NSCC,
}
TRANSPORT_OF = {"dcqcn": "roce", "hpcc": "roce", "nscc": "uet", "credits": "uet", "nscc+credits": "uet"}


def symbol(algorithm: str) -> str:
    """A bundled algorithm's name in C."""
    return f"{algorithm.replace('+', '_')}_algorithm"

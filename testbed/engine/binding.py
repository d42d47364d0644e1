"""The C core's functions and structures, as ctypes sees them."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_bool, c_char_p, c_double, c_int, c_uint16, c_uint32, c_uint64, c_void_p

from testbed.engine import build

PICOSECONDS = 10**12
LONGEST_S = 2**63 / PICOSECONDS  # 106 days; the other half of the range is for deadlines
LOG_NOTICES, LOG_IN_BAND, LOG_CAPTURE, LOG_OUTPUT = range(4)


def picoseconds(time_s: float) -> int:
    """The core's unit of time."""
    return round(min(max(time_s, 0.0), LONGEST_S) * PICOSECONDS)


class Addresses(ctypes.Structure):
    """`struct addresses` in frame.h."""

    _fields_ = [("macs_and_ips", ctypes.c_uint8 * 20), ("source_port", c_uint16)]


class Parameters(ctypes.Structure):
    """`struct parameters` in roce.h."""

    _fields_ = [
        *(
            (name, c_uint64)
            for name in ("algorithm", "selective", "ack_every", "header_bytes", "in_band_every")
        ),
        *((name, c_uint64) for name in ("rtt", "timeout", "patience", "cnp_interval")),
        *((name, c_double) for name in ("window", "jitter_share", "min_rate")),
        *((name, c_uint64) for name in ("alpha_timer", "rate_timer")),
        *((name, c_double) for name in ("byte_counter", "g", "fast_recovery", "additive_increase")),
        *((name, c_double) for name in ("hyper_increase", "eta", "max_stage", "window_increase")),
    ]


Hook = ctypes.CFUNCTYPE(None, c_void_p)

# Each function's result, and then its arguments.
_SIGNATURES = {
    "network_new": (c_void_p, c_uint32, c_uint32, c_uint64, c_uint64, c_uint64),
    "network_attach": (None, c_void_p, c_uint32, c_uint32, c_void_p, c_uint32),
    "network_free": (None, c_void_p),
    "network_run": (c_bool, c_void_p, c_uint64, c_uint64),
    "network_now": (c_uint64, c_void_p),
    "network_inject": (None, c_void_p, c_uint32, c_char_p, c_uint32, c_uint32, c_uint64),
    "network_packets_under_way": (c_uint64, c_void_p),
    "network_unconnected": (c_uint64, c_void_p, c_uint32),
    "network_read_ports": (None, c_void_p, c_void_p, c_bool),
    "network_take_log": (c_uint64, c_void_p, c_uint32, c_void_p),
    "link_configure": (None, c_void_p, c_uint32, c_double, c_uint64, c_uint32, c_double),
    "link_limit_queue": (None, c_void_p, c_uint32, c_uint32, c_uint64, c_uint32),
    "link_tamper": (None, c_void_p, c_uint32, c_uint32, c_uint64, c_bool),
    "link_fault_drops": (c_uint64, c_void_p, c_uint32),
    "link_set_captured": (None, c_void_p, c_uint32, c_bool),
    "transport_new": (c_void_p, c_void_p, c_void_p, c_uint32, c_char_p, c_void_p),
    "transport_add_host": (None, c_void_p, c_uint32, c_uint32),
    "transport_move_flow": (None, c_void_p, c_uint32, c_int, c_int, c_double),
    "transport_add_flow": (None, c_void_p, c_uint32, c_int, c_int, c_void_p, c_void_p, c_double),
    "transport_send": (None, c_void_p, c_uint32, c_uint64, c_uint64, c_uint64),
    "transport_read_counts": (None, c_void_p, c_void_p),
    "transport_read_flow": (None, c_void_p, c_uint32, c_void_p),
    "transport_read_limits": (None, c_void_p, c_uint32, c_void_p),
    "hooks_set_limits": (None, c_void_p, c_uint32, c_double, c_double, c_uint64),
    "hooks_set_header": (None, c_void_p, c_uint32, c_char_p),
    "hooks_interrupt": (None, c_void_p),
    "wall_new": (c_void_p, c_void_p, c_uint64, c_uint64),
    "wall_add_outlet": (None, c_void_p, c_uint32, c_int, c_void_p, c_uint32, c_uint32),
    "wall_run": (None, c_void_p, c_uint64, c_void_p, c_uint32),
    "wall_lock": (None, c_void_p),
    "wall_unlock": (None, c_void_p),
    "wall_read_counts": (None, c_void_p, c_void_p),
    "wall_free": (None, c_void_p),
}


@functools.cache
def core() -> ctypes.CDLL:
    """The library, built if need be. Call it before forking, so that children find it loaded."""
    library = build.core()
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library

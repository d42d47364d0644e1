"""What crosses a launcher's standard input and output: a greeting, and then a line of JSON for each message.

A message is `[name, fields]`. Those about a job are the ones that Mininet's agents use too.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import msgspec

from testbed.base.version import VERSION
from testbed.engine.transport.tuning import Tuning
from testbed.job import Flow, Job, Wire
from testbed.live.agent.mail import Notice
from testbed.live.agent.messages import Order, Report
from testbed.live.fabric.linux import InterfaceCounts
from testbed.topology.graph import Topology

PROTOCOL = 2  # raise it when a message changes its meaning
GREETING = "testbed-agent"  # the first line is this word and VERSION; a login's own output may come before
PING_S = 0.1
ORPHAN_S = 6  # an agent that has had no ping for this long ends


class Ping(NamedTuple):
    """Keeps an agent alive, and reads its clock."""

    sent_s: float


class Pong(NamedTuple):
    """The answer, which does not wait for whatever else the agent is doing."""

    sent_s: float  # the ping's
    clock_s: float
    counts: InterfaceCounts


class Letter(NamedTuple):
    """A note for another host's agent, which the supervisor passes on."""

    host: str
    notice: Notice


class Failure(NamedTuple):
    """An agent's last words."""

    message: str
    is_refusal: bool  # the server's set-up or the user's file is wrong


class Inspect(NamedTuple):
    """The first request. An agent sends to none but these addresses."""

    protocol: int
    host: str
    addresses: Mapping[str, str]  # by host
    interface: str | None
    wire: Wire


class Card(NamedTuple):
    """The answer: the server's interface."""

    interface: str
    mac: str


class Probe(NamedTuple):
    """Send a full datagram to each of these hosts, and wait a moment for theirs."""

    peers: tuple[str, ...]


class Heard(NamedTuple):
    """The answer: those whose datagrams have come so far."""

    peers: tuple[str, ...]


class Listen(NamedTuple):
    """Get ready for these flows, as TCP connections."""

    flows: tuple[Flow, ...]


class Connect(NamedTuple):
    """Open them."""


class Done(NamedTuple):
    """The answer to those two."""


class Flood(NamedTuple):
    """Fill the one flow that starts here, and time the one that ends here."""

    most_bps: float
    duration_s: float
    most_bytes: int


class Received(NamedTuple):
    """The answer, as payload."""

    rate_bps: float


class Assign(NamedTuple):
    """The last request: from now on the agent takes a job's orders."""

    job: Job
    topology: Topology  # with the servers' own MAC addresses
    watch: tuple[int, ...]
    rate_bps: float
    tuning: Tuning | None  # None for TCP
    files: Mapping[str, bytes]  # the user's congestion control, by its path
    seed: int
    hook_limit_s: float


_KINDS = {
    kind.__name__: kind
    for kind in (
        *(Ping, Pong, Letter, Notice, Failure, Inspect, Card, Probe, Heard, Listen, Connect, Done),
        *(Flood, Received, Assign, *get_args(Order), *get_args(Report)),
    )
}


class ProtocolError(Exception):
    """A line is none of this version's messages."""


def encode(message: object) -> bytes:
    """The standard library writes the line, since msgspec's own JSON has no infinity."""
    fields = msgspec.to_builtins(message, str_keys=True, enc_hook=lambda number: number.item())  # NumPy's
    return json.dumps([type(message).__name__, fields], separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> Any:
    """A message, checked against its types."""
    try:
        name, fields = json.loads(line)
        return msgspec.convert(fields, _KINDS[name], str_keys=True, strict=False)
    except (ValueError, TypeError, KeyError, msgspec.ValidationError) as error:
        raise ProtocolError(f"{line[:60]!r} is no message of testbed {VERSION} ({error})") from None

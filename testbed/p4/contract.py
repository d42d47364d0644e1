"""The names by which the testbed knows its own includes and the tutorials' routing table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from testbed.base.errors import InputError
from testbed.p4.p4info import MatchField, Message, P4Info
from testbed.p4.programs import Level

ROUTE, NEXT_HOP = "testbed.route", "testbed.next_hop"
ECN_PROFILE, FLOWLET_GAP, IDENTITY = "testbed.ecn_profile", "testbed.flowlet_gap", "testbed.port_identity"
TRIM_LIMIT, TRIMS, TRIMMED_BYTES = "testbed.trim_limit", "testbed.trims", 64
TREE = "testbed.tree"
NEXT_PORTS = "testbed.next_ports"  # a register in place of NEXT_HOP, which a program can read more than once
FEEDBACK, FEEDBACK_SESSION = "testbed.feedback", 511
# In the order in which they are read: a packet is counted as queued before it is counted as gone.
PORT_COUNTERS = tuple(
    f"testbed.{name}" for name in ("rx", "ingress_drops", "queued", "tx", "egress_drops", "ecn_marks")
)
CONTROL_QUEUE = "testbed.use_control_queue"
QUEUE_DEPTH = "testbed.queue_depth"
BINS_PER_PORT = 32
# The least depth of each bin, as in include/testbed/counters.p4.
DEPTH_BINS = (0, 1, 2, 3, *(base << octave for octave in range(1, 11) for base in (2, 3)), 4096)

TUTORIAL_TABLE, TUTORIAL_ACTION = "ipv4_lpm", "ipv4_forward"


class Forwarding(NamedTuple):
    """The tutorials' table and action, as one program names them."""

    table: Message
    action: Message
    mac: str  # the parameters' names
    port: str


def tutorial_forwarding(info: P4Info) -> Forwarding | None:
    """`ipv4_lpm` with one 32-bit LPM key and `ipv4_forward(dstAddr, port)`, if the program has them."""
    tables = info.tables.matching(TUTORIAL_TABLE)
    if len(tables) != 1 or tables[0].implementation_id or tables[0].is_const_table:
        return None
    keys = [(field.match_type, field.bitwidth) for field in tables[0].match_fields]
    actions = info.actions_of(tables[0]).matching(TUTORIAL_ACTION)
    if keys != [(MatchField.LPM, 32)] or len(actions) != 1:
        return None
    macs = [param.name for param in actions[0].params if param.bitwidth == 48]
    ports = [param.name for param in actions[0].params if param.bitwidth <= 32]
    if len(actions[0].params) != 2 or len(macs) != 1 or len(ports) != 1:
        return None
    return Forwarding(tables[0], actions[0], macs[0], ports[0])


def level_of(info: P4Info) -> Level:
    """How much the testbed can do for a program. One of our tables in another shape is an error."""
    for name, shape in _SHAPES.items():
        table = info.tables.by_name.get(name)
        if table and _shape(info, table) != shape:
            raise InputError(f"its table {name} is not that of this testbed's includes. Compile it again.")
    if ROUTE in info.tables.by_name and (
        NEXT_HOP in info.tables.by_name or NEXT_PORTS in info.registers.by_name
    ):
        return 1
    return 2 if tutorial_forwarding(info) else 3


def routing_table(info: P4Info) -> Message | None:
    """The table that generated routes go into."""
    forwarding = tutorial_forwarding(info)
    return info.tables.by_name.get(ROUTE) or (forwarding and forwarding.table)


def has_port_counters(info: P4Info) -> bool:
    """Whether a program applies both halves of counters.p4."""
    return all(name in info.counters.by_name for name in (*PORT_COUNTERS, QUEUE_DEPTH))


def routes_by_flow_hash(program: dict[str, Any]) -> bool:
    """Whether all that reaches the `choice` of Route is the CRC-32 of the five-tuple."""
    calculations = {each["name"]: each for each in program.get("calculations", ())}
    writes: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    tables = (table for pipeline in program["pipelines"] for table in pipeline.get("tables", ()))
    waiting = [tuple(key["target"]) for table in tables if table["name"] == NEXT_HOP for key in table["key"]]
    for action in program.get("actions", ()):
        for primitive in action["primitives"]:
            for target in _fields(primitive["parameters"][:1]):
                writes.setdefault(target, []).append(primitive)
    sources, seen = set(), set()
    while waiting:
        if (field := waiting.pop()) in seen:
            continue
        seen.add(field)
        sources |= set() if field in writes else {".".join(field)}
        for primitive in writes.get(field, ()):
            used = [calculations[p["value"]] for p in primitive["parameters"] if p["type"] == "calculation"]
            sources |= {primitive["op"], *(calculation["algo"] for calculation in used)}
            waiting += _fields([primitive["parameters"][1:], used])
    return sources == _FLOW_HASH


def _fields(value: object) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict) and value.get("type") == "field":
        yield tuple(value["value"])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _fields(item)


def _shape(info: P4Info, table: Message) -> tuple[int, dict[str, list[str]]]:
    return len(table.match_fields), {
        action.preamble.name.rpartition(".")[2]: [param.name for param in action.params]
        for action in info.actions_of(table)
        if action.params
    }


_FLOW_HASH = {
    *("ipv4.source", "ipv4.destination", "ipv4.protocol", "ports.source", "ports.destination"),
    *("assign", "modify_field_with_hash_based_offset", "crc32", "identity"),
}
_SHAPES = {
    ROUTE: (1, {"to_host": ["port", "mac"], "to_port": ["port"], "to_group": ["first", "size", "shift"]}),
    NEXT_HOP: (1, {"set_port": ["port"]}),
    ECN_PROFILE: (1, {"set_profile": ["min_depth", "max_depth", "slope"]}),
    IDENTITY: (1, {"set_identity": ["switch_id", "rate_kbps"]}),
    TRIM_LIMIT: (1, {"set_limit": ["limit_bytes", "is_last_hop"]}),
    TREE: (1, {"set_tree": ["children", "parent", "group", "first_slot"]}),
    FLOWLET_GAP: (0, {"set_gap": ["gap_us"]}),
}

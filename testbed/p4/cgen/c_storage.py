"""The structs of a translated program: what goes with each packet, and what stays in the switch."""

from __future__ import annotations

from typing import NamedTuple

from testbed.p4.cgen.c_controls import is_fixed_call
from testbed.p4.cgen.c_values import native_name
from testbed.p4.cgen.placement import Place
from testbed.p4.cgen.unit import Unit, declaration, enumeration
from testbed.p4.ir import packing
from testbed.p4.ir.document import integer
from testbed.p4.ir.headers import Header
from testbed.p4.ir.model import words_for

MAX_STATE_BYTES = 2**32
MAX_PHV_BYTES = 2**20
_COUNT_BYTES, _METER_BYTES = 16, 72


class Member(NamedTuple):
    c_type: str
    name: str
    dimensions: str


def phv(unit: Unit) -> list[str]:
    """struct phv and struct locals, and the table that says where each header is."""
    program = unit.program
    for headers in (program.headers, program.emitted):
        integer(sum(header.stored_bytes for header in headers), 0, MAX_PHV_BYTES, "a total header size")
    in_stacks = [header for stack in program.stacks for element in stack.elements for header in element]
    spare_bytes = max((header.stored_bytes for header in in_stacks), default=0)

    def packed(is_metadata: bool) -> list[str]:
        return [
            f"uint8_t {unit.name('header', header.name)}[{max(header.stored_bytes, 1)}];"
            for header in program.headers
            if header.is_metadata == is_metadata and (header.stored_bytes or not is_metadata)
        ]

    members = [
        "struct phv_head head;",
        "bool valid[SPARE + 1];",
        f"uint16_t stack_counts[{max(len(program.stacks), 1)}];",
        *declaration("struct", _natives(unit, Place.PHV) + packed(True), "metadata"),
        *packed(False),
        f"uint8_t spare[{spare_bytes + 8}]; /* and slack for whole-word loads */",
    ]
    following = {a: b for union in program.unions for a, b in zip(union, union[1:] + union[:1], strict=True)}
    rows = [_row(unit, header, following.get(header, header)) for header in program.headers]
    rows.append(f"{{offsetof(struct phv, spare), SPARE, 0, {spare_bytes}, 0, 0, 0}},")
    return [
        *enumeration([*(unit.name("id", header.name) for header in program.headers), "SPARE"]),
        *declaration("struct phv", members),
        *declaration("struct locals", _natives(unit, Place.LOCAL) or ["char none;"]),
        *declaration("static const struct header HEADERS[] =", rows),
    ]


def _natives(unit: Unit, place: Place) -> list[str]:
    """The widest first, so that none needs padding."""
    fields = [
        (next(size for size in (8, 16, 32, 64) if field.bits <= size), native_name(unit, header, field.name))
        for header in unit.program.headers
        for field in header.fields
        if field.offset_bits is None and unit.known.place(header, field) == place
    ]
    return [f"uint{size}_t {name};" for size, name in sorted(fields, key=lambda pair: -pair[0])]


def _row(unit: Unit, header: Header, next_in_union: Header) -> str:
    offset = "0" if header.is_metadata else f"offsetof(struct phv, {unit.name('header', header.name)})"
    varbit = (header.varbit.offset_bits, header.varbit.bits // 8) if header.varbit else (0, 0)
    numbers = (next_in_union.index, header.fixed_bytes, header.stored_bytes, header.varbit_offset, *varbit)
    return f"{{{offset}, {', '.join(map(str, numbers))}}},"


def state_members(unit: Unit) -> dict[tuple[str, str], Member]:
    """By kind and P4 name."""
    program, members, total_bytes = unit.program, {}, 0

    def add(kind: str, name: str, c_type: str, *sizes: int) -> None:
        members[kind, name] = Member(c_type, unit.name(kind, name), "".join(f"[{max(n, 1)}]" for n in sizes))

    for table in program.tables.values():
        if not is_fixed_call(table):
            add("table", table.name, "struct table")
            add("default", table.name, "uint64_t", packing.data_words(table))
    for name in program.value_sets:
        add("value_set", name, "struct table")
    for counter in program.counters.values():
        add("counter", counter.name, "struct count", counter.size)
        total_bytes += _COUNT_BYTES * counter.size
    for meter in program.meters.values():
        add("meter", meter.name, "struct meter", meter.size)
        total_bytes += _METER_BYTES * meter.size
    for register in program.registers.values():
        add("register", register.name, "uint64_t", register.size, words_for(register.bits))
        total_bytes += 8 * words_for(register.bits) * register.size
    integer(total_bytes, 0, MAX_STATE_BYTES, "a size in bytes, for all counters, meters and registers,")
    return {**members, ("anomalies", ""): Member("uint64_t", "anomalies", f"[{len(unit.checks)}]")}


def state(members: dict[tuple[str, str], Member]) -> list[str]:
    """struct state, and the offsets by which Python finds its members."""
    lines = [f"{member.c_type} {member.name}{member.dimensions};" for member in members.values()]
    offsets = [f"offsetof(struct state, {member.name})," for member in members.values()]
    return [
        *declaration("struct state", ["struct device *device;", *lines]),
        *declaration("static const size_t STATE_OFFSETS[] =", offsets),
    ]

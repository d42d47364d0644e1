"""Warnings about programs that compile, and probably do not do what was meant."""

from __future__ import annotations

from collections.abc import Iterator

from testbed.base.notes import Note, warning
from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.lower import flat
from testbed.p4.frontend.lower.storage import footprint
from testbed.p4.frontend.spans import Span

_IPV4_BITS, _IPV4_CHECKSUM_OFFSET = 160, 80
_Finding = tuple[Span, str]


def warnings(program: flat.Program) -> tuple[Note, ...]:
    found = (
        each
        for lint in (_never_emitted, _never_applied, _stale_checksum, _overflows, _loops, _lost_signs)
        for each in lint(program)
    )
    return tuple(warning(f"{text}\n{at.excerpt()}", at.place) for at, text in dict(found).items())


def _headers(operand: flat.Operand) -> set[str]:
    return {name for name, _ in footprint(operand)} if isinstance(operand, tree.Expression) else set()


def _never_emitted(program: flat.Program) -> Iterator[_Finding]:
    """A header that the program also makes invalid is taken to be dropped on purpose."""
    primitives = [*(each for block in program.parser for each in block.primitives), *program.primitives]
    missing = _headers(program.packet_headers) - {header.name for header in program.emitted}
    removed = {
        name
        for each in primitives
        if each.op in ("remove_header", "pop")
        for name in _headers(each.operands[0])
    }
    for each in primitives:
        if each.op in ("add_header", "assign_header", "extract", "extract_VL"):
            names = _headers(each.operands[0])
            if names and names <= missing - (removed if each.op.startswith("extract") else set()):
                missing -= names
                name = min(names).removesuffix("[0]" if len(names) > 1 else "")
                yield (
                    each.at,
                    f"the header {name} is made valid here, and never emitted. Emit it in the deparser.",
                )


def _never_applied(program: flat.Program) -> Iterator[_Finding]:
    applied = {table.declaration for table in program.tables}
    for table in (table for block in program.blocks for table in block.tables):
        if table not in applied:
            yield (
                table.at,
                f"the table {table.name} is never applied, so it is left out. Add {table.name}.apply();",
            )


def _checksum_field(fields: list[flat.Field]) -> flat.Field | None:
    """An IPv4 header is known by its shape, whatever its names."""
    fixed = [each for each in fields if ty.representation(each.type)]
    widths = [ty.bits_of(each.type).width for each in fixed]
    if (
        sum(widths) == _IPV4_BITS
        and widths[-4:] == [8, 16, 32, 32]
        and sum(widths[:-3]) == _IPV4_CHECKSUM_OFFSET
    ):
        return fixed[-3]
    return None


def _stale_checksum(program: flat.Program) -> Iterator[_Finding]:
    writes = [
        (each.at, each.operands[0])
        for each in program.primitives
        if each.op
        in ("assign", "register_read", "modify_field_rng_uniform", "modify_field_with_hash_based_offset")
    ]
    updated = [each.target for each in program.checksums if each.is_update] + [target for _, target in writes]
    for header in program.emitted:
        checksum = _checksum_field(program.layouts[header])
        changes = (at for at, target in writes if isinstance(target, flat.Field) and target.header == header)
        if checksum and checksum not in updated and (at := next(changes, None)):
            yield (
                at,
                (
                    f"this changes the IPv4 header {header.name}, and nothing computes its checksum anew, "
                    "so hosts will drop the packet, though a sniffer sees it. "
                    "Call update_checksum in the fifth block of V1Switch."
                ),
            )


def _lost_signs(program: flat.Program) -> Iterator[_Finding]:
    values = [
        (each.at, each.operands[0].type)
        for each in program.primitives
        if each.op == "register_read" and isinstance(each.operands[0], flat.Field)
    ]
    values += [(each.at, each.type) for t in program.tables for a in t.actions for each in a.parameters]
    for at, type_ in values:
        if isinstance(type_, ty.Bits) and type_.signed:
            yield at, "on BMv2, a value from a register or an entry loses its sign. Use bit<>, and a cast."


def _loops(program: flat.Program) -> Iterator[_Finding]:
    for node in tree.walk(*(node for block in program.blocks for node in block.body)):
        if isinstance(node, tree.Loop):
            yield node.at, "p4c 1.2.5 gets a loop wrong unless it is in an action. Move it into one."


def _overflows(program: flat.Program) -> Iterator[_Finding]:
    for block in program.blocks:
        bodies = [
            block.body,
            *(each.body for each in block.actions),
            *(each.body for each in block.states.values()),
        ]
        for node in tree.walk(*(node for body in bodies for node in body)):
            if isinstance(node, tree.Literal) and node.overflowed and not ty.bits_of(node.type).signed:
                yield node.at, f"{node.overflowed} does not fit in {node.type}, and becomes {node.value}."

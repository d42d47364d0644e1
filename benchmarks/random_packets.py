"""Seeded random table entries and packets for any v1model program, to compare the two switches with.

Packets follow the program's parser, and they share a few values with the entries so that tables are hit.
"""

from __future__ import annotations

import functools
import json
import random
from collections.abc import Iterator

from testbed.p4.cgen import Program
from testbed.p4.ir import expressions as ex
from testbed.p4.ir import model
from testbed.p4.ir.headers import Field
from testbed.stf import script
from testbed.stf.judging import Result

MAX_CELLS_READ = 64


def without_chance(program: bytes) -> bytes:
    """The same JSON, but timestamps and queue depths read as 0, and random() gives its upper bound."""
    root = json.loads(program)
    root["field_aliases"] = [
        [alias, field]
        for alias, field in root.get("field_aliases", ())
        if not alias.startswith("queueing_metadata") and "timestamp" not in alias
    ]
    for primitive in (primitive for action in root["actions"] for primitive in action["primitives"]):
        if primitive["op"] == "modify_field_rng_uniform":
            primitive.update(op="assign", parameters=primitive["parameters"][::2])
    return json.dumps(root).encode()


def random_test(program: Program, packets: int, seed: int = 1) -> list[script.Line]:
    """It ends by reading the first cells of every counter and register."""
    draw = _Draw(seed)
    setup = "mc_mgrp_create 1\nmc_node_create 7 1 2 5\nmc_node_associate 1 0\n"
    setup += "mirroring_add 1 3\nmirroring_add_mc 2 1"
    statements = [line.statement for line in script.parse(setup)]
    for table in program.tables.values():
        statements += _entries(table, draw)
    statements += [script.Packet(draw.randrange(4), _frame(program, draw)) for _ in range(packets)]
    for verb, arrays in (("counter_read", program.counters), ("register_read", program.registers)):
        for name, array in arrays.items():
            if getattr(array, "bits", 0) < 64:  # BMv2 reads registers as signed 64-bit numbers
                cells = range(min(array.size, MAX_CELLS_READ))
                statements += [script.Command(verb, name, (index,), ()) for index in cells]
    return [script.Line(f"random:{number}", statement) for number, statement in enumerate(statements)]


def differences(first: Result, second: Result, names: tuple[str, str] = ("embedded", "BMv2")) -> list[str]:
    """Every packet, counter and register for which two runs of one test disagree."""
    found = [
        f"{ours.place}: in {ours.packet.frame.hex()}\n"
        f"  {names[0]:<8} {[(port, data.hex()) for port, data in ours.sent]}\n"
        f"  {names[1]:<8} {[(port, data.hex()) for port, data in theirs.sent]}"
        for ours, theirs in zip(first.exchanges, second.exchanges, strict=True)
        if sorted(ours.sent) != sorted(theirs.sent)
    ]
    readings = zip(first.readings, second.readings, strict=True)
    return found + [f"{names[0]} {ours}, {names[1]} {theirs}" for ours, theirs in readings if ours != theirs]


class _Draw(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._favourites = functools.cache(
            lambda bits: [
                0,
                1,
                1,
                2,
                3,
                5,
                -1,
                1 << bits >> 1,
                self.getrandbits(bits),
                self.getrandbits(bits),
            ]
        )

    def value(self, bits: int) -> int:
        if bits <= 2 or self.random() < 0.25:
            return self.getrandbits(bits)
        return self.choice(self._favourites(bits)) & ex.ones(bits)

    def argument(self, bits: int) -> int:
        """Nine bits are a port, and programs size their registers for a few of those."""
        return self.value(3 if bits == 9 else bits)


def _entries(table: model.Table, draw: _Draw) -> Iterator[script.Statement]:
    def call() -> script.Call:
        action = draw.choice(list(table.actions.values()))
        return script.Call(
            action.name, tuple((p.name, hex(draw.argument(p.bits))) for p in action.parameters)
        )

    if not table.actions:
        return
    if not table.default_is_const and draw.random() < 0.5:
        yield script.SetDefault(table.name, call())
    names = {key.name for key in table.keys}
    if names and len(names) == len(table.keys) and not table.entries_are_const:
        for _ in range(24):
            match = tuple((key.name, _match(key, draw)) for key in table.keys)
            yield script.Add(table.name, draw.randrange(1, 8), match, call(), None)


def _match(key: model.Key, draw: _Draw) -> str:
    value = draw.value(key.bits)
    match key.kind:
        case "lpm":
            return f"{value:#x}/{draw.choice([key.bits, draw.randint(0, key.bits)])}"
        case "ternary":
            return f"{value:#x}&&&{draw.value(key.bits):#x}"
        case "range":
            return "->".join(map(hex, sorted((value, draw.value(key.bits)))))
    return hex(value)


def _frame(program: Program, draw: _Draw) -> bytes:
    """One random way through the parser, then a payload. One frame in ten is cut short."""
    bits: list[tuple[str, int]] = []  # the fields so far, by name and width
    values: dict[int, int] = {}  # by position in `bits`
    name = program.first_state
    for _ in range(12):
        if name is None:
            break
        state = program.states[name]
        for header, *_ in (step.operands for step in state.body if step.op == "extract"):
            for field in ex.sample(header).fields:
                width = 8 * draw.randrange(3) if field.is_varbit else field.bits
                values[len(bits)] = draw.value(width)
                bits.append((field.name, width))
        weights = [4] * (len(state.transitions) - 1) + [1]
        condition, name = draw.choices(state.transitions, weights)[0]
        for field, mask, wanted in _demands(condition):
            if position := [n for n, known in enumerate(bits) if known == (field.name, field.bits)]:
                values[position[-1]] = (values[position[-1]] & ~mask | wanted) & ex.ones(field.bits)
    number = 0
    for position, (_, width) in enumerate(bits):
        number = number << width | values[position]
    frame = number.to_bytes(sum(width for _, width in bits) // 8, "big")
    frame += bytes(draw.value(8) for _ in range(draw.randint(24, 48)))
    return frame[: draw.randint(1, len(frame))] if draw.random() < 0.1 else frame


def _demands(condition: ex.Expression) -> Iterator[tuple[Field, int, int]]:
    """The bits that a case of a select asks of header fields."""
    match condition:
        case ex.Operation(op="and", operands=operands):
            for operand in operands:
                yield from _demands(operand)
        case ex.Operation(op="==", operands=(ex.FieldValue(field=field), wanted)):
            yield field, -1, wanted.low
        case ex.Operation(op="==", operands=(ex.Operation(op="&", operands=(value, mask)), wanted)):
            if isinstance(value, ex.FieldValue):
                yield value.field, mask.low, wanted.low

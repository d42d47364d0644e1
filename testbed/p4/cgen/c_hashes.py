"""Hash and checksum calculations as C functions."""

from __future__ import annotations

from testbed.p4.cgen.c_values import Values, Word, c_word
from testbed.p4.cgen.unit import INNER_PARAMETERS, Unit, block
from testbed.p4.ir import expressions as ex
from testbed.p4.ir.expressions import Expression, FieldValue
from testbed.p4.ir.headers import Field
from testbed.p4.ir.model import Calculation, words_for

_RESULT_BITS = {"crc16": 16, "crc32": 32, "csum16": 16, "xor16": 16, "identity": 64}
_MAX_BITS_IN_REGISTERS = 1024


def hash_value(unit: Unit, calculation: Calculation) -> Word:
    """A call of the calculation's function, which is written when it is first used."""
    is_new = not unit.is_named("hash", (unit.stage, calculation))
    name = unit.name("hash", calculation.algorithm, (unit.stage, calculation))
    if is_new:
        _define(unit, calculation, name)
    return c_word(f"{name}(state, phv, locals)", _RESULT_BITS[calculation.algorithm])


def _define(unit: Unit, calculation: Calculation, name: str) -> None:
    """BMv2 leaves out the fields of invalid headers. With all valid, every offset is a constant."""
    values, inputs = Values(unit), _merged(calculation.inputs)
    total_bits = sum(bits for _, bits in inputs)
    result = f"return hash_{calculation.algorithm}(input, (filled + 7) / 8);"
    payload = "&phv->head" if calculation.with_payload else "NULL"
    general = [
        f"uint64_t *input = hash_input(state->device, {total_bits}, {payload});",
        "uint32_t filled = 0;",
    ]
    for value, bits in inputs:
        general += block(f"if {values.truth(_validity(value))}", _append(values, value, bits))
    general += ["filled = hash_append_payload(input, filled, &phv->head);"] * calculation.with_payload
    has_varbit = any(isinstance(value, FieldValue) and value.field.is_varbit for value, _ in inputs)
    if calculation.with_payload or has_varbit or total_bits > _MAX_BITS_IN_REGISTERS:
        unit.define(
            f"OUT_OF_LINE uint64_t {name}({INNER_PARAMETERS})", [*general, result], calculation.source
        )
        return
    fixed = [f"uint64_t input[{words_for(total_bits) + 1}] = {{0}};", "uint32_t filled = 0;"]
    fixed += [line for value, bits in inputs for line in _append(values, value, bits)]
    all_valid = ex.fold("and", list(dict.fromkeys(_validity(value) for value, _ in inputs)))
    if not isinstance(all_valid, ex.Constant):
        fixed = [*block(f"if (UNLIKELY(!{values.truth(all_valid)}))", [*general, result]), *fixed]
    unit.define(f"INLINE uint64_t {name}({INNER_PARAMETERS})", [*fixed, result], calculation.source)


def _validity(value: Expression) -> Expression:
    return ex.validity(value.header) if isinstance(value, FieldValue | ex.Validity) else ex.constant(1)


def _merged(inputs: tuple[tuple[Expression, int], ...]) -> list[tuple[Expression, int]]:
    """Neighbouring fields of a header, as one unsigned field."""
    merged: list[tuple[Expression, int]] = []
    for value, bits in inputs:
        if (
            isinstance(value, FieldValue)
            and value.field.offset_bits is not None
            and not value.field.is_varbit
        ):
            offset = value.field.offset_bits
            last = merged[-1][0] if merged else None
            before = last.field if isinstance(last, FieldValue) and last.header is value.header else None
            if before and not before.is_varbit and before.offset_bits == offset - before.bits:
                offset, bits = offset - before.bits, bits + merged.pop()[1]
            value = ex.field_value(value.header, Field("", bits, offset))
        merged.append((value, bits))
    return merged


def _append(values: Values, value: Expression, bits: int) -> list[str]:
    if isinstance(value, FieldValue) and value.field.is_varbit:
        varbit = values.varbit(value)
        return [
            f"filled = hash_append_bytes(input, filled, {varbit} + 2, varbit_length({varbit}, {bits // 8}));"
        ]
    lines = []
    for left in range(bits, 0, -64):
        count = min(left, 64)
        part = ex.operation(">>", value, left - count) if left > count else value
        lines.append(f"filled = hash_append(input, filled, {values.low(part)}, {count});")
    return lines

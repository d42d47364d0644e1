"""Expressions as C.

Sums, products, left shifts and bitwise operations are right in their low bits however narrowly they are
computed, and p4c masks their results. So they use one word. Comparisons, right shifts and divisions need
their operands whole, and use `wide` when the ranges say that a word may be too small.
"""

from __future__ import annotations

from dataclasses import dataclass

from testbed.p4.cgen.placement import Place
from testbed.p4.cgen.unit import Unit, block, word, words
from testbed.p4.ir import expressions as ex
from testbed.p4.ir.document import Unsupported
from testbed.p4.ir.expressions import Expression, FieldValue, HeaderRef, Operation, ones, operation
from testbed.p4.ir.headers import Header
from testbed.p4.ir.model import words_for

_MODULAR = {"+": "add", "-": "subtract", "*": "multiply", "&": "and", "|": "or", "^": "xor"}


@dataclass(frozen=True)
class Word(Expression):
    """A C expression of type uint64_t."""

    code: str


@dataclass(frozen=True)
class Words(Expression):
    """A value in C memory, the least significant word first."""

    pointer: str


def c_word(code: str, bits: int = 64) -> Word:
    return Word(0, ones(bits), code)


class Values:
    """Reads and writes the fields of the struct phv that `phv` points to."""

    def __init__(self, unit: Unit, phv: str = "phv") -> None:
        self._unit = unit
        self._phv = phv

    def header_id(self, header: HeaderRef) -> str:
        if isinstance(header, Header):
            return self._unit.name("id", header.name)
        ids = ", ".join(map(self.header_id, header.choices))
        check = self._unit.check("bad index", f"an index is outside the stack of {header.choices[0].name}")
        size, index = len(header.choices), self.index(header.index)
        return f"stack_element({self._phv}, (const uint16_t[]){{{ids}}}, {size}, {index}, {check})"

    def storage(self, header: HeaderRef) -> str:
        if not isinstance(header, Header):
            return f"header_bytes({self._phv}, {self.header_id(header)})"
        name = self._unit.name("header", header.name)
        return f"{self._phv}->metadata.{name}" if header.is_metadata else f"{self._phv}->{name}"

    def varbit(self, value: FieldValue) -> str:
        return f"{self.storage(value.header)} + {ex.sample(value.header).varbit_offset}"

    def _native(self, value: FieldValue, is_read: bool) -> str | None:
        """None for a field that is never read."""
        header = ex.sample(value.header)
        self._unit.usage.note(header, value.field, self._unit.stage, is_read)
        place, name = (
            self._unit.known.place(header, value.field),
            native_name(self._unit, header, value.field.name),
        )
        return {Place.PHV: f"{self._phv}->metadata.{name}", Place.LOCAL: f"locals->{name}"}.get(place)

    def _flag(self, value: FieldValue) -> str:
        return f"{self.storage(value.header)}[{ex.sample(value.header).flag_offset(value.field)}]"

    def low(self, value: Expression) -> str:
        """The low 64 bits."""
        match value:
            case ex.Constant():
                return word(value.low)
            case Word():
                return value.code
            case Words():
                return f"({value.pointer})[0]"
            case ex.Argument():
                return f"arguments[{value.word}]"
            case ex.Validity():
                return f"(uint64_t){self._phv}->valid[{self.header_id(value.header)}]"
            case ex.StackCount():
                return f"(uint64_t){self._phv}->stack_counts[{value.stack.index}]"
            case ex.InValueSet():
                return f"(uint64_t)({self._value_set_entry(value)} != NULL)"
            case ex.Lookahead() | FieldValue() if self._is_plain(value):
                return self._slice(value, 0)
            case FieldValue(field=field) if field.offset_bits is None:
                return f"(uint64_t){self._native(value, is_read=True)}"
            case FieldValue(field=field) if field.signed:
                bits = self._slice(value, 0)
                return f"({self._flag(value)} ? {bits} : sign_extend({bits}, {field.bits}))"
            case Operation() if code := self._narrow(value):
                return code
        return f"wide_low({self._wide(value)})"

    def _narrow(self, value: Operation) -> str | None:
        op, (a, b, *rest) = value.op, value.operands
        unsigned = all(operand.fits_unsigned for operand in value.operands)
        signed = all(operand.fits_signed for operand in value.operands)
        if op in _MODULAR:
            return f"({self.low(a)} {op} {self.low(b)})"
        if op in ex.COMPARISONS or op in ("and", "or"):
            return f"(uint64_t){self.truth(value)}"
        match op:
            case "?":
                return f"({self.truth(a)} ? {self.low(b)} : {self.low(rest[0])})"
            case "<<":
                return f"shift_left({self.low(a)}, {self.index(b)})"
            case ">>" if isinstance(b, ex.Constant) and b.low >= 0 and self._is_plain(a):
                return self._slice(a, b.low)
            case ">>" if a.fits_unsigned or a.fits_signed:
                return f"shift_right{'' if a.fits_unsigned else '_signed'}({self.low(a)}, {self.index(b)})"
            case "wrap":
                return f"sign_extend({self.low(a)}, {b.low})"
            case "clamp" if signed:
                return f"clamp_signed({', '.join(map(self.low, value.operands))})"
            case "/" | "%" if unsigned:
                return f"divide({self.low(a)}, {self.low(b)}, {self._division(op)})"
        return None

    def _division(self, op: str) -> str:
        check = self._unit.check("bad division", "a division is by zero, or has a negative operand")
        return f"{str(op == '%').lower()}, {check}"

    @staticmethod
    def _is_plain(value: Expression) -> bool:
        """Whether this is a fixed run of bits in network order."""
        if isinstance(value, FieldValue):
            return (
                value.field.offset_bits is not None and not value.field.signed and not value.field.is_varbit
            )
        return isinstance(value, ex.Lookahead)

    def _run(self, value: Expression) -> tuple[str, int, int]:
        """The bytes, the offset and the width of a run of bits."""
        if isinstance(value, ex.Lookahead):
            size = (value.offset_bits + value.width_bits + 7) // 8
            peeked = f"parser_peek({self._phv}, (uint8_t[{size + 8}]){{0}}, {size})"
            return peeked, value.offset_bits, value.width_bits
        assert isinstance(value, FieldValue)
        return self.storage(value.header), value.field.offset_bits or 0, value.field.bits

    def _slice(self, value: Expression, shift: int) -> str:
        storage, offset, bits = self._run(value)
        count = max(0, min(64, bits - shift))
        return f"get_bits({storage}, {offset + max(0, bits - shift - count)}, {count})"

    def _value_set_entry(self, value: ex.InValueSet) -> str:
        count = words_for(self._unit.program.value_sets[value.name].bits)
        self._unit.need_wide(64 * count)
        table = self._unit.member("value_set", value.name)
        return (
            f"table_lookup(&{table}, (struct key_shape){{.words = {count}}}, {self.wide(value.value)}.words)"
        )

    def truth(self, value: Expression) -> str:
        """A C condition, in brackets: whether the value is not zero."""
        if isinstance(value, Operation) and value.op in ("and", "or"):
            return f"({(' && ' if value.op == 'and' else ' || ').join(map(self.truth, value.operands))})"
        if isinstance(value, Operation) and value.op in ex.COMPARISONS:
            op, (a, b) = value.op, value.operands
        else:
            op, a, b = "!=", value, ex.constant(0)
        if a.fits_unsigned and b.fits_unsigned:
            return f"({self.low(a)} {op} {self.low(b)})"
        if a.fits_signed and b.fits_signed:
            return f"((int64_t){self.low(a)} {op} (int64_t){self.low(b)})"
        return f"(wide_compare({self.exact(a)}, {self.exact(b)}) {op} 0)"

    def index(self, value: Expression) -> str:
        """The value if it is small and not negative, or else some huge one."""
        fits = value.fits_unsigned or value.fits_signed
        return self.low(value) if fits else f"wide_saturate({self.exact(value)})"

    def exact(self, value: Expression, spare_bits: int = 0) -> str:
        self._unit.need_wide(value.bits + spare_bits)
        return self.wide(value)

    def wide(self, value: Expression) -> str:
        """As many low bits as a `wide` holds."""
        if value.fits_unsigned or value.fits_signed:
            return f"wide_from_word({self.low(value)}, {str(value.low < 0).lower()})"
        return self._wide(value)

    def _wide(self, value: Expression) -> str:
        if isinstance(value, Operation):
            return self._wide_operation(value)
        self._unit.need_wide(value.bits)
        if isinstance(value, ex.Constant | ex.Argument | Words):
            count = words_for(value.bits - (value.low >= 0))
            pointer = words(value.low, count) if isinstance(value, ex.Constant) else _pointer(value)
            return f"wide_from_words({pointer}, {count}, {str(value.low < 0).lower()})"
        if isinstance(value, FieldValue) and value.field.is_varbit:
            return f"varbit_value({self.varbit(value)}, {value.field.bits // 8})"
        bits = "wide_get_bits({}, {}, {})".format(*self._run(value))
        if isinstance(value, FieldValue) and value.field.signed:
            return f"({self._flag(value)} ? {bits} : wide_sign_extend({bits}, {value.field.bits}))"
        return bits

    def _wide_operation(self, value: Operation) -> str:
        a, b, *rest = value.operands
        match value.op:
            case "?":
                return f"({self.truth(a)} ? {self.wide(b)} : {self.wide(rest[0])})"
            case "<<":
                return f"wide_shift_left({self.wide(a)}, {self.index(b)})"
            case ">>":
                return f"wide_shift_right({self.exact(a)}, {self.index(b)})"
            case "wrap":
                self._unit.need_wide(b.low)
                return f"wide_sign_extend({self.wide(a)}, {b.low})"
            case "clamp":
                return f"wide_clamp({', '.join(map(self.exact, value.operands))})"
            case "/" | "%":
                return f"wide_divide({self.exact(a)}, {self.exact(b, 1)}, {self._division(value.op)})"
        return f"wide_{_MODULAR[value.op]}({self.wide(a)}, {self.wide(b)})"

    def to_words(self, pointer: str, bits: int, value: Expression) -> str:
        """A statement that stores the low bits of a value in C memory."""
        if bits <= 64:
            return f"({pointer})[0] = {self.low(operation('&', value, ones(bits)))};"
        self._unit.need_wide(bits)
        return f"wide_to_words({pointer}, {bits}, {self.wide(value)});"

    def assign(self, target: FieldValue, value: Expression, reader: Values | None = None) -> list[str]:
        """Statements that store a value, as `reader` sees it, in a field."""
        field, reader = target.field, reader or self
        if field.is_varbit:
            if not isinstance(value, FieldValue) or not value.field.is_varbit:
                raise Unsupported("assigning a number to a varbit field")
            most = min(field.bits, value.field.bits) // 8
            return [f"varbit_assign({self.varbit(target)}, {reader.varbit(value)}, {most});"]
        if field.offset_bits is None:
            name, code = (
                self._native(target, is_read=False),
                reader.low(operation("&", value, ones(field.bits))),
            )
            return [f"{name} = {code};" if name else f"(void){code};"]
        place = "{}, {}, {}".format(*self._run(target))
        if field.bits <= 64:
            store = f"set_bits({place}, {reader.low(value)});"
        else:
            self._unit.need_wide(field.bits)
            store = f"wide_set_bits({place}, {reader.wide(value)});"
        if not field.signed:
            return [store]
        too_large = operation(">", value, ones(field.bits - 1))
        unwrapped = operation("and", too_large, operation("<=", value, ones(field.bits)))
        return block(
            "", [f"bool large = {reader.truth(unwrapped)};", store, f"{self._flag(target)} = large;"]
        )


def _pointer(value: ex.Argument | Words) -> str:
    return value.pointer if isinstance(value, Words) else f"arguments + {value.word}"


def native_name(unit: Unit, header: Header, field: str) -> str:
    """The member of struct phv that holds a plain metadata field."""
    prefix = "" if header.name in ("scalars", "standard_metadata") else f"{header.name}."
    return unit.name("field", prefix + field, (header.index, field))

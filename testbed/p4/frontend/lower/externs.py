"""What each call of core.p4 and of v1model.p4 becomes on BMv2."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from testbed.base.errors import quote
from testbed.p4.frontend.check import fold, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression
from testbed.p4.frontend.lower import arithmetic, flat
from testbed.p4.frontend.lower.arithmetic import number
from testbed.p4.frontend.lower.flow import Flow
from testbed.p4.frontend.lower.storage import Storage, is_plain_field, parts, scalars
from testbed.p4.frontend.spans import CompileError, Span, unsupported

PARSER, INGRESS, EGRESS, DEPARSER = "the parser", "ingress", "egress", "the deparser"
VERIFY, UPDATE = "the block that verifies checksums", "the block that computes checksums"
_DROP_PORT = 511
_STAGES = {
    **dict.fromkeys(("extract", "lookahead", "advance", "length", "verify"), (PARSER,)),
    **dict.fromkeys(("assert", "assume", "log_msg"), (PARSER, INGRESS, EGRESS)),
    **dict.fromkeys(("verify_checksum", "verify_checksum_with_payload"), (VERIFY,)),
    **dict.fromkeys(("update_checksum", "update_checksum_with_payload"), (UPDATE,)),
    "resubmit_preserving_field_list": (INGRESS,),
    "recirculate_preserving_field_list": (EGRESS,),
    "emit": (DEPARSER,),
}


@dataclass(frozen=True)
class Object(Expression):
    """A reference to an extern or a value set."""

    instance: flat.Instance


class Externs:
    def __init__(self, flow: Flow, storage: Storage) -> None:
        self._flow, self._storage = flow, storage
        self._unnamed_digests: dict[Span, str] = {}
        self.stage = PARSER

    def call(
        self, call: tree.Call, receiver: Expression | None, values: list[Expression]
    ) -> Expression | None:
        """`values` are in the order of the parameters."""
        at, name = call.at, call.callee.name
        if call.callee.annotations.get("deprecated") and call.callee.at.file.is_bundled:
            way_out = call.callee.annotations.string("deprecated")
            raise CompileError(at, f"BMv2 no longer runs this form of {name}. {way_out}")
        self._require_stage(at, name, *_STAGES.get(name, (INGRESS, EGRESS)))
        if isinstance(receiver, Object):
            self._method(at, receiver.instance, name, values)
        elif receiver:
            return self._packet(call, values)
        else:
            self._function(call, values)
        return None

    def _require_stage(self, at: Span, name: str, *stages: str) -> None:
        if self.stage not in stages:
            raise CompileError(
                at, f"BMv2 runs {name} only in {' or '.join(stages)}, and this is {self.stage}."
            )

    def _write(self, at: Span, op: str, position: int, *operands: flat.Operand) -> None:
        """A primitive that writes to one operand, which it needs as a plain field."""
        target = operands[position]
        assert isinstance(target, Expression)
        if not ty.representation(target.type):
            raise CompileError(at, f"BMv2 can put this result only in a number, not in {target.type}.")
        field = target if is_plain_field(target) else self._storage.allocate(at, target.type)
        self._flow.add(at, op, *operands[:position], field, *operands[position + 1 :])
        self._storage.assign(at, target, field)

    def _method(self, at: Span, instance: flat.Instance, name: str, values: list[Expression]) -> None:
        match instance.kind, name, values:
            case "counter", "count", [index]:
                self._flow.add(at, "count", instance, _scalar(index))
            case "meter", "execute_meter", [index, result]:
                self._write(at, "execute_meter", 2, instance, _scalar(index), result)
            case "register", "read", [result, index]:
                self._write(at, "register_read", 0, result, instance, _scalar(index))
            case "register", "write", [index, value]:
                self._flow.add(at, "register_write", instance, _scalar(index), value)
            case "direct_counter", "count", []:
                pass
            case "direct_meter", "read", [flat.Field(header=flat.Header()) as result]:
                if instance.result not in (None, result):
                    raise CompileError(at, "a direct meter must be read into the same field everywhere.")
                instance.result = result
            case _:
                raise unsupported(at, f"this call of {instance.kind}.{name}", "BMv2 does not run it.")

    def _packet(self, call: tree.Call, values: list[Expression]) -> Expression | None:
        at = call.at
        match call.callee.name, values:
            case "extract", [flat.Header() | flat.Cursor(name="next") as header, *size]:
                self._flow.add(at, "extract_VL" if size else "extract", header, *size)
            case "extract", [header, *_]:
                temporary = self._storage.allocate(at, header.type)
                self._packet(call, [temporary, *values[1:]])
                self._storage.assign(at, header, temporary)
            case "advance", [size]:
                self._flow.add(at, "advance", size)
            case "lookahead", []:
                width = ty.size_in_bits(call.type, most=True) or 0
                value = _unpacked(call.type, self._storage.copy(flat.Lookahead(at, ty.Bits(width))), width)
                # p4c makes a real header of it, which BMv2 then counts in packet_length.
                return self._storage.copy(value) if isinstance(call.type, ty.Header) else value
            case "emit", [flat.Header() as header]:
                self._flow.add(at, "emit", header)
            case "emit", [group] if not isinstance(group.type, ty.Header):
                for part in parts(group):
                    self._packet(call, [part])
            case name, _:
                raise unsupported(at, f"this call of {name}", "BMv2 does not run it.")
        return None

    def _function(self, call: tree.Call, values: list[Expression]) -> None:
        at, name = call.at, call.callee.name
        add = functools.partial(self._flow.add, at)
        match name, values:
            case ("verify", [_, _]) | ("assert" | "assume" | "truncate", [_]):
                add(name, *values)
            case "mark_to_drop", [metadata]:
                self._drop(at, metadata)
            case "random", [result, low, high]:
                self._write(at, "modify_field_rng_uniform", 0, result, low, high)
            case "hash", [result, algorithm, base, data, modulus]:
                # Copies, as in p4c: BMv2 would leave out the fields of an invalid header.
                inputs = tuple(map(self._storage.copy, _listed(data)))
                calculation = flat.Calculation(_member(call, algorithm, "HashAlgorithm"), inputs)
                op = "modify_field_with_hash_based_offset"
                self._write(at, op, 0, result, _scalar(base), calculation, _scalar(modulus))
            case "clone" | "clone_preserving_field_list", [kind, session, *index]:
                direction = _member(call, kind, "CloneType")
                stage = INGRESS if direction == "I2E" else EGRESS
                self._require_stage(at, f"a clone of the type {direction}", stage)
                add(
                    f"clone_{stage}_pkt_to_egress",
                    session,
                    flat.FieldList(number(index[0]) if index else None),
                )
            case "resubmit_preserving_field_list" | "recirculate_preserving_field_list", [kept]:
                add(name.partition("_")[0], flat.FieldList(number(kept)))
            case "digest", [receiver, data]:
                add("generate_digest", receiver, self._digest(call, data))
            case "log_msg", [tree.Text() as message, *data]:
                add("log_msg", *_log(message, data[0] if data else None))
            case _, [condition, data, target, algorithm] if name in _STAGES:
                for value in (*_listed(data), target):
                    if not is_plain_field(value) and (value is target or not isinstance(value, tree.Literal)):
                        raise CompileError(
                            at, "a checksum takes only plain fields. Compute the value in egress."
                        )
                algorithm_name, with_payload = _member(call, algorithm, "HashAlgorithm"), "payload" in name
                calculation = flat.Calculation(algorithm_name, tuple(_listed(data)), with_payload)
                add("checksum", flat.Checksum(condition, calculation, target, self.stage == UPDATE, at))
            case _:
                raise unsupported(at, f"the extern {quote(name)}", "BMv2 runs only those of v1model.")

    def _drop(self, at: Span, metadata: Expression) -> None:
        assert isinstance(metadata.type, ty.Struct)
        fields = dict(zip(metadata.type.positions, parts(metadata), strict=True))
        port = fields["egress_spec"]
        if isinstance(port, flat.Field) and port.header.type == metadata.type:
            self._flow.add(at, "mark_to_drop", port.header)
        else:  # a copy, whose fields are scattered
            for field, value in ((port, _DROP_PORT), (fields["mcast_grp"], 0)):
                self._storage.assign(at, field, fold.literal(at, field.type, value))

    def _digest(self, call: tree.Call, data: Expression) -> flat.Digest:
        type_ = next(each.type for each in call.arguments if each.parameter is call.callee.parameters[1])
        if isinstance(type_, ty.Header | ty.Union):
            raise CompileError(call.at, f"a digest is a struct or a list, and this is the header {type_}.")
        name = type_.control_plane_name if isinstance(type_, ty.Struct) else ""
        name = name or self._unnamed_digests.setdefault(call.at, f"digest_{len(self._unnamed_digests)}")
        # Copies, since BMv2 reads a digest's fields only when ingress ends.
        return flat.Digest(name, type_, tuple(map(self._storage.copy, scalars(data))))


def _scalar(value: Expression) -> Expression:
    if not ty.representation(value.type):
        raise CompileError(value.at, f"BMv2 needs a number here, and this is {value.type}.")
    return value


def _listed(data: Expression) -> list[Expression]:
    if not ty.has_parts(data.type):
        raise CompileError(data.at, "BMv2 needs a list of fields here. Put it in braces: { x }.")
    return scalars(data)


def _member(call: tree.Call, value: Expression, enum: str) -> str:
    """The name of a constant of one of v1model's enums."""
    type_ = next(each.type for each in call.arguments if str(each.type) == enum)
    assert isinstance(type_, ty.Enum)
    return list(type_.members)[number(value)]


def _unpacked(type_: ty.Type, bits: Expression, end: int) -> Expression:
    """The value whose top bit is just below bit `end`."""
    if not ty.has_parts(type_):
        width = ty.bits_of(type_).width
        if width != ty.bits_of(bits.type).width:
            bits = fold.slice_(bits.at, width, bits, fold.integer(bits.at, end - width))
        return arithmetic.cast(bits.at, type_, bits)
    items = []
    for part in type_.parts:
        items.append(_unpacked(part, bits, end))
        end -= ty.size_in_bits(part, most=True) or 0
    return tree.Aggregate(bits.at, type_, tuple(items))


def _log(message: tree.Text, data: Expression | None) -> tuple[Expression, tuple[Expression, ...]]:
    """A struct among the values is shown field by field."""

    def form(type_: ty.Type) -> str:
        if not isinstance(type_, ty.Composite):
            return f"({','.join(map(form, type_.parts))})" if ty.has_parts(type_) else "{}"
        return f"({','.join(f'{each.name}:{form(each.type)}' for each in type_.fields)})"

    values = tuple(map(_scalar, _listed(data))) if data else ()
    forms = iter(map(form, data.type.parts if data else ()))
    first, *pieces = message.value.split("{}")
    text = first + "".join(next(forms, "{}") + piece for piece in pieces)
    return tree.Text(message.at, ty.STRING, text), values

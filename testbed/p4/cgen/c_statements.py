"""The primitives of actions, and the operations of parser states, as C statements."""

from __future__ import annotations

import re
from collections.abc import Sequence

from testbed.base.errors import quote
from testbed.p4.cgen.c_hashes import hash_value
from testbed.p4.cgen.c_values import Values, Words, c_word
from testbed.p4.cgen.unit import Unit, block, comment
from testbed.p4.ir import expressions as ex
from testbed.p4.ir.document import Unsupported, at
from testbed.p4.ir.expressions import Expression, FieldValue, HeaderRef, constant, ones, operation
from testbed.p4.ir.headers import Stack
from testbed.p4.ir.model import Counter, Meter, Register, Statement, words_for

DROP_PORT = 511
# For the others, p4c records the source of an argument and not of the statement.
_TRACED = ("assign_header", "add_header", "remove_header", "push", "pop", "mark_to_drop", "exit")
# The primitives that write one field, and which of their operands it is.
_TARGETS = {
    **{"assign": 0, "register_read": 0, "execute_meter": 2},
    **{"modify_field_rng_uniform": 0, "modify_field_with_hash_based_offset": 0},
}
_TEMPORARY = re.compile(r"tmp(_\d+)*")  # p4c's own, which hold parts of expressions
_DROP_SITES = 128  # what phv_head has room for
_REPEATS = ("resubmit", "recirculate", "clone_egress_pkt_to_egress")
_REQUESTS = {"resubmit": "resubmit_list", "recirculate": "recirculate_list", "generate_digest": "digest_list"}


class Statements:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._values = Values(unit)

    def action_body(self, body: Sequence[Statement]) -> list[str]:
        jumps = {n: s.operands[-1] for n, s in enumerate(body) if s.op in ("_jump", "_jump_if_zero")}
        targets = set(jumps.values())
        lines = []
        for position, statement in enumerate(body):
            lines += [f"step_{position}:;"] * (position in targets)
            if position not in jumps:
                lines += self.statement(statement)
                continue
            self._unit.source, target = statement.source, jumps[position]
            go = [f"goto step_{target};" if 0 <= target < len(body) else "return;"]
            if 0 <= target <= position:
                go = [*stop_endless_loop(self._unit, "return;"), *go]
            if statement.op == "_jump_if_zero":
                go = block(f"if (!{self._values.truth(statement.operands[0])})", go)
            lines += [comment(statement.source), *go]
        return lines

    def statement(self, statement: Statement) -> list[str]:
        self._unit.source = source = statement.source
        with at(source, quote(source.text or statement.op)):
            lines = [comment(source)] if source.text else []
            lines += self._unit.trace("do", source.text) if source.text and statement.op in _TRACED else []
            lines += self._lookahead_check(statement.operands[1]) if statement.op == "assign" else []
            lines += self._note_drop_site() if _sets_egress_spec(statement) else []
            self._unit.repeats += [source.place] if statement.op in _REPEATS else []
            return lines + self._trace_change(statement, self._translate(statement))

    def _translate(self, statement: Statement) -> list[str]:
        values, unit, op = self._values, self._unit, statement.op
        match op, statement.operands:
            case "assign" | "assign_VL", (target, value):
                return values.assign(target, value)
            case "assign_header", (to, source):
                return self._assign_header(to, source)
            case "assign_union", (to, source):
                return [line for pair in zip(to, source, strict=True) for line in self._assign_header(*pair)]
            case "assign_header_stack" | "assign_union_stack", (to, source):
                if len({tuple(h.shape for e in s.elements for h in e) for s in (to, source)}) > 1:
                    raise ValueError("the two stacks differ")
                return [f"stack_assign(phv, {self._stack(to)}, {self._stack(source)});"]
            case "add_header" | "remove_header", (header,):
                call = f"header_{op.removesuffix('_header')}(phv, {values.header_id(header)});"
                return [] if ex.sample(header).is_metadata else [call]
            case "push" | "pop", (stack, count):
                return [f"stack_{op}(phv, {self._stack(stack)}, {values.index(count)});"]
            case "drop", ():
                return [f"set_egress_spec(phv, {DROP_PORT});", "set_mcast_grp(phv, 0);"]
            case "mark_to_drop", (header,):
                wanted = {"egress_spec": constant(DROP_PORT), "mcast_grp": constant(0)}
                fields = (ex.field_value(header, f) for f in ex.sample(header).fields if f.name in wanted)
                return [
                    line for target in fields for line in values.assign(target, wanted[target.field.name])
                ]
            case "exit", ():
                return ["phv->head.exited = true;"]
            case "assert" | "assume", (condition,):
                check = unit.check("assertion", f"{unit.source.text or op} does not hold")
                return [f"holds({values.truth(condition)}, {check});"]
            case "log_msg", (text, logged):
                pieces = re.split(r"\{\}", text, maxsplit=len(logged) or -1)
                return self._record("log", pieces, [("", value) for value in logged])
            case "clone_ingress_pkt_to_egress" | "clone_egress_pkt_to_egress", (session, field_list):
                return [
                    f"phv->head.clone_session = (uint16_t){values.low(session)} | CLONE_REQUESTED;",
                    f"phv->head.clone_list = (uint16_t){values.low(field_list)};",
                ]
            case "resubmit" | "recirculate" | "generate_digest", (*_, field_list):
                return [f"phv->head.{_REQUESTS[op]} = (uint16_t){values.low(field_list)};"]
            case "truncate", (length,):
                return [
                    f"phv->head.truncated = (uint32_t)least(phv->head.truncated, {values.index(length)});"
                ]
            case "no_op", ():
                return []
            case "extract" | "advance" | "verify", _:
                return self._parser_operation(statement)
        return self._extern(statement)

    def _extern(self, statement: Statement) -> list[str]:
        values, unit = self._values, self._unit
        match statement.op, statement.operands:
            case "count", (counter, index):
                if counter.name in unit.program.uncounted:
                    return self._indexed(counter, index, [])
                count = f"count_packet(&{unit.member('counter', counter.name)}[index], &phv->head);"
                return self._indexed(counter, index, [count])
            case "execute_meter", (meter, index, target):
                cell = f"&{unit.member('meter', meter.name)}[index]"
                return self._indexed(meter, index, self.meter(meter, cell, target))
            case "register_read", (target, register, index):
                cell = f"{unit.member('register', register.name)}[index]"
                return self._indexed(
                    register, index, values.assign(target, Words(0, ones(register.bits), cell))
                )
            case "register_write", (register, index, value):
                cell = f"{unit.member('register', register.name)}[index]"
                return self._indexed(register, index, [values.to_words(cell, register.bits, value)])
            case "modify_field_rng_uniform", (target, low, high):
                draw = self._store(target, "random_between(state->device, low, high)", 64)
                bounds = f"uint64_t low = {values.low(low)}, high = {values.low(high)};"
                return block("", [bounds, *block("if (low <= high)", draw)])
            case "modify_field_with_hash_based_offset", (target, base, calculation, size):
                hashed = hash_value(unit, calculation).code
                return self._store(
                    target, f"{values.low(base)} + hash_in_range({hashed}, {values.low(size)})", 64
                )
        raise Unsupported(f"{quote(statement.op)} outside an action")

    def meter(self, meter: Meter, cell: str, target: FieldValue) -> list[str]:
        cost = "phv->head.ingress_length" if meter.counts_bytes else "1"
        return self._store(target, f"meter_colour({cell}, {cost}, state->device->now_ns)", 2)

    def _store(self, target: FieldValue, call: str, bits: int) -> list[str]:
        """The call is made once, however often storing needs its result."""
        return block("", [f"uint64_t result = {call};", *self._values.assign(target, c_word("result", bits))])

    def _indexed(self, array: Counter | Meter | Register, index: Expression, body: list[str]) -> list[str]:
        """With an index out of range nothing is read or written, as in BMv2's debug build."""
        if not 0 <= index.low <= index.high < array.size:
            kind = type(array).__name__.lower()
            text = f"an index is outside the {kind} {array.name}, which has {array.size:,} cells"
            body = block(f"if (holds(index < {array.size}, {self._unit.check('bad index', text)}))", body)
        return block("", [f"uint64_t index = {self._values.index(index)};", *body])

    def _assign_header(self, to: HeaderRef, source: HeaderRef) -> list[str]:
        first, second = ex.sample(to), ex.sample(source)
        if first.shape != second.shape or first.is_metadata != second.is_metadata:
            raise Unsupported(f"copying {quote(second.name)} to {quote(first.name)}, whose type differs")
        if not first.is_metadata:
            return [f"header_assign(phv, {self._values.header_id(to)}, {self._values.header_id(source)});"]
        pairs = zip(first.fields, second.fields, strict=True)
        copies = (self._values.assign(ex.field_value(to, a), ex.field_value(source, b)) for a, b in pairs)
        return [line for copy in copies for line in copy]

    def _stack(self, stack: Stack) -> str:
        ids = ", ".join(self._values.header_id(header) for element in stack.elements for header in element)
        sizes = f"{stack.index}, {len(stack.elements)}, {len(stack.elements[0])}"
        of_unions = str(bool(stack.member_names)).lower()
        return f"&(struct stack){{{sizes}, {of_unions}, (const uint16_t[]){{{ids}}}}}"

    def _lookahead_check(self, value: Expression) -> list[str]:
        """Like BMv2, it counts the bytes looked at, and not those passed over."""
        if not isinstance(value, ex.Lookahead) or self._unit.stage != "parse":
            return []
        return [f"if (!parser_has(phv, {(value.width_bits + 7) // 8}))", "    return ERROR_PacketTooShort;"]

    def _parser_operation(self, statement: Statement) -> list[str]:
        values = self._values
        if statement.op == "verify":
            condition, error = statement.operands
            return [f"if (!{values.truth(condition)})", f"    return (uint32_t){values.low(error)};"]
        if statement.op == "advance":
            return _or_fail(f"parser_advance(phv, {values.index(statement.operands[0])})")
        header, bits, stack = statement.operands
        lines = _or_fail(f"parser_extract(phv, {values.header_id(header)}, {values.index(bits)})")
        if self._unit.tracing:
            fields = [(field.name, ex.field_value(header, field)) for field in ex.sample(header).fields]
            name = f"{stack.name}.next" if stack else ex.sample(header).name
            lines += self.trace_named("extract", name, fields)
        if stack is None:
            return lines
        count = f"phv->stack_counts[{stack.index}]"
        return [
            f"if ({count} >= {len(stack.elements)})",
            "    return ERROR_StackOutOfBounds;",
            *lines,
            f"{count}++;",
        ]

    def trace_named(self, kind: str, title: str, shown: Sequence[tuple[str, Expression]]) -> list[str]:
        """Statements that record "title: a=1 b=2", if this is the tracing build."""
        pieces = [f"{title + ':' if n == 0 else ''} {name}=" for n, (name, _) in enumerate(shown)]
        return self._record(kind, pieces or [title], shown) if self._unit.tracing else []

    def _trace_change(self, statement: Statement, lines: list[str]) -> list[str]:
        """In the tracing build, a statement that writes a field records it before and after."""
        if not self._unit.tracing or statement.op not in _TARGETS:
            return lines
        target = statement.operands[_TARGETS[statement.op]]
        if not isinstance(target, FieldValue) or target.field.is_varbit:
            return lines
        if statement.op == "assign" and _TEMPORARY.fullmatch(target.field.name):
            return lines
        header = ex.sample(target.header).name
        if isinstance(target.header, ex.Element):
            header = re.sub(r"\[\d+\]", "[...]", header)
        name = f"{header}.{target.field.name}".removeprefix("scalars.")
        return self._record("set", [f"{name}: ", " -> "], [(name, target)] * 2, lines)

    def _record(
        self,
        kind: str,
        pieces: Sequence[str],
        named: Sequence[tuple[str, Expression]],
        between: Sequence[str] = (),
    ) -> list[str]:
        """Statements that record an event, and run `between` after its first value."""
        shown = [operation("&", v, ones(1024)) if v.bits > ex.MAX_VALUE_BITS else v for _, v in named]
        sizes = [words_for(value.bits) for value in shown]
        event = self._unit.event(kind, pieces, sizes, fields=[(n, v.high.bit_length()) for n, v in named])
        stores = [
            self._values.to_words(f"recorded + {sum(sizes[:n])}", 64 * sizes[n], value)
            for n, value in enumerate(shown)
        ]
        call = f"{'message' if kind == 'log' else 'trace'}_event(state->device, {event}, {sum(sizes)})"
        first, rest = block("if (recorded)", stores[:1]), block("if (recorded)", stores[1:])
        return block("", [f"uint64_t *recorded = {call};", *first, *between, *rest])

    def _note_drop_site(self) -> list[str]:
        sites, source = self._unit.drop_sites, self._unit.source
        place = source.place if source.text else ""
        if place not in sites and len(sites) < _DROP_SITES:
            sites.append(place)
        return [f"phv->head.drop_site = {sites.index(place) if place in sites else 0};"]


def _sets_egress_spec(statement: Statement) -> bool:
    target = statement.operands[0] if statement.op == "assign" else None
    is_assigned = isinstance(target, FieldValue) and target.field.name == "egress_spec"
    return is_assigned or statement.op in ("drop", "mark_to_drop")


def stop_endless_loop(unit: Unit, leave: str) -> list[str]:
    return [
        f"if (!may_loop(&phv->head, {unit.check('endless loop', 'a loop does not end')}))",
        f"    {leave}",
    ]


def _or_fail(call: str) -> list[str]:
    return [f"if ((error = {call}) != ERROR_NoError)", "    return error;"]

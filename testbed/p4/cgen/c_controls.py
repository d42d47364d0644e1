"""The parser and the two controls as C functions, with a label for each state, table and condition."""

from __future__ import annotations

from testbed.base.errors import quote
from testbed.p4.cgen.c_hashes import hash_value
from testbed.p4.cgen.c_statements import Statements, stop_endless_loop
from testbed.p4.cgen.c_values import Values
from testbed.p4.cgen.unit import INNER_PARAMETERS, PARAMETERS, Unit, block, comment, in_flow_order, words
from testbed.p4.ir import packing
from testbed.p4.ir.document import at
from testbed.p4.ir.model import Action, Conditional, Control, Table, argument


class _Flow:
    """Jumps between the labels of one function."""

    def __init__(self, unit: Unit, order: dict[str, int], finish: str, give_up: str) -> None:
        self.position = 0
        self._unit, self._order, self._finish, self._give_up = unit, order, finish, give_up

    def label(self, name: str) -> str:
        self.position = self._order[name]
        return f"{self._unit.name('at', name)}:;"

    def go(self, name: str | None) -> list[str]:
        if name is None:
            return [self._finish]
        guard = stop_endless_loop(self._unit, self._give_up) if self._order[name] <= self.position else []
        return [*guard, f"goto {self._unit.name('at', name)};"]


def define_parser(unit: Unit) -> None:
    """It returns the parser error."""
    unit.stage = "parse"
    program, values, statements = unit.program, Values(unit), Statements(unit)
    order = in_flow_order(program.first_state, program.states)
    flow = _Flow(unit, order, "return ERROR_NoError;", "return ERROR_ParserTimeout;")
    lines = ["uint32_t error;"] if order else flow.go(None)
    for state in (program.states[name] for name in order):
        unit.source = state.source
        lines += [flow.label(state.name), comment(state.source), *unit.trace("state", state.name)]
        lines += [line for statement in state.body for line in statements.statement(statement)]
        unit.source = state.source
        with at(state.source, f"parser state {quote(state.name)}"):
            for condition, after in state.transitions[:-1]:
                lines += block(f"if {values.truth(condition)}", flow.go(after))
        lines += flow.go(state.transitions[-1][1])
    unit.define_stage(f"static uint32_t parse({PARAMETERS})", lines)


def define_control(unit: Unit, name: str, control: Control) -> None:
    unit.stage = name
    order = in_flow_order(control.first, control.nodes)
    flow = _Flow(unit, order, "return;", "return;")
    lines = []
    for node in (control.nodes[name] for name in order):
        unit.source = node.source
        with at(node.source, quote(node.source.text or node.name)):
            lines += [flow.label(node.name), comment(node.source)]
            lines += (
                _conditional(unit, node, flow) if isinstance(node, Conditional) else _table(unit, node, flow)
            )
    unit.define_stage(f"static void {name}({PARAMETERS})", lines)


def is_fixed_call(table: Table) -> bool:
    """Whether this is how p4c wraps plain statements: a table that can only ever do one thing."""
    return not table.keys and table.default_is_const and table.profile is None


def _conditional(unit: Unit, node: Conditional, flow: _Flow) -> list[str]:
    text = node.source.text or node.name
    taken = [*unit.trace("condition", f"{text} is true"), *flow.go(node.if_true)]
    not_taken = [*unit.trace("condition", f"{text} is false"), *flow.go(node.if_false)]
    return [*block(f"if {Values(unit).truth(node.condition)}", taken), *not_taken]


def _table(unit: Unit, table: Table, flow: _Flow) -> list[str]:
    if is_fixed_call(table) and table.default:
        action = table.actions[table.default.action]
        call = packing.pack_call(action, table.default.arguments)
        arguments = words(call >> 64, packing.call_words([action]) - 1) if action.parameters else "NULL"
        return [
            *_call(unit, table, action, arguments),
            *flow.go(table.after_action.get(action.name, table.after_miss)),
        ]
    lines = _lookup(unit, table)
    if table.profile is not None:
        selector = unit.program.profiles[table.profile].selector
        hashed = hash_value(unit, selector).code if selector else "0"
        lines += [
            "const struct group *group = group_of(call);",
            f"call = group && group->size ? group->calls[hash_in_range({hashed}, group->size)] : NO_CALL;",
        ]
    cases = []
    for action in table.actions.values():
        body = _call(unit, table, action, "call + 1")
        body += flow.go(table.after_action[action.name]) if table.after_action else ["break;"]
        cases += block(f"case {action.number}:", body)
    lines += block("switch (call[0])", cases)
    if not table.after_action:
        lines += block("if (entry)", flow.go(table.after_hit))
    return block("", [*lines, *flow.go(table.after_miss)])


def _lookup(unit: Unit, table: Table) -> list[str]:
    """Statements that set `entry`, which is NULL after a miss, and `call`."""
    values, layout = Values(unit), packing.KeyLayout(table)
    lines = [f"uint64_t key[{layout.words}] = {{0}};"]
    for key, offset in zip(table.keys, layout.offsets_bits, strict=True):
        if key.bits > 64:
            lines.append(values.to_words(f"key + {offset // 64}", key.bits, key.value))
        else:
            lines.append(f"key[{offset // 64}] |= {values.low(key.value)} << {offset % 64};")
    ranges = (
        f"(const uint32_t[]){{{', '.join(map(str, layout.range_words))}}}" if layout.range_words else "NULL"
    )
    shape = f"(struct key_shape){{{layout.words}, {sum(layout.range_words)}, {ranges}}}"
    default = unit.member("default", table.name)
    lines += [
        f"struct entry *entry = table_lookup(&{unit.member('table', table.name)}, {shape}, key);",
        f"const uint64_t *call = entry ? entry_data(entry, {layout.words}) : {default};",
    ]
    hit = ["count_packet(&entry->count, &phv->head);"] * table.has_counters
    hit += ["entry->last_hit_ns = state->device->now_ns + 1;"] * table.has_timeouts
    meter = unit.program.meters[table.meter] if table.meter is not None else None
    if meter and meter.result:
        cell = f"(struct meter *)(entry_data(entry, {layout.words}) + {packing.data_words(table)})"
        hit += Statements(unit).meter(meter, cell, meter.result)
    if unit.tracing:
        event = unit.event("hit", [table.name], [1], table.name)
        hit.append(f"trace_words(state->device, {event}, (uint64_t[]){{(uint32_t)entry->rank}}, 1);")
        miss = Statements(unit).trace_named("miss", table.name, [(key.name, key.value) for key in table.keys])
        lines += block("if (!entry)", miss)
    return lines + (block("if (entry)", hit) if hit else [])


def _call(unit: Unit, table: Table, action: Action, arguments: str) -> list[str]:
    is_new = not unit.is_named("action", (unit.stage, action))
    name = unit.name("action", action.name, (unit.stage, action))
    if is_new:
        statements, unit.source = Statements(unit), action.source
        shown = [(p.name, argument(action.parameters, n)) for n, p in enumerate(action.parameters)]
        # p4c makes up tables and actions to hold a control's statements, and marks them only by name.
        is_made_up = table.name.startswith(("tbl_", "switch_")) and "." not in action.name
        body = [] if is_made_up else statements.trace_named("action", action.name, shown)
        body += statements.action_body(action.body)
        signature = f"static inline void {name}({INNER_PARAMETERS}, const uint64_t *arguments)"
        unit.define(signature, body, action.source if action.source.text else None)
        unit.source = table.source
    exits = any(statement.op == "exit" for statement in action.body)
    return [f"{name}(state, phv, locals, {arguments});", *["if (phv->head.exited)", "    return;"] * exits]

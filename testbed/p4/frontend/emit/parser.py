"""The parser as BMv2's JSON writes it: a state for each basic block."""

from __future__ import annotations

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.emit import operands
from testbed.p4.frontend.emit.operands import Json, hexadecimal, source_info, typed
from testbed.p4.frontend.emit.primitives import Primitives
from testbed.p4.frontend.lower import flat


def parser(blocks: list[flat.Block], primitives: Primitives) -> Json:
    fresh, state = flat.Names(), "start"
    names: dict[flat.Block | None, str | None] = {None: None}
    names |= {block: fresh.fresh(block.state[0]) for block in blocks if block.state}
    for block in blocks:  # a state with an `if` has several blocks
        state = block.state[0] if block.state else state
        names[block] = names.get(block) or fresh.fresh(state)
    states = [
        {
            "name": names[block],
            "id": position,
            **(source_info(block.state[1]) if block.state else {}),
            "parser_ops": [_operation(each, primitives) for each in block.primitives],
            **_transitions(block, [names[each] for each in block.successors]),
        }
        for position, block in enumerate(blocks)
    ]
    return {"name": "parser", "id": 0, "init_state": names[blocks[0]], "parse_states": states}


def _operation(primitive: flat.Primitive, primitives: Primitives) -> Json:
    op = primitive.op
    match op, primitive.operands:
        case "extract" | "extract_VL", (flat.Header() | flat.Cursor() as header, *sizes):
            if isinstance(header, flat.Header):
                place = typed("regular", header.name)
            elif header.member:
                place = typed("union_stack", [header.stack.name, header.member])
            else:
                place = typed("stack", header.stack.name)
            lengths = (operands.data(each) for each in sizes if isinstance(each, tree.Expression))
            parameters = [place, *(typed("expression", each) for each in lengths)]
        case "assign", (flat.Field(header=flat.Header()) as target, tree.Expression() as value):
            op, parameters = "set", [operands.data(target), operands.parameter(value)]
        case "advance", (tree.Expression() as size,):
            parameters = [operands.parameter(size)]
        case "verify", (tree.Expression() as condition, tree.Expression() as error):
            parameters = [operands.truth(condition), operands.data(error)]
        case _:
            op, parameters = "primitive", [primitives.primitive(primitive)]
    return {"op": op, "parameters": parameters, **source_info(primitive.at)}


def _transitions(block: flat.Block, targets: list[str | None]) -> Json:
    end = block.end
    keys, cases = (end.keys, end.cases) if isinstance(end, flat.Select) else ((), ((),))
    widths = [(ty.bits_of(key.type).width + 7) // 8 * 8 for key in keys]  # each key is padded to bytes
    transitions = []
    for case, target in zip(cases, targets, strict=True):
        if isinstance(case, flat.Instance):
            written = typed("parse_vset", case.name) | {"mask": None}
        elif not any(mask for _, mask in case):
            written = typed("default", None) | {"mask": None}
        else:
            value = mask = 0
            for (key_value, key_mask), width in zip(case, widths, strict=True):
                value, mask = value << width | key_value, mask << width | key_mask
            is_exact = all(
                mask == ty.bits_of(key.type).mask for (_, mask), key in zip(case, keys, strict=True)
            )
            written = typed("hexstr", hexadecimal(value, sum(widths)))
            written["mask"] = None if is_exact else hexadecimal(mask, sum(widths))
        transitions.append(written | {"next_state": target})
    transitions = transitions or [typed("default", None) | {"mask": None, "next_state": None}]
    return {"transition_key": list(map(operands.select_key, keys)), "transitions": transitions}

"""Primitives and actions as BMv2's JSON writes them, with the lists that they refer to by name or number."""

from __future__ import annotations

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.emit import operands
from testbed.p4.frontend.emit.operands import Json, number, source_info, typed
from testbed.p4.frontend.lower import flat


class Primitives:
    def __init__(self, program: flat.Program) -> None:
        self._program = program
        self.actions: list[Json] = []
        self.calculations: list[Json] = []
        self.field_lists: list[Json] = []
        self.learn_lists: list[Json] = []

    def primitive(self, primitive: flat.Primitive) -> Json:
        return {
            "op": primitive.op,
            "parameters": list(map(self._operand, primitive.operands)),
            **source_info(primitive.at),
        }

    def _operand(self, operand: flat.Operand) -> Json:
        match operand:
            case flat.Instance():
                return typed(f"{operand.kind}_array", operand.name)
            case flat.Calculation():
                return typed("calculation", self.calculation(operand))
            case flat.FieldList(index=index):
                kept = [] if index is None else self._program.field_lists.get(index, [])
                return _numbered(self.field_lists, f"field_list{index}", tuple(kept))
            case flat.Digest():
                return _numbered(self.learn_lists, operand.name, operand.fields)
            case tuple():
                return typed("parameters_vector", list(map(operands.parameter, operand)))
        assert isinstance(operand, tree.Expression)
        return operands.parameter(operand)

    def calculation(self, calculation: flat.Calculation) -> str:
        inputs = []
        for value in calculation.inputs:
            bits = ty.bits_of(value.type) if isinstance(value, tree.Literal) else None
            if bits and isinstance(value, tree.Literal):
                inputs.append(
                    typed("hexstr", operands.hexadecimal(value.value & bits.mask, bits.width))
                    | {"bitwidth": bits.width}
                )
            else:
                inputs.append(operands.data(value))
        inputs += [typed("payload", None)] * calculation.with_payload
        position = len(self.calculations)
        self.calculations.append(
            {"name": f"calc_{position}", "id": position, "algo": calculation.algorithm, "input": inputs}
        )
        return f"calc_{position}"

    def action(self, name: str, parameters: tuple[tree.Variable, ...], blocks: list[flat.Block]) -> int:
        """Adds an action, and returns its id."""
        code: list[Json] = []
        starts: dict[flat.Block | None, int] = {}
        jumps: list[tuple[Json, flat.Block | None]] = []
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            starts[block] = len(code)
            code += map(self.primitive, block.primitives)
            if isinstance(block.end, flat.Branch):
                condition = operands.parameter(block.end.condition)
                code.append({"op": "_jump_if_zero", "parameters": [condition], **source_info(block.end.at)})
                jumps.append((code[-1], block.successors[1]))
            if block.successors[0] is not following:
                code.append({"op": "_jump", "parameters": []})
                jumps.append((code[-1], block.successors[0]))
        for jump, target in jumps:
            jump["parameters"].append(number(starts.get(target, len(code))))
        data = [
            {"name": each.control_plane_name(""), "bitwidth": ty.bits_of(each.type).width}
            for each in parameters
        ]
        self.actions.append({"name": name, "id": len(self.actions), "runtime_data": data, "primitives": code})
        return len(self.actions) - 1


def _numbered(lists: list[Json], name: str, fields: tuple[tree.Expression, ...]) -> Json:
    """The id of a list of fields, which is added if it is new. BMv2 takes 0 for no list."""
    item = {"name": name, "elements": list(map(operands.data, fields))}
    known = next((each for each in lists if each == item | {"id": each["id"]}), None)
    if known is None:
        lists.append(known := item | {"id": len(lists) + 1})
    return number(known["id"])

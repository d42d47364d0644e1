"""Reads the headers, unions and stacks of BMv2 JSON."""

from __future__ import annotations

from testbed.base.errors import quote
from testbed.p4.ir.document import Json, Unsupported, add_once, at, integer, items, source_of, text
from testbed.p4.ir.headers import Field, Header, Stack
from testbed.p4.ir.model import Source

MAX_HEADER_BYTES = 32_767  # the top bit of a varbit's length is a mark
MAX_HEADERS = 10_000


class Declarations:
    """Each by its name."""

    def __init__(self, root: Json, file: Source) -> None:
        self.headers: dict[str, Header] = {}
        self.unions: dict[str, tuple[Header, ...]] = {}
        self.stacks: dict[str, Stack] = {}
        types = {item["name"]: item for item in items(root, "header_types")}
        by_id: dict[int, Header] = {}
        integer(len(items(root, "headers")), 0, MAX_HEADERS, "a header count")
        for item in items(root, "headers"):
            name, is_metadata = text(item["name"]), bool(item["metadata"])
            with at(source_of(item, file), f"header {quote(name)}"):
                fields = _fields(types[item["header_type"]], is_metadata)
                add_once(self.headers, name, Header(len(self.headers), name, fields, is_metadata))
                add_once(by_id, item["id"], self.headers[name])

        unions_by_id: dict[int, tuple[Header, ...]] = {}
        in_unions: dict[str, None] = {}
        for item in items(root, "header_unions"):
            members = unions_by_id[item["id"]] = tuple(by_id[number] for number in item["header_ids"])
            add_once(self.unions, text(item["name"]), members)
            for member in members:
                add_once(in_unions, member.name, None)
        for item in items(root, "header_stacks"):
            self._add_stack(item, [(by_id[number],) for number in item["header_ids"]], ())
        union_types = {item["name"]: item for item in items(root, "header_union_types")}
        for item in items(root, "header_union_stacks"):
            names = tuple(text(member[0]) for member in union_types[item["union_type"]]["headers"])
            self._add_stack(item, [unions_by_id[number] for number in item["header_union_ids"]], names)

    def _add_stack(self, item: Json, elements: list[tuple[Header, ...]], names: tuple[str, ...]) -> None:
        name = text(item["name"])
        shapes = {tuple((header.shape, header.is_metadata) for header in element) for element in elements}
        if not elements:
            raise Unsupported(f"the empty stack {quote(name)}")
        if len(shapes) > 1 or len(elements[0]) != max(len(names), 1):
            raise ValueError(f"the elements of stack {quote(name)} differ")
        if any(header.is_metadata for header in elements[0]):
            raise Unsupported(f"the stack of metadata {quote(name)}")
        add_once(self.stacks, name, Stack(len(self.stacks), name, tuple(elements), names))


def _fields(header_type: Json, is_metadata: bool) -> tuple[Field, ...]:
    declared = header_type["fields"]
    widths = [integer(f[1], 0, 8 * MAX_HEADER_BYTES, "a field width") for f in declared if f[1] != "*"]
    fixed_bits = integer(sum(widths), 0, 8 * MAX_HEADER_BYTES, "a header width")
    if len(declared) - len(widths) > 1:
        raise ValueError("it has more than one varbit field")
    if fixed_bits % 8 and not is_metadata:
        raise ValueError(f"its {fixed_bits} bits are not whole bytes")
    fields: dict[str, Field] = {}
    offset = 0
    for name, bits, *flags in declared:
        signed = bool(flags and flags[0] and bits != 0)
        if any(flags[1:]):
            raise Unsupported(f"the saturating field {quote(name)}")
        if bits == "*":
            most = integer(
                header_type["max_length"], (fixed_bits + 7) // 8, MAX_HEADER_BYTES, "a header size"
            )
            field = Field(text(name), (8 * most - fixed_bits) // 8 * 8, offset, is_varbit=True)
        elif is_metadata and bits <= 64 and not signed:
            field = Field(text(name), bits, None)
        else:
            field = Field(text(name), bits, offset, signed)
            offset += bits
        # p4c can repeat a name, as with padding. BMv2 then finds the first.
        fields[name if name not in fields else f"{name} {len(fields)}"] = field
    return tuple(fields.values())

"""Seeded, small, well-typed P4 programs, to compare the two compilers with.

They mix widths, signs, casts, slices, shifts and side effects in arguments. Each is a control of its own,
which changes the fields of one header. p4c takes seconds to start, so many share a file, and a packet
picks one.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import NamedTuple


class Bits(NamedTuple):
    width: int
    signed: bool = False

    def __str__(self) -> str:
        return f"{'int' if self.signed else 'bit'}<{self.width}>"


FIELDS = {
    **{"a": Bits(8), "b": Bits(8), "c": Bits(3), "d": Bits(13), "e": Bits(1), "f": Bits(32), "g": Bits(64)},
    **{"h": Bits(70), "s": Bits(8, True), "t": Bits(8, True), "u": Bits(5, True), "v": Bits(36, True)},
}
_TYPES = list(FIELDS.values())
_FRAME = """\
#include <v1model.p4>
header pick_t {{ bit<32> seed; }}
header data_t {{ {fields} }}
struct headers_t {{ pick_t pick; data_t data; }}
struct metadata_t {{ }}
{programs}
parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {{
    state start {{ packet.extract(hdr.pick); packet.extract(hdr.data); transition accept; }}
}}
control Pick(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {{
    apply {{
{calls}
    }}
}}
control Leave(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {{ apply {{ }} }}
control Nothing(inout headers_t hdr, inout metadata_t meta) {{ apply {{ }} }}
control Emit(packet_out packet, in headers_t hdr) {{ apply {{ packet.emit(hdr); }} }}
V1Switch(Parse(), Nothing(), Pick(), Leave(), Nothing(), Emit()) main;
"""


def source(seeds: Sequence[int]) -> str:
    """One file with the programs of these seeds."""
    return _FRAME.format(
        fields=" ".join(f"{type_} {name};" for name, type_ in FIELDS.items()),
        programs="\n".join(_Writer(seed).program() for seed in seeds),
        calls="\n".join(
            f"        if (hdr.pick.seed == {seed}) {{ P{seed}.apply(hdr.data); }}" for seed in seeds
        ),
    )


def frames(seed: int, count: int) -> list[bytes]:
    """Packets for one program, whose fields are often at the ends of their ranges."""
    draw, made = random.Random(seed), []
    for _ in range(count):
        number = seed
        for type_ in _TYPES:
            number = number << type_.width | _value(draw, type_.width)
        made.append(number.to_bytes(4 + sum(type_.width for type_ in _TYPES) // 8, "big"))
    return made


def _value(draw: random.Random, width: int) -> int:
    top = 1 << width - 1
    return draw.choice([0, 1, top - 1, top, 2 * top - 1, *(draw.getrandbits(width) for _ in range(5))])


class _Routine(NamedTuple):
    call: str
    parameters: list[tuple[str, Bits]]
    returns: Bits | None


class _Writer(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._seed = seed
        self._routines: list[_Routine] = []
        self._readable: dict[str, Bits] = {}
        self._writable: dict[str, Bits] = {}

    def program(self) -> str:
        fields = {f"x.{name}": type_ for name, type_ in FIELDS.items()}
        outside = [self._routine("function", {})]
        outside += [self._routine("control", {})] if self.random() < 0.25 else []
        inside = self._routine("action", fields) if self.random() < 0.35 else ""
        self._readable, self._writable = dict(fields), dict(fields)
        statements = [self._statement(2) for _ in range(self.randint(1, 2))]
        statements += [f"{self._call(each, 1) or ''};" for each in self._routines if not each.returns]
        body = " ".join(self.sample(statements, len(statements)))
        return "\n".join(
            [*outside, f"control P{self._seed}(inout data_t x) {{ {inside}\n    apply {{ {body} }} }}"]
        )

    def _routine(self, kind: str, visible: dict[str, Bits]) -> str:
        name = f"{kind}{self._seed}"
        directions = ["inout", *self.choices(["in", "inout", "out"], k=self.randint(0, 2))]
        self.shuffle(directions)
        parameters = [(direction, self.choice(_TYPES)) for direction in directions]
        self._readable = visible | {
            f"p{n}": t for n, (direction, t) in enumerate(parameters) if direction != "out"
        }
        self._writable = visible | {
            f"p{n}": t for n, (direction, t) in enumerate(parameters) if direction == "inout"
        }
        callers, self._routines = self._routines, [each for each in self._routines if each.returns]
        body = [
            f"p{n} = {self._number(t, 1)};"
            for n, (direction, t) in enumerate(parameters)
            if direction == "out"
        ]
        returns = self.choice(_TYPES) if kind == "function" else None
        if self.random() < 0.2:
            body.append(f"if ({self._truth(0)}) {{ return {self._number(returns, 0) if returns else ''}; }}")
        body.append(self._assignment(1))
        body += [f"return {self._number(returns, 1)};"] if returns else []
        self._routines = [
            *callers,
            _Routine(f"{name}.apply" if kind == "control" else name, parameters, returns),
        ]
        listed = ", ".join(f"{direction} {type_} p{n}" for n, (direction, type_) in enumerate(parameters))
        text = f"apply {{ {' '.join(body)} }}" if kind == "control" else " ".join(body)
        return f"{returns or kind} {name}({listed}) {{ {text} }}"

    def _statement(self, depth: int) -> str:
        if self.random() < 0.2 and depth > 1:
            return f"if ({self._truth(1)}) {{ {self._statement(1)} }} else {{ {self._statement(1)} }}"
        return self._assignment(depth)

    def _assignment(self, depth: int) -> str:
        name, type_ = self.choice(list(self._writable.items()))
        if self.random() < 0.3 and not type_.signed:  # p4c cannot write to a signed value's slice
            width = self.randint(1, type_.width)
            name, type_ = self._sliced(name, type_, width), Bits(width)
        return f"{name} {self.choice(['='] * 6 + ['+=', '^=', '|-|='])} {self._number(type_, depth)};"

    def _sliced(self, text: str, type_: Bits, width: int) -> str:
        low = self.randint(0, type_.width - width)
        return f"{text}[{low + width - 1}:{low}]"

    def _place(self, type_: Bits) -> str | None:
        exact = [name for name, each in self._writable.items() if each == type_]
        wider = [(n, t) for n, t in self._writable.items() if t.width > type_.width and not t.signed]
        if wider and not type_.signed and (not exact or self.random() < 0.25):
            return self._sliced(*self.choice(wider), type_.width)
        return self.choice(exact) if exact else None

    def _call(self, routine: _Routine, depth: int) -> str | None:
        arguments = [
            self._number(t, depth) if way == "in" else self._place(t) for way, t in routine.parameters
        ]
        return None if None in arguments else f"{routine.call}({', '.join(filter(None, arguments))})"

    def _converted(self, text: str, have: Bits, wanted: Bits) -> str:
        if have.width != wanted.width and have.signed != wanted.signed:
            steps = [Bits(wanted.width, have.signed), Bits(have.width, wanted.signed)]
            text = f"({self.choice(steps)}){text}"
        return text if have == wanted else f"(({wanted}){text})"

    def _number(self, type_: Bits, depth: int) -> str:
        kinds = (
            ["operator"] * 4 + ["call"] * 5 + ["shift", "shift", "cast", "slice", "join", "unary", "choice"]
        )
        other = self.choice(_TYPES)
        match self.choice(kinds) if depth else "leaf":
            case "operator":
                operator = self.choice(["+", "-", "*", "&", "|", "^", "|+|", "|-|"])
                right = self._number(type_, depth - 1) if self.random() < 0.85 else self.randint(0, 9)
                return f"({self._number(type_, depth - 1)} {operator} {right})"
            case "shift":
                amount = self._number(self.choice([Bits(3), Bits(8)]), depth - 1)
                amount = self.choice([amount, str(self.randint(0, type_.width + 1))])
                return f"({self._number(type_, depth - 1)} {self.choice(['<<', '>>'])} {amount})"
            case "cast":
                return self._converted(self._number(other, depth - 1), other, type_)
            case "slice":
                width = self.randint(1, other.width)
                return self._converted(
                    self._sliced(self._number(other, depth - 1), other, width), Bits(width), type_
                )
            case "join":
                low = self.choice([each for each in _TYPES if each.signed == other.signed])  # as p4c needs
                joined = f"({self._number(other, depth - 1)} ++ {self._number(low, depth - 1)})"
                return self._converted(joined, Bits(other.width + low.width, other.signed), type_)
            case "unary":
                return f"({self.choice('-~')}{self._number(type_, depth - 1)})"
            case "choice" if self.random() < 0.3:
                return self._converted(f"((bit<1>){self._truth(depth - 1)})", Bits(1), type_)
            case "choice":
                choices = self._number(type_, depth - 1), self._number(type_, depth - 1)
                return f"({self._truth(depth - 1)} ? {choices[0]} : {choices[1]})"
            case "call" if self._routines and self._routines[0].returns:
                if call := self._call(self._routines[0], depth - 1):
                    return self._converted(call, self._routines[0].returns, type_)
        if self.random() < 0.15:
            return self._converted(f"({type_.width}w{_value(self, type_.width)})", Bits(type_.width), type_)
        exact = [item for item in self._readable.items() if item[1] == type_]
        return self._converted(*self.choice(exact or list(self._readable.items())), type_)

    def _truth(self, depth: int) -> str:
        if depth and self.random() < 0.4:
            joint = self.choice(["&& ", "|| ", "&& !", "|| !"])
            return f"({self._truth(depth - 1)} {joint}{self._truth(depth)})"
        type_, operator = self.choice(_TYPES), self.choice(["==", "!=", "<", "<=", ">", ">="])
        return f"({self._number(type_, depth)} {operator} {self._number(type_, depth)})"

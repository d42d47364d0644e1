"""Random expressions, translated to C, against Python's unbounded integers, which are BMv2's too."""

import functools
import json
import operator
import random
from contextlib import closing

import pytest

from testbed.engine.switch import P4Switch
from testbed.p4 import cgen
from testbed.stf import runner, script
from tests.p4.cgen.vectors import PROGRAMS

# Name, width and sign. Their sum is whole bytes, and most of them start inside one.
INPUTS = [("amount", 7, False), ("a", 32, False), ("b", 63, False), ("c", 64, False), ("d", 65, False)]
INPUTS += [("e", 128, False), ("f", 9, True), ("g", 64, True), ("h", 96, True)]
RESULT_BITS = (8, 64, 136)
BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "|": operator.or_}
BINARY |= {"^": operator.xor, "<<": operator.lshift, ">>": operator.rshift, "/": operator.floordiv}
BINARY |= {"%": operator.mod, "<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}


def constant(value):
    return {"type": "hexstr", "value": hex(value)}


def node(op, left, right, **more):
    return {"type": "expression", "value": {"op": op, "left": left, "right": right, **more}}


def field(name):
    return {"type": "field", "value": ["a", name]}


def expression(draw, depth):
    if depth == 0:
        edge = draw.choice([1, -1]) * 2 ** draw.choice([0, 8, 63, 64, 100]) - draw.randrange(2)
        return constant(edge) if draw.random() < 0.25 else field(draw.choice(INPUTS)[0])
    left, right = expression(draw, draw.randrange(depth)), expression(draw, depth - 1)
    op = draw.choice([*BINARY, "~", "?", "two_comp_mod", "sat_cast", "usat_cast"])
    if op in ("<<", ">>"):
        return node(op, right, draw.choice([field("amount"), constant(draw.choice([1, 40, 64, 70]))]))
    if op in ("/", "%"):
        mask = constant(2 ** draw.choice([20, 64, 90]) - 1)
        return node(op, node("&", right, mask), node("|", node("&", left, mask), constant(1)))
    if op in ("<", "<=", "==", "!="):
        return node("b2d", None, node(op, left, right))
    if op == "?":
        return node(op, left, right, cond=node("d2b", None, node("&", field("a"), constant(1))))
    if op in BINARY:
        return node(op, left, right)
    return node(op, None, right) if op == "~" else node(op, right, constant(draw.choice([8, 63, 64, 65, 90])))


def evaluate(item, fields):
    if item["type"] != "expression":
        return fields[item["value"][1]] if item["type"] == "field" else int(item["value"], 16)
    op, right = item["value"]["op"], evaluate(item["value"]["right"], fields)
    if item["value"]["left"] is None:
        return ~right if op == "~" else int(bool(right))
    left = evaluate(item["value"]["left"], fields)
    if op in BINARY:
        return BINARY[op](left, right)
    if op == "?":
        return left if evaluate(item["value"]["cond"], fields) else right
    half = 2 ** (right - 1)
    if op == "two_comp_mod":
        return (left + half) % (2 * half) - half
    return max(-half, min(left, half - 1)) if op == "sat_cast" else max(0, min(left, 2 * half - 1))


@functools.cache
def calculator(seed, count=54):
    """A program that replaces its input with the low bits of each expression, and those expressions."""
    draw = random.Random(seed)
    wanted = [(expression(draw, 3), RESULT_BITS[n % 3]) for n in range(count)]
    root = json.loads(PROGRAMS["arithmetic"].read_text())
    root["header_types"] += [
        {"name": "inputs", "id": 90, "fields": INPUTS},
        {
            "name": "results",
            "id": 91,
            "fields": [[f"r{n}", bits, False] for n, (_, bits) in enumerate(wanted)],
        },
    ]
    for header in root["headers"]:
        header["header_type"] = {"a": "inputs", "first": "results"}.get(header["name"], header["header_type"])
    steps = [{"op": "add_header", "parameters": [{"type": "header", "value": "first"}]}]
    for number, (value, _) in enumerate(wanted):
        target = {"type": "field", "value": ["first", f"r{number}"]}
        steps.append({"op": "assign", "parameters": [target, {"type": "expression", "value": value}]})
    start = root["parsers"][0]["parse_states"][0]
    start["parser_ops"] = [start["parser_ops"][0], *({"op": "primitive", "parameters": [s]} for s in steps)]
    root["actions"], root["deparsers"][0]["order"] = [], ["first"]
    root["pipelines"][0].update(init_table=None, tables=[], conditionals=[])
    return json.dumps(root).encode(), wanted


def cases(wanted, count):
    """Frames, and the results that they should get."""
    draw = random.Random(7)
    for _ in range(count):
        fields, number = {}, 0
        for name, bits, signed in INPUTS:
            raw = (
                draw.choice([0, 1, -1, 2**bits >> 1, (2**bits >> 1) - 1, *[draw.getrandbits(bits)] * 4])
                % 2**bits
            )
            fields[name] = raw - (raw >> bits - 1 << bits) if signed else raw
            number = number << bits | raw
        results = [evaluate(value, fields) % 2**bits for value, bits in wanted]
        yield number.to_bytes(sum(bits for _, bits, _ in INPUTS) // 8, "big"), results


def results_in(frame, wanted):
    results = []
    for _, bits in wanted:
        results.append(int.from_bytes(frame[: bits // 8], "big"))
        frame = frame[bits // 8 :]
    return results


@pytest.mark.parametrize("seed", [1, 2])
def test_expressions_have_the_values_of_unbounded_integers(seed):
    program, wanted = calculator(seed)
    with closing(P4Switch(cgen.parse(program))) as switch:
        for frame, results in cases(wanted, 100):
            ((_, sent),) = switch.process(0, frame)
            assert results_in(sent, wanted) == results
        assert switch.anomalies() == []


@pytest.mark.bmv2
def test_bmv2_agrees_with_python():
    program, wanted = calculator(1)
    frames, results = zip(*cases(wanted, 30), strict=True)
    lines = script.parse("\n".join(f"packet 0 {frame.hex()}" for frame in frames))
    exchanges = runner.run(program, lines, "bmv2").exchanges
    assert [results_in(exchange.sent[0].data, wanted) for exchange in exchanges] == list(results)

"""What is refused at load, and that no JSON gets past the reader to break the C."""

import json
import random
import subprocess
from contextlib import closing

import pytest
from hypothesis import given

from testbed.base import locations
from testbed.base.errors import InputError
from testbed.engine.core import build
from testbed.engine.switch import P4Switch
from testbed.p4 import cgen
from testbed.p4.cgen.translate import translate
from tests.damage import damaged
from tests.p4.cgen.vectors import FOLDER, PROGRAMS

ODD = [None, True, -1, 0, 1, 65, 2**40, 1.5, "", "0x", "-0x1", "0x" + "f" * 40, "*", "*/ }", [], [[]], {}]


def changed(name, change):
    root = json.loads(PROGRAMS[name].read_text())
    change(root)
    return cgen.parse(json.dumps(root).encode(), "my.json")


def primitive(root, op):
    return next(step for action in root["actions"] for step in action["primitives"] if step["op"] == op)


def line_of(text):
    lines = (FOLDER / "externs.p4").read_text().split("\n")
    return f"externs.p4:{next(number for number, line in enumerate(lines, 1) if text in line)}: "


def compiles(program):
    command = [*locations.c_compiler(), "-fsyntax-only", "-std=gnu11", f"-I{build.SOURCES}", "-xc", "-"]
    done = subprocess.run(command, input=translate(program, True).text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("change", "place", "words"),
    [
        (lambda root: primitive(root, "count").update(op="my_extern"), "by_a.count", 'extern "my_extern"'),
        (lambda root: root["calculations"][0].update(algo="random"), "hashes.crc16,", 'algorithm "random"'),
        (lambda root: root["register_arrays"][0].update(size=2**32), "totals;", "4,294,967,296"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_and_line(change, place, words):
    with pytest.raises(InputError, match="--switch bmv2") as caught:
        changed("externs", change)
    assert str(caught.value).startswith(line_of(place)) and words in str(caught.value)


@pytest.mark.parametrize("data", [b"", b"[]", b"{}", b"\xff", b'{"pipelines": 1}', b"[" * 100_000])
def test_other_files_are_refused(data):
    with pytest.raises(InputError, match=r"^my\.json: "):
        cgen.parse(data, "my.json")


def test_a_very_deep_expression_is_refused():
    def deepen(root):
        parameters = primitive(root, "count")["parameters"]
        for _ in range(400):
            parameters[1] = {"type": "expression", "value": {"op": "~", "left": None, "right": parameters[1]}}

    with pytest.raises(InputError, match="nests too deeply"):
        changed("externs", deepen)


def test_a_program_may_give_its_own_action_a_negative_argument():
    def lower(root):
        table = next(t for t in root["pipelines"][0]["tables"] if t["name"] == "MyIngress.by_constants")
        table["default_entry"]["action_data"] = ["-0x2"]

    with closing(P4Switch(changed("tables", lower))) as switch:
        assert switch.process(0, bytes(16))[0][1][4] == 0xFE


def test_names_and_source_text_never_become_c():
    text = PROGRAMS["tables"].read_text()
    for name, odd in {
        "MyIngress.by_lpm": "a */ b",
        "MyIngress.by_range": "a /* b",
        "tables.p4": "é??/",
    }.items():
        text = text.replace(name, odd)
    compiles(cgen.parse(text.replace("hdr.results", "**// \\\\").replace('"keys"', '"int"').encode()))


@given(damaged(PROGRAMS["tables"].read_text()))
def test_damaged_text_is_read_or_refused(text):
    try:
        cgen.parse(text.encode(), "my.json")
    except InputError as error:
        assert "\n" not in str(error)


def slots(value):
    """Every place in a JSON value that holds another, but for positions in the source."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in (key for key in keys if key != "source_info"):
        yield value, key
        yield from slots(value[key])


def damage(root, draw):
    places = list(slots(root))
    (holder, key), (other, other_key) = draw.choice(places), draw.choice(places)
    alike = [parent[name] for parent, name in places if name == key]
    holder[key] = json.loads(
        json.dumps(draw.choice([draw.choice(ODD), other[other_key], draw.choice(alike)]))
    )


@pytest.mark.parametrize("name", ["parsing", "tables", "externs"])
def test_a_program_with_a_wrong_value_is_refused_or_gives_valid_c(name):
    draw, refused = random.Random(1), 0
    for _ in range(25):
        try:
            compiles(changed(name, lambda root: damage(root, draw)))
        except InputError:
            refused += 1
    assert 0 < refused < 25

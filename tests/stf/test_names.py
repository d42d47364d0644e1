import pytest

from testbed.base.errors import InputError
from testbed.p4.ir.entries import Call, Exact, Lpm, Range, Ternary
from testbed.stf import script
from testbed.stf.names import Field, NamedTable, Names, pick

ACTIONS = {"In.set": (Field("port", 9), Field("mac", 48)), "In.reset": ()}


def entry(text, *keys):
    return NamedTable("In.t", keys, ACTIONS, None).entry(script.parse(f"add t {text}")[0].statement)


@pytest.mark.parametrize(
    ("kind", "text", "match"),
    [
        ("exact", "k:010", Exact(10)),
        ("exact", "k:10.0.0.1", Exact(0x0A000001)),
        ("exact", "", Exact(0)),
        ("ternary", "k:0x0a**00*1", Ternary(0x0A000001, 0xFF00FF0F)),
        ("ternary", "k:0b1*", Ternary(2, 2)),
        ("ternary", "k:0x01", Ternary(1, 0xFF)),
        ("ternary", "k:1", Ternary(1, 0xFFFFFFFF)),
        ("ternary", "k:0x13&&&0xf0", Ternary(0x10, 0xF0)),
        ("ternary", "k:10.1.0.0/16", Ternary(0x0A010000, 0xFFFF0000)),
        ("ternary", "", Ternary(0, 0)),
        ("lpm", "k:0x0a0*****", Lpm(0x0A000000, 12)),
        ("lpm", "k:10.1.2.3/16", Lpm(0x0A010000, 16)),
        ("lpm", "k:7", Lpm(7, 32)),
        ("lpm", "", Lpm(0, 0)),
        ("range", "k:5->9", Range(5, 9)),
        ("range", "k:5", Range(5, 5)),
        ("range", "", Range(0, 2**32 - 1)),
    ],
)
def test_match_values(kind, text, match):
    assert entry(f"1 {text} reset()", Field("hdr.k", 32, kind)).key == (match,)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("extra$0.h", "hdrs.extra[0].h"),
        ("data.valid", "hdr.data.$valid$"),
        ("data.$valid", "data.$valid$"),
        ("data", "data.$valid$"),
        ("valid", "hdr.data.$valid$"),
    ],
)
def test_key_names(written, name):
    assert entry(f"{written}:1 reset()", Field("other", 8), Field(name, 1)).key == (Exact(0), Exact(1))


def test_arguments_go_by_name_and_a_higher_priority_becomes_a_lower_number():
    found = entry("300 set(mac:00:00:00:00:01:02, port:3)", Field("k", 8, "ternary"))
    assert (found.target, found.priority) == (Call("In.set", (3, 0x102)), 9700)


def test_a_whole_name_beats_a_dotted_end_which_beats_any_end():
    assert pick("table", "a.t", ["b.a.t", "a.t"]) == "a.t"
    assert pick("table", "set", ACTIONS) == "In.set"
    assert pick("table", "_t", ["pipe_t", "other"]) == "pipe_t"
    with pytest.raises(InputError, match="could be a.t or b.t"):
        pick("table", "t", ["a.t", "b.t"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k:1 reset()", "needs a priority"),
        ("1 kk:1 reset()", 'no key "kk". Did you mean "k"'),
        ("1 k:1 k:2 reset()", "given twice"),
        ("1 k:256 reset()", "does not fit the 8 bits of k"),
        ("1 k:1* reset()", "must start with 0x or 0b"),
        ("1 k:1/9 reset()", "longer than the 8 bits"),
        ("1 k:1&&&2&&&3 reset()", "does not have the form"),
        ("1 rest()", 'Did you mean "reset"'),
        ("1 set(port:1)", "needs a value for mac"),
        ("1 set(prot:1, mac:1)", 'Did you mean "port"'),
    ],
)
def test_errors(text, message):
    with pytest.raises(InputError, match=message):
        entry(text, Field("k", 8, "ternary"))


@pytest.mark.parametrize("program", [b"{", b"[]", b"{}", b'{"header_types": 3}'])
def test_other_json_is_refused(program):
    with pytest.raises(InputError, match="x.json: this is not the BMv2 JSON"):
        Names(program, "x.json")

"""Programs that each pass must refuse, with the words that say why. p4c must refuse them too."""

import pytest

from testbed.base.errors import InputError
from tests.p4.frontend.skeleton import compiled, program

TABLE = "$locals action a(bit<8> v) {{ meta.x = v; }} table t {{ {} }} $apply t.apply();".format
KEYED = "key = { hdr.h.a: exact; } actions = { a; } "

PREPROCESSOR = {
    "$top #include <v1modle.p4>": 'cannot find "v1modle.p4" to include. Did you mean "v1model.p4"?',
    '$top #include "/no/such/file.p4"': "Check the path",
    "$top #if 1": "unterminated",
    "$top #error not yet": "not yet",
}
PARSER = {
    "meta.x = 1": 'a ";" is missing after "1"',
    "if (meta.x = 1) { }": 'Did you mean "=="?',
    "meta.x = 0x;": "is not a number",
    "meta.x = 'a';": "the character",
    "meta.x = (1 + ;": "expected a value",
    "bit<8> table;": "is a keyword",
    "if (true) {": "is never closed",
    "$locals tabel t { }": 'Did you mean "table"?',
    "for (bit<8> i in 0 .. 3) { meta.x = i; }": "for-in loops",
}
CHECKER = {
    "hdr.h.out = 1;": "is a keyword",
    "hdr.stak[0].a = 1;": 'no field "stak". Did you mean "stack"?',
    "mark_to_drp(std);": 'Did you mean "mark_to_drop"?',
    "h_tt copy;": 'the type "h_tt" is not declared. Did you mean "h_t"?',
    "hdr.h.setvalid();": 'Did you mean "setValid"?',
    "if (hdr.h.isValid) { }": "Did you mean isValid()?",
    "if (meta.x) { }": "Compare it",
    "std.egress_spec = meta.x;": "Cast it, with (bit<9>)",
    "hdr.h.s = (int<8>)std.egress_spec;": "in two steps",
    "meta.x = hdr.h.a + hdr.h.s;": "bit<8> and int<8>",
    "meta.x = meta.flag ? 1 : 0;": "Give one",
    "meta.x = meta.flag ? 8w1 : hdr.h.a == 2 ? 8w2 : 8w3;": "a ? x : (b ? y : z)",
    "$top enum bit<8> C { B = 1 } $apply meta.x = (bit<8>)C.B[3:0];": "slice a member of an enum",
    TABLE("key = { hdr.h.s: range; } actions = { a; } const entries = { -2 .. 1: a(1); }"): "negative",
    "meta.x = 1 << hdr.h.a;": "this number's width",
    "meta.x = hdr.h.a[8:1];": "has no bit 8",
    "meta.x = 8w1 / 0;": "divides by zero",
    "hdr.stack[3].a = 1;": "outside 0 to 2",
    "hdr.stack.next.a = 1;": "only in a parser",
    "hdr.h = { 1, 2 };": "4, not 2",
    "bit<8> meta;": "hides the parameter",
    "bit<8> y; bool y;": "declared twice",
    "const bit<8> y = meta.x;": "must be known when compiling",
    "random(meta.x, 1);": 'needs an argument for "hi"',
    "hash(meta.x, HashAlgorithm.crc16, 0, { meta.x }, 8w4);": "cannot be inferred",
    "verify(true, error.NoMatch);": "only in a parser",
    "break;": "only in a for loop",
    "switch (meta.x) { 1: { } 1: { } }": "given twice",
    "counter(1, CounterType.packets) c;": "cannot be declared among statements",
    "$top type bit<8> port_t; $apply port_t p = meta.x;": "Cast it, with (port_t)",
    "$top enum bit<2> Colour { Red = 4 }": "does not fit",
    "$top bit<8> f(in bool b) { if (b) { return 1; } }": "without returning",
    "$top void f(in bit<8> v) { v = 1; }": 'Make the parameter "v" inout',
    "$top header bad_t { h_t inner; }": "a header cannot hold",
    "$top const bool B = static_assert(false);": "static_assert fails",
    "$start transition acept;": 'Did you mean "accept"?',
    "$start transition start;": "never reaches accept",
    "$start transition select(hdr.h.a) { hdr.h.b: accept; }": "must be a constant",
    "$emit hdr.h.a = 1;": "read-only",
    "$emit packet.emit(hdr.h.a);": "emit takes only headers",
    "$locals table t { actions = { } } action a() { t.apply(); }": "in an action",
    TABLE("key = { hdr.h.a: exakt; } actions = { a; }"): 'Did you mean "exact"?',
    TABLE("key = { hdr.h.a + hdr.h.b: exact; } actions = { a; }"): "@name",
    TABLE(KEYED + "default_action = NoAction;"): "not among the table's actions",
    TABLE(KEYED + "default_action = a(meta.x);"): "must be a constant",
    TABLE(KEYED + "const entries = { (1, 2): a(1); }"): "one value for each key",
}
LOWERING = {
    "meta.x = hdr.h.a % hdr.h.b;": "Use hash()",
    "meta.x = hdr.h.a << std.egress_spec;": "Cast it to bit<8>",
    "hdr.h.s[3:0] = 1;": "a slice of a signed value",
    "mark_to_drop();": "Write mark_to_drop(standard_metadata)",
    "$egress resubmit_preserving_field_list(0);": "only in ingress",
    "$top extern void mine(); $apply mine();": 'the extern "mine"',
    "$top register<bit<8>>(1) r; $start r.write(0, 1); transition accept;": "this is the parser",
    "$top header odd_t { bit<7> a; } $apply odd_t o = { 1 }; hdr.h.a = (bit<8>)o.a;": "whole bytes",
    "$locals register<bool>(1) r; $apply r.write(0, true);": "a register holds bit<>",
    "$emit if (hdr.h.isValid()) { packet.emit(hdr.h); }": "a deparser can only call emit",
    "$update hdr.h.a = 1;": "can only call update_checksum",
    TABLE(KEYED) + " t.apply();": "in two places",
    TABLE("key = { hdr.h.a: lpm; hdr.h.b: lpm; } actions = { a; }"): "only one lpm key",
    TABLE("key = { hdr.h.a: lpm; } actions = { a; } const entries = { 1 &&& 5: a(1); }"): "prefixes",
}
P4INFO = {
    '$locals @name("c") counter(1, CounterType.bytes) c1; @name("c") counter(1, CounterType.bytes) c2; '
    "$apply c1.count(0); c2.count(0);": "two counters",
    "$locals @id(0x01000001) table t { actions = { } } $apply t.apply();": "top byte",
}
# p4c has no objection to a header that its optimiser removes.
ONLY_HERE = {lines for lines in LOWERING if "odd_t" in lines}
REFUSED = PREPROCESSOR | PARSER | CHECKER | LOWERING | P4INFO


@pytest.mark.parametrize("lines", REFUSED)
def test_a_mistake_is_refused_at_its_line_with_the_way_out(lines, tmp_path):
    with pytest.raises(InputError) as refusal:
        compiled(tmp_path, program(lines))
    first, _, carets = str(refusal.value).split("\n")
    assert first.startswith(f"{tmp_path}/x.p4:") and REFUSED[lines] in first and set(carets) == {" ", "^"}


@pytest.mark.bmv2
@pytest.mark.parametrize("lines", [lines for lines in REFUSED if lines not in ONLY_HERE][::6])
def test_p4c_refuses_it_too(lines, tmp_path):
    with pytest.raises(InputError):
        compiled(tmp_path, program(lines), "p4c")


def test_the_caret_is_under_the_word_as_it_was_written(tmp_path):
    with pytest.raises(InputError) as refusal:
        compiled(tmp_path, program("\n\tmeta.x  =  /* x */ ONE +   meta.y;\n $top #define ONE 1"))
    assert str(refusal.value).replace(f"{tmp_path}/", "").split("\n") == [
        'x.p4:13: meta, of the type M, has no field "y". Use one of: x, flag.',
        "    meta.x  =  /* x */ ONE +   meta.y;",
        "                                    ^",
    ]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("$top #include <psa.p4>", "The switches run v1model"),
        ("$top control C<T>(inout T t) { apply { } }", "does not support a generic control"),
        ("$top extern X { X(); abstract void f(); }", "does not support abstract methods"),
        ("$top const list<bit<8>> L = { 1 };", "does not support list types"),
        ("$top const int N = 1 << 100000000;", "at most 2048"),
        ("tuple<bit<8>[4096][4096][4096]> big = { ... };", "over 50,000 fields"),
        ("meta.x = " + "~" * 20_000 + "meta.x;", "nests too deeply"),
        (
            "$top struct s0 { bit<8> a; }"
            + "".join(f"struct s{n + 1} {{ s{n} a; s{n} b; }}" for n in range(40)),
            "over 50,000 fields",
        ),
        (
            "f30(meta.x); $top void f0(inout bit<8> v) { v = v + 1; }"
            + "".join(f"void f{n + 1}(inout bit<8> v) {{ f{n}(v); f{n}(v); }}" for n in range(30)),
            "too large",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_left_out_or_too_large_is_refused_by_name(lines, words, tmp_path):
    with pytest.raises(InputError, match=words):
        compiled(tmp_path, program(lines))

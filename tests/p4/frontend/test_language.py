"""Programs that must compile, and what they must do. Each expected value is worked out by hand."""

import json

import pytest
from google.protobuf import text_format
from p4.config.v1 import p4info_pb2

from testbed.stf import runner, script
from tests.p4.frontend.skeleton import compiled, program

TOP = """
#define TWICE(v) ((v) + (v))
typedef bit<8> byte_t;
type bit<8> port_t;
const int WIDTH = 4;
enum bit<8> Kind { Low = 3, High = 250 }
enum Plain { One, Two }
struct pair_t<T> { T first; T second; }
header_union either_t { h_t left; h_t right; }
byte_t bump(inout byte_t v) { v = v + 1; return v; }
byte_t minus(in byte_t p, in byte_t q = 1) { return p - q; }
T second<T>(in T p, in T q) { return q; }
void both(inout byte_t p, inout byte_t q) { p = p + 1; q = q + 2; }
control Add(inout byte_t v)(byte_t amount) { apply { v = v + amount; if (v > 12) { return; } v = 0; } }
control Leave(inout byte_t v) { apply { v = 77; exit; } }
"""
LOCALS = """
Add(10) add;
register<byte_t>(4) cells;
action set(byte_t v) { hdr.h.out_ = v; }
action other() { }
action copy(in byte_t v) { hdr.h.a = 9; hdr.h.out_ = v; }
action count() {
    for (byte_t i = 0; i < 9; i += 1) { if (i == 1) { continue; } if (i > 3) { break; } hdr.h.out_ += i; }
}
table ranked {
    key = { hdr.h.a: ternary; hdr.h.b[7:4]: range; }
    actions = { set; other; }
    const entries = { (1 &&& 1, 0 .. 3): set(1); (1 &&& 1, _): set(2); (_, _): set(3); }
}
table missed { key = { hdr.h.a: exact; } actions = { other; } default_action = other; }
table chosen { actions = { set; other; } default_action = other; }
"""
# What a statement leaves in out_, when a = 3, b = 250, s = -2 and out_ = 0.
CASES = {
    "hdr.h.out_ = TWICE(hdr.h.b);": 244,
    "hdr.h.out_ = hdr.h.b |+| 9;": 255,
    "hdr.h.out_ = (bit<8>)(hdr.h.s >> 1);": 255,
    "hdr.h.out_ = ((bit<16>)(int<16>)hdr.h.s)[15:8];": 255,
    "hdr.h.out_ = hdr.h.a[3:0] ++ hdr.h.b[WIDTH +: WIDTH];": 0x3F,
    "hdr.h.out_[5:2] = (bit<WIDTH>)hdr.h.b;": 40,
    "hdr.h.out_ = hdr.h.b / 4 + hdr.h.b % 8;": 64,
    "hdr.h.out_ = hdr.h.a & 1 == 1 && hdr.h.s < 0 ? 8w5 : 6;": 5,
    "hdr.h.out_ = hdr.h.a + bump(hdr.h.a) + hdr.h.a;": 11,
    "hdr.h.out_ = minus(q = bump(hdr.h.a), p = hdr.h.a) + minus(8);": 7,
    "if (hdr.h.a == 0 && bump(hdr.h.out_) == 1) { hdr.h.out_ = 9; }": 0,
    "both(hdr.h.out_, hdr.h.out_);": 2,
    "copy(hdr.h.a);": 3,
    "hdr.h.out_ = second(hdr.h.a, 7);": 7,
    "hdr.h.out_ = hdr.h.a; add.apply(hdr.h.out_);": 13,
    "Leave.apply(hdr.h.out_); hdr.h.out_ = 1;": 77,
    "count();": 5,
    "pair_t<byte_t> p = { hdr.h.a, hdr.h.b }; p = { p.second, p.first }; hdr.h.out_ = p.second;": 3,
    "tuple<bool, byte_t> t = { true, hdr.h.b }; hdr.h.out_ = t[1];": 250,
    "port_t p = (port_t)hdr.h.a; hdr.h.out_ = (bit<8>)p + h_t.minSizeInBytes();": 7,
    "switch ((Kind)hdr.h.b) { Kind.Low: Kind.High: { hdr.h.out_ = 1; } default: { hdr.h.out_ = 2; } }": 1,
    "Plain p = Plain.Two; if (p != Plain.One) { hdr.h.out_ = 1; }": 1,
    "h_t p; h_t q = hdr.h; if (p != q) { q.setInvalid(); hdr.h.out_ = (bit<8>)(bit)(p == q); }": 1,
    "either_t u; u.left = hdr.h; u.right.setValid(); hdr.h.out_ = u.left.isValid() ? 8w1 : 2;": 2,
    "h_t[3] s; s[0] = hdr.h; s.push_front(2); hdr.h.out_ = s[hdr.h.a - 1].b;": 250,
    "h_t p = { a = 4, ... }; hdr.h.out_ = p.a + p.b;": 4,
    "cells.write(1, hdr.h.b); cells.read(hdr.h.out_, 1);": 250,
    "hash(hdr.h.out_, HashAlgorithm.identity, 8w100, { hdr.h.b + 1 }, 8w7);": 106,
    "ranked.apply();": 2,
    "if (missed.apply().miss) { hdr.h.out_ = 1; }": 1,
    "switch (chosen.apply().action_run) { set: { hdr.h.out_ = 1; } other: { hdr.h.out_ = 2; } }": 2,
}
PARSING = """
$top parser Sub(packet_in p, out h_t h) {
       state start { p.extract(h); if (h.a == 1) { h.b = 9; } transition accept; } }
     error { Odd }
$start verify(hdr.h.b != 7, error.Odd);
       transition select(hdr.h.s, packet.lookahead<h_t>().a) {
           (-2 .. 1, _): more; (_, 1 &&& 1): sub; default: accept; }
$states state more { packet.extract(hdr.stack.next);
                     transition select(hdr.stack.last.a) { 0: accept; _: more; } }
        state sub { Sub.apply(packet, hdr.stack[2]); packet.advance(8); transition accept; }
$apply hdr.h.out_ = (bit<8>)(bit)(std.parser_error == error.Odd) + ((bit<8>)(bit)hdr.stack[1].isValid() << 1);
"""
WAYS = [
    ("embedded", "embedded"),
    pytest.param("embedded", "bmv2", marks=pytest.mark.bmv2),
    pytest.param("p4c", "bmv2", marks=pytest.mark.bmv2),
]


def sent(output, switch, frames):
    lines = script.parse("\n".join(f"packet 1 {frame}" for frame in frames))
    return [each.sent[0][1] for each in runner.run(output.json.encode(), lines, switch).exchanges]


@pytest.mark.parametrize(("compiler", "switch"), WAYS)
def test_statements_do_what_the_specification_says(compiler, switch, tmp_path):
    """They share a program, and the byte after the header picks one."""
    cases = "\n".join(f"if (meta.x == {n}) {{ {lines} }}" for n, lines in enumerate(CASES))
    picking = "meta.x = packet.lookahead<bit<8>>(); transition accept;"
    output = compiled(tmp_path, program(f"{cases} $top {TOP} $locals {LOCALS} $start {picking}"), compiler)
    frames = sent(output, switch, [f"03fafe00{n:02x}" for n in range(len(CASES))])
    assert {lines: frame[3] for lines, frame in zip(CASES, frames, strict=True)} == CASES


@pytest.mark.parametrize(("compiler", "switch"), WAYS)
def test_a_parser_loops_looks_ahead_and_calls_another(compiler, switch, tmp_path):
    expected = {
        "0000ff00 05000000 00000000 aa": "0000ff02 05000000 00000000 aa",  # two turns of the loop
        "00000200 01000000 aabb": "00000200 01090000 bb",  # the sub-parser, and a byte is skipped
        "00070000 aa": "00070001 aa",
    }
    frames = sent(compiled(tmp_path, program(PARSING), compiler), switch, expected)
    assert frames == list(map(bytes.fromhex, expected.values()))


def test_a_loop_in_a_control_runs_each_turn(tmp_path):
    output = compiled(tmp_path, program("for (bit<8> i = 0; i < hdr.h.a; i = i + 1) { hdr.h.out_ += 2; }"))
    assert sent(output, "embedded", ["03000000"]) == [bytes.fromhex("03000006")]


def test_annotations_reach_p4info(tmp_path):
    lines = """
    $top @controller_header("packet_in") header up_t { @id(7) bit<16> port; }
    $locals @brief("Sets x.") action set(@name("value") bit<8> v) { meta.x = v; }
            @id(5) @name(".routes") @mine(1)
            table t { key = { hdr.h.a: exact @name("a"); } actions = { set; } }
    $apply t.apply();
    """
    info = text_format.Parse(compiled(tmp_path, program(lines)).p4info, p4info_pb2.P4Info())
    [table], [action, no_action] = info.tables, info.actions
    assert (table.preamble.id, table.preamble.name, table.preamble.annotations) == (
        0x02000005,
        "routes",
        ["@mine(1)"],
    )
    assert (action.preamble.alias, action.preamble.doc.brief, action.params[0].name) == (
        "set",
        "Sets x.",
        "value",
    )
    assert no_action.preamble.id == 21257015  # as in every P4Info that p4c writes
    assert info.controller_packet_metadata[0].metadata[0].id == 7


def test_the_json_names_lines_and_no_folder(tmp_path):
    [action] = json.loads(compiled(tmp_path, program("meta.x = (1 + hdr.h.a) * 2;")).json)["actions"]
    info = action["primitives"][0]["source_info"]
    assert (info["filename"], info["line"], info["source_fragment"]) == (
        "x.p4",
        12,
        "meta.x = (1 + hdr.h.a) * 2",
    )


def test_a_deparser_emits_nothing_after_a_return(tmp_path):
    output = compiled(tmp_path, program("$emit packet.emit(hdr.h); return; packet.emit(hdr.h);"))
    assert sent(output, "embedded", ["01020304"]) == [bytes.fromhex("01020304")]

// Every match kind, constant entries, profiles, and direct counters and meters.
#include <v1model.p4>

header keys_t { bit<4> a; bit<12> b; bit<8> c; bit<72> wide; }
header extra_t { bit<8> value; }
header results_t { bit<8> exact_; bit<8> lpm_; bit<8> ternary_; bit<8> range_; bit<8> fixed; bit<8> shared;
                   bit<72> wide; bit<8> flow; }

struct headers_t { results_t results; keys_t keys; extra_t extra; }
struct metadata_t { bit<2> colour; }

#include "frame.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.keys);
        transition select(hdr.keys.c) {
            1: extra;
            default: accept;
        }
    }
    state extra { packet.extract(hdr.extra); transition accept; }
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    direct_counter(CounterType.packets_and_bytes) hits;
    direct_meter<bit<2>>(MeterType.packets) limit;

    action set_exact(bit<8> value) { hdr.results.exact_ = value; }
    action set_lpm(bit<8> value) { hdr.results.lpm_ = value; }
    action set_ternary(bit<8> value) { hdr.results.ternary_ = value; }
    action set_range(bit<72> wide, bit<8> value) { hdr.results.range_ = value; hdr.results.wide = wide; }
    action set_fixed(bit<8> value) { hdr.results.fixed = value; }
    action set_shared(bit<8> value) { hdr.results.shared = value; }
    action metered() { limit.read(meta.colour); hdr.results.exact_ = (bit<8>)meta.colour; }
    action leave(bit<8> when) {
        if (when == 1) {
            exit;
        }
        for (bit<8> i = 0; i < when; i = i + 1) {
            hdr.results.flow = hdr.results.flow + i;
        }
    }

    table by_exact {
        key = { hdr.extra.value & 0x0f: exact @name("value"); hdr.extra.isValid(): exact @name("has_extra"); }
        actions = { set_exact; metered; }
        counters = hits;
        meters = limit;
        support_timeout = true;
        size = 32;
    }
    table by_lpm {
        key = { hdr.keys.b: lpm @name("b"); hdr.keys.a[0:0]: exact @name("a"); }
        actions = { set_lpm; leave; }
    }
    table by_ternary {
        key = { hdr.keys.wide: ternary @name("wide"); hdr.keys.c: optional @name("c"); }
        actions = { set_ternary; }
    }
    table by_range {
        key = { hdr.keys.c: lpm @name("c"); hdr.keys.wide: range @name("wide"); hdr.keys.a: range @name("a"); }
        actions = { set_range; }
    }
    table by_constants {
        key = { hdr.keys.a: ternary; hdr.keys.c: range; }
        actions = { set_fixed; }
        const entries = {
            (1 &&& 1, 0 .. 3): set_fixed(1);
            (_, 2 .. 200): set_fixed(2);
            (3, _): set_fixed(3);
        }
        const default_action = set_fixed(9);
    }
    table by_selector {
        key = { hdr.keys.a: exact @name("a"); hdr.keys.b: selector; hdr.keys.c: selector; }
        actions = { set_shared; }
        @name("selector") implementation = action_selector(HashAlgorithm.crc16, 64, 16);
    }

    apply {
        hdr.results.setValid();
        if (by_exact.apply().miss) {
            hdr.results.flow = 0xee;
        }
        switch (by_lpm.apply().action_run) {
            leave: { std.egress_spec = 1; }
            default: { std.egress_spec = 2; }
        }
        by_ternary.apply();
        by_range.apply();
        by_constants.apply();
        by_selector.apply();
    }
}

V1Switch(Parse(), NoChecksum(), MyIngress(), NoEgress(), NoChecksum(), Emit()) main;

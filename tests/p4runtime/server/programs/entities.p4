// One of each thing that P4Runtime can reach. A frame's first byte picks the part that handles it.
#include <v1model.p4>

const bit<9> CPU_PORT = 255;

@controller_header("packet_in")
header packet_in_t {
    bit<9> ingress_port;
    bit<7> reason;
}

@controller_header("packet_out")
header packet_out_t {
    bit<9> egress_port;
    bit<7> padding;
}

header test_t {
    bit<8> part;
    bit<32> a;
    bit<16> b;
    bit<8> c;
}

struct headers_t {
    packet_in_t packet_in;
    packet_out_t packet_out;
    test_t test;
}

struct metadata_t {}

struct learned_t {
    bit<32> a;
    bit<9> port;
}

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t sm) {
    state start {
        transition select(sm.ingress_port) {
            CPU_PORT: from_controller;
            default: test;
        }
    }
    state from_controller {
        packet.extract(hdr.packet_out);
        transition accept;
    }
    state test {
        packet.extract(hdr.test);
        transition accept;
    }
}

control In(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t sm) {
    counter(300, CounterType.packets_and_bytes) seen;
    counter(2, CounterType.packets) packets_only;
    meter(4, MeterType.packets) limits;
    register<bit<32>>(4) last_a;
    direct_counter(CounterType.packets_and_bytes) hits;
    direct_meter<bit<8>>(MeterType.packets) entry_limits;
    action_profile(8) plain;
    @max_group_size(8) action_selector(HashAlgorithm.identity, 32, 16) paths;

    action drop() { mark_to_drop(sm); }
    action forward(bit<9> port) { sm.egress_spec = port; }
    action rewrite(bit<9> port, bit<16> b) {
        sm.egress_spec = port;
        hdr.test.b = b;
    }
    action metered(bit<9> port) {
        entry_limits.read(hdr.test.c);
        sm.egress_spec = port;
    }

    table by_exact {
        key = { hdr.test.b: exact; }
        actions = { forward; @tableonly rewrite; metered; @defaultonly drop; }
        default_action = drop;
        counters = hits;
        meters = entry_limits;
        size = 4;
    }
    table by_prefix {
        key = { hdr.test.a: lpm; }
        actions = { forward; drop; }
        const default_action = drop;
    }
    table by_priority {
        key = { hdr.test.a: ternary; hdr.test.b: range; hdr.test.c: optional; }
        actions = { forward; drop; }
        default_action = drop;
    }
    table constant {
        key = { hdr.test.b: ternary; }
        actions = { forward; }
        const entries = {
            0x0100 &&& 0xff00: forward(1);
            _: forward(2);
        }
    }
    table ageing {
        key = { hdr.test.b: exact; }
        actions = { forward; }
        support_timeout = true;
    }
    table by_member {
        key = { hdr.test.b: exact; }
        actions = { forward; }
        implementation = plain;
    }
    table by_group {
        key = { hdr.test.b: exact; hdr.test.a: selector; }
        actions = { forward; }
        implementation = paths;
    }

    apply {
        if (hdr.packet_out.isValid()) {
            sm.egress_spec = hdr.packet_out.egress_port;
            hdr.packet_out.setInvalid();
            return;
        }
        switch (hdr.test.part) {
            1: { by_exact.apply(); }
            2: { by_prefix.apply(); }
            3: { by_priority.apply(); }
            4: { constant.apply(); }
            5: { ageing.apply(); }
            6: { by_member.apply(); }
            7: { by_group.apply(); }
            8: {
                seen.count(hdr.test.a);
                packets_only.count(0);
            }
            9: { limits.execute_meter(hdr.test.a, hdr.test.c); }
            10: { sm.mcast_grp = hdr.test.b; }
            11: { clone(CloneType.I2E, hdr.test.a); }
            12: { digest<learned_t>(1, { hdr.test.a, sm.ingress_port }); }
            13: {
                sm.egress_spec = CPU_PORT;
                hdr.packet_in = { sm.ingress_port, 5 };
            }
            14: {
                bit<32> before;
                last_a.read(before, (bit<32>) hdr.test.b);
                last_a.write((bit<32>) hdr.test.b, hdr.test.a);
                hdr.test.a = before;
            }
        }
    }
}

control Out(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t sm) {
    apply {
        if (sm.egress_rid != 0) {
            hdr.test.c = (bit<8>) sm.egress_rid;
        }
    }
}

control NoChecksum(inout headers_t hdr, inout metadata_t meta) { apply {} }

control Deparse(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}

V1Switch(Parse(), NoChecksum(), In(), Out(), NoChecksum(), Deparse()) main;

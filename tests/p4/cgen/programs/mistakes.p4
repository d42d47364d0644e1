// Things that crash or hang BMv2. The first byte picks one, and the second is its index.
#include <v1model.p4>

header order_t { bit<8> mistake; bit<8> index; }
header cell_t { bit<8> value; }

struct headers_t { order_t order; cell_t[2] cells; cell_t added; }
struct metadata_t { bit<8> value; }

#include "frame.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.order);
        transition select(hdr.order.mistake) {
            1: spin;
            default: accept;
        }
    }
    state spin {
        meta.value = meta.value + 2;
        transition select(meta.value) {
            1: accept;
            default: spin;
        }
    }
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    register<bit<8>>(4) cells;
    counter(4, CounterType.packets) counts;
    meter(4, MeterType.packets) meters;

    apply {
        bit<32> index = (bit<32>)hdr.order.index << 24 | (bit<32>)hdr.order.index;
        switch (hdr.order.mistake) {
            2: { cells.write(index, 1); }
            3: { cells.read(hdr.order.index, index); }
            4: { counts.count(index); }
            5: { meters.execute_meter(index, hdr.order.index); }
            6: { hdr.cells[hdr.order.index].value = 1; }
            7: { assert(hdr.order.index == 0); }
            8: { resubmit_preserving_field_list(0); }
            11: { std.mcast_grp = 1; }
            12: { log_msg("index {} of {}", { hdr.order.index, 8w4 }); }
        }
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        if (hdr.order.mistake == 9 || hdr.order.mistake == 11) {
            hdr.added = { 0 };
            recirculate_preserving_field_list(0);
        } else if (hdr.order.mistake == 10) {
            clone(CloneType.E2E, 1);
        }
    }
}

V1Switch(Parse(), NoChecksum(), MyIngress(), MyEgress(), NoChecksum(), Emit()) main;

/* A sketch of each flow's bytes, in ROWS × WIDTH counters that all flows share. */

#define WIDTH 256
#define ROWS 3

struct metadata_t { }

#include <testbed.p4>

// A flow's cell in one row. estimate.py finds it in the same way.
bit<32> cell(in bit<32> flow_hash, in bit<32> row, in bit<32> multiplier) {
    bit<32> mixed = flow_hash * multiplier;
    return row * WIDTH + (bit<32>)(((bit<64>)mixed * WIDTH) >> 32);
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    register<bit<64>>(ROWS * WIDTH) sketch;

    apply {
        bit<32> flow_hash;
        HashFlow.apply(hdr, flow_hash);
        Prioritise.apply(hdr, std);
        bit<32> first  = cell(flow_hash, 0, 0x9e3779b1);
        bit<32> second = cell(flow_hash, 1, 0x85ebca6b);
        bit<32> third  = cell(flow_hash, 2, 0xc2b2ae35);
        if (std.priority != CONTROL_PRIORITY) {
            bit<64> a;
            bit<64> b;
            bit<64> c;
            sketch.read(a, first);
            sketch.read(b, second);
            sketch.read(c, third);
            bit<64> least = a;
            if (b < least) { least = b; }
            if (c < least) { least = c; }
            bit<64> bytes = least + (bit<64>)std.packet_length;
            if (a < bytes) { sketch.write(first, bytes); }
            if (b < bytes) { sketch.write(second, bytes); }
            if (c < bytes) { sketch.write(third, bytes); }
        }
        Route.apply(hdr, std, flow_hash);
        CountArrival.apply(std);
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bool marked;
        MarkCongestion.apply(hdr, std, marked);
        CountDeparture.apply(std, marked);
    }
}

V1Switch(ParseHeaders(), VerifyNothing(), MyIngress(), MyEgress(),
         UpdateChecksum(), EmitHeaders()) main;

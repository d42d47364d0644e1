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
        // Your part: count this packet in the three cells.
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

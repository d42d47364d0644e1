/* Adds up the chunks of an all-reduce. docs/aggregation.md has the hosts' side. */

struct metadata_t { }

#define WITH_AGGREGATION
#include <testbed.p4>

control Aggregate(inout headers_t hdr, inout standard_metadata_t std) {
    register<bit<32>>(2 * POOL_SLOTS) sequences;
    register<port_set_t>(2 * POOL_SLOTS) contributed;
    register<values_t>(2 * POOL_SLOTS) sums;

    apply {
        tree_t tree;
        FindTree.apply(hdr, tree);
        bit<32> slot = tree.first_slot + (bit<32>)hdr.chunk.slot;
        port_set_t sender = PORT_BIT(std.ingress_port);
        // Your part. This takes the first chunk that comes for the sum of them all.
        hdr.chunk.is_result = 1;
        std.mcast_grp = tree.group;
    }
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        if (hdr.chunk.isValid()) {
            Aggregate.apply(hdr, std);
        } else {
            bit<32> flow_hash;
            HashFlow.apply(hdr, flow_hash);
            Prioritise.apply(hdr, std);
            Route.apply(hdr, std, flow_hash);
        }
        CountArrival.apply(std);
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bool marked = false;
        if (hdr.chunk.isValid()) {
            FinishChunk.apply(hdr);
        } else {
            MarkCongestion.apply(hdr, std, marked);
        }
        CountDeparture.apply(std, marked);
    }
}

V1Switch(ParseHeaders(), VerifyNothing(), MyIngress(), MyEgress(),
         UpdateChecksum(), EmitHeaders()) main;

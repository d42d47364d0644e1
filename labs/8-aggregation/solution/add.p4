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
        bit<32> cell = 2 * slot + (bit<32>)hdr.chunk.copy;
        bit<32> sequence;
        port_set_t seen;
        values_t sum;
        sequences.read(sequence, cell);
        contributed.read(seen, cell);
        sums.read(sum, cell);
        if (hdr.chunk.is_result == 1) {
            std.mcast_grp = tree.group;
            return;
        }
        if (hdr.chunk.sequence < sequence) {
            absorb(std);
            return;
        }
        if (hdr.chunk.sequence > sequence) {
            sequences.write(cell, hdr.chunk.sequence);
            seen = 0;
            sum = 0;
        }
        if ((seen & sender) == 0) {
            sum = sum + hdr.blocks[0].values;
        }
        seen = seen | sender;
        sums.write(cell, sum);
        contributed.write(cell, seen);
        hdr.blocks[0].values = sum;
        if (seen != tree.children) {
            absorb(std);
        } else if (tree.parent != 0) {
            std.egress_spec = tree.parent;
        } else {
            hdr.chunk.is_result = 1;
            std.mcast_grp = tree.group;
        }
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

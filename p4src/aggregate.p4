/* Adds up gradients in the switches: the default program under --algorithm in-network.
 * It follows SwitchML (Sapio et al., NSDI 2021). docs/aggregation.md has the hosts' side.
 *
 * A chunk is added up in one slot of a pool. Once every child has contributed, the sum goes to the
 * parent, and from the root it is multicast down. A host that gets no result sends its chunk again.
 */

struct metadata_t {
    bit<256> wanted;  // the ports that want this result's values
}

#define WITH_AGGREGATION
#include <testbed.p4>

control Aggregate(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    // A slot has two copies, which its chunks take in turn. So a sum stays until every host has
    // sent the slot's next chunk, which shows that every host has got that sum.
    register<bit<32>>(2 * POOL_SLOTS) sequences;       // the chunk that a copy holds
    register<port_set_t>(2 * POOL_SLOTS) contributed;  // who has been added
    register<port_set_t>(2 * POOL_SLOTS) wanting;      // who wants the values
    register<bit<1>>(2 * POOL_SLOTS) have_sums;        // whether any contribution had values
    register<values_t>(2 * POOL_SLOTS * MAX_BLOCKS) sums;

    apply {
        tree_t tree;
        FindTree.apply(hdr, tree);
        bit<32> cell = 2 * (tree.first_slot + (bit<32>)hdr.chunk.slot) + (bit<32>)hdr.chunk.copy;
        bit<32> sequence;
        port_set_t seen;
        bit<1> has_sum;
        values_t sum;
        sequences.read(sequence, cell);
        contributed.read(seen, cell);
        wanting.read(meta.wanted, cell);
        have_sums.read(has_sum, cell);

        if (hdr.chunk.sequence < sequence) {  // a late repeat, of a chunk that all have finished
            absorb(std);
            return;
        }
        if (hdr.chunk.is_result == 1) {
            std.mcast_grp = tree.group;
            return;
        }
        if (hdr.chunk.sequence > sequence) {  // the first contribution to a new chunk
            sequences.write(cell, hdr.chunk.sequence);
            seen = 0;
            meta.wanted = 0;
            has_sum = 0;
        }

        port_set_t sender = PORT_BIT(std.ingress_port);
        bool is_repeat = (seen & sender) != 0;
        if (!is_repeat) {
#define ADD(n)                                                                 \
            if (hdr.blocks[n].isValid()) {                                     \
                sum = 0;                                                       \
                if (has_sum == 1) { sums.read(sum, cell * MAX_BLOCKS + n); }   \
                sums.write(cell * MAX_BLOCKS + n, sum + hdr.blocks[n].values); \
            }
            EACH_BLOCK(ADD)
            seen = seen | sender;
            has_sum = has_sum | hdr.chunk.has_values;
            if (hdr.chunk.wants_values == 1) {
                meta.wanted = meta.wanted | sender;
            }
            contributed.write(cell, seen);
            wanting.write(cell, meta.wanted);
            have_sums.write(cell, has_sum);
        }
        if (seen != tree.children) {
            absorb(std);
            return;
        }

        // The sum is complete. A repeat gets here too, as its sender has missed the result.
        hdr.chunk.has_values = has_sum;
        hdr.chunk.wants_values = (bit<1>)(meta.wanted != 0);
#define FILL(n)                                                     \
        if (has_sum == 1 && n < hdr.chunk.blocks) {                 \
            hdr.blocks[n].setValid();                               \
            sums.read(hdr.blocks[n].values, cell * MAX_BLOCKS + n); \
        }
        EACH_BLOCK(FILL)
        if (tree.parent != 0) {
            std.egress_spec = tree.parent;
        } else {
            hdr.chunk.is_result = 1;
            if (is_repeat) {
                std.egress_spec = std.ingress_port;
            } else {
                std.mcast_grp = tree.group;
            }
        }
    }
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        if (hdr.chunk.isValid()) {
            Aggregate.apply(hdr, meta, std);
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
            if (hdr.chunk.is_result == 1 && (meta.wanted & PORT_BIT(std.egress_port)) == 0) {
                hdr.chunk.has_values = 0;
            }
            FinishChunk.apply(hdr);
        } else {
            MarkCongestion.apply(hdr, std, marked);
        }
        CountDeparture.apply(std, marked);
    }
}

V1Switch(ParseHeaders(), VerifyNothing(), MyIngress(), MyEgress(),
         UpdateChecksum(), EmitHeaders()) main;

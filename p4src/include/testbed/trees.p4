/* The trees of in-network aggregation. The testbed picks them, and fills the table and the multicast groups.
 * Adding up is left to the program: see aggregate.p4.
 */

// What one switch has, for all its trees together.
#ifndef POOL_SLOTS
#define POOL_SLOTS 2048
#endif

// P4 has no loops. DO(n) is a macro of yours, for hdr.blocks[n].
#define EACH_BLOCK(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) \
                       DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) DO(14) DO(15)

typedef bit<256> port_set_t;
#define PORT_BIT(port) ((port_set_t)1 << (bit<8>)(port))

// A switch's place in a tree.
struct tree_t {
    port_set_t children;    // the ports that contributions come in by
    port_t     parent;      // the port towards the root; 0 at the root
    bit<16>    group;       // the multicast group of the children
    bit<32>    first_slot;  // of this tree's part of the pool
}

// Ends a packet whose work is done. Unlike mark_to_drop(), this is no loss: it is a multicast to nobody.
action absorb(inout standard_metadata_t std) {
    std.mcast_grp = 0x4000;
}

// For ingress, and for packets that have a chunk.
control FindTree(in headers_t hdr, out tree_t tree) {
    @name(".testbed.set_tree")
    action set_tree(port_set_t children, port_t parent, bit<16> group, bit<32> first_slot) {
        tree = { children, parent, group, first_slot };
    }

    @name(".testbed.tree")
    table trees {
        key = { hdr.chunk.tree: exact @name("tree"); }
        actions = { set_tree; }
        default_action = set_tree(0, 0, 0, 0);
        size = POOL_SLOTS;  // by which the testbed knows the pool
    }

    apply {
        trees.apply();
    }
}

// For egress, and for packets that have a chunk: makes its blocks and its lengths agree with `has_values`.
control FinishChunk(inout headers_t hdr) {
    apply {
        hdr.udp.length = 8 + 16;
        if (hdr.chunk.has_values == 1) {
            hdr.udp.length = hdr.udp.length + 256 * (bit<16>)hdr.chunk.blocks;
        } else {
#define TESTBED_REMOVE(n) hdr.blocks[n].setInvalid();
            EACH_BLOCK(TESTBED_REMOVE)
        }
        hdr.ipv4.total_length = 20 + hdr.udp.length;
    }
}

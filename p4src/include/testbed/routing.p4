/* Routing over equal-cost paths. The testbed fills both tables, and repairs them after a fault. */

// The same number for every packet of a flow: CRC-32 of its five-tuple. For ingress.
control HashFlow(in headers_t hdr, out bit<32> flow_hash) {
    apply {
        if (hdr.ports.isValid()) {
            hash(flow_hash, HashAlgorithm.crc32, 32w0,
                 { hdr.ipv4.source, hdr.ipv4.destination, hdr.ipv4.protocol,
                   hdr.ports.source, hdr.ports.destination },
                 64w1 << 32);
        } else {
            flow_hash = 0;
        }
    }
}

// Equally good ports: `count` slots from `first`. Each tier of the fabric has its own `shift`.
// If all read the same bits of a hash, flows that met at one tier would stay together at the next.
struct next_hops_t {
    bit<16> first;
    bit<16> count;
    bit<8>  shift;
}

@name(".testbed.drop")
action testbed_drop(inout standard_metadata_t std) {
    mark_to_drop(std);
}

// Sets the packet's port, or drops it; or else gives the ports to choose among. For ingress.
control FindNextHops(inout headers_t hdr, inout standard_metadata_t std, out next_hops_t hops) {
    @name(".testbed.to_host")
    action to_host(port_t port, bit<48> mac) {
        std.egress_spec = port;
        hdr.ethernet.destination = mac;
    }

    @name(".testbed.to_port")
    action to_port(port_t port) {
        std.egress_spec = port;
    }

    @name(".testbed.to_group")
    action to_group(bit<16> first, bit<16> size, bit<8> shift) {
        hops = { first, size, shift };
    }

    @name(".testbed.route")
    table route {
        key = { hdr.ipv4.destination: lpm @name("destination"); }
        actions = { to_host; to_port; to_group; testbed_drop(std); }
        default_action = testbed_drop(std);
        size = 16384;
    }

    apply {
        hops = { 0, 0, 0 };
        // UpdateChecksum does not cover IP options, so packets with options are dropped too.
        if (hdr.ipv4.isValid() && hdr.ipv4.header_words == 5 && hdr.ipv4.ttl > 1) {
            hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
            route.apply();
        } else {
            testbed_drop(std);
        }
    }
}

// Sets the packet's port, or drops it. Where several ports are equally good, `choice` picks one:
// pass the flow's hash for ECMP, or any other number to balance load your own way. For ingress.
control Route(inout headers_t hdr, inout standard_metadata_t std, in bit<32> choice) {
    bit<16> slot = 0;

    @name(".testbed.set_port")
    action set_port(port_t port) {
        std.egress_spec = port;
    }

    @name(".testbed.next_hop")
    table next_hop {
        key = { slot: exact @name("slot"); }
        actions = { set_port; testbed_drop(std); }
        default_action = testbed_drop(std);
        size = 65536;
    }

    apply {
        next_hops_t hops;
        FindNextHops.apply(hdr, std, hops);
        if (hops.count != 0) {
            // P4 has no % for variables, but hash() gives first + (value % count).
            hash(slot, HashAlgorithm.identity, hops.first, { choice >> hops.shift }, hops.count);
            next_hop.apply();
        }
    }
}

/* Load balancing by local queue depth, after DRILL (Ghorbani et al., SIGCOMM 2017): each packet looks at
 * two neighbouring ports from a random start, and takes the shorter queue. least_queue.yaml runs it.
 */

struct metadata_t { }

#include <testbed.p4>
#include <testbed/queues.p4>

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        next_hops_t hops;
        Prioritise.apply(hdr, std);
        FindNextHops.apply(hdr, std, hops);
        if (hops.count != 0) {
            bit<16> n;
            port_t other;
            depth_t depth;
            depth_t other_depth;
            random(n, 0, hops.count - 1);
            next_ports.read(std.egress_spec, (bit<32>)(hops.first + n));
            next_ports.read(other, (bit<32>)(hops.first + (n + 1 == hops.count ? 0 : n + 1)));
            queue_packets.read(depth, (bit<32>)std.egress_spec);
            queue_packets.read(other_depth, (bit<32>)other);
            if (other_depth < depth) {
                std.egress_spec = other;
            }
        }
        NoteQueued.apply(std);
        CountArrival.apply(std);
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bool marked;
        NoteDequeued.apply(std);
        MarkCongestion.apply(hdr, std, marked);
        CountDeparture.apply(std, marked);
    }
}

V1Switch(ParseHeaders(), VerifyNothing(), MyIngress(), MyEgress(),
         UpdateChecksum(), EmitHeaders()) main;

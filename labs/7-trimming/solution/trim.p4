/* ECMP, ECN marking and port counters, with trimming of your own. */

struct metadata_t { }

#include <testbed.p4>
#include <testbed/queues.p4>

const depth_t LIMIT         = 32;  // packets
const bit<32> TRIMMED_BYTES = 64;
const bit<6>  TRIMMED_DSCP  = 50;

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bit<32> flow_hash;
        HashFlow.apply(hdr, flow_hash);
        Prioritise.apply(hdr, std);
        Route.apply(hdr, std, flow_hash);
        if (hdr.ipv4.isValid() && hdr.ipv4.protocol == PROTOCOL_UDP && hdr.ipv4.ecn != ECN_NOT_CAPABLE) {
            depth_t waiting;
            queue_packets.read(waiting, (bit<32>)std.egress_spec);
            if (hdr.ipv4.dscp != TRIMMED_DSCP && waiting >= LIMIT) {
                truncate(TRIMMED_BYTES);
                hdr.ipv4.total_length = (bit<16>)TRIMMED_BYTES - 14;  // without Ethernet's header
                hdr.ipv4.dscp = TRIMMED_DSCP;
            }
            if (hdr.ipv4.dscp == TRIMMED_DSCP) {  // here, or at an earlier switch
                std.priority = CONTROL_PRIORITY;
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

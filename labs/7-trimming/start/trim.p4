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
        // Your part: if LIMIT packets wait at std.egress_spec, cut a data packet to its headers.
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

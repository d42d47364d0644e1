/* ECMP, ECN marking and packet trimming: the default program under --transport uet.
 * The hosts spread their packets, by giving each a source port of its own.
 */

struct metadata_t { }

#include <testbed.p4>
#include <testbed/trimming.p4>

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bit<32> flow_hash;
        HashFlow.apply(hdr, flow_hash);
        Prioritise.apply(hdr, std);
        Route.apply(hdr, std, flow_hash);
        Trim.apply(hdr, std);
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

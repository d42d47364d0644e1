/* Congestion feedback straight from the switch, after Bolt (Arslan et al., NSDI 2023). A packet that leaves
 * a long queue is answered at once, so its sender need not wait for the receiver's ACK.
 * switch_feedback.py acts on it, and switch_feedback.yaml runs the pair.
 */

// The same fields, in the same order, as `header:` in switch_feedback.yaml.
header feedback_t {
    bit<24> queue_packets;
    bit<8>  was_answered;  // so that only the first long queue on the path answers
}
#define USER_HEADER feedback_t

struct metadata_t {
    @field_list(0) bit<1> unused;  // p4c warns if a recirculated packet keeps no field
}

#include <testbed.p4>
#include <testbed/feedback.p4>

const depth_t LONG_QUEUE = 16;

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bit<32> flow_hash;
        HashFlow.apply(hdr, flow_hash);
        Prioritise.apply(hdr, std);
        Route.apply(hdr, std, flow_hash);
        CountArrival.apply(std);
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bool is_feedback;
        TurnFeedback.apply(hdr, std, is_feedback);
        if (!is_feedback) {
            if (hdr.user.isValid() && hdr.user.was_answered == 0 && std.deq_qdepth > LONG_QUEUE) {
                hdr.user = { (bit<24>)std.deq_qdepth, 1 };
                SendFeedback.apply(hdr, std);
            }
            CountDeparture.apply(std, false);
        }
    }
}

V1Switch(ParseHeaders(), VerifyNothing(), MyIngress(), MyEgress(),
         UpdateChecksum(), EmitHeaders()) main;

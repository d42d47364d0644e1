/* Feedback from a switch straight to a packet's sender. Define USER_HEADER, and include it after <testbed.p4>.
 *
 * Egress clones the packet, turns the clone round and recirculates it, so that ingress routes it as any
 * control frame. It carries hdr.user as the program left it, and the sender's on_feedback gets those fields.
 */

const bit<32> FEEDBACK_SESSION = 511;  // the testbed makes it
const bit<8>  FEEDBACK_OPCODE  = 0xc0;
const bit<32> EGRESS_CLONE     = 2;

// For egress, before all else. Returns whether the packet is such a clone, which egress must leave alone.
control TurnFeedback(inout headers_t hdr, in standard_metadata_t std, out bool is_feedback) {
    apply {
        is_feedback = std.instance_type == EGRESS_CLONE && std.egress_port == 0;
        if (is_feedback) {
            bit<32> sender = hdr.ipv4.source;
            hdr.ipv4.source = hdr.ipv4.destination;
            hdr.ipv4.destination = sender;
            hdr.ipv4.dscp = CONTROL_DSCP;
            hdr.ipv4.ecn = ECN_NOT_CAPABLE;
            hdr.ipv4.ttl = 64;
            hdr.bth.opcode = FEEDBACK_OPCODE;
            hdr.bth.flags = 0;
            hdr.bth.reserved = 0;
            hdr.bth.has_timestamp = 0;
            hdr.bth.has_telemetry = 0;
            hdr.telemetry.setInvalid();
            hdr.hop.setInvalid();
            hdr.earlier_hops.setInvalid();
            // UDP, the BTH, the fields, and UET's lead or RoCE's ICRC.
            hdr.udp.length = 8 + 12 + (bit<16>)hdr.user.minSizeInBytes() + (hdr.uet_lead.isValid() ? 16w10 : 4);
            hdr.ipv4.total_length = 20 + hdr.udp.length;
            recirculate_preserving_field_list(0);
        } else if (hdr.ipv4.isValid() && hdr.ipv4.dscp == CONTROL_DSCP) {
            truncate((bit<32>)hdr.ipv4.total_length + 14);  // on its second pass, it loses its payload
        }
    }
}

// For egress. It does nothing for a packet without your header.
control SendFeedback(in headers_t hdr, in standard_metadata_t std) {
    @name(".testbed.feedback") counter(PORTS, CounterType.packets) sent;

    apply {
        if (hdr.user.isValid() && std.priority != CONTROL_PRIORITY) {
            sent.count((bit<32>)std.egress_port);
            clone(CloneType.E2E, FEEDBACK_SESSION);
        }
    }
}

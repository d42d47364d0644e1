/* Packet trimming, as in NDP (Handley et al., SIGCOMM 2017) and Ultra Ethernet. Include it after <testbed.p4>.
 *
 * A data packet that does not fit its queue is cut to its headers, which go on in the control queue.
 * The receiver then asks for it again at once. The program must apply NoteQueued and NoteDequeued too.
 */
#include <testbed/queues.p4>

const bit<6>  TRIMMED_DSCP      = 50;
const bit<6>  TRIMMED_LAST_DSCP = 51;  // by the receiver's own link, which no other path would avoid
const bit<32> TRIMMED_BYTES     = 64;

// For ingress, after Route and before NoteQueued.
control Trim(inout headers_t hdr, inout standard_metadata_t std) {
    @name(".testbed.trims") counter(PORTS, CounterType.packets_and_bytes) trims;
    bit<32> limit = 0;
    bit<6> trimmed_dscp = TRIMMED_DSCP;

    @name(".testbed.set_limit")
    action set_limit(bit<32> limit_bytes, bit<1> is_last_hop) {
        limit = limit_bytes;
        trimmed_dscp = TRIMMED_DSCP + (bit<6>)is_last_hop;
    }

    // The testbed fills this, with each port's buffer.
    @name(".testbed.trim_limit")
    table trim_limit {
        key = { std.egress_spec: exact @name("port"); }
        actions = { set_limit; }
        default_action = set_limit(0xffffffff, 0);
        size = PORTS;
    }

    apply {
        // Data is what is UDP and ECN-capable.
        if (hdr.ports.isValid() && hdr.ipv4.protocol == PROTOCOL_UDP
                && hdr.ipv4.ecn != ECN_NOT_CAPABLE && std.egress_spec != DROP_PORT) {
            bit<32> waiting;
            queue_bytes.read(waiting, (bit<32>)std.egress_spec);
            if (hdr.ipv4.dscp == TRIMMED_DSCP || hdr.ipv4.dscp == TRIMMED_LAST_DSCP) {
                std.priority = CONTROL_PRIORITY;
            } else if (waiting != 0) {
                trim_limit.apply();
                if (waiting + std.packet_length > limit) {
                    trims.count((bit<32>)std.egress_spec);
                    truncate(TRIMMED_BYTES);
                    hdr.ipv4.total_length = (bit<16>)TRIMMED_BYTES - 14;
                    hdr.ipv4.dscp = trimmed_dscp;
                    std.priority = CONTROL_PRIORITY;
                }
            }
        }
    }
}

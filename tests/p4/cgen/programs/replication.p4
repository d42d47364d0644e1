// Clones, multicast, resubmission and recirculation, and the metadata that each of them keeps.
#include <v1model.p4>

header order_t {
    bit<1> clone_in; bit<1> clone_out; bit<1> resubmit_; bit<1> recirculate_; bit<1> multicast; bit<1> drop_in;
    bit<1> drop_out; bit<1> grow;
    bit<2> session; bit<3> priority; bit<3> port;
    bit<8> passes;
}
header report_t { bit<8> type_in; bit<8> type_out; bit<8> kept; bit<8> lost; bit<16> length; bit<16> rid;
                  bit<9> port_in; bit<7> port_out; }
header large_t { bit<560> filling; }

struct headers_t { order_t order; report_t report; large_t large; }
struct metadata_t {
    @field_list(1) bit<8> kept;
    bit<8> lost;
    bit<8> type_in;
}

#include "frame.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start { packet.extract(hdr.order); transition accept; }
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    counter(8, CounterType.packets_and_bytes) by_type;

    apply {
        if (!hdr.order.isValid()) {
            mark_to_drop(std);
            exit;
        }
        by_type.count(std.instance_type);
        meta.kept = meta.kept + 1;
        meta.lost = meta.lost + 1;
        meta.type_in = (bit<8>)std.instance_type;
        hdr.order.passes = hdr.order.passes + 1;
        std.egress_spec = (bit<9>)hdr.order.port;
        std.priority = hdr.order.priority;
        if (hdr.order.grow == 1) { hdr.large = { (bit<560>)hdr.order.passes }; }
        if (hdr.order.drop_in == 1 && hdr.order.priority < 2) { mark_to_drop(std); }
        if (hdr.order.multicast == 1) { std.mcast_grp = (bit<16>)hdr.order.session; }
        if (hdr.order.clone_in == 1) { clone_preserving_field_list(CloneType.I2E, (bit<32>)hdr.order.session, 1); }
        if (hdr.order.resubmit_ == 1 && meta.kept == 1) { resubmit_preserving_field_list(1); }
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        hdr.report = { meta.type_in, (bit<8>)std.instance_type, meta.kept, meta.lost, (bit<16>)std.packet_length,
                       std.egress_rid, std.ingress_port, (bit<7>)std.egress_port };
        if (hdr.order.clone_out == 1) {
            hdr.order.clone_out = 0;
            clone_preserving_field_list(CloneType.E2E, (bit<32>)hdr.order.session, 1);
        } else if (hdr.order.recirculate_ == 1) {
            hdr.order.recirculate_ = 0;
            recirculate_preserving_field_list(1);
        }
        if (hdr.order.drop_out == 1 && hdr.order.port < 2) { mark_to_drop(std); }
    }
}

V1Switch(Parse(), NoChecksum(), MyIngress(), MyEgress(), NoChecksum(), Emit()) main;

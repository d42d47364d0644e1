// Forwards IPv4 by a table with the tutorials' names, and has no counters.
#include <core.p4>
#include <v1model.p4>

header link_t { bit<48> dstAddr; bit<48> srcAddr; bit<16> etherType; }
header ip_t { bit<128> before; bit<32> dstAddr; }
struct headers_t { link_t ethernet; ip_t ipv4; }
struct nothing_t { }

parser Parse(packet_in packet, out headers_t hdr, inout nothing_t meta, inout standard_metadata_t std) {
    state start { packet.extract(hdr.ethernet); packet.extract(hdr.ipv4); transition accept; }
}

control MyIngress(inout headers_t hdr, inout nothing_t meta, inout standard_metadata_t std) {
    action drop() { mark_to_drop(std); }
    action ipv4_forward(bit<48> dstAddr, bit<9> port) { hdr.ethernet.dstAddr = dstAddr; std.egress_spec = port; }
    table ipv4_lpm {
        key = { hdr.ipv4.dstAddr: lpm; }
        actions = { ipv4_forward; drop; }
        default_action = drop();
        size = 100;
    }
    apply { ipv4_lpm.apply(); }
}

control Skip(inout headers_t hdr, inout nothing_t meta) { apply { } }
control Pass(inout headers_t hdr, inout nothing_t meta, inout standard_metadata_t std) { apply { } }
control Emit(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Skip(), MyIngress(), Pass(), Skip(), Emit()) main;

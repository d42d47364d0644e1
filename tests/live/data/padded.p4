/* Forwards IPv4 as the tutorials do, with no counters. On line.yaml the first switch adds 32 bytes, or 544
 * once the register `oversize` is set, and the third removes them.
 */
#include <core.p4>
#include <v1model.p4>

header ethernet_t { bit<48> destination; bit<48> source; bit<16> type; }
header pad_t { bit<8> hops; bit<8> long; bit<240> zeros; }
header filler_t { bit<2048> zeros; }
header ipv4_t { bit<128> rest; bit<32> dstAddr; }
struct headers_t { ethernet_t ethernet; pad_t pad; filler_t first; filler_t second; ipv4_t ipv4; }
struct metadata_t { }

const bit<16> PADDED = 0x88b5;

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.type) { PADDED: pad; 0x0800: ipv4; }
    }
    state pad {
        packet.extract(hdr.pad);
        transition select(hdr.pad.long) { 0: ipv4; default: fillers; }
    }
    state fillers { packet.extract(hdr.first); packet.extract(hdr.second); transition ipv4; }
    state ipv4 { packet.extract(hdr.ipv4); transition accept; }
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    register<bit<8>>(1) oversize;
    register<bit<32>>(1) seen;

    action drop() { mark_to_drop(std); }
    action ipv4_forward(bit<48> dstAddr, bit<9> port) {
        std.egress_spec = port;
        hdr.ethernet.destination = dstAddr;
    }
    table ipv4_lpm {
        key = { hdr.ipv4.dstAddr: lpm; }
        actions = { ipv4_forward; drop; }
        default_action = drop();
    }
    apply {
        bit<32> count;
        seen.read(count, 0);
        seen.write(0, count + 1);
        ipv4_lpm.apply();
        if (!hdr.pad.isValid()) {
            hdr.ethernet.type = PADDED;
            hdr.pad = { 1, 0, 0 };
            oversize.read(hdr.pad.long, 0);
            if (hdr.pad.long != 0) { hdr.first = { 0 }; hdr.second = { 0 }; }
        } else if (hdr.pad.hops == 1) {
            hdr.pad.hops = 2;
        } else {
            hdr.ethernet.type = 0x0800;
            hdr.pad.setInvalid();
            hdr.first.setInvalid();
            hdr.second.setInvalid();
        }
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) { apply { } }
control Nothing(inout headers_t hdr, inout metadata_t meta) { apply { } }
control Emit(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Nothing(), MyIngress(), MyEgress(), Nothing(), Emit()) main;

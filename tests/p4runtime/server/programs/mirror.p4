// Sends every frame back the way that it came.
#include <v1model.p4>

struct none_t {}

parser Parse(packet_in packet, out none_t hdr, inout none_t meta, inout standard_metadata_t sm) {
    state start { transition accept; }
}

control In(inout none_t hdr, inout none_t meta, inout standard_metadata_t sm) {
    apply { sm.egress_spec = sm.ingress_port; }
}

control Out(inout none_t hdr, inout none_t meta, inout standard_metadata_t sm) { apply {} }
control NoChecksum(inout none_t hdr, inout none_t meta) { apply {} }
control Deparse(packet_out packet, in none_t hdr) { apply {} }

V1Switch(Parse(), NoChecksum(), In(), Out(), NoChecksum(), Deparse()) main;

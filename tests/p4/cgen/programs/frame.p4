// The parts that most of these programs leave empty. Declare headers_t and metadata_t first.
control NoChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply { }
}

control NoEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply { }
}

control Emit(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}

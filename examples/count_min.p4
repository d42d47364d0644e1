/* A count-min sketch of each flow's bytes (Cormode and Muthukrishnan, 2005).
 * Every packet adds its length to one cell of each row. Other flows can only add to a cell, so the
 * least of a flow's cells is its best estimate. count_min.py reads it, and count_min.yaml runs the pair.
 */

#define WIDTH 256
#define ROWS 3

struct metadata_t { }

#include <testbed.p4>

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    register<bit<64>>(ROWS * WIDTH) sketch;
    bit<32> flow_hash;
    bit<32> path_hash;

    // CRC is linear, so flows that met in one row would meet in all, whatever its salt. A product is not.
    action add(bit<32> row, bit<32> multiplier) {
        bit<32> mixed = flow_hash * multiplier;
        bit<32> cell = row * WIDTH + (bit<32>)(((bit<64>)mixed * WIDTH) >> 32);
        bit<64> bytes;
        sketch.read(bytes, cell);
        sketch.write(cell, bytes + (bit<64>)std.packet_length);
    }

    apply {
        // A packet that UET sprays has its flow's own source port in the identification.
        bool is_sprayed = hdr.ports.destination == UET_PORT && hdr.ipv4.identification != 0;
        bit<16> port = is_sprayed ? hdr.ipv4.identification : hdr.ports.source;
        hash(flow_hash, HashAlgorithm.crc32, 32w0,
             { hdr.ipv4.source, hdr.ipv4.destination, hdr.ipv4.protocol, port, hdr.ports.destination },
             64w1 << 32);
        Prioritise.apply(hdr, std);
        if (std.priority != CONTROL_PRIORITY) {  // ACKs are no part of their flow
            add(0, 0x9e3779b1);
            add(1, 0x85ebca6b);
            add(2, 0xc2b2ae35);
        }
        HashFlow.apply(hdr, path_hash);
        Route.apply(hdr, std, path_hash);
        CountArrival.apply(std);
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bool marked;
        MarkCongestion.apply(hdr, std, marked);
        CountDeparture.apply(std, marked);
    }
}

V1Switch(ParseHeaders(), VerifyNothing(), MyIngress(), MyEgress(),
         UpdateChecksum(), EmitHeaders()) main;

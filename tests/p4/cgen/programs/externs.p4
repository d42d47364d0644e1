// Hashes, checksums, counters, meters, registers, random numbers, digests and truncation.
#include <v1model.p4>

header input_t { bit<3> a; bit<13> b; bit<72> wide; bit<8> c; bit<16> checksum; bit<16> payload_checksum; }
header extra_t { bit<8> kind; varbit<32> data; }
header hashes_t { bit<16> crc16; bit<32> crc32; bit<16> custom16; bit<32> custom32; bit<16> csum16;
                  bit<16> xor16; bit<64> identity; bit<8> ranged; }
header results_t { bit<7> colour; bit<1> checksum_error; bit<16> total; bit<8> random; }

struct headers_t { hashes_t hashes; results_t results; input_t input; extra_t extra; }
struct metadata_t { }
struct seen_t { bit<13> b; bit<72> wide; }

#include "frame.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.input);
        transition select(hdr.input.a) {
            1: extra;
            default: accept;
        }
    }
    state extra {
        packet.extract(hdr.extra, (bit<32>)hdr.input.c[1:0] * 8);
        transition accept;
    }
}

control Verify(inout headers_t hdr, inout metadata_t meta) {
    apply { verify_checksum(hdr.input.a != 2, { hdr.input.c }, hdr.input.checksum, HashAlgorithm.identity); }
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    counter(8, CounterType.packets_and_bytes) by_a;
    meter(2, MeterType.bytes) limit;
    register<bit<16>>(4) totals;

    apply {
        if (!hdr.input.isValid()) {
            mark_to_drop(std);
            return;
        }
        hdr.hashes.setValid();
        hdr.results.setValid();
        hash(hdr.hashes.crc16, HashAlgorithm.crc16, 16w0, { hdr.input.b, hdr.input.wide }, 32w65536);
        hash(hdr.hashes.crc32, HashAlgorithm.crc32, 32w0, { hdr.input.wide, hdr.extra.kind, 5w9 }, 64w1 << 32);
        hash(hdr.hashes.custom16, HashAlgorithm.crc16_custom, 16w0, { hdr.input.a }, 32w65536);
        hash(hdr.hashes.custom32, HashAlgorithm.crc32_custom, 32w0, { hdr.input.c, hdr.input.b }, 64w1 << 32);
        hash(hdr.hashes.csum16, HashAlgorithm.csum16, 16w0, { hdr.input.wide, hdr.input.b }, 32w65536);
        hash(hdr.hashes.xor16, HashAlgorithm.xor16, 16w0, { hdr.input.wide }, 32w65536);
        hash(hdr.hashes.identity, HashAlgorithm.identity, 64w0, { hdr.input.a, hdr.input.wide }, ~64w0);
        hash(hdr.hashes.ranged, HashAlgorithm.crc32, hdr.input.a, { hdr.input.b }, hdr.input.c);

        by_a.count((bit<32>)hdr.input.a);
        limit.execute_meter((bit<32>)hdr.input.a[0:0], hdr.results.colour);
        totals.read(hdr.results.total, (bit<32>)hdr.input.c[1:0]);
        totals.write((bit<32>)hdr.input.c[1:0], hdr.results.total + (bit<16>)hdr.input.b);
        hdr.results.checksum_error = std.checksum_error;
        random(hdr.results.random, hdr.input.c, hdr.input.a == 7 && hdr.input.b == 7 ? hdr.input.c + 3 : hdr.input.c);
        if (hdr.input.a == 3) {
            truncate((bit<32>)hdr.input.c);
        } else if (hdr.input.a == 5) {
            digest<seen_t>(1, { hdr.input.b, hdr.input.wide });
        }
    }
}

control Update(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(hdr.input.a != 0, { hdr.input.a, hdr.input.b, hdr.extra.kind, hdr.extra.data },
                        hdr.input.checksum, HashAlgorithm.csum16);
        update_checksum_with_payload(true, { hdr.input.c }, hdr.input.payload_checksum, HashAlgorithm.csum16);
    }
}

V1Switch(Parse(), Verify(), MyIngress(), NoEgress(), Update(), Emit()) main;

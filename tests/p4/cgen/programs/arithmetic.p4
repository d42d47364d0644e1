// Wide, signed and saturating arithmetic, and fields that start in the middle of a byte.
#include <v1model.p4>

header values_t {
    bit<3> small;
    bit<64> word;
    int<13> signed;
    bit<130> wide;
    int<70> signed_wide;
    bit<8> amount;
}

header flags_t {
    bool less;
    bool signed_less;
    bool wide_equal;
    bool negative_cell;
    bit<4> slice;
}

struct headers_t {
    values_t a;
    values_t b;
    values_t first;
    values_t second;
    flags_t flags;
}

struct metadata_t {
    int<13> cell;
    bit<130> wide;
}

#include "frame.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.a);
        packet.extract(hdr.b);
        transition accept;
    }
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    register<int<13>>(1) signed_cell;
    register<bit<130>>(2) wide_cells;

    action lower(int<13> by) {
        hdr.second.signed = hdr.a.signed |+| by;
    }

    apply {
        if (!hdr.b.isValid()) {
            mark_to_drop(std);
            exit;
        }
        hdr.first.setValid();
        hdr.second.setValid();
        hdr.flags.setValid();
        hdr.first.small = hdr.a.small |-| hdr.b.small;
        hdr.first.word = hdr.a.word |+| hdr.b.word;
        hdr.first.signed = hdr.a.signed * hdr.b.signed >> hdr.a.small;
        hdr.first.wide = hdr.a.wide * hdr.b.wide - (hdr.a.wide << hdr.a.amount);
        hdr.first.signed_wide = -hdr.a.signed_wide |-| hdr.b.signed_wide;
        hdr.first.amount = hdr.a.word > hdr.b.word ? ~hdr.a.amount : hdr.b.wide[70:63];

        lower(-4000);
        hdr.second.word = hdr.a.word[31:0] ++ (bit<32>)(hdr.b.wide >> hdr.b.amount);
        hdr.second.signed_wide = (int<70>)hdr.a.signed ^ hdr.b.signed_wide >> hdr.b.amount;
        wide_cells.read(meta.wide, (bit<32>)hdr.a.small[0:0]);
        hdr.second.wide = meta.wide + hdr.a.wide;
        wide_cells.write((bit<32>)hdr.b.small[0:0], hdr.second.wide);

        // BMv2 reads a negative number back from a register as a large positive one.
        signed_cell.write(0, hdr.a.signed);
        signed_cell.read(meta.cell, 0);
        hdr.flags.negative_cell = meta.cell < 0;
        hdr.flags.less = hdr.a.wide < hdr.b.wide;
        hdr.flags.signed_less = hdr.a.signed_wide < hdr.b.signed_wide;
        hdr.flags.wide_equal = hdr.a.wide == hdr.b.wide;
        hdr.flags.slice[2:1] = hdr.a.wide[129:128];
        hdr.a.setInvalid();
        hdr.b.setInvalid();
    }
}

V1Switch(Parse(), NoChecksum(), MyIngress(), NoEgress(), NoChecksum(), Emit()) main;

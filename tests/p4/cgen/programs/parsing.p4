// Stacks, unions, varbit, lookahead, advance, a value set and parser errors.
#include <v1model.p4>

error { Odd }

header choice_t { bit<4> kind; bit<4> action_; }
header label_t { bit<7> value; bit<1> last; }
header options_t { bit<8> kind; varbit<24> data; }
header short_t { bit<8> value; }
header long_t { bit<24> value; }
header_union either_t { short_t short; long_t long; }
header report_t { bit<8> error_; bit<8> note; bit<16> length; }

struct headers_t {
    report_t report;
    choice_t choice;
    label_t[3] labels;
    label_t[3] copies;
    options_t options;
    options_t repeated;
    either_t either;
    either_t[2] several;
}

struct metadata_t { bit<8> note; }

#include "frame.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    value_set<bit<4>>(4) skipped_kinds;

    state start {
        packet.extract(hdr.choice);
        transition select(hdr.choice.kind) {
            skipped_kinds: skip;
            0: labels;
            1: options;
            2: either;
            3: several;
            5: skip;
            8 &&& 12: checked;
        }
    }
    state labels {
        packet.extract(hdr.labels.next);
        transition select(hdr.labels.last.last) {
            0: labels;
            1: accept;
        }
    }
    state options {
        packet.extract(hdr.options, (bit<32>)(packet.lookahead<bit<8>>() & 7) * 8);
        transition accept;
    }
    state either {
        transition select(packet.lookahead<bit<1>>()) {
            0: short;
            1: long;
        }
    }
    state short { packet.extract(hdr.either.short); transition accept; }
    state long { packet.extract(hdr.either.long); transition accept; }
    state several {
        packet.extract(hdr.several.next.long);
        packet.extract(hdr.several.next.short);
        transition accept;
    }
    state skip {
        packet.advance((bit<32>)hdr.choice.action_ * 4);
        transition accept;
    }
    state checked {
        meta.note = packet.lookahead<report_t>().note;
        verify(meta.note[0:0] == 0, error.Odd);
        transition accept;
    }
}

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        hdr.report.setValid();
        hdr.report.note = meta.note;
        if (std.parser_error == error.PacketTooShort) { hdr.report.error_ = 1; }
        else if (std.parser_error == error.StackOutOfBounds) { hdr.report.error_ = 3; }
        else if (std.parser_error == error.HeaderTooShort) { hdr.report.error_ = 4; }
        else if (std.parser_error == error.ParserInvalidArgument) { hdr.report.error_ = 5; }
        else if (std.parser_error == error.Odd) { hdr.report.error_ = 6; }

        if (hdr.choice.action_ == 1) {
            hdr.labels.push_front(1);
            hdr.labels[0] = { 0x55, 0 };
            hdr.several.push_front(1);
            hdr.repeated = hdr.options;
            hdr.either.short = { 0x66 };
        } else if (hdr.choice.action_ == 2) {
            hdr.copies = hdr.labels;
            hdr.labels.pop_front(2);
            hdr.several[1] = hdr.several[0];
        } else if (hdr.choice.action_ == 3) {
            bit<8> index = (bit<8>)hdr.labels[0].value & 1;
            if (hdr.labels[1].isValid()) {
                hdr.labels[index].value = hdr.labels[1 - index].value + 1;
            }
            hdr.report.note = hdr.labels[0] == hdr.labels[1] ? 8w1 : 8w2;
        } else if (hdr.choice.action_ >= 12) {
            hdr.report.note = hdr.options.data == hdr.repeated.data ? 8w3 : 8w4;  // valid or not
        } else if (hdr.either.isValid()) {
            hdr.either.long.setInvalid();
        }
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply { hdr.report.length = (bit<16>)std.packet_length; }
}

V1Switch(Parse(), NoChecksum(), MyIngress(), MyEgress(), NoChecksum(), Emit()) main;

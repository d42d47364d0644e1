/* The four blocks of V1Switch that most programs leave alone. */

parser ParseHeaders(packet_in packet, out headers_t hdr, inout metadata_t meta,
                    inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHER_TYPE_IPV4: ipv4;
            default: accept;
        }
    }

    state ipv4 {
        packet.extract(hdr.ipv4);
        // Only a first fragment without options has its ports here.
        transition select(hdr.ipv4.header_words, hdr.ipv4.fragment_offset, hdr.ipv4.protocol) {
            (5, 0, PROTOCOL_UDP): udp;
            (5, 0, PROTOCOL_TCP): tcp;
            default: accept;
        }
    }

    state tcp {
        packet.extract(hdr.ports);
        packet.extract(hdr.tcp);
        transition accept;
    }

#ifdef WITH_AGGREGATION
    state chunk {
        packet.extract(hdr.chunk);
        transition select(hdr.chunk.has_values) {
            1: block;
            default: accept;
        }
    }

    state block {
        packet.extract(hdr.blocks.next);
        transition select(hdr.blocks.lastIndex + 1 - (bit<32>)hdr.chunk.blocks) {
            0: accept;
            default: block;
        }
    }
#endif

#if defined(WITH_TELEMETRY) || defined(USER_HEADER) || defined(WITH_AGGREGATION)
    state udp {
        packet.extract(hdr.ports);
        packet.extract(hdr.udp);
        transition select(hdr.ports.destination) {
            ROCE_PORT: roce;
            UET_PORT: uet;
#ifdef WITH_AGGREGATION
            CHUNK_PORT: chunk;
#endif
            default: accept;
        }
    }

    state uet {
        packet.extract(hdr.uet_lead);
        transition roce;
    }

    // ACKs echo the in-band headers to the sender, and switches must leave those alone.
    state roce {
        transition select(packet.lookahead<bit<8>>()) {
            0 .. LAST_DATA_OPCODE: roce_data;
            default: accept;
        }
    }

    state roce_data {
        packet.extract(hdr.bth);
        transition select(hdr.bth.has_telemetry) {
            1: telemetry;
            default: after_telemetry;
        }
    }

    state telemetry {
        packet.extract(hdr.telemetry);
#ifdef USER_HEADER
        packet.extract(hdr.earlier_hops, (bit<32>)hdr.telemetry.hop_count * (bit<32>)HOP_BYTES * 8);
#endif
        transition after_telemetry;
    }

    state after_telemetry {
#ifdef USER_HEADER
        transition select(hdr.bth.has_user_header) {
            1: user_header;
            default: accept;
        }
    }

    state user_header {
        packet.extract(hdr.user);
#endif
        transition accept;
    }
#else
    state udp {
        packet.extract(hdr.ports);
        transition accept;
    }
#endif
}

// An emulated link corrupts nothing, so there is nothing to verify.
control VerifyNothing(inout headers_t hdr, inout metadata_t meta) {
    apply { }
}

control UpdateChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(
            hdr.ipv4.isValid(),
            { hdr.ipv4.version, hdr.ipv4.header_words, hdr.ipv4.dscp, hdr.ipv4.ecn,
              hdr.ipv4.total_length, hdr.ipv4.identification, hdr.ipv4.flags,
              hdr.ipv4.fragment_offset, hdr.ipv4.ttl, hdr.ipv4.protocol,
              hdr.ipv4.source, hdr.ipv4.destination },
            hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

control EmitHeaders(packet_out packet, in headers_t hdr) {
    apply {
        packet.emit(hdr);  // every valid header, in the order of headers_t
    }
}

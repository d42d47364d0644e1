/* RoCEv2 on the wire (InfiniBand Architecture, volume 1, annex A17).
 *
 *   data   Ethernet IPv4 UDP BTH      [telemetry] [header] [timestamp] [tag] payload pad ICRC
 *   ACK    Ethernet IPv4 UDP BTH AETH [telemetry] [header] [timestamp]                   ICRC
 *   CNP    Ethernet IPv4 UDP BTH 16 reserved bytes                                       ICRC
 *
 * The parts in brackets are ours. Reserved bits of the BTH announce them, and a dissector shows them as
 * payload. Switches add the telemetry; an ACK echoes the parts of the packet that caused it. The last packet
 * of a message carries its tag. Payload and ICRC are zeros. */
#ifndef TESTBED_FRAME_H
#define TESTBED_FRAME_H

#include "packet.h"

#define ROCE_PORT 4791
#define PAYLOAD_BYTES 4096
#define DATA_FRAME_BYTES (PAYLOAD_BYTES + 58)
#define PSN_MASK 0xffffffu
#define FIRST_QUEUE_PAIR 2 /* 0 and 1 are for management */

#define MAX_HOPS 8
#define TELEMETRY_BYTES 4 /* the count of hops, and then their records, newest first */
#define HOP_BYTES 24
#define MAX_HEADER_BYTES 64
#define TIMESTAMP_BYTES 8
#define MAX_ECHO_BYTES (TELEMETRY_BYTES + MAX_HOPS * HOP_BYTES + MAX_HEADER_BYTES + TIMESTAMP_BYTES)
#define TELEMETRY_HEADROOM 64 /* beyond the pool's, so that five hops fit without a copy */

enum opcode { SEND_FIRST = 0, SEND_MIDDLE = 1, SEND_LAST = 2, SEND_ONLY = 4, ACKNOWLEDGE = 0x11, CNP = 0x81 };
enum part { PART_TELEMETRY = 1, PART_HEADER = 2, PART_TIMESTAMP = 4 };

/* Mirrored by Addresses in binding.py. */
struct addresses {
    uint8_t destination_mac[6], source_mac[6], source_ip[4], destination_ip[4];
    uint16_t source_port;
};

struct roce_frame {
    uint8_t opcode;
    uint8_t parts;
    bool ack_request;
    bool marked; /* data: by a switch. ACK: one of the packets that it covers was. */
    bool nak;
    bool selective; /* a NAK whose `msn` is the PSN that arrived out of order */
    uint32_t queue_pair, psn, msn;
    const uint8_t *echo; /* the parts, as they are on the wire */
    uint32_t echo_bytes;
    uint64_t tag;
    uint32_t payload_bytes;
};

static inline uint32_t read16(const uint8_t *bytes) {
    return (uint32_t)bytes[0] << 8 | bytes[1];
}

static inline uint32_t read32(const uint8_t *bytes) {
    return read16(bytes) << 16 | read16(bytes + 2);
}

static inline bool frame_is_data(const struct roce_frame *frame) {
    return frame->opcode <= SEND_ONLY;
}

static inline bool frame_ends_message(const struct roce_frame *frame) {
    return frame->opcode == SEND_LAST || frame->opcode == SEND_ONLY;
}

static inline bool frame_is_marked(const struct packet *packet) {
    return packet->stored >= 16 && read16(packet->data + 12) == 0x0800 && (packet->data[15] & 3) == 3;
}

/* The whole sequence number nearest to `near` that ends in these 24 bits. It may be negative. */
static inline int64_t psn_extend(uint32_t psn, int64_t near) {
    return near + (int64_t)((psn - (uint32_t)near + 0x800000) & PSN_MASK) - 0x800000;
}

struct packet *frame_build(struct packet_pool *pool, const struct addresses *addresses,
                           const struct roce_frame *frame);

/* What a host's IP and UDP make of a frame. The order is that of TransportCounts in transport.py. */
enum refusal { NOT_ROCE, MISDELIVERED, DAMAGED, BAD_CHECKSUM, REFUSALS, ACCEPTED = REFUSALS };
enum refusal frame_check(struct packet *packet);

/* Whether a checked frame is addressed to the host that is the source in `own`. */
bool frame_is_for(const struct packet *packet, const struct addresses *own);

/* Reads the headers up to the BTH, and leaves the rest in `echo`. False if it is not RoCEv2. */
bool frame_parse(struct packet *packet, struct roce_frame *frame);

/* Reads what follows the BTH of a parsed frame. False if a program has damaged it. */
bool frame_parse_parts(struct packet *packet, struct roce_frame *frame, uint32_t header_bytes);

/* The source port of a RoCE or TCP packet with data in it, or -1. */
int frame_data_source_port(struct packet *packet);

/* Sets Congestion Experienced in an IPv4 packet whose header is stored. */
void frame_mark(struct packet *packet);

#endif

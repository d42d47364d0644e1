/* The frames of both transports: RoCEv2's (InfiniBand Architecture, volume 1, annex A17), with a lead of ten
 * bytes and no ICRC under UET. Sequence numbers are whole here, and cut to 24 bits on the wire.
 *
 *   data      Ethernet IPv4 UDP [lead] BTH            [telemetry] [header] [timestamp] payload pad ICRC
 *   ACK       Ethernet IPv4 UDP [lead] BTH AETH [map] [telemetry] [header] [timestamp]             ICRC
 *   feedback  Ethernet IPv4 UDP [lead] BTH            [telemetry] [header]                         ICRC
 *   CNP       Ethernet IPv4 UDP        BTH 16 reserved bytes                                       ICRC
 *   grant, request              [lead] BTH
 *
 * The parts in brackets are ours. Reserved bits of the BTH announce the last three, and a dissector shows
 * them as payload. Switches add the telemetry; an ACK echoes the parts of the packet that caused it. The
 * payload of a message's last packet starts with its tag. All other payload, and the ICRC, is zeros. */
#ifndef TESTBED_FRAME_H
#define TESTBED_FRAME_H

#include "transport.h"

#define PSN_MASK 0xffffffu
#define ROUND_MASK 7u
#define TELEMETRY_BYTES 4 /* the count of hops, and then their records, newest first */
#define TIMESTAMP_BYTES 8

enum opcode {
    SEND_FIRST = 0,
    SEND_MIDDLE = 1,
    SEND_LAST = 2,
    SEND_ONLY = 4,
    ACKNOWLEDGE = 0x11,
    CNP = 0x81,
    FEEDBACK = 0xc0, /* from here on they are for makers to define */
    GRANT,
    REQUEST,
};
enum part { PART_TELEMETRY = 1, PART_HEADER = 2, PART_TIMESTAMP = 4 };

struct frame {
    uint8_t opcode;
    uint8_t parts;
    uint8_t round; /* tells a packet's copies apart. An ACK echoes it, the path and the next two. */
    bool trimmed, trimmed_last;
    uint16_t path;
    bool ack_request;
    bool marked; /* data: by a switch. ACK: one of the packets that it covers was. */
    bool nak;
    bool selective; /* an answer whose `msn` is the PSN of the packet that caused it */
    uint32_t psn, msn;
    const uint8_t *echo; /* the parts, as they are on the wire */
    uint32_t echo_bytes, payload_bytes;
    uint64_t tag;
    uint64_t total_bytes, map; /* UET's; see uet/uet.h */
};

static inline bool frame_ends_message(const struct frame *frame) {
    return frame->opcode == SEND_LAST || frame->opcode == SEND_ONLY;
}

/* The user's header among the parts, or NULL. */
static inline const uint8_t *frame_header(const struct frame *frame) {
    uint32_t before = frame->parts & PART_TELEMETRY ? TELEMETRY_BYTES + *frame->echo * HOP_BYTES : 0;
    return frame->parts & PART_HEADER ? frame->echo + before : NULL;
}

/* The whole sequence number nearest to `near` that ends in these 24 bits. It may be negative. */
static inline int64_t psn_extend(uint32_t psn, int64_t near) {
    return near + (int64_t)((psn - (uint32_t)near + 0x800000) & PSN_MASK) - 0x800000;
}

struct packet *frame_build(struct flow *flow, const struct frame *frame);

/* Any frame but data waits only for those that are on the link already. */
void frame_send_control(struct flow *flow, const struct frame *frame, picoseconds now);

/* False if a program has damaged the frame. A trimmed one has no part but the user's header, if that is left.
 */
bool frame_parse(const struct flow *flow, const struct datagram *datagram, struct frame *frame);

#endif

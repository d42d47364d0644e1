/* Reliable RoCEv2 connections (InfiniBand Architecture, volume 1, annex A17). Sequence numbers are whole
 * here, and cut to 24 bits on the wire.
 *
 *   data   Ethernet IPv4 UDP BTH      [telemetry] [header] [timestamp] [tag] payload pad ICRC
 *   ACK    Ethernet IPv4 UDP BTH AETH [telemetry] [header] [timestamp]                   ICRC
 *   CNP    Ethernet IPv4 UDP BTH 16 reserved bytes                                       ICRC
 *
 * The parts in brackets are ours. Reserved bits of the BTH announce them, and a dissector shows them as
 * payload. Switches add the telemetry; an ACK echoes the parts of the packet that caused it. The last packet
 * of a message carries its tag. Payload and ICRC are zeros. */
#ifndef TESTBED_ROCE_H
#define TESTBED_ROCE_H

#include "transport/transport.h"

#define PSN_MASK 0xffffffu
#define TELEMETRY_BYTES 4 /* the count of hops, and then their records, newest first */
#define TIMESTAMP_BYTES 8

enum opcode { SEND_FIRST = 0, SEND_MIDDLE = 1, SEND_LAST = 2, SEND_ONLY = 4, ACKNOWLEDGE = 0x11, CNP = 0x81 };
enum part { PART_TELEMETRY = 1, PART_HEADER = 2, PART_TIMESTAMP = 4 };

struct roce_frame {
    uint8_t opcode;
    uint8_t parts;
    bool ack_request;
    bool marked; /* data: by a switch. ACK: one of the packets that it covers was. */
    bool nak;
    bool selective; /* a NAK whose `msn` is the PSN that arrived out of order */
    uint32_t psn, msn;
    const uint8_t *echo; /* the parts, as they are on the wire */
    uint32_t echo_bytes;
    uint64_t tag;
    uint32_t payload_bytes;
};

static inline bool frame_ends_message(const struct roce_frame *frame) {
    return frame->opcode == SEND_LAST || frame->opcode == SEND_ONLY;
}

/* The whole sequence number nearest to `near` that ends in these 24 bits. It may be negative. */
static inline int64_t psn_extend(uint32_t psn, int64_t near) {
    return near + (int64_t)((psn - (uint32_t)near + 0x800000) & PSN_MASK) - 0x800000;
}

struct packet *frame_build(struct flow *flow, const struct roce_frame *frame);

/* False if a program has damaged the frame. */
bool frame_parse(const struct datagram *datagram, const struct host_settings *settings,
                 struct roce_frame *frame);

enum packet_state { IN_FLIGHT, RESENT, LOST, ARRIVED };

/* What selective recovery remembers of one packet, at either end. */
struct record {
    uint64_t value; /* the sender's: when it was sent. The receiver's: the message's tag. */
    uint16_t payload_bytes;
    uint8_t state;
    bool ends_message;
};

/* The records from some sequence number on. It grows with the window. */
struct ring {
    struct record *records;
    int64_t capacity;
};

static inline struct record *ring_at(const struct ring *ring, int64_t psn) {
    return &ring->records[psn & (ring->capacity - 1)];
}

/* Makes room for the records from `first` to `last`, and keeps those that are there from `first` on. */
static inline void ring_reserve(struct ring *ring, int64_t first, int64_t last) {
    if (last - first < ring->capacity)
        return;
    struct ring larger = {.capacity = ring->capacity ? ring->capacity : 16};
    while (last - first >= larger.capacity)
        larger.capacity *= 2;
    larger.records = allocate(larger.capacity * sizeof *larger.records);
    for (int64_t psn = first; psn < first + ring->capacity; psn++)
        *ring_at(&larger, psn) = *ring_at(ring, psn);
    free(ring->records);
    *ring = larger;
}

extern const struct sender_side roce_sender;
extern const struct receiver_side roce_receiver;

#endif

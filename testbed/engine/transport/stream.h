/* A flow's messages as numbered packets: what the senders of all transports share, and their receivers. */
#ifndef TESTBED_STREAM_H
#define TESTBED_STREAM_H

#include "frame.h"

#define MAX_OUTSTANDING (1 << 22) /* well within half of the 24-bit sequence space */
#define MAX_BACKOFF 3             /* doublings of the timeout */

enum packet_state { IN_FLIGHT, RESENT, LOST, ARRIVED };

/* What selective recovery remembers of one packet, at either end. */
struct record {
    uint64_t value; /* the sender's: when it was sent. The receiver's: the message's tag. */
    uint16_t payload_bytes;
    uint8_t state, round;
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
    struct ring larger = {.capacity = ring->capacity ? ring->capacity : 2};
    while (last - first >= larger.capacity)
        larger.capacity *= 2;
    larger.records = allocate(larger.capacity * sizeof *larger.records);
    for (int64_t psn = first; psn < first + ring->capacity; psn++)
        *ring_at(&larger, psn) = *ring_at(ring, psn);
    free(ring->records);
    *ring = larger;
}

struct message {
    struct message *next;
    int64_t first, end; /* its sequence numbers */
    uint64_t size_bytes, tag;
};

/* A sender's state starts with this. */
struct outflow {
    int64_t unacknowledged, next, highest, end; /* `highest` and `end` are one past those sent and queued */
    struct message *messages, *last_message, *current;
    struct ring ring;
    int64_t lost, repair; /* how many records are LOST; none is before `repair` */
    uint32_t timeouts_in_a_row;
};

static inline void outflow_queue(struct flow *flow, uint64_t size_bytes, uint64_t tag) {
    struct outflow *out = flow->sender;
    int64_t packets = size_bytes ? (size_bytes - 1) / flow->cc.packet_bytes + 1 : 1;
    struct message *message = allocate(sizeof *message);
    *message = (struct message){NULL, out->end, out->end + packets, size_bytes, tag};
    out->end += packets;
    *(out->messages ? &out->last_message->next : &out->messages) = message;
    out->last_message = message;
}

static inline picoseconds outflow_timeout(const struct flow *flow) {
    const struct outflow *out = flow->sender;
    return flow->hosts->settings.timeout << earlier(out->timeouts_in_a_row, MAX_BACKOFF);
}

static inline void outflow_lose(struct outflow *out, int64_t psn) {
    ring_at(&out->ring, psn)->state = LOST;
    out->lost++;
    out->repair = earlier(out->repair, psn);
}

/* The next packet under selective recovery: the first that is lost, or else a new one. */
static inline int64_t outflow_choose(struct outflow *out, picoseconds now) {
    if (!out->lost) {
        ring_reserve(&out->ring, out->unacknowledged, out->next);
        *ring_at(&out->ring, out->next) = (struct record){.value = now, .state = IN_FLIGHT};
        return out->next++;
    }
    out->repair = later(out->repair, out->unacknowledged);
    while (ring_at(&out->ring, out->repair)->state != LOST)
        out->repair++;
    struct record *record = ring_at(&out->ring, out->repair);
    out->lost--;
    record->value = now;
    record->state = RESENT;
    return out->repair;
}

/* A packet's frame, but for its request for an ACK. Congestion control has its say first. */
static inline struct frame outflow_frame(struct flow *flow, int64_t psn, uint16_t path, picoseconds now) {
    struct outflow *out = flow->sender;
    struct message *message = out->current && out->current->first <= psn ? out->current : out->messages;
    while (message->end <= psn)
        message = message->next;
    out->current = message;
    bool first = psn == message->first, last = psn == message->end - 1;
    uint32_t full = flow->cc.packet_bytes, header_bytes = flow->hosts->settings.header_bytes;
    uint32_t bytes = last ? message->size_bytes - (psn - message->first) * full : full;
    struct cc_packet packet = {
        .sequence = psn, .bytes = bytes, .path = path, .is_repeat = psn < out->highest};
    out->highest = later(out->highest, psn + 1);
    flow->counts.packets++;
    flow->counts.retransmits += packet.is_repeat;
    if (flow->hosts->algorithm.on_send)
        flow->hosts->algorithm.on_send(&flow->cc, &packet, now);
    return (struct frame){
        .opcode = last ? (first ? SEND_ONLY : SEND_LAST) : (first ? SEND_FIRST : SEND_MIDDLE),
        .parts = header_bytes ? PART_HEADER : 0,
        .path = packet.path,
        .psn = psn,
        .echo = flow->cc.header,
        .echo_bytes = header_bytes,
        .payload_bytes = bytes,
        .tag = message->tag,
    };
}

/* Everything before `psn` has arrived. Returns the payload that this acknowledges. */
static inline uint64_t outflow_acknowledge(struct flow *flow, int64_t psn, picoseconds now) {
    struct outflow *out = flow->sender;
    uint64_t full = flow->cc.packet_bytes, bytes = (psn - out->unacknowledged) * full;
    flow->hosts->counts.progress += psn - out->unacknowledged;
    out->unacknowledged = psn;
    out->next = later(out->next, psn);
    for (struct message *message; (message = out->messages) && message->end <= psn; free(message)) {
        bytes -= (message->end - message->first) * full - message->size_bytes;
        flow_notify(flow, NOTICE_ACKNOWLEDGED, message->tag, now);
        out->messages = message->next;
        out->current = NULL;
    }
    return bytes;
}

/* What an ACK itself tells congestion control. */
static inline struct cc_ack outflow_ack(const struct outflow *out, const struct frame *frame) {
    bool has_hops = frame->parts & PART_TELEMETRY;
    return (struct cc_ack){
        .acknowledged = out->unacknowledged,
        .sent = out->next,
        .sequence = psn_extend(frame->selective ? frame->msn : frame->psn, out->unacknowledged),
        .path = frame->path,
        .marked = frame->marked,
        .trimmed = frame->trimmed,
        .trimmed_last = frame->trimmed_last,
        .hop_count = has_hops ? *frame->echo : 0,
        .hops = has_hops ? frame->echo + TELEMETRY_BYTES : NULL,
        .header = frame_header(frame),
    };
}

static inline void outflow_feedback(struct flow *flow, const struct frame *frame, picoseconds now) {
    const struct outflow *out = flow->sender;
    struct cc_packet packet = {.sequence = psn_extend(frame->psn, out->unacknowledged),
                               .path = frame->path,
                               .header = frame_header(frame)};
    flow_fed_back(flow, &packet, now);
}

static inline void outflow_release(struct flow *flow) {
    struct outflow *out = flow->sender;
    for (struct message *message; (message = out->messages); free(message))
        out->messages = message->next;
    free(out->ring.records);
}

/* A receiver's state starts with this. It delivers each byte once and in order, whatever the fabric does. */
struct inflow {
    int64_t expected;
    uint32_t messages, held; /* delivered; and packets that wait for a missing one */
    struct ring ring;
};

static inline bool inflow_has(const struct inflow *in, int64_t psn) {
    return psn < in->expected ||
           (psn - in->expected < in->ring.capacity && ring_at(&in->ring, psn)->state == ARRIVED);
}

static inline void inflow_deliver(struct flow *flow, struct record record, picoseconds now) {
    struct inflow *in = flow->receiver;
    in->expected++;
    flow->counts.delivered_bytes += record.payload_bytes;
    if (record.ends_message) {
        in->messages++;
        flow_notify(flow, NOTICE_DELIVERED, record.value, now);
    }
}

/* Takes a packet that it does not have: holds it, or delivers it with those that waited for it. */
static inline void inflow_take(struct flow *flow, int64_t psn, const struct frame *data, picoseconds now) {
    struct inflow *in = flow->receiver;
    struct record record = {data->tag, data->payload_bytes, ARRIVED, 0, frame_ends_message(data)};
    if (psn > in->expected) {
        ring_reserve(&in->ring, in->expected, psn);
        *ring_at(&in->ring, psn) = record;
        in->held++;
        return;
    }
    inflow_deliver(flow, record, now);
    for (struct record *held; in->held && (held = ring_at(&in->ring, in->expected))->state == ARRIVED;
         in->held--) {
        inflow_deliver(flow, *held, now);
        *held = (struct record){0};
    }
}

/* An answer to a packet, with all that it echoes. */
static inline struct frame inflow_answer(const struct frame *data) {
    return (struct frame){
        .opcode = ACKNOWLEDGE,
        .parts = data->parts,
        .round = data->round,
        .trimmed = data->trimmed,
        .trimmed_last = data->trimmed_last,
        .path = data->path,
        .marked = data->marked,
        .echo = data->echo,
        .echo_bytes = data->echo_bytes,
    };
}

static inline void inflow_release(struct flow *flow) {
    free(((struct inflow *)flow->receiver)->ring.records);
}

#endif

/* Reliable RoCEv2 connections, with no I/O: the same code serves the virtual clock and the Mininet hosts.
 *
 *   host.c      shares a link among flows, paces them and runs their timers
 *   sender.c    what to send next, and what was lost
 *   receiver.c  delivery in order, ACKs, NAKs and CNPs
 *   dcqcn.c, hpcc.c, hooks.c   set each flow's rate and window
 *
 * Sequence numbers are whole here, and cut to 24 bits on the wire. */
#ifndef TESTBED_ROCE_H
#define TESTBED_ROCE_H

#include "frame.h"
#include "network.h"

/* Mirrored by Parameters in binding.py. Times are picoseconds, and rates are shares of the line rate. */
struct parameters {
    uint64_t algorithm, selective, ack_every, header_bytes, in_band_every;
    picoseconds rtt, timeout, patience, cnp_interval;
    double window, jitter_share, min_rate;
    picoseconds alpha_timer, rate_timer;
    double byte_counter, g, fast_recovery, additive_increase, hyper_increase;
    double eta, max_stage, window_increase;
};

enum notice_kind { NOTICE_DELIVERED, NOTICE_ACKNOWLEDGED, NOTICE_STALLED };

/* Mirrored by FlowCounts in transport.py. */
struct flow_counts {
    uint64_t delivered_bytes, packets, retransmits, reordered, cnps, timeouts;
};

struct message {
    struct message *next;
    int64_t first, end; /* its sequence numbers */
    uint64_t size_bytes, tag;
};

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

struct sender {
    int64_t unacknowledged, next, highest, end; /* `highest` and `end` are one past those sent and queued */
    int64_t requested;                          /* one past the last packet that asked for an ACK */
    struct message *messages, *last_message, *current;
    uint32_t since_request, timeouts_in_a_row;
    picoseconds requested_at, timeout_at;

    struct ring ring;
    int64_t arrived, lost; /* how many records are in each of these states */
    int64_t scan, repair;  /* no packet before these is still to be judged, or to be sent again */
    picoseconds newest_arrived, latest_rtt, judge_at;
};

struct receiver {
    int64_t expected;
    uint32_t messages;
    bool nak_sent, marked, cnp_owed;
    picoseconds next_cnp;
    struct ring ring;
};

struct dcqcn {
    bool slowed;
    double alpha, target_bps, bytes;
    uint64_t timer_rounds, byte_rounds;
    picoseconds alpha_at, rate_at;
};

struct hpcc {
    double reference_bytes;
    uint32_t stage;
    int64_t last_update;
    struct hop {
        uint32_t place, timestamp_us, tx_bytes, queue_packets;
        double utilisation;
    } hops[MAX_HOPS];
};

struct flow {
    struct transport *transport;
    struct host *source, *destination; /* NULL for an end that is in another process */
    struct flow *next_ready;
    uint32_t index;
    bool ready;
    double line_bps, rate_bps, window_bytes;
    picoseconds paced_from, pace_at, timer_at, stopped_since;
    uint32_t paced_bytes;
    uint64_t in_band_countdown;
    struct addresses out, back;
    struct flow_counts counts;
    struct sender sender;
    struct receiver receiver;
    picoseconds hook_period, hook_at;
    uint8_t *header;
    union {
        struct dcqcn dcqcn;
        struct hpcc hpcc;
    };
};

struct host {
    struct transport *transport;
    struct port *port;
    struct host *card; /* the first port of its host, which may have several */
    struct flow *first_ready, *last_ready;
    uint32_t busy_flows; /* those with messages outstanding */
    bool serving;
    picoseconds reordering; /* how overdue a packet may be and still come, as its flows have seen */
};

/* Any of these may be NULL. */
struct algorithm {
    void (*start)(struct flow *, picoseconds now);
    void (*sent)(struct flow *, uint32_t bytes, picoseconds now);
    void (*acknowledged)(struct flow *, const struct roce_frame *, uint64_t bytes, picoseconds now);
    void (*notified)(struct flow *, picoseconds now);
    void (*lost)(struct flow *, bool timeout, picoseconds now);
    void (*timer)(struct flow *, picoseconds now);
};

extern const struct algorithm dcqcn_algorithm, hpcc_algorithm, hooks_algorithm;

/* Python's side of hooks.c. */
struct hook_call;
typedef void hook_function(const struct hook_call *);

/* Mirrored by TransportCounts in transport.py. */
struct transport_counts {
    uint64_t progress; /* packets acknowledged */
    uint64_t refused[REFUSALS];
};

struct transport {
    struct network *network;
    struct parameters parameters;
    const struct algorithm *algorithm;
    hook_function *hook;
    struct flow **flows;
    uint32_t flow_count;
    struct transport_counts counts;
    uint8_t header[MAX_HEADER_BYTES]; /* as senders write it, unless a flow has its own */
};

static inline struct record *ring_at(const struct ring *ring, int64_t psn) {
    return &ring->records[psn & (ring->capacity - 1)];
}

/* transport.c */
void ring_reserve(struct ring *ring, int64_t first, int64_t last);
void transport_notify(struct flow *flow, enum notice_kind kind, uint64_t tag, picoseconds now);
void transport_free(struct transport *transport);

/* host.c */
void host_receive(struct host *host, struct packet *packet, picoseconds now);
void host_serve(struct host *host, picoseconds now);
void flow_paced(struct flow *flow, picoseconds now);
void flow_timer(struct flow *flow, picoseconds now);
void flow_wake_at(struct flow *flow, picoseconds time);

/* sender.c */
void sender_queue(struct flow *flow, uint64_t size_bytes, uint64_t tag);
bool sender_may_send(const struct flow *flow);
struct packet *sender_next_packet(struct flow *flow, picoseconds now);
void sender_receive(struct flow *flow, const struct roce_frame *ack, picoseconds now);
void sender_timer(struct flow *flow, picoseconds now);

/* receiver.c */
void receiver_receive(struct flow *flow, const struct roce_frame *data, picoseconds now);

#endif

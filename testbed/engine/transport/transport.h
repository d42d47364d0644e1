/* The hosts in a network, and what they ask of a transport. The same code serves both clocks.
 *
 *   flow.c    opens and closes flows, and passes their news on to congestion control and to Python
 *   nic.c     shares a link among flows, paces them, runs their timers and hands them their frames
 *   record.c  what is kept of flows for the results: echoes, round trips and samples
 *   udp.c     the headers below a transport's own
 *   frame.c   the headers that the transports share
 *   stream.h  messages as numbered packets, at either end
 *   roce/, uet/
 *   aggregate.c  a host's part in a tree of switches, as a flow with a transport of its own */
#ifndef TESTBED_TRANSPORT_H
#define TESTBED_TRANSPORT_H

#include "net/network.h"

struct nic;

/* What follows the UDP header of a frame, as offsets into it. */
struct datagram {
    struct packet *packet;
    uint32_t start, end;
    bool trimmed, trimmed_last; /* a switch has cut it short; the last one did */
};

/* Each side has a state for each flow, which starts as zeros. `receive` returns false for a damaged frame. */
struct sender_side {
    size_t state_bytes;
    void (*queue)(struct flow *, uint64_t size_bytes, uint64_t tag, picoseconds now);
    bool (*may_send)(const struct flow *); /* but for its pace and the link */
    struct packet *(*next_packet)(struct flow *, picoseconds now);
    bool (*receive)(struct flow *, const struct datagram *, picoseconds now);
    void (*expire)(struct flow *, picoseconds now); /* the flow's deadline has come */
    void (*release)(struct flow *);
};

struct receiver_side {
    size_t state_bytes;
    bool (*receive)(struct flow *, const struct datagram *, picoseconds now);
    void (*wake)(struct nic *, picoseconds now); /* for an EVENT_RECEIVER that it has added */
    void (*release)(struct flow *);
};

enum { EVENT_PACE = EVENT_OF_ENDPOINTS, EVENT_TIMER, EVENT_SERVE_NIC, EVENT_RECEIVER };

struct transport {
    uint16_t udp_port;
    uint8_t lead_bytes, trailer_bytes; /* of its own, before the BTH and after the payload */
    bool sprays_answers;               /* an answer takes its packet's source port, and not the flow's */
    const struct sender_side *sender;
    const struct receiver_side *receiver;
};

struct flow {
    struct hosts *hosts;
    const struct transport *transport;
    struct flow *next_in_bucket;
    struct nic *source, *destination; /* NULL for an end that is in another process */
    void *sender, *receiver;          /* the states of the transport's sides */
    struct cc_flow cc;
    picoseconds deadline;  /* the sender's side keeps it */
    uint32_t messages;     /* queued, and not yet acknowledged */
    bool started, is_once; /* see flow_send_once */
    uint64_t due_bytes;

    struct nic *ready_at; /* where it waits for its turn, if it does */
    struct flow *next_ready;
    picoseconds paced_from, pace_at, timer_at, stopped_since, cc_period, cc_at;
    uint32_t paced_bytes;
    uint64_t in_band_countdown, sampled_bytes;
    struct addresses out, back;
    struct flow_counts counts;
};

/* One port of a host. */
struct nic {
    struct hosts *hosts;
    struct port *port;
    uint32_t host;       /* the index of its host's first port */
    uint32_t busy_flows; /* those with messages */
    struct flow *first_ready, *last_ready;
    struct flow *first_member; /* of those that are in trees */
    bool serving;
    picoseconds reordering; /* how overdue a packet may be and still come, as its flows have seen */

    /* For a transport whose receivers grant credit. The algorithm's state follows the interface. */
    struct cc_receiver receiver;
    struct cc_inflow *last_waiting, *last_idle;
    picoseconds granted_at, grant_at;
};

struct hosts {
    struct endpoints base;
    struct network *network;
    const struct transport *transport;
    struct algorithm algorithm;
    struct flow **buckets; /* the open flows, by the low bits of their numbers */
    uint32_t bucket_mask, flow_count, once_count;
    uint32_t closed_below; /* one past the highest number of a closed flow */
    struct host_counts counts;
    struct host_settings settings;
};

/* The link that leads to the flow with this number, or else holds NULL. */
static inline struct flow **flow_find(const struct hosts *hosts, uint32_t number) {
    struct flow **link = &hosts->buckets[number & hosts->bucket_mask];
    while (*link && (*link)->cc.number != number)
        link = &(*link)->next_in_bucket;
    return link;
}

/* On the wall clock, part of a window is there to cover the machine's jitter. The host's link needs that
 * part only once, so its flows share it. */
static inline double flow_window_bytes(const struct flow *flow) {
    double share = flow->hosts->settings.jitter_share, window = flow->cc.window_bytes;
    return share ? window * (1 - share + share / flow->source->busy_flows) : window;
}

/* flow.c: a transport's news, of a message and for congestion control. */
void flow_notify(struct flow *flow, enum notice_kind kind, uint64_t tag, picoseconds now);
void flow_acknowledged(struct flow *flow, const struct cc_ack *ack, picoseconds now);
void flow_congested(struct flow *flow, picoseconds now);
void flow_fed_back(struct flow *flow, const struct cc_packet *packet, picoseconds now);
void flow_lost(struct flow *flow, bool timeout, picoseconds now);
struct flow *flow_new(struct hosts *hosts, const struct transport *transport, uint32_t number,
                      const struct addresses *out, const struct addresses *back);
void flow_finish(struct flow *flow, picoseconds now);

/* record.c. A round trip is that of a packet which was sent only once, or whose copies are told apart. */
void record_echo(struct flow *flow, const struct cc_ack *ack, picoseconds now);
void record_rtt(const struct flow *flow, picoseconds rtt);

/* nic.c */
void nic_receive(void *nic, struct packet *packet, picoseconds now);
void nic_resume(void *nic, picoseconds now);
void nic_wake(struct endpoints *hosts, const struct event *event);
void nic_wake_flow_at(struct flow *flow, picoseconds time);
void nic_reconsider(struct flow *flow, picoseconds now);
void nic_withdraw(struct flow *flow);

/* aggregate.c: takes a frame that is not the hosts' own transport's. */
enum reception member_receive(struct nic *nic, struct packet *packet, picoseconds now);
double member_window_bytes(const struct flow *flow);

/* frame.c: finds the flow and the side that a frame is for, or returns false. */
bool frame_identify(const struct transport *transport, const struct datagram *datagram, uint32_t *number,
                    bool *for_receiver);

/* udp.c: a frame with `stored` bytes after its UDP header for the caller to fill, and then `zeros`. Path 0
 * has the flow's own source port, and each other path has another. */
struct datagram udp_build(struct flow *flow, const struct addresses *addresses, bool is_data, uint32_t path,
                          uint32_t stored, uint32_t zeros);

/* What a host's IP and UDP make of a frame, and whether it is addressed to the source in `own`. */
enum reception udp_check(struct datagram *datagram, uint16_t port);
bool udp_is_for(const struct packet *packet, const struct addresses *own);

#endif

/* All that Python sees of the C. core/binding.py gives this file to cffi, which reads declarations and whole
 * numbers, runs no preprocessor and gives no address of a const. Python reaches each field by its name. */
#ifndef TESTBED_API_H
#define TESTBED_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t picoseconds;

/* core: what waits in memory until Python takes it, as words or as records. */

struct log {
    uint8_t *bytes;
    uint64_t used, capacity;
};

/* `size` bytes follow it, and then padding to a multiple of 8. */
struct log_record {
    picoseconds time;
    uint64_t value;
    uint32_t kind, index, size;
};

/* switch */

/* In the table of replicas, a multicast group is its own key, and a mirror session is added to this. */
#define MIRROR_KEY 0x100000000

/* A word of a replica list is a port and an egress_rid, or else, in a mirror session, a multicast group. */
#define REPLICA_KEEPS_RID 0x100000000
#define REPLICA_IS_GROUP 0x200000000

/* received + copies = transmitted + dropped + discarded + those now queued */
struct switch_counts {
    uint64_t received, transmitted, discarded;
    int64_t copies;       /* made by cloning and multicast, less one for each multicast */
    uint64_t dropped;     /* by the program, or for looping without end */
    uint64_t unconnected; /* of those transmitted, to a port that has no link */
};

#define MAX_MESSAGES 1000 /* of log_msg, that a switch keeps. One more shows that there were more. */

struct count {
    uint64_t packets, bytes;
};

struct bucket {
    double per_second;
    uint64_t burst, tokens;
    uint64_t earned; /* since time 0, so that rounding never adds up */
};

struct meter {
    uint64_t is_set;
    struct bucket buckets[2]; /* committed, then peak */
};

struct entry {
    struct count count;
    uint64_t last_hit_ns; /* plus one; 0 if never hit */
    uint64_t rank;        /* the lowest wins: the priority or the prefix length, then the handle */
    struct entry *next;
    uint64_t words[]; /* value, mask, then the data */
};

/* An entry of a table with an action profile points to one of these. A lone member is a group of one. */
struct group {
    uint64_t size;
    const uint64_t *const *calls;
};

struct p4switch;
struct packet;

/* The one symbol that a translated program exports. */
extern struct program {
    struct packet *(*ingress)(struct p4switch *, struct packet *, uint32_t, uint64_t);
    struct packet *(*egress)(struct p4switch *, struct packet *, uint32_t, uint64_t);
    size_t state_bytes;
    const size_t *offsets; /* of the state's members */
} program;

struct device *device_new(uint64_t seed);
char *state_new(const struct program *program);
void device_load(struct device *device, const struct program *program, void *state);
void device_free(struct device *device);
void *device_replicas(struct device *device);
struct switch_counts *device_counts(struct device *device);
struct log *device_log(struct device *device, bool digests);
struct log *device_first_drop(struct device *device);
struct log *device_process(struct device *device, const uint8_t *frame, uint32_t stored, uint32_t length,
                           uint32_t port, uint64_t now_ns);
struct entry *table_insert(void *table, uint32_t key_words, uint32_t range_words, uint64_t rank,
                           const void *words, size_t size);
void table_remove(void *table, uint32_t key_words, uint32_t range_words, struct entry *entry);
void table_clear(void *table);

/* net */

#define ANY_DEPTH 0xffffffff

enum log_kind {
    LOG_NOTICES,
    LOG_FINISHED,
    LOG_IN_BAND,
    LOG_DEEP_HOPS,
    LOG_RTTS,
    LOG_CAPTURE,
    LOG_OUTPUT,
    LOG_KINDS
};

struct port_counts {
    uint64_t rx_packets, rx_bytes, tx_packets, tx_bytes, queue_drops, fault_drops, ecn_marks;
    uint64_t served, depth_sum, depth_max; /* data packets that left, and the queue behind them */
    uint64_t trims;                        /* frames that left as control frames, cut short by ingress */
    uint64_t pauses, pause_frames;         /* sent from here; the second has the resumes too */
    picoseconds pause_time;                /* for which those held the other end */
};

struct wall_counts {
    uint64_t frames, lateness_sum_ns, send_drops, oversize;
};

struct network *network_new(uint32_t links, uint32_t switches, picoseconds grain, picoseconds horizon,
                            picoseconds lookahead, uint64_t seed);
void network_attach(struct network *network, uint32_t index, uint32_t node, void *p4, uint32_t number);
void network_complete(struct network *network, uint32_t threads);
void network_free(struct network *network);
bool network_run(struct network *network, picoseconds until, picoseconds undisturbed, uint64_t budget);
void network_interrupt(struct network *network);
void network_inject(struct network *network, uint32_t index, const uint8_t *frame, uint32_t given,
                    uint32_t length, picoseconds time);
picoseconds network_now(const struct network *network);
uint64_t network_packets_under_way(const struct network *network);
void network_read_ports(struct network *network, struct port_counts *counts, bool new_period);
struct log *network_log(struct network *network, enum log_kind kind);

void link_configure(struct network *network, uint32_t link, double rate_bps, picoseconds delay,
                    uint64_t buffer_bytes, double loss);
void link_tamper(struct network *network, uint32_t index, uint32_t source_port, uint64_t nth, bool drop);
void link_set_captured(struct network *network, uint32_t link, bool captured);
void queue_limit(struct network *network, uint32_t index, uint32_t priority, picoseconds gap,
                 uint32_t packets);
void buffer_share(struct network *network, uint32_t index, uint64_t pool_bytes, double alpha,
                  uint64_t headroom_bytes, uint64_t gap_bytes);
bool buffer_blocks(const struct network *network, uint32_t index, uint32_t ingress_port);

/* What has entered a switch, of one flow. A `flow` is one more than its number, and 0 in an empty place. */
struct visits {
    uint64_t flow, packets, bytes;
};

/* From the packet that leaves a threshold's worth behind it, to the one that leaves less than half. */
struct burst {
    picoseconds start, end;
    uint64_t peak_packets;
};

struct queue_sample {
    uint64_t tx_bytes, drops, ecn_marks, queue_packets, queue_bytes, queue_max;
};

void truth_find_bursts(struct network *network, uint32_t threshold_packets);
struct log *truth_visits(struct network *network, uint32_t node);
struct log *truth_depths(struct network *network, uint32_t index);
struct log *truth_bursts(struct network *network, uint32_t index);
void truth_sample(struct network *network, uint32_t index, struct queue_sample *sample);

struct wall *wall_new(struct network *network, uint64_t origin_ns, uint64_t tick_ns);
void wall_add_outlet(struct wall *wall, uint32_t port, int fd, void *ring, uint32_t frame_bytes,
                     uint32_t frame_count);
void wall_run(struct wall *wall, uint64_t until_ns, const int *wake_fds, uint32_t wake_count);
void wall_lock(struct wall *wall);
void wall_unlock(struct wall *wall);
struct wall_counts *wall_counts(struct wall *wall);
void wall_free(struct wall *wall);

/* cc */

#define MAX_HOPS 8
#define HOP_BYTES 24 /* of what one switch writes into a packet */

/* A flow's sender, as its congestion control sees it. Sizes are of payload. */
struct cc_flow {
    uint32_t number;
    uint32_t packet_bytes, frame_bytes; /* of a full packet: its payload, and with its headers */
    double line_bps;
    picoseconds base_rtt; /* of the longest path, with empty queues */
    const void *parameters;
    void *state; /* starts as zeros */

    /* Any hook may set these. They start as the line rate, no window, no timer and the declared values. */
    double rate_bps, window_bytes;
    picoseconds period; /* of on_timer, while data is outstanding */
    uint8_t *header;    /* the user's in-band header, as it is sent */

    /* Likewise, where a receiver grants credit. Both start as infinite. */
    double credit_bytes; /* packets spend it and grants add to it. The flow sends while it is above 0. */
    double ask_bytes;    /* the most credit that the flows of one interface ask to have in hand */
};

/* A data packet: as it is about to leave, as it arrives, or as a switch's feedback names it. */
struct cc_packet {
    int64_t sequence;
    uint32_t bytes; /* of payload; 0 once it has been trimmed, and in feedback */
    uint16_t path;  /* picks its UDP source port. on_send may change it. */
    bool is_repeat, marked, trimmed, trimmed_last;
    const uint8_t *header; /* or NULL */
};

struct cc_ack {
    uint64_t bytes;             /* newly acknowledged */
    uint64_t in_flight_bytes;   /* what the window still counts */
    int64_t acknowledged, sent; /* the flow's packets so far */
    int64_t sequence;           /* this and the next five are of the packet that caused it */
    picoseconds rtt;            /* under RoCE, 0 without `wants_rtt` */
    uint16_t path;
    bool marked, trimmed, trimmed_last; /* the last says that the receiver's own link was full */
    uint32_t hop_count;
    const uint8_t *hops, *header; /* as echoed, or NULL. The last hop comes first. */
};

/* A flow, at its receiver. */
struct cc_inflow {
    uint32_t number;
    int64_t demand_bytes;   /* asked for and not yet granted; below 0 after unasked grants */
    struct cc_inflow *next; /* in `waiting` or `idle` */
    double state[4];        /* starts as zeros */
};

/* One interface's receiving side, which all its flows share. */
struct cc_receiver {
    uint32_t packet_bytes, frame_bytes;
    double line_bps;
    picoseconds base_rtt;
    const void *parameters;
    void *state; /* starts as zeros */

    /* The flows with demand, and the others that hold under `spare_bytes` of unasked credit. A grant sends
     * a flow to the end of its list. */
    struct cc_inflow *waiting, *idle;
    void (*grant)(struct cc_inflow *, uint64_t bytes, picoseconds now);

    /* Any hook may set these. They start as 0. */
    picoseconds period; /* of on_grant_timer, while either list has a flow */
    double spare_bytes;
};

/* A congestion control. Its hooks are those of a user's classes, and any may be NULL. */
struct algorithm {
    const char *parameters; /* their names; see cc/cc.h */
    const void *defaults;   /* a user's `struct parameters` */
    size_t state_bytes, receiver_state_bytes;
    bool wants_rtt; /* which makes each RoCE packet carry a timestamp */
    void (*on_start)(struct cc_flow *, picoseconds now);
    void (*on_send)(struct cc_flow *, struct cc_packet *, picoseconds now);
    void (*on_ack)(struct cc_flow *, const struct cc_ack *, picoseconds now);
    void (*on_cnp)(struct cc_flow *, picoseconds now);
    void (*on_feedback)(struct cc_flow *, const struct cc_packet *, picoseconds now);
    void (*on_grant)(struct cc_flow *, uint64_t bytes, picoseconds now);
    void (*on_loss)(struct cc_flow *, bool timeout, picoseconds now);
    void (*on_timer)(struct cc_flow *, picoseconds now);

    void (*on_listen)(struct cc_receiver *, picoseconds now); /* before its first packet */
    void (*on_data)(struct cc_receiver *, struct cc_inflow *, const struct cc_packet *, picoseconds now);
    void (*on_grant_timer)(struct cc_receiver *, picoseconds now);
};

extern struct algorithm none_algorithm, dcqcn_algorithm, hpcc_algorithm;
extern struct algorithm nscc_algorithm, credits_algorithm, nscc_credits_algorithm;
extern struct algorithm *users_algorithm; /* in the library of a user's C file */

/* transport */

enum notice_kind { NOTICE_DELIVERED, NOTICE_ACKNOWLEDGED, NOTICE_STALLED, NOTICE_WRONG_SUM };

/* What a host makes of a frame. */
enum reception { ACCEPTED, FOREIGN, MISDELIVERED, DAMAGED, BAD_CHECKSUM, LATE, RECEPTIONS };

struct addresses {
    uint8_t destination_mac[6], source_mac[6], source_ip[4], destination_ip[4];
    uint16_t source_port;
};

enum paths { PATHS_ECMP, PATHS_SPRAY, PATHS_REPS };

/* transport/tuning.py explains these. */
struct host_settings {
    uint32_t payload_bytes, frame_bytes, header_bytes, ack_every, path_count;
    bool selective;
    enum paths paths;
    uint64_t in_band_every;
    picoseconds rtt, timeout, patience, cnp_interval, freeze;
    double jitter_share;
    double cc_parameters[32];
    uint8_t header[64];
};

struct host_counts {
    uint64_t progress; /* packets acknowledged */
    uint64_t frames[RECEPTIONS];
};

struct flow_counts {
    uint64_t delivered_bytes, packets, retransmits, reordered, cnps, timeouts, trims;
    uint64_t sums, wrong_sums, slots_peak; /* of a tree's member; see transport/aggregate.c */
    picoseconds slot_time;
};

/* In LOG_FINISHED. */
struct finished_flow {
    uint64_t flow;
    picoseconds time;
    struct flow_counts counts;
};

/* In LOG_DEEP_HOPS: an echoed record of a queue that was at the bursts' threshold or above. */
struct deep_hop {
    uint16_t switch_id, port;
    uint32_t time_us;
};

/* LOG_RTTS is a histogram by the leading bits of a double's picoseconds, counted from those of 1. */
#define RTT_FRACTION_BITS 7

struct flow_sample {
    uint64_t flow, delivered_bytes; /* since its last sample */
    double rate_bps, window_bytes;
};

#define BLOCK_VALUES 64
#define MAX_VALUES 1024

enum collective { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER };

/* One host's place in a tree. */
struct member {
    uint32_t tree, place, members, slots, values;
    enum collective kind;
    bool sends_zeros; /* in the chunks to which it gives nothing */
    uint64_t seed;
};

struct slot {
    uint64_t sequence; /* of the chunk that waits for its result, or 0 */
    uint32_t tries;
    bool is_queued;
    picoseconds first_sent, deadline;
};

/* What a member's user may look into. */
struct member_state {
    uint64_t first, end, messages; /* this message's chunks; and how many messages came before */
    struct slot *slots;
    uint64_t wrong_sequence; /* of the first wrong result, which is kept; or 0 */
    uint32_t wrong_count, wrong_values[MAX_VALUES];
};

extern struct transport *roce_transport, *uet_transport;

struct hosts *hosts_new(struct network *network, const struct transport *transport,
                        const struct algorithm *algorithm, const struct host_settings *settings);
void hosts_add_nic(struct hosts *hosts, uint32_t index, uint32_t first);
struct host_counts *hosts_counts(struct hosts *hosts);
struct flow *flow_open(struct hosts *hosts, uint32_t number, const struct addresses *out,
                       const struct addresses *back);
void flow_route(struct flow *flow, int source_port, int destination_port, double line_bps);
void flow_send(struct flow *flow, uint64_t size_bytes, uint64_t tag, picoseconds time);
void flow_send_once(struct flow *flow, uint64_t size_bytes, picoseconds time);
void flow_close(struct flow *flow);
struct flow_counts *flow_counts(struct flow *flow);
struct flow *member_open(struct hosts *hosts, uint32_t number, const struct addresses *out,
                         const struct member *member, uint32_t port);
struct member_state *member_state(struct flow *flow);
void member_values(const struct flow *flow, uint32_t place, uint64_t sequence, uint32_t *values);
struct flow_sample flow_limits(const struct flow *flow);
uint32_t hosts_sample(struct hosts *hosts, const uint32_t *numbers, uint32_t count,
                      struct flow_sample *samples);

#endif

/* Links, queues and the one event loop that runs every switch and host. It does no I/O and reads no clock.
 *
 * Link i has the ports 2i and 2i + 1. A port belongs to a switch, to a RoCE host, or to the outside: what
 * reaches an outside port waits in `outbox` for a driver, and a driver sends from it with network_inject. */
#ifndef TESTBED_NETWORK_H
#define TESTBED_NETWORK_H

#include "agenda.h"
#include "log.h"
#include "switch.h"

#define PRIORITIES 8
#define CONTROL_PRIORITY 7
#define CONTROL_MAX_BYTES 400
#define SWITCH_PORTS 512
#define PACKET_ROOM 256

enum event_kind { EVENT_ARRIVAL, EVENT_SERVE_QUEUE, EVENT_SERVE_HOST, EVENT_PACE, EVENT_TIMER };
enum log_kind { LOG_NOTICES, LOG_IN_BAND, LOG_CAPTURE, LOG_OUTPUT, LOG_KINDS };

/* Mirrored by PortCounts in network.py. */
struct port_counts {
    uint64_t rx_packets, rx_bytes, tx_packets, tx_bytes;
    uint64_t queue_drops;
    uint64_t fault_drops; /* on the way to this port */
    uint64_t ecn_marks;
    uint64_t served, depth_sum, depth_max; /* data packets that left, and the queue behind them */
};

struct packet_list {
    struct packet *first, *last;
};

struct queue {
    struct packet_list packets;
    uint32_t depth;
};

/* A port's queues, where set_queue_rate and set_queue_depth have limited them. */
struct limits {
    picoseconds serve_at;
    struct limit {
        picoseconds gap, ready_at;
        uint32_t packets;
    } of[PRIORITIES];
};

struct node {
    struct p4switch *p4;
    uint64_t unconnected; /* frames sent to a port that has no link */
    struct port *ports[SWITCH_PORTS];
};

struct tamper {
    struct tamper *next;
    uint64_t countdown;
    uint16_t source_port;
    bool drop;
};

struct port {
    _Alignas(CACHE_LINE_BYTES) struct node *node; /* NULL unless it is a switch's */
    struct host *host;                            /* NULL unless it is a RoCE host's */
    uint32_t index;
    uint16_t number;
    uint8_t occupied; /* a bit for each queue that holds packets */
    bool serving;     /* an event will serve it */
    bool impaired, captured;
    double byte_time; /* in picoseconds */
    picoseconds delay, busy_until, control_busy_until;
    uint32_t buffer_packets; /* of each queue, as on BMv2 */
    struct limits *limits;   /* mostly NULL */
    struct port_counts counts;
    struct queue queues[PRIORITIES];

    double loss; /* 1 while the link is down */
    uint64_t random;
    struct tamper *tampers;
    uint64_t frames_captured;
};

struct network {
    struct agenda agenda;
    picoseconds now;
    bool attention; /* network_run returns, because a driver has something to take */
    struct packet_pool pool;
    struct port *ports;
    struct node *nodes;
    uint32_t port_count, node_count;
    struct transport *transport;
    struct packet_list outbox; /* each packet's tag is the port that it reached */
    struct log logs[LOG_KINDS];
};

static inline void list_push(struct packet_list *list, struct packet *packet) {
    packet->next = NULL;
    *(list->first ? &list->last->next : &list->first) = packet;
    list->last = packet;
}

static inline struct packet *list_pop(struct packet_list *list) {
    struct packet *packet = list->first;
    if (packet)
        list->first = packet->next;
    return packet;
}

static inline picoseconds time_on_wire(const struct port *port, uint32_t length) {
    return (picoseconds)(int64_t)(port->byte_time * length + 0.5);
}

/* Runs the events up to `until`, but at most `budget` of them. Returns whether it got there. */
bool network_run(struct network *network, picoseconds until, uint64_t budget);

/* A frame leaves an outside port at `time`. Past its first `given` bytes it is zeros. */
void network_inject(struct network *network, uint32_t port, const uint8_t *frame, uint32_t given,
                    uint32_t length, picoseconds time);

/* Moves a frame that reached the outside to LOG_OUTPUT. */
void network_log_output(struct network *network, struct packet *packet);

/* Puts a frame on the link behind those already sent, or a small control frame ahead of them. */
void port_transmit(struct network *network, struct port *port, struct packet *packet, picoseconds now);
void port_transmit_control(struct network *network, struct port *port, struct packet *packet,
                           picoseconds now);

/* link.c: whether a fault takes a frame on its way to `port`, and a copy for the link's capture. */
bool link_loses(struct port *port, struct packet *packet);
void link_capture(struct network *network, struct port *port, const struct packet *packet, picoseconds time);

#endif

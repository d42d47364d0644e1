/* Links, queues and the one event loop that runs every switch and host. It does no I/O and reads no clock.
 *
 * Link i has the ports 2i and 2i + 1. A port belongs to a switch, to an endpoint, or to the outside: what
 * reaches an outside port waits in `outbox` for a driver, and a driver sends from it with network_inject. */
#ifndef TESTBED_NETWORK_H
#define TESTBED_NETWORK_H

#include "core/agenda.h"
#include "core/log.h"
#include "switch/switch.h"

#define PRIORITIES 8
#define CONTROL_PRIORITY 7
#define SWITCH_PORTS 512
#define PACKET_ROOM 192
#define PAUSE_BYTES 60

/* In their order at one instant. The endpoints number their own kinds, from the last of these. */
enum { EVENT_ARRIVAL, EVENT_PAUSE, EVENT_SERVE_QUEUE, EVENT_OF_ENDPOINTS };

/* All that the network knows of the hosts in it. */
struct endpoints {
    void (*receive)(void *endpoint, struct packet *, picoseconds now);
    void (*resume)(void *endpoint, picoseconds now); /* its port is no longer paused */
    void (*wake)(struct endpoints *, const struct event *);
    void (*free)(struct endpoints *);
};

struct queue {
    struct packet_list packets;
    uint32_t depth, bytes;
};

/* A port's queues, where set_queue_rate and set_queue_depth have limited them. */
struct limits {
    picoseconds serve_at;
    struct limit {
        picoseconds gap, ready_at;
        uint32_t packets; /* in place of the port's buffer, or ANY_DEPTH */
    } of[PRIORITIES];
};

/* A port's part in its switch's shared buffer. With headroom it is lossless, and counts what came in by it.
 */
struct share {
    double alpha;
    int64_t headroom_bytes, gap_bytes;
    int64_t held, in_headroom;
    picoseconds pausing_since; /* or NEVER */
};

struct node {
    struct p4switch *p4;
    int64_t free_bytes; /* of its shared buffer */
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
    void *endpoint;                               /* NULL unless it is a host's */
    uint32_t index;
    uint16_t number;
    uint16_t far_node; /* one more than the index of the switch at the other end, or 0 */
    uint8_t occupied;  /* a bit for each queue that holds packets */
    bool serving;      /* an event will serve it */
    bool impaired, captured;
    bool paused;      /* by the other end: only control frames may leave */
    bool respaces;    /* it stands for a host on the wall clock */
    double byte_time; /* in picoseconds */
    picoseconds delay, busy_until;
    struct limits *limits; /* mostly NULL */
    struct share *share;   /* NULL where each of its queues has `buffer_bytes` to itself */
    struct port_counts counts;
    struct queue queues[PRIORITIES];

    uint64_t buffer_bytes;
    double loss; /* 1 while the link is down */
    uint64_t random;
    struct tamper *tampers;
    uint64_t frames_captured;
};

struct network {
    struct agenda agenda;
    picoseconds reached; /* for drivers, who can add nothing before it. An event knows only its own time. */
    bool attention;      /* network_run returns, because a driver has something to take */
    struct packet_pool pool;
    struct port *ports;
    struct node *nodes;
    uint32_t port_count, node_count;
    struct endpoints *endpoints;
    struct packet_list outbox; /* each packet's tag is the port that it reached */
    struct log logs[LOG_KINDS];
};

static inline picoseconds time_on_wire(const struct port *port, uint32_t length) {
    return (picoseconds)(int64_t)(port->byte_time * length + 0.5);
}

static inline void network_put_out(struct network *network, const struct port *port, struct packet *packet,
                                   picoseconds now) {
    packet->tag = port->index;
    packet->time = now;
    list_push(&network->outbox, packet);
}

/* Moves a frame that reached the outside to LOG_OUTPUT. */
void network_log_output(struct network *network, struct packet *packet);

/* queue.c: a frame reaches a switch's port, and the port is free for the next that waits. */
void queue_arrive(struct network *network, struct port *port, struct packet *packet, picoseconds now);
void queue_serve(struct network *network, struct port *port, picoseconds now);
void queue_resume(struct network *network, struct port *port, picoseconds now);

/* buffer.c: a data frame asks for room in a shared buffer, and gives it back. A pause frame leaves,
 * and arrives. */
bool buffer_admit(struct network *network, struct port *port, const struct packet *packet, picoseconds now);
void buffer_release(struct network *network, struct port *port, const struct packet *packet, picoseconds now);
void pause_launch(struct network *network, struct port *port, struct packet *packet, picoseconds end);
void pause_arrive(struct network *network, struct port *port, struct packet *packet, picoseconds now);

/* link.c: whether a fault takes a frame on its way to `port`, and a copy for the link's capture. */
bool link_loses(struct port *port, struct packet *packet);
void link_capture(struct network *network, struct port *port, const struct packet *packet, picoseconds time);

/* A frame's last bit leaves a port at `end`. Frames that reach a switch at one instant draw lots, since a
 * fixed order would give a full queue's last place to the same sender every time. A lot is a hash of the port
 * and its count of frames; or of the time, for an outside port, whose frames of one instant must keep their
 * order. */
static inline void link_launch(struct network *network, struct port *port, struct packet *packet,
                               picoseconds end) {
    uint64_t serial = port->counts.tx_packets++;
    port->counts.tx_bytes += packet->length;
    if (port->captured)
        link_capture(network, port, packet, end);
    struct event arrival = event_at(end + port->delay, EVENT_ARRIVAL, port->index ^ 1, packet);
    uint64_t turn = port->node || port->endpoint ? serial : end;
    uint64_t lot = port->far_node ? scramble(turn ^ (uint64_t)port->index << 40) % 512 : 0;
    agenda_add(&network->agenda, event_placed(arrival, port->far_node * 512 + lot, serial));
}

/* Puts a frame on the link, behind those already sent: none is ever overtaken. */
static inline void link_transmit(struct network *network, struct port *port, struct packet *packet,
                                 picoseconds now) {
    port->busy_until = later(now, port->busy_until) + time_on_wire(port, packet->length);
    link_launch(network, port, packet, port->busy_until);
}

#endif

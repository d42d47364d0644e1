/* Links, queues and the loop that runs every switch and host. It does no I/O and reads no clock.
 *
 * Link i has the ports 2i and 2i + 1. A port belongs to a switch, to an endpoint, or to the outside: what
 * reaches an outside port waits in `outbox` for a driver, and a driver sends from it with network_inject.
 *
 * Time passes in windows as long as the shortest link's delay. What is sent in one arrives in a later one, so
 * each switch runs its events of a window at one go, on any thread. The hosts share one agenda and the first
 * thread, since a driver may answer the news of one host at another, in no time. */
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
#define KEY_TIME_SHIFT 24
#define KEY_SPAN (1ull << 40) /* the picoseconds that a key can tell apart: about a second */
#define LOTS 512

/* In their order at one instant. The endpoints number their own kinds, from the last of these. */
enum { EVENT_ARRIVAL, EVENT_PAUSE, EVENT_SERVE_QUEUE, EVENT_OF_ENDPOINTS };

/* All that the network knows of the hosts in it. */
struct endpoints {
    void (*receive)(void *endpoint, struct packet *, picoseconds now);
    void (*resume)(void *endpoint, picoseconds now); /* its port may no longer be paused */
    void (*wake)(struct endpoints *, const struct event *);
    void (*free)(struct endpoints *);
};

struct queue {
    struct packet_list packets;
    uint32_t depth, bytes;
};

/* A port's queues, where set_queue_rate and set_queue_depth have limited them. */
struct limits {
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

/* A switch. Each of its ports has two events to come at most: the next frame to arrive, and its turn to send.
 * They are the leaves of a tree in which each parent has the lesser key, so the root has the next event. */
struct node {
    _Alignas(CACHE_LINE_BYTES) struct p4switch *p4;
    uint64_t *tree;
    uint32_t leaves, slot_count;
    struct port **slots, **ports; /* in the order of their links, and by number */
    struct packet **mail[2];      /* see link_carry. Past the slots is one that is set if any is. */
    struct log visits;            /* a hash table; see truth.h */
    uint64_t visit_mask, visit_count;
    int64_t free_bytes; /* of its shared buffer */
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
    uint16_t number, slot;
    uint8_t occupied; /* a bit for each queue that holds packets */
    bool impaired, captured;
    bool paused;   /* by the other end: only control frames may leave */
    bool respaces; /* it stands for a host on the wall clock */
    bool in_burst;
    uint16_t far_slot;
    double byte_time; /* in picoseconds */
    picoseconds delay, busy_until, serve_at;

    struct packet *incoming;  /* of a switch's port: the frames on their way to it, in order */
    struct node *far_node;    /* the switch at the other end, if any */
    struct packet *last_sent; /* to that switch */
    picoseconds last_arrival;
    struct limits *limits; /* mostly NULL */
    struct share *share;   /* NULL where each of its queues has `buffer_bytes` to itself */
    uint64_t buffer_bytes;
    struct port_counts counts;
    uint64_t peak_packets; /* since truth_sample */
    struct log depths;     /* how many data packets left 1, 2, ... behind them */
    struct queue queues[PRIORITIES];

    double loss; /* 1 while the link is down */
    uint64_t random;
    struct tamper *tampers;
    uint64_t frames_captured;
    struct log bursts;
};

struct window {
    picoseconds end;
    picoseconds before; /* how far the switches are to run now */
    picoseconds epoch;  /* time 0 of the keys */
    uint32_t parity;
    uint32_t burst_packets; /* the threshold of a burst, or ANY_DEPTH */
    bool is_crowded;        /* its packets do not fit the cache */
};

/* All that one thread writes, apart from the switch in its hands. */
struct worker {
    _Alignas(2 * CACHE_LINE_BYTES) struct network *network;
    struct crew *crew;
    struct window window;
    struct packet_pool pool;
    struct agenda *agenda;     /* the first thread's alone */
    struct log for_agenda;     /* the events that another thread has for it */
    picoseconds mail_due;      /* the first arrival of what it has put into mailboxes */
    uint64_t next_key, events; /* of the switches that it has run */
};

struct network {
    struct worker own; /* of the thread that runs the hosts */
    struct agenda agenda;
    picoseconds reached; /* for drivers, who can add nothing before it. An event knows only its own time. */
    bool attention;      /* network_run returns, because a driver has something to take */
    bool is_open, has_mail; /* of the window, and whether its switches have yet to fetch some */
    picoseconds lookahead, nodes_due;
    uint64_t recent_events;
    struct crew *crew; /* the other threads, or NULL */
    struct port *ports;
    struct node *nodes;
    uint32_t port_count, node_count, captured_links;
    struct endpoints *endpoints;
    struct packet_list outbox; /* each packet's tag is the port that it reached */
    struct log logs[LOG_KINDS];
};

static inline picoseconds time_on_wire(const struct port *port, uint32_t length) {
    return (picoseconds)(int64_t)(port->byte_time * length + 0.5);
}

/* Moves a frame that reached the outside to LOG_OUTPUT. */
void network_log_output(struct network *network, struct packet *packet);

/* run.c: no event comes before this time, which may be NEVER. */
picoseconds network_next_time(const struct network *network);

/* crew.c: other threads start on the switches; this one joins them, and then waits for the end. */
struct crew *crew_new(struct network *network, uint32_t workers);
void crew_start(struct crew *crew);
void crew_finish(struct crew *crew);
int64_t crew_packets(const struct crew *crew);
void crew_free(struct crew *crew);

/* queue.c: runs the events of some switches, as far as the worker's window says. */
void nodes_run(struct worker *worker, struct node *first, const struct node *end);

/* buffer.c: a data frame asks for room in a shared buffer, and gives it back. A pause frame leaves, and
 * arrives. */
bool buffer_admit(struct worker *worker, struct port *port, const struct packet *packet, picoseconds now);
void buffer_release(struct worker *worker, struct port *port, const struct packet *packet, picoseconds now);
void pause_launch(struct worker *worker, struct port *port, struct packet *packet, picoseconds end);
void pause_obey(struct worker *worker, struct port *port, struct packet *packet);

/* link.c: whether a fault takes a frame on its way to `port`, and a copy for the link's capture. */
bool link_loses(struct port *port, struct packet *packet);
void link_capture(struct network *network, struct port *port, const struct packet *packet, picoseconds time);

/* Sets one of a port's two events. Its key is its time, its kind, its lot and its port. */
static inline void node_schedule(const struct port *port, bool serves, picoseconds time, uint32_t rank,
                                 picoseconds epoch) {
    uint64_t key = earlier(time - epoch, KEY_SPAN - 2) << KEY_TIME_SHIFT | rank * SWITCH_PORTS | port->slot;
    uint64_t *tree = port->node->tree;
    uint32_t at = port->node->leaves + 2 * port->slot + serves;
    for (tree[at] = key = time == NEVER ? NEVER : key; at > 1; tree[at /= 2] = key)
        key = earlier(key, tree[at ^ 1]);
}

static inline void node_schedule_arrival(const struct port *port, picoseconds epoch) {
    const struct packet *next = port->incoming;
    node_schedule(port, false, next ? next->time : NEVER, next ? next->tag : 0, epoch);
}

static inline void node_schedule_serving(struct port *port, picoseconds time, picoseconds epoch) {
    node_schedule(port, true, port->serve_at = time, EVENT_SERVE_QUEUE * LOTS, epoch);
}

/* Frames that reach a switch at one instant draw lots, since a fixed order would give a full queue's last
 * place to the same sender every time. */
static inline uint32_t link_lot(const struct port *port, uint64_t turn) {
    return scramble(turn ^ (uint64_t)port->index << 40) % LOTS;
}

/* A frame will reach the other end at `time`. On the way to a switch it joins the link's list. That switch
 * may be running on another thread, and will use up a list that ends in this window. The frame then starts a
 * new one, which the switch fetches from its mailbox in the next window. */
static inline void link_carry(struct worker *worker, struct port *port, struct packet *packet,
                              picoseconds time, uint32_t kind, uint64_t serial) {
    struct node *far = port->far_node;
    if (!far) {
        struct event event = event_numbered(event_at(time, kind, port->index ^ 1, packet), serial);
        if (worker->agenda)
            agenda_add(worker->agenda, event);
        else
            *(struct event *)log_extend(&worker->for_agenda, sizeof event) = event;
        return;
    }
    packet->next = NULL;
    packet->time = time = later(time, worker->window.end); /* which binds only for no bytes and no delay */
    packet->tag = kind * LOTS + link_lot(port, serial);
    if (port->last_arrival >= worker->window.end) {
        __atomic_store_n(&port->last_sent->next, packet, __ATOMIC_RELAXED);
    } else {
        struct packet **mail = far->mail[worker->window.parity];
        mail[port->far_slot] = packet;
        __atomic_store_n(&mail[far->slot_count], packet, __ATOMIC_RELAXED);
        worker->mail_due = earlier(worker->mail_due, time);
    }
    port->last_sent = packet;
    port->last_arrival = time;
}

/* Counts a frame whose last bit leaves a port at `end`, and returns its number. */
static inline uint64_t link_count(struct network *network, struct port *port, const struct packet *packet,
                                  picoseconds end) {
    port->counts.tx_bytes += packet->length;
    if (port->captured)
        link_capture(network, port, packet, end);
    return port->counts.tx_packets++;
}

/* Puts a frame on the link, behind those already sent: none is ever overtaken. */
static inline void link_transmit(struct worker *worker, struct port *port, struct packet *packet,
                                 picoseconds now) {
    picoseconds end = port->busy_until = later(now, port->busy_until) + time_on_wire(port, packet->length);
    uint64_t serial = link_count(worker->network, port, packet, end);
    link_carry(worker, port, packet, end + port->delay, EVENT_ARRIVAL, serial);
}

/* Whether a frame gets through to a port, which then counts it. */
static inline bool link_delivers(struct worker *worker, struct port *port, struct packet *packet) {
    if (port->impaired && link_loses(port, packet)) {
        port->counts.fault_drops++;
        packet_free(&worker->pool, packet);
        return false;
    }
    port->counts.rx_packets++;
    port->counts.rx_bytes += packet->length;
    return true;
}

#endif

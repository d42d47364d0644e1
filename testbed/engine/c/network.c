/* The event loop, and the queues of the switches' ports. */
#include "network.h"

#include "roce.h"

/* Control frames pass at once until they have put the link this far behind; then they queue like others. */
#define CONTROL_CREDIT_BYTES 20000

/* A frame that would wait for less than this goes out without an event of its own. Its time stays exact. */
#define SHORT_WAIT_BYTES 256

#define CACHED_EVENTS 1000 /* with fewer than these to come, looking ahead costs more than it saves */

static void launch(struct network *network, struct port *port, struct packet *packet, picoseconds end) {
    port->counts.tx_packets++;
    port->counts.tx_bytes += packet->length;
    if (port->captured)
        link_capture(network, port, packet, end);
    agenda_add(&network->agenda, (struct event){end + port->delay, packet, EVENT_ARRIVAL, port->index ^ 1});
}

void port_transmit(struct network *network, struct port *port, struct packet *packet, picoseconds now) {
    port->busy_until = later(now, port->busy_until) + time_on_wire(port, packet->length);
    launch(network, port, packet, port->busy_until);
}

/* It does not wait for the frame on the wire, but the link pays for its bytes, so the bit rate holds. */
void port_transmit_control(struct network *network, struct port *port, struct packet *packet,
                           picoseconds now) {
    picoseconds duration = time_on_wire(port, packet->length);
    port->busy_until = later(now, port->busy_until) + duration;
    port->control_busy_until = later(now, port->control_busy_until) + duration;
    launch(network, port, packet, port->control_busy_until);
}

/* The switches' clock, which unlike the times of the events in one slot never steps back. */
static uint64_t clock_ns(const struct network *network) {
    return network->now / 1000;
}

/* Runs egress and sends the frame. Returns the copies that egress made, which are still to be queued. */
static inline struct packet *depart(struct network *network, struct port *port, struct packet *packet,
                                    uint32_t depth, bool ahead, picoseconds now) {
    uint8_t priority = packet->priority;
    if (priority != CONTROL_PRIORITY) {
        port->counts.served++;
        port->counts.depth_sum += depth;
        port->counts.depth_max = later(port->counts.depth_max, depth);
    }
    packet = switch_egress(port->node->p4, packet, depth, clock_ns(network));
    if (!packet || !packet->transmit)
        return packet;
    struct packet *copies = packet->next;
    bool arrived_marked = packet->tag;
    port->counts.ecn_marks += frame_is_marked(packet) && !arrived_marked;
    if (ahead) {
        port_transmit_control(network, port, packet, now);
    } else {
        port_transmit(network, port, packet, now);
        if (priority == CONTROL_PRIORITY)
            port->control_busy_until = port->busy_until;
    }
    return copies;
}

/* As in simple_switch, egress runs even for a port that leads nowhere. */
static struct packet *depart_nowhere(struct network *network, struct node *node, struct packet *packet) {
    packet = switch_egress(node->p4, packet, 0, clock_ns(network));
    if (!packet || !packet->transmit)
        return packet;
    struct packet *copies = packet->next;
    node->unconnected++;
    packet_free(&network->pool, packet);
    return copies;
}

static void serve_later(struct network *network, struct port *port) {
    port->serving = true;
    agenda_add(&network->agenda, (struct event){port->busy_until, port, EVENT_SERVE_QUEUE, port->index});
}

/* A limited queue waits for its turn, and does not hold up the others. */
static void serve_limited_later(struct network *network, struct port *port, picoseconds now) {
    picoseconds time = NEVER;
    for (int priority = 0; priority < PRIORITIES; priority++)
        if (port->occupied >> priority & 1)
            time = earlier(time, later(port->limits->of[priority].ready_at, later(now, port->busy_until)));
    if (time < port->limits->serve_at) {
        port->limits->serve_at = time;
        agenda_add(&network->agenda, (struct event){time, port, EVENT_SERVE_QUEUE, port->index});
    }
}

/* The highest queue whose turn it is, or -1 if a later call has replaced this event. */
static int limited_turn(struct port *port, picoseconds now) {
    if (now != port->limits->serve_at)
        return -1;
    port->limits->serve_at = NEVER;
    int priority = PRIORITIES - 1;
    while (!(port->occupied >> priority & 1) || port->limits->of[priority].ready_at > now)
        priority--;
    port->limits->of[priority].ready_at = now + port->limits->of[priority].gap;
    return priority;
}

static inline struct packet *enqueue(struct network *network, struct node *node, struct packet *packet,
                                     picoseconds now) {
    struct port *port = packet->port < SWITCH_PORTS ? node->ports[packet->port] : NULL;
    packet->enqueue_ns = clock_ns(network);
    packet->enqueue_depth = 0;
    if (!port || packet->priority >= PRIORITIES)
        return depart_nowhere(network, node, packet);
    bool ahead = packet->priority == CONTROL_PRIORITY && packet->length <= CONTROL_MAX_BYTES &&
                 !(port->occupied >> CONTROL_PRIORITY) &&
                 port->busy_until <= now + time_on_wire(port, CONTROL_CREDIT_BYTES);
    bool idle = !port->occupied && port->busy_until <= now + time_on_wire(port, SHORT_WAIT_BYTES);
    if ((ahead || idle) && !port->limits)
        return depart(network, port, packet, 0, ahead, now);

    struct queue *queue = &port->queues[packet->priority];
    if (queue->depth >= (port->limits ? port->limits->of[packet->priority].packets : port->buffer_packets)) {
        port->counts.queue_drops++;
        switch_discard(node->p4, packet);
        return NULL;
    }
    packet->enqueue_depth = queue->depth++;
    list_push(&queue->packets, packet);
    port->occupied |= 1 << packet->priority;
    if (port->limits)
        serve_limited_later(network, port, now);
    else if (!port->serving)
        serve_later(network, port);
    return NULL;
}

static void enqueue_all(struct network *network, struct node *node, struct packet *packets, picoseconds now) {
    while (packets) {
        struct packet *rest = packets->next;
        struct packet *copies = enqueue(network, node, packets, now);
        struct packet **end = &rest;
        while (copies && *end)
            end = &(*end)->next;
        if (copies)
            *end = copies;
        packets = rest;
    }
}

static void serve_queue(struct network *network, struct port *port, picoseconds now) {
    int priority = port->limits ? limited_turn(port, now) : 31 - __builtin_clz(port->occupied);
    if (priority < 0)
        return;
    struct queue *queue = &port->queues[priority];
    struct packet *packet = list_pop(&queue->packets);
    if (--queue->depth == 0)
        port->occupied &= ~(1 << priority);
    struct packet *copies = depart(network, port, packet, queue->depth, false, now);
    port->serving = false;
    if (port->limits)
        serve_limited_later(network, port, now);
    else if (port->occupied)
        serve_later(network, port);
    if (copies)
        enqueue_all(network, port->node, copies, now);
}

static void arrive(struct network *network, struct port *port, struct packet *packet, picoseconds now) {
    if (port->impaired && link_loses(port, packet)) {
        port->counts.fault_drops++;
        packet_free(&network->pool, packet);
        return;
    }
    port->counts.rx_packets++;
    port->counts.rx_bytes += packet->length;
    if (port->node) {
        struct p4switch *p4 = port->node->p4;
        packet->tag = frame_is_marked(packet);
        packet->next = NULL;
        enqueue_all(network, port->node, switch_ingress(p4, packet, port->number, clock_ns(network)), now);
    } else if (port->host) {
        host_receive(port->host, packet, now);
    } else {
        packet->tag = port->index;
        packet->time = now;
        list_push(&network->outbox, packet);
    }
}

/* Left to itself, gcc finds that these functions have no effect, and removes the calls. */
#define HINT static inline __attribute__((always_inline))

HINT void prefetch(const void *start, int lines) {
    for (int line = 0; line < lines; line++)
        __builtin_prefetch((const char *)start + line * CACHE_LINE_BYTES);
}

/* A large fabric's packets and ports do not fit the cache. Each stage asks for what the next will read. */
HINT void look_ahead(const struct network *network) {
    const struct event *event = agenda_peek(&network->agenda, 5);
    if (event && event->kind == EVENT_ARRIVAL) {
        prefetch(event->subject, 1);
        prefetch(((struct packet *)event->subject)->bytes + PACKET_HEADROOM + TELEMETRY_HEADROOM, 1);
        prefetch(&network->ports[event->port], 2);
    } else if (event) {
        prefetch(event->subject, event->kind == EVENT_PACE ? 6 : 3);
    }
    event = agenda_peek(&network->agenda, 3);
    if (event && event->kind == EVENT_SERVE_QUEUE)
        prefetch(((struct port *)event->subject)->queues[0].packets.first, 1);
    else if (event && event->kind == EVENT_ARRIVAL)
        prefetch(network->ports[event->port].node, 1);
    event = agenda_peek(&network->agenda, 1);
    if (event && event->kind == EVENT_SERVE_QUEUE) {
        const struct packet *packet = ((struct port *)event->subject)->queues[0].packets.first;
        if (packet) {
            prefetch(packet->data, 1);
            prefetch(packet->phv, 3);
        }
    }
}

bool network_run(struct network *network, picoseconds until, uint64_t budget) {
    network->attention = false;
    for (struct event event; agenda_take(&network->agenda, until, &event);) {
        if (network->agenda.near_count > CACHED_EVENTS)
            look_ahead(network);
        network->now = later(network->now, event.time);
        switch (event.kind) {
        case EVENT_ARRIVAL:
            arrive(network, &network->ports[event.port], event.subject, event.time);
            break;
        case EVENT_SERVE_QUEUE:
            serve_queue(network, event.subject, event.time);
            break;
        case EVENT_SERVE_HOST:
            host_serve(event.subject, event.time);
            break;
        case EVENT_PACE:
            flow_paced(event.subject, event.time);
            break;
        case EVENT_TIMER:
            flow_timer(event.subject, event.time);
            break;
        }
        if (network->attention || --budget == 0)
            return false;
    }
    network->now = later(network->now, until);
    return true;
}

/* Payloads are zeros, so most frames need only their headers stored. */
static uint32_t bytes_to_store(const uint8_t *frame, uint32_t length) {
    if (length <= PACKET_ROOM)
        return length;
    const uint8_t *tail = frame + PACKET_ROOM;
    return tail[0] == 0 && memcmp(tail, tail + 1, length - PACKET_ROOM - 1) == 0 ? PACKET_ROOM : length;
}

void network_inject(struct network *network, uint32_t index, const uint8_t *frame, uint32_t given,
                    uint32_t length, picoseconds time) {
    struct port *port = &network->ports[index];
    struct packet *packet = packet_new(&network->pool, bytes_to_store(frame, given), length);
    memcpy(packet->data, frame, packet->stored);
    time = later(time, network->now);
    /* A RoCE host that woke late sends what it owes in a burst. Spacing it out again keeps the machine's
     * jitter from looking like congestion. */
    struct roce_frame parsed;
    if (network->ports[index ^ 1].node && frame_parse(packet, &parsed) && frame_is_data(&parsed)) {
        time = later(time, port->busy_until);
        port->busy_until = time + time_on_wire(port, length);
    }
    launch(network, port, packet, time);
}

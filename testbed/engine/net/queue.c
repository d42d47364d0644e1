/* The queues of the switches' ports, between a program's ingress and its egress. */
#include "ip.h"
#include "network.h"

/* These frames go on the link without an event of their own, as nothing could come between. Their times stay
 * exact: a control frame that waits for about one frame, and a data frame that waits for a control frame. */
#define CONTROL_WAIT_BYTES 5000
#define SHORT_WAIT_BYTES 256

/* Runs egress and sends the frame. Returns the copies that egress made, which are still to be queued. */
static inline struct packet *depart(struct network *network, struct port *port, struct packet *packet,
                                    uint32_t depth, picoseconds now) {
    if (packet->priority != CONTROL_PRIORITY) {
        port->counts.served++;
        port->counts.depth_sum += depth;
        port->counts.depth_max = later(port->counts.depth_max, depth);
    } else {
        port->counts.trims += packet->queued_bytes < packet->length;
    }
    packet = port->node->p4->egress(port->node->p4, packet, depth, now / 1000);
    if (!packet || !packet->transmit)
        return packet;
    struct packet *copies = packet->next;
    port->counts.ecn_marks += ip_is_marked(packet) && !packet->arrived_marked;
    link_transmit(network, port, packet, now);
    return copies;
}

/* As in simple_switch, egress runs even for a port that leads nowhere. */
static struct packet *depart_nowhere(struct network *network, struct node *node, struct packet *packet,
                                     picoseconds now) {
    packet = node->p4->egress(node->p4, packet, 0, now / 1000);
    if (!packet || !packet->transmit)
        return packet;
    struct packet *copies = packet->next;
    node->p4->counts.unconnected++;
    packet_free(&network->pool, packet);
    return copies;
}

/* A bit for each queue that holds a packet and may send. */
static inline uint32_t sendable(const struct port *port) {
    return port->occupied & (port->paused ? 1 << CONTROL_PRIORITY : 0xff);
}

/* A limited queue waits for its turn, and does not hold up the others. */
static void serve_limited_later(struct network *network, struct port *port, picoseconds now) {
    picoseconds time = NEVER;
    for (int priority = 0; priority < PRIORITIES; priority++)
        if (sendable(port) >> priority & 1)
            time = earlier(time, later(port->limits->of[priority].ready_at, later(now, port->busy_until)));
    if (time < port->limits->serve_at) {
        port->limits->serve_at = time;
        agenda_add(&network->agenda, event_at(time, EVENT_SERVE_QUEUE, port->index, port));
    }
}

static inline void serve_later(struct network *network, struct port *port, picoseconds now) {
    if (port->limits) {
        serve_limited_later(network, port, now);
    } else if (!port->serving && sendable(port)) {
        port->serving = true;
        agenda_add(&network->agenda,
                   event_at(later(now, port->busy_until), EVENT_SERVE_QUEUE, port->index, port));
    }
}

void queue_resume(struct network *network, struct port *port, picoseconds now) {
    serve_later(network, port, now);
}

/* The highest queue whose turn it is, or -1: a later call may have replaced this event. */
static int limited_turn(struct port *port, picoseconds now) {
    if (now != port->limits->serve_at)
        return -1;
    port->limits->serve_at = NEVER;
    int priority = PRIORITIES - 1;
    while (priority >= 0 && (!(sendable(port) >> priority & 1) || port->limits->of[priority].ready_at > now))
        priority--;
    if (priority >= 0)
        port->limits->of[priority].ready_at = now + port->limits->of[priority].gap;
    return priority;
}

static inline bool is_free_within(const struct port *port, uint32_t bytes, picoseconds now) {
    return port->busy_until <= now + time_on_wire(port, bytes);
}

static inline bool is_pooled(const struct port *port, const struct packet *packet) {
    return port->share && packet->priority != CONTROL_PRIORITY;
}

/* An empty queue takes a frame of any size. */
static inline bool admit(struct network *network, struct port *port, const struct packet *packet,
                         picoseconds now) {
    const struct queue *queue = &port->queues[packet->priority];
    uint32_t depth = port->limits ? port->limits->of[packet->priority].packets : ANY_DEPTH;
    if (queue->depth >= depth)
        return false;
    if (is_pooled(port, packet))
        return buffer_admit(network, port, packet, now);
    return depth != ANY_DEPTH || !queue->depth || queue->bytes + packet->queued_bytes <= port->buffer_bytes;
}

static inline struct packet *enqueue(struct network *network, struct node *node, struct packet *packet,
                                     picoseconds now) {
    struct port *port = packet->port < SWITCH_PORTS ? node->ports[packet->port] : NULL;
    packet->enqueue_ns = now / 1000;
    packet->enqueue_depth = 0;
    if (!port || packet->priority >= PRIORITIES)
        return depart_nowhere(network, node, packet, now);
    bool is_next =
        packet->priority == CONTROL_PRIORITY
            ? !(port->occupied >> CONTROL_PRIORITY) && is_free_within(port, CONTROL_WAIT_BYTES, now)
            : !port->occupied && !port->paused && is_free_within(port, SHORT_WAIT_BYTES, now);
    if (is_next && !port->limits)
        return depart(network, port, packet, 0, now);
    if (!admit(network, port, packet, now)) {
        port->counts.queue_drops++;
        switch_discard(node->p4, packet);
        return NULL;
    }
    struct queue *queue = &port->queues[packet->priority];
    packet->enqueue_depth = queue->depth++;
    queue->bytes += packet->queued_bytes;
    list_push(&queue->packets, packet);
    port->occupied |= 1 << packet->priority;
    serve_later(network, port, now);
    return NULL;
}

static void enqueue_all(struct network *network, struct node *node, struct packet *packets, picoseconds now) {
    struct packet_list waiting = {0};
    list_extend(&waiting, packets);
    while (waiting.first)
        list_extend(&waiting, enqueue(network, node, list_pop(&waiting), now));
}

static inline struct packet *dequeue(struct network *network, struct port *port, int priority,
                                     picoseconds now) {
    struct queue *queue = &port->queues[priority];
    struct packet *packet = list_pop(&queue->packets);
    queue->bytes -= packet->queued_bytes;
    if (--queue->depth == 0) {
        port->occupied &= ~(1 << priority);
    } else { /* what has waited long has left the cache */
        prefetch(queue->packets.first->next, 1);
        prefetch(queue->packets.first->data, 1);
        prefetch(queue->packets.first->phv, 3);
    }
    if (is_pooled(port, packet))
        buffer_release(network, port, packet, now);
    return depart(network, port, packet, queue->depth, now);
}

/* Since this event was made, a pause may have come, or control frames may have taken the link. */
__attribute__((flatten)) void queue_serve(struct network *network, struct port *port, picoseconds now) {
    int priority = -1;
    port->serving = false;
    if (port->limits)
        priority = limited_turn(port, now);
    else if (sendable(port) && is_free_within(port, SHORT_WAIT_BYTES, now))
        priority = 31 - __builtin_clz(sendable(port));
    struct packet *copies = priority < 0 ? NULL : dequeue(network, port, priority, now);
    serve_later(network, port, now);
    enqueue_all(network, port->node, copies, now);
}

__attribute__((flatten)) void queue_arrive(struct network *network, struct port *port, struct packet *packet,
                                           picoseconds now) {
    packet->arrived_marked = ip_is_marked(packet);
    packet->ingress_port = port->number;
    packet->next = NULL;
    struct p4switch *p4 = port->node->p4;
    enqueue_all(network, port->node, p4->ingress(p4, packet, port->number, now / 1000), now);
}

/* Lets one of a port's queues hold so many packets, and send one every `gap`. */
void queue_limit(struct network *network, uint32_t index, uint32_t priority, picoseconds gap,
                 uint32_t packets) {
    struct port *port = &network->ports[index];
    if (!port->limits) {
        port->limits = allocate(sizeof *port->limits);
        port->limits->serve_at = NEVER;
        for (int each = 0; each < PRIORITIES; each++)
            port->limits->of[each].packets = ANY_DEPTH;
    }
    port->limits->of[priority] = (struct limit){.gap = gap, .packets = packets};
}

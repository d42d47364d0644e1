/* The queues of the switches' ports, between a program's ingress and its egress. */
#include "ip.h"
#include "network.h"

#define CONTROL_PRIORITY 7
#define CONTROL_MAX_BYTES 400

/* Control frames pass at once until they have put the link this far behind; then they queue like others. */
#define CONTROL_CREDIT_BYTES 20000

/* A frame that would wait for less than this goes out without an event of its own. Its time stays exact. */
#define SHORT_WAIT_BYTES 256

/* Runs egress and sends the frame. Returns the copies that egress made, which are still to be queued. */
static inline struct packet *depart(struct network *network, struct port *port, struct packet *packet,
                                    uint32_t depth, bool ahead, picoseconds now) {
    uint8_t priority = packet->priority;
    if (priority != CONTROL_PRIORITY) {
        port->counts.served++;
        port->counts.depth_sum += depth;
        port->counts.depth_max = later(port->counts.depth_max, depth);
    }
    packet = port->node->p4->egress(port->node->p4, packet, depth, now / 1000);
    if (!packet || !packet->transmit)
        return packet;
    struct packet *copies = packet->next;
    bool arrived_marked = packet->tag;
    port->counts.ecn_marks += ip_is_marked(packet) && !arrived_marked;
    if (ahead) {
        link_transmit_control(network, port, packet, now);
    } else {
        link_transmit(network, port, packet, now);
        if (priority == CONTROL_PRIORITY)
            port->control_busy_until = port->busy_until;
    }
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

static void serve_later(struct network *network, struct port *port) {
    port->serving = true;
    agenda_add(&network->agenda, event_at(port->busy_until, EVENT_SERVE_QUEUE, port->index, port));
}

/* A limited queue waits for its turn, and does not hold up the others. */
static void serve_limited_later(struct network *network, struct port *port, picoseconds now) {
    picoseconds time = NEVER;
    for (int priority = 0; priority < PRIORITIES; priority++)
        if (port->occupied >> priority & 1)
            time = earlier(time, later(port->limits->of[priority].ready_at, later(now, port->busy_until)));
    if (time < port->limits->serve_at) {
        port->limits->serve_at = time;
        agenda_add(&network->agenda, event_at(time, EVENT_SERVE_QUEUE, port->index, port));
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
    packet->enqueue_ns = now / 1000;
    packet->enqueue_depth = 0;
    if (!port || packet->priority >= PRIORITIES)
        return depart_nowhere(network, node, packet, now);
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
    struct packet_list waiting = {0};
    list_extend(&waiting, packets);
    while (waiting.first)
        list_extend(&waiting, enqueue(network, node, list_pop(&waiting), now));
}

__attribute__((flatten)) void queue_serve(struct network *network, struct port *port, picoseconds now) {
    int priority = port->limits ? limited_turn(port, now) : 31 - __builtin_clz(port->occupied);
    if (priority < 0)
        return;
    struct queue *queue = &port->queues[priority];
    struct packet *packet = list_pop(&queue->packets);
    if (--queue->depth == 0) {
        port->occupied &= ~(1 << priority);
    } else { /* what has waited long has left the cache */
        prefetch(queue->packets.first->next, 1);
        prefetch(queue->packets.first->data, 1);
        prefetch(queue->packets.first->phv, 3);
    }
    struct packet *copies = depart(network, port, packet, queue->depth, false, now);
    port->serving = false;
    if (port->limits)
        serve_limited_later(network, port, now);
    else if (port->occupied)
        serve_later(network, port);
    enqueue_all(network, port->node, copies, now);
}

__attribute__((flatten)) void queue_arrive(struct network *network, struct port *port, struct packet *packet,
                                           picoseconds now) {
    packet->tag = ip_is_marked(packet);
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
            port->limits->of[each].packets = port->buffer_packets;
    }
    port->limits->of[priority] = (struct limit){.gap = gap, .packets = packets};
}

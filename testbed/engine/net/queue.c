/* A switch's events, and its ports' queues between a program's ingress and its egress. */
#include "ip.h"
#include "truth.h"

/* These frames go on the link without an event of their own, as nothing could come between. Their times stay
 * exact: a control frame that waits for about one frame, and a data frame that waits for a control frame. */
#define CONTROL_WAIT_BYTES 5000
#define SHORT_WAIT_BYTES 256

/* To ask for NULL would cost a walk through the page tables. */
HINT void prefetch_next(const struct packet *packet) {
    const struct packet *next = __atomic_load_n(&packet->next, __ATOMIC_RELAXED);
    packet_prefetch(next ? next : packet);
}

/* Runs egress and sends the frame. Returns the copies that egress made, which are still to be queued. */
static inline struct packet *depart(struct worker *worker, struct port *port, struct packet *packet,
                                    uint32_t depth, picoseconds now) {
    if (packet->priority != CONTROL_PRIORITY)
        truth_depart(port, depth, worker->window.burst_packets, now);
    else
        port->counts.trims += packet->queued_bytes < packet->length;
    packet = port->node->p4->egress(port->node->p4, packet, depth, now / 1000);
    if (!packet || !packet->transmit)
        return packet;
    struct packet *copies = packet->next;
    port->counts.ecn_marks += ip_is_marked(packet) && !packet->arrived_marked;
    link_transmit(worker, port, packet, now);
    return copies;
}

/* As in simple_switch, egress runs even for a port that leads nowhere. */
static struct packet *depart_nowhere(struct worker *worker, struct node *node, struct packet *packet,
                                     picoseconds now) {
    packet = node->p4->egress(node->p4, packet, 0, now / 1000);
    if (!packet || !packet->transmit)
        return packet;
    struct packet *copies = packet->next;
    node->p4->counts.unconnected++;
    packet_free(&worker->pool, packet);
    return copies;
}

/* A bit for each queue that holds a packet and may send. */
static inline uint32_t sendable(const struct port *port) {
    return port->occupied & (port->paused ? 1 << CONTROL_PRIORITY : 0xff);
}

/* A limited queue waits for its turn, and does not hold up the others. */
static picoseconds limited_time(const struct port *port) {
    picoseconds time = NEVER;
    for (int priority = 0; priority < PRIORITIES; priority++)
        if (sendable(port) >> priority & 1)
            time = earlier(time, port->limits->of[priority].ready_at);
    return time;
}

static inline picoseconds next_turn(const struct port *port, picoseconds now) {
    picoseconds ready_at = port->limits ? limited_time(port) : sendable(port) ? 0 : NEVER;
    return later(ready_at, later(now, port->busy_until));
}

static inline void serve_later(struct worker *worker, struct port *port, picoseconds now) {
    picoseconds time = next_turn(port, now);
    if (time < port->serve_at)
        node_schedule_serving(port, time, worker->window.epoch);
}

/* The highest queue whose turn it is, or -1. */
static int limited_turn(struct port *port, picoseconds now) {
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
static inline bool admit(struct worker *worker, struct port *port, const struct packet *packet,
                         picoseconds now) {
    const struct queue *queue = &port->queues[packet->priority];
    uint32_t depth = port->limits ? port->limits->of[packet->priority].packets : ANY_DEPTH;
    if (queue->depth >= depth)
        return false;
    if (is_pooled(port, packet))
        return buffer_admit(worker, port, packet, now);
    return depth != ANY_DEPTH || !queue->depth || queue->bytes + packet->queued_bytes <= port->buffer_bytes;
}

static inline struct packet *enqueue(struct worker *worker, struct node *node, struct packet *packet,
                                     picoseconds now) {
    struct port *port = packet->port < SWITCH_PORTS ? node->ports[packet->port] : NULL;
    packet->enqueue_ns = now / 1000;
    packet->enqueue_depth = 0;
    if (!port || packet->priority >= PRIORITIES)
        return depart_nowhere(worker, node, packet, now);
    bool is_next =
        packet->priority == CONTROL_PRIORITY
            ? !(port->occupied >> CONTROL_PRIORITY) && is_free_within(port, CONTROL_WAIT_BYTES, now)
            : !port->occupied && !port->paused && is_free_within(port, SHORT_WAIT_BYTES, now);
    if (is_next && !port->limits)
        return depart(worker, port, packet, 0, now);
    if (!admit(worker, port, packet, now)) {
        port->counts.queue_drops++;
        switch_discard(node->p4, packet);
        return NULL;
    }
    struct queue *queue = &port->queues[packet->priority];
    packet->enqueue_depth = queue->depth++;
    queue->bytes += packet->queued_bytes;
    list_push(&queue->packets, packet);
    port->occupied |= 1 << packet->priority;
    serve_later(worker, port, now);
    return NULL;
}

static __attribute__((noinline)) void enqueue_all(struct worker *worker, struct node *node,
                                                  struct packet *packets, picoseconds now) {
    struct packet_list waiting = {0};
    list_extend(&waiting, packets);
    while (waiting.first)
        list_extend(&waiting, enqueue(worker, node, list_pop(&waiting), now));
}

static inline struct packet *dequeue(struct worker *worker, struct port *port, int priority,
                                     picoseconds now) {
    struct queue *queue = &port->queues[priority];
    struct packet *packet = list_pop(&queue->packets);
    queue->bytes -= packet->queued_bytes;
    if (--queue->depth == 0) {
        port->occupied &= ~(1 << priority);
    } else { /* what has waited long has left the cache */
        prefetch_next(queue->packets.first);
        prefetch(queue->packets.first->phv, 3);
    }
    if (is_pooled(port, packet))
        buffer_release(worker, port, packet, now);
    return depart(worker, port, packet, queue->depth, now);
}

/* Since its turn was set, a pause may have come, or control frames may have taken the link. */
static inline struct packet *serve(struct worker *worker, struct port *port, picoseconds now) {
    int priority = -1;
    if (port->limits)
        priority = limited_turn(port, now);
    else if (sendable(port) && is_free_within(port, SHORT_WAIT_BYTES, now))
        priority = 31 - __builtin_clz(sendable(port));
    struct packet *copies = priority < 0 ? NULL : dequeue(worker, port, priority, now);
    node_schedule_serving(port, next_turn(port, now), worker->window.epoch);
    return copies;
}

/* Both return the packets that are still to be queued. */
static inline struct packet *arrive(struct worker *worker, struct port *port, picoseconds now) {
    struct packet *packet = port->incoming;
    if ((port->incoming = packet->next))
        prefetch_next(port->incoming);
    node_schedule_arrival(port, worker->window.epoch);
    if (packet->tag / LOTS == EVENT_PAUSE) {
        pause_obey(worker, port, packet);
        serve_later(worker, port, now);
        return NULL;
    }
    if (!link_delivers(worker, port, packet))
        return NULL;
    truth_enter(port->node, packet);
    packet->tag = ip_is_marked(packet) | port->number
                                             << 1; /* and so its first two bit fields, in one store */
    packet->next = NULL;
    packet = port->node->p4->ingress(port->node->p4, packet, port->number, now / 1000);
    return packet && !packet->next ? enqueue(worker, port->node, packet, now) : packet;
}

static void fetch_mail(struct worker *worker, struct node *node, struct packet **mail) {
    for (uint32_t slot = 0; slot < node->slot_count; slot++)
        if (mail[slot]) {
            packet_prefetch(mail[slot]);
            prefetch(node->slots[slot], 4);
        }
    for (uint32_t slot = 0; slot < node->slot_count; slot++)
        if (mail[slot]) {
            node->slots[slot]->incoming = mail[slot];
            prefetch_next(mail[slot]);
            node_schedule_arrival(node->slots[slot], worker->window.epoch);
            mail[slot] = NULL;
        }
    mail[node->slot_count] = NULL;
}

/* A large fabric's switch has left the cache since its last window. Each pass asks for all that it can reach.
 */
static void warm_up(const struct node *node) {
    struct port **end = node->slots + node->slot_count;
    prefetch(node->visits.bytes, earlier(node->visits.used / CACHE_LINE_BYTES, 24));
    for (struct port **port = node->slots; port < end; port++)
        prefetch(*port, 5);
    for (int pass = 0; pass < 2; pass++)
        for (struct port **port = node->slots; port < end; port++) {
            const struct packet *firsts[] = {(*port)->incoming, (*port)->queues[0].packets.first};
            for (int each = 0; each < 2; each++)
                if (firsts[each] && pass)
                    prefetch_next(firsts[each]);
                else if (firsts[each])
                    packet_prefetch(firsts[each]);
        }
}

__attribute__((flatten)) void nodes_run(struct worker *worker, struct node *node, const struct node *end) {
    const struct window window = worker->window;
    uint64_t bound = (later(window.before, window.epoch) - window.epoch) << KEY_TIME_SHIFT, key;
    for (; node < end; node++) {
        struct packet **mail = node->mail[window.parity ^ 1];
        if (window.is_crowded && node->tree[1] < bound)
            warm_up(node);
        if (mail[node->slot_count])
            fetch_mail(worker, node, mail);
        for (; (key = node->tree[1]) < bound; worker->events++) {
            struct port *port = node->slots[key % SWITCH_PORTS];
            picoseconds now = window.epoch + (key >> KEY_TIME_SHIFT);
            node->p4->pool = &worker->pool;
            bool serves = key & EVENT_SERVE_QUEUE * LOTS * SWITCH_PORTS;
            struct packet *rest = serves ? serve(worker, port, now) : arrive(worker, port, now);
            if (rest)
                enqueue_all(worker, node, rest, now);
        }
        worker->next_key = earlier(worker->next_key, key);
    }
}

/* Lets one of a port's queues hold so many packets, and send one every `gap`. */
void queue_limit(struct network *network, uint32_t index, uint32_t priority, picoseconds gap,
                 uint32_t packets) {
    struct port *port = &network->ports[index];
    if (!port->limits) {
        port->limits = allocate(sizeof *port->limits);
        for (int each = 0; each < PRIORITIES; each++)
            port->limits->of[each].packets = ANY_DEPTH;
    }
    port->limits->of[priority] = (struct limit){.gap = gap, .packets = packets};
}

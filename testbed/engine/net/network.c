/* Building a network, its event loop, and taking it down. */
#include "network.h"

#include "ip.h"

#define CACHED_EVENTS 1000 /* with fewer than these to come, looking ahead costs more than it saves */
#define MAX_OUTPUT_BYTES (64 << 20) /* like a full socket, an output that nobody reads drops frames */

struct network *network_new(uint32_t links, uint32_t switches, picoseconds grain, picoseconds horizon,
                            uint64_t seed) {
    struct network *network = allocate(sizeof *network);
    agenda_init(&network->agenda, grain, horizon);
    network->pool.room = PACKET_ROOM;
    network->port_count = 2 * links;
    network->node_count = switches;
    size_t ports_bytes = (2 * links + 1) * sizeof *network->ports;
    network->ports = memset(checked_memory(aligned_alloc(CACHE_LINE_BYTES, ports_bytes)), 0, ports_bytes);
    network->nodes = allocate((switches + 1) * sizeof *network->nodes);
    for (uint32_t index = 0; index < network->port_count; index++) {
        network->ports[index].index = index;
        network->ports[index].random = seed << 32 | index;
    }
    return network;
}

void network_attach(struct network *network, uint32_t index, uint32_t node, void *p4, uint32_t number) {
    struct port *port = &network->ports[index];
    port->node = &network->nodes[node];
    port->number = number;
    network->ports[index ^ 1].far_node = node + 1;
    port->node->p4 = p4;
    port->node->ports[number] = port;
    port->node->p4->pool = &network->pool;
}

static void free_port(struct port *port) {
    for (struct queue *queue = port->queues; queue < port->queues + PRIORITIES; queue++)
        for (struct packet *packet; (packet = list_pop(&queue->packets));)
            switch_discard(port->node->p4, packet);
    for (struct tamper *tamper; (tamper = port->tampers); free(tamper))
        port->tampers = tamper->next;
    free(port->limits);
    free(port->share);
}

/* The switches must still exist. */
void network_free(struct network *network) {
    for (struct event event; agenda_take(&network->agenda, NEVER - 1, &event);)
        if (event_kind(&event) <= EVENT_PAUSE)
            packet_free(&network->pool, event.subject);
    for (struct packet *packet; (packet = list_pop(&network->outbox));)
        packet_free(&network->pool, packet);
    for (uint32_t index = 0; index < network->port_count; index++)
        free_port(&network->ports[index]);
    for (int kind = 0; kind < LOG_KINDS; kind++)
        free(network->logs[kind].bytes);
    if (network->endpoints)
        network->endpoints->free(network->endpoints);
    packet_pool_clear(&network->pool);
    agenda_clear(&network->agenda);
    free(network->ports);
    free(network->nodes);
    free(network);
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
        queue_arrive(network, port, packet, now);
    } else if (port->endpoint) {
        network->endpoints->receive(port->endpoint, packet, now);
    } else {
        network_put_out(network, port, packet, now);
    }
}

/* A large fabric's packets and ports do not fit the cache. Each stage asks for what the next will read. */
HINT void look_ahead(const struct network *network) {
    const struct event *event = agenda_peek(&network->agenda, 5);
    if (event && event_kind(event) == EVENT_ARRIVAL) {
        packet_prefetch(event->subject);
        prefetch(&network->ports[event_index(event)], 2);
    } else if (event) {
        prefetch(event->subject, event_kind(event) == EVENT_SERVE_QUEUE ? 3 : 6);
    }
    event = agenda_peek(&network->agenda, 3);
    if (event && event_kind(event) == EVENT_ARRIVAL)
        prefetch(network->ports[event_index(event)].node, 1);
}

/* Runs the events up to `until`, but at most `budget` of them. Returns whether it got there. */
bool network_run(struct network *network, picoseconds until, uint64_t budget) {
    network->attention = false;
    for (struct event event; agenda_take(&network->agenda, until, &event);) {
        if (network->agenda.wheel_count > CACHED_EVENTS)
            look_ahead(network);
        network->reached = event.time;
        if (event_kind(&event) == EVENT_ARRIVAL)
            arrive(network, &network->ports[event_index(&event)], event.subject, event.time);
        else if (event_kind(&event) == EVENT_SERVE_QUEUE)
            queue_serve(network, event.subject, event.time);
        else if (event_kind(&event) == EVENT_PAUSE)
            pause_arrive(network, &network->ports[event_index(&event)], event.subject, event.time);
        else
            network->endpoints->wake(network->endpoints, &event);
        if (network->attention || --budget == 0)
            return false;
    }
    network->reached = later(network->reached, until);
    return true;
}

/* Payloads are zeros, so most frames need only their headers stored. */
static uint32_t bytes_to_store(const uint8_t *frame, uint32_t length) {
    if (length <= PACKET_ROOM)
        return length;
    const uint8_t *tail = frame + PACKET_ROOM;
    return tail[0] == 0 && memcmp(tail, tail + 1, length - PACKET_ROOM - 1) == 0 ? PACKET_ROOM : length;
}

/* A frame leaves an outside port at `time`. Past its first `given` bytes it is zeros. */
void network_inject(struct network *network, uint32_t index, const uint8_t *frame, uint32_t given,
                    uint32_t length, picoseconds time) {
    struct port *port = &network->ports[index];
    struct packet *packet = packet_new(&network->pool, bytes_to_store(frame, given), length);
    memcpy(packet->data, frame, packet->stored);
    time = later(time, network->reached);
    if (network->ports[index ^ 1].endpoint && given >= PAUSE_BYTES && read16(frame + 12) == ETHERTYPE_PAUSE) {
        pause_launch(network, port, packet, time);
        return;
    }
    /* A host that woke late sends what it owes in a burst. Spacing it out again keeps the machine's jitter
     * from looking like congestion. */
    if (port->respaces && ip_find_udp_data(packet)) {
        time = later(time, port->busy_until);
        port->busy_until = time + time_on_wire(port, length);
    }
    link_launch(network, port, packet, time);
}

void network_interrupt(struct network *network) {
    network->attention = true;
}

picoseconds network_now(const struct network *network) {
    return network->reached;
}

uint64_t network_packets_under_way(const struct network *network) {
    return network->pool.in_use;
}

/* With `new_period`, each port's depth_max starts again from 0. */
void network_read_ports(struct network *network, struct port_counts *counts, bool new_period) {
    for (uint32_t index = 0; index < network->port_count; index++) {
        const struct share *share = network->ports[index].share;
        counts[index] = network->ports[index].counts;
        if (share && share->pausing_since != NEVER)
            counts[index].pause_time += network->reached - share->pausing_since;
        if (new_period)
            network->ports[index].counts.depth_max = 0;
    }
}

void network_log_output(struct network *network, struct packet *packet) {
    struct log *log = &network->logs[LOG_OUTPUT];
    if (log->used < MAX_OUTPUT_BYTES) {
        struct log_record record = {.time = packet->time, .index = packet->tag, .size = packet->length};
        log_add_frame(log, record, packet);
    } else {
        network->ports[packet->tag ^ 1].counts.queue_drops++;
    }
    packet_free(&network->pool, packet);
}

struct log *network_log(struct network *network, enum log_kind kind) {
    if (kind == LOG_OUTPUT)
        for (struct packet *packet; (packet = list_pop(&network->outbox));)
            network_log_output(network, packet);
    return &network->logs[kind];
}

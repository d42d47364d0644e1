/* Building a network, reaching into it from outside, and taking it down. */
#include "ip.h"
#include "truth.h"

#define MAX_OUTPUT_BYTES (64 << 20) /* like a full socket, an output that nobody reads drops frames */

struct network *network_new(uint32_t links, uint32_t switches, picoseconds grain, picoseconds horizon,
                            picoseconds lookahead, uint64_t seed) {
    struct network *network = allocate_lines(sizeof *network);
    agenda_init(&network->agenda, grain, horizon);
    network->own =
        (struct worker){network, .pool.room = PACKET_ROOM, .agenda = &network->agenda, .mail_due = NEVER};
    network->lookahead = later(earlier(lookahead, KEY_SPAN / 4), 1);
    network->nodes_due = NEVER;
    truth_find_bursts(network, ANY_DEPTH);
    network->port_count = 2 * links;
    network->node_count = switches;
    network->ports = allocate_lines(2 * links * sizeof *network->ports);
    network->nodes = allocate_lines(switches * sizeof *network->nodes);
    for (uint32_t index = 0; index < network->port_count; index++)
        network->ports[index] =
            (struct port){.index = index, .serve_at = NEVER, .random = seed << 32 | index};
    return network;
}

/* Attach ports in the order of their indices, and then call network_complete. */
void network_attach(struct network *network, uint32_t index, uint32_t node, void *p4, uint32_t number) {
    struct port *port = &network->ports[index], *far = &network->ports[index ^ 1];
    port->node = far->far_node = &network->nodes[node];
    port->slot = far->far_slot = port->node->slot_count++;
    port->number = number;
    port->node->p4 = p4;
}

void network_complete(struct network *network, uint32_t threads) {
    for (struct node *node = network->nodes; node < network->nodes + network->node_count; node++) {
        for (node->leaves = 2; node->leaves < 2 * node->slot_count;)
            node->leaves *= 2;
        size_t tree_bytes = 2 * node->leaves * sizeof *node->tree;
        node->tree = memset(allocate_lines(tree_bytes), 0xff, tree_bytes);
        node->slots = allocate_lines((node->slot_count + SWITCH_PORTS) * sizeof *node->slots);
        node->ports = node->slots + node->slot_count;
        truth_resize(node, 16);
        for (int parity = 0; parity < 2; parity++)
            node->mail[parity] = allocate_lines((node->slot_count + 1) * sizeof *node->mail[parity]);
    }
    for (struct port *port = network->ports; port < network->ports + network->port_count; port++)
        if (port->node)
            port->node->slots[port->slot] = port->node->ports[port->number] = port;
    network->crew = threads > 1 ? crew_new(network, threads - 1) : NULL;
}

static void free_packets(struct network *network, struct packet *first) {
    for (struct packet_list list = {.first = first}; list.first;)
        packet_free(&network->own.pool, list_pop(&list));
}

static void free_port(struct network *network, struct port *port) {
    if (port->node) {
        port->node->p4->pool = &network->own.pool;
        free_packets(network, port->incoming);
        for (int parity = 0; parity < 2; parity++)
            free_packets(network, port->node->mail[parity][port->slot]);
    }
    for (struct queue *queue = port->queues; queue < port->queues + PRIORITIES; queue++)
        for (struct packet *packet; (packet = list_pop(&queue->packets));)
            switch_discard(port->node->p4, packet);
    for (struct tamper *tamper; (tamper = port->tampers); free(tamper))
        port->tampers = tamper->next;
    free(port->limits);
    free(port->share);
    free(port->depths.bytes);
    free(port->bursts.bytes);
}

/* The switches must still exist. */
void network_free(struct network *network) {
    for (struct event event; agenda_take(&network->agenda, NEVER - 1, &event);)
        if (event_kind(&event) <= EVENT_PAUSE)
            packet_free(&network->own.pool, event.subject);
    free_packets(network, network->outbox.first);
    for (uint32_t index = 0; index < network->port_count; index++)
        free_port(network, &network->ports[index]);
    for (struct node *node = network->nodes; node < network->nodes + network->node_count; node++) {
        free(node->tree);
        free(node->slots);
        free(node->visits.bytes);
        free(node->mail[0]);
        free(node->mail[1]);
    }
    for (int kind = 0; kind < LOG_KINDS; kind++)
        free(network->logs[kind].bytes);
    if (network->endpoints)
        network->endpoints->free(network->endpoints);
    if (network->crew)
        crew_free(network->crew);
    packet_pool_clear(&network->own.pool);
    agenda_clear(&network->agenda);
    free(network->ports);
    free(network->nodes);
    free(network);
}

/* Payloads are zeros, so most frames need only their headers stored. */
static uint32_t bytes_to_store(const uint8_t *frame, uint32_t length) {
    if (length <= PACKET_ROOM)
        return length;
    const uint8_t *tail = frame + PACKET_ROOM;
    return tail[0] == 0 && memcmp(tail, tail + 1, length - PACKET_ROOM - 1) == 0 ? PACKET_ROOM : length;
}

/* Frames from outside come in any order. Those of one instant keep theirs, so the time is their lot. */
static void inject_into_switch(struct network *network, struct port *port, struct packet *packet,
                               picoseconds end) {
    struct port *far = &network->ports[port->index ^ 1];
    packet->time = end + port->delay;
    packet->tag = link_lot(port, end);
    bool is_last = far->incoming && port->last_sent->time <= packet->time;
    struct packet **link = is_last ? &port->last_sent->next : &far->incoming;
    while (*link && (*link)->time <= packet->time)
        link = &(*link)->next;
    if (!(packet->next = *link))
        port->last_sent = packet;
    *link = packet;
    node_schedule_arrival(far, network->own.window.epoch);
    network->nodes_due = earlier(network->nodes_due, packet->time);
}

/* A frame leaves an outside port at `time`. Past its first `given` bytes it is zeros. */
void network_inject(struct network *network, uint32_t index, const uint8_t *frame, uint32_t given,
                    uint32_t length, picoseconds time) {
    struct port *port = &network->ports[index];
    struct packet *packet = packet_new(&network->own.pool, bytes_to_store(frame, given), length);
    memcpy(packet->data, frame, packet->stored);
    time = later(time, network->reached);
    if (network->ports[index ^ 1].endpoint && given >= PAUSE_BYTES && read16(frame + 12) == ETHERTYPE_PAUSE) {
        pause_launch(&network->own, port, packet, time);
        return;
    }
    /* A host that woke late sends what it owes in a burst. Spacing it out again keeps the machine's jitter
     * from looking like congestion. */
    if (port->respaces && ip_find_udp_data(packet)) {
        time = later(time, port->busy_until);
        port->busy_until = time + time_on_wire(port, length);
    }
    uint64_t serial = link_count(network, port, packet, time);
    if (port->far_node)
        inject_into_switch(network, port, packet, time);
    else
        link_carry(&network->own, port, packet, time + port->delay, EVENT_ARRIVAL, serial);
}

void network_interrupt(struct network *network) {
    network->attention = true;
}

picoseconds network_now(const struct network *network) {
    return network->reached;
}

uint64_t network_packets_under_way(const struct network *network) {
    return network->own.pool.in_use + (network->crew ? crew_packets(network->crew) : 0);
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
    packet_free(&network->own.pool, packet);
}

struct log *network_log(struct network *network, enum log_kind kind) {
    if (kind == LOG_OUTPUT)
        for (struct packet *packet; (packet = list_pop(&network->outbox));)
            network_log_output(network, packet);
    return &network->logs[kind];
}

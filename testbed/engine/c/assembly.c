/* Building a network, reading it and taking it down. Python calls these; no packet does. */
#include "network.h"
#include "roce.h"

#define MAX_OUTPUT_BYTES (64 << 20) /* like a full socket, an output that nobody reads drops frames */

struct network *network_new(uint32_t links, uint32_t switches, picoseconds grain, picoseconds horizon,
                            uint64_t seed) {
    struct network *network = packet_allocate(sizeof *network);
    agenda_init(&network->agenda, grain, horizon);
    network->pool.room = PACKET_ROOM;
    network->port_count = 2 * links;
    network->node_count = switches;
    size_t ports_bytes = (2 * links + 1) * sizeof *network->ports;
    network->ports = memset(packet_checked(aligned_alloc(CACHE_LINE_BYTES, ports_bytes)), 0, ports_bytes);
    network->nodes = packet_allocate((switches + 1) * sizeof *network->nodes);
    for (uint32_t index = 0; index < network->port_count; index++) {
        network->ports[index].index = index;
        network->ports[index].random = seed << 32 | index;
    }
    return network;
}

void network_attach(struct network *network, uint32_t index, uint32_t node, struct p4switch *p4,
                    uint32_t number) {
    struct port *port = &network->ports[index];
    port->node = &network->nodes[node];
    port->number = number;
    port->node->p4 = p4;
    port->node->ports[number] = port;
    p4->pool = &network->pool;
}

static void free_port(struct port *port) {
    for (struct queue *queue = port->queues; queue < port->queues + PRIORITIES; queue++)
        for (struct packet *packet; (packet = list_pop(&queue->packets));)
            switch_discard(port->node->p4, packet);
    for (struct tamper *tamper; (tamper = port->tampers); free(tamper))
        port->tampers = tamper->next;
    free(port->limits);
}

/* The switches must still exist. */
void network_free(struct network *network) {
    for (struct event event; agenda_take(&network->agenda, NEVER - 1, &event);)
        if (event.kind == EVENT_ARRIVAL)
            packet_free(&network->pool, event.subject);
    for (struct packet *packet; (packet = list_pop(&network->outbox));)
        packet_free(&network->pool, packet);
    for (uint32_t index = 0; index < network->port_count; index++)
        free_port(&network->ports[index]);
    for (int kind = 0; kind < LOG_KINDS; kind++)
        free(network->logs[kind].bytes);
    if (network->transport)
        transport_free(network->transport);
    packet_pool_clear(&network->pool);
    agenda_clear(&network->agenda);
    free(network->ports);
    free(network->nodes);
    free(network);
}

picoseconds network_now(const struct network *network) {
    return network->now;
}

uint64_t network_packets_under_way(const struct network *network) {
    return network->pool.in_use;
}

uint64_t network_unconnected(const struct network *network, uint32_t node) {
    return network->nodes[node].unconnected;
}

/* With `new_period`, each port's depth_max starts again from 0. */
void network_read_ports(struct network *network, struct port_counts *counts, bool new_period) {
    for (uint32_t index = 0; index < network->port_count; index++) {
        counts[index] = network->ports[index].counts;
        if (new_period)
            network->ports[index].counts.depth_max = 0;
    }
}

/* A record is the time, the port, the length and the frame. */
void network_log_output(struct network *network, struct packet *packet) {
    struct log *log = &network->logs[LOG_OUTPUT];
    if (log->used < MAX_OUTPUT_BYTES) {
        uint64_t record[] = {packet->time, packet->tag, packet->length};
        log_append(log, record, sizeof record);
        log_append_frame(log, packet, packet->length);
    } else {
        network->ports[packet->tag ^ 1].counts.queue_drops++;
    }
    packet_free(&network->pool, packet);
}

/* Empties a log, and returns its size. The bytes stay valid until the network next runs. */
uint64_t network_take_log(struct network *network, uint32_t kind, const uint8_t **bytes) {
    if (kind == LOG_OUTPUT)
        for (struct packet *packet; (packet = list_pop(&network->outbox));)
            network_log_output(network, packet);
    struct log *log = &network->logs[kind];
    uint64_t used = log->used;
    *bytes = log->bytes;
    log->used = 0;
    return used;
}

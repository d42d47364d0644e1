/* Making flows, giving them messages and reading their counts. */
#include "roce.h"

static const struct algorithm no_algorithm;

/* In the order of ALGORITHMS in options.py. */
static const struct algorithm *const algorithms[] = {&no_algorithm, &dcqcn_algorithm, &hpcc_algorithm,
                                                     &hooks_algorithm};

struct transport *transport_new(struct network *network, const struct parameters *parameters, uint32_t flows,
                                const uint8_t *header, hook_function *hook) {
    struct transport *transport = packet_allocate(sizeof *transport);
    transport->network = network;
    transport->parameters = *parameters;
    transport->algorithm = algorithms[parameters->algorithm];
    transport->hook = hook;
    transport->flows = packet_allocate((flows + 1) * sizeof *transport->flows);
    transport->flow_count = flows;
    memcpy(transport->header, header, parameters->header_bytes);
    return network->transport = transport;
}

void transport_add_host(struct transport *transport, uint32_t index, uint32_t first) {
    struct port *port = &transport->network->ports[index];
    port->host = packet_allocate(sizeof *port->host);
    *port->host = (struct host){.transport = transport, .port = port};
    port->host->card = transport->network->ports[first].host;
}

/* A port is -1 for an end that is in another process. */
void transport_add_flow(struct transport *transport, uint32_t index, int source_port, int destination_port,
                        const struct addresses *out, const struct addresses *back, double line_bps) {
    struct port *ports = transport->network->ports;
    struct flow *flow = transport->flows[index] = packet_allocate(sizeof *flow);
    flow->transport = transport;
    flow->index = index;
    flow->source = source_port < 0 ? NULL : ports[source_port].host;
    flow->destination = destination_port < 0 ? NULL : ports[destination_port].host;
    flow->out = *out;
    flow->back = *back;
    flow->line_bps = flow->rate_bps = line_bps;
    flow->window_bytes = transport->parameters.window * line_bps * transport->parameters.rtt / 8e12;
    flow->pace_at = flow->timer_at = flow->stopped_since = flow->hook_at = NEVER;
    flow->sender.timeout_at = flow->sender.judge_at = NEVER;
}

/* From now on the flow's data and its acknowledgements leave by these ports. */
void transport_move_flow(struct transport *transport, uint32_t index, int source_port, int destination_port,
                         double line_bps) {
    struct port *ports = transport->network->ports;
    struct flow *flow = transport->flows[index];
    if (destination_port >= 0)
        flow->destination = ports[destination_port].host;
    if (source_port < 0)
        return;
    flow->source->busy_flows -= flow->sender.messages != NULL;
    flow->source = ports[source_port].host;
    flow->source->busy_flows += flow->sender.messages != NULL;
    flow->rate_bps *= line_bps / flow->line_bps;
    flow->line_bps = line_bps;
}

void transport_send(struct transport *transport, uint32_t index, uint64_t size_bytes, uint64_t tag,
                    picoseconds time) {
    struct flow *flow = transport->flows[index];
    time = later(time, transport->network->now);
    if (!flow->sender.end && transport->algorithm->start)
        transport->algorithm->start(flow, time);
    sender_queue(flow, size_bytes, tag);
    flow_wake_at(flow, time);
}

/* A record is the kind, the flow, the tag and the time. */
void transport_notify(struct flow *flow, enum notice_kind kind, uint64_t tag, picoseconds now) {
    struct network *network = flow->transport->network;
    uint64_t record[] = {kind, flow->index, tag, now};
    log_append(&network->logs[LOG_NOTICES], record, sizeof record);
    network->attention = true;
}

void transport_read_counts(const struct transport *transport, struct transport_counts *counts) {
    *counts = transport->counts;
}

void transport_read_flow(const struct transport *transport, uint32_t index, struct flow_counts *counts) {
    *counts = transport->flows[index]->counts;
}

/* The rate and the window, after the timers that an algorithm runs only when a packet is sent. */
void transport_read_limits(const struct transport *transport, uint32_t index, double limits[2]) {
    struct flow *flow = transport->flows[index];
    if (transport->algorithm->sent)
        transport->algorithm->sent(flow, 0, transport->network->now);
    limits[0] = flow->rate_bps;
    limits[1] = flow->window_bytes;
}

/* Makes room for the records from `first` to `last`, and keeps those that are there from `first` on. */
void ring_reserve(struct ring *ring, int64_t first, int64_t last) {
    if (last - first < ring->capacity)
        return;
    struct ring larger = {.capacity = ring->capacity ? ring->capacity : 16};
    while (last - first >= larger.capacity)
        larger.capacity *= 2;
    larger.records = packet_allocate(larger.capacity * sizeof *larger.records);
    for (int64_t psn = first; psn < first + ring->capacity; psn++)
        *ring_at(&larger, psn) = *ring_at(ring, psn);
    free(ring->records);
    *ring = larger;
}

static void free_flow(struct flow *flow) {
    for (struct message *message; (message = flow->sender.messages); free(message))
        flow->sender.messages = message->next;
    free(flow->sender.ring.records);
    free(flow->receiver.ring.records);
    free(flow->header);
    free(flow);
}

void transport_free(struct transport *transport) {
    for (uint32_t index = 0; index < transport->flow_count; index++)
        if (transport->flows[index])
            free_flow(transport->flows[index]);
    for (uint32_t index = 0; index < transport->network->port_count; index++)
        free(transport->network->ports[index].host);
    free(transport->flows);
    free(transport);
}

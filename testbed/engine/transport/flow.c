/* A flow's life: opening it, giving it messages, passing on its news and closing it. */
#include "transport.h"

#include <math.h>

static void free_flow(struct flow *flow) {
    flow->transport->sender->release(flow);
    flow->transport->receiver->release(flow);
    free(flow);
}

static void free_hosts(struct endpoints *base) {
    struct hosts *hosts = (struct hosts *)base;
    for (uint32_t bucket = 0; bucket <= hosts->bucket_mask; bucket++)
        for (struct flow *flow; (flow = hosts->buckets[bucket]); free_flow(flow))
            hosts->buckets[bucket] = flow->next_in_bucket;
    for (uint32_t index = 0; index < hosts->network->port_count; index++)
        free(hosts->network->ports[index].endpoint);
    free(hosts->buckets);
    free(hosts);
}

/* The network frees them with itself. */
struct hosts *hosts_new(struct network *network, const struct transport *transport,
                        const struct algorithm *algorithm, const struct host_settings *settings) {
    struct hosts *hosts = allocate(sizeof *hosts);
    *hosts = (struct hosts){{nic_receive, nic_resume, nic_wake, free_hosts},
                            network,
                            transport,
                            *algorithm,
                            .settings = *settings};
    hosts->buckets = allocate(sizeof *hosts->buckets);
    network->endpoints = &hosts->base;
    return hosts;
}

void hosts_add_nic(struct hosts *hosts, uint32_t index, uint32_t first) {
    struct port *port = &hosts->network->ports[index];
    const struct host_settings *settings = &hosts->settings;
    struct nic *nic = port->endpoint = allocate(sizeof *nic + hosts->algorithm.receiver_state_bytes);
    *nic = (struct nic){.hosts = hosts, .port = port, .host = first, .grant_at = NEVER};
    nic->receiver = (struct cc_receiver){.packet_bytes = settings->payload_bytes,
                                         .frame_bytes = settings->frame_bytes,
                                         .base_rtt = settings->rtt,
                                         .parameters = settings->cc_parameters,
                                         .state = nic + 1};
}

struct host_counts *hosts_counts(struct hosts *hosts) {
    return &hosts->counts;
}

static void double_buckets(struct hosts *hosts) {
    struct flow **old = hosts->buckets;
    uint32_t count = hosts->bucket_mask + 1;
    hosts->buckets = allocate(2 * count * sizeof *old);
    hosts->bucket_mask += count;
    for (uint32_t bucket = 0; bucket < count; bucket++)
        for (struct flow *flow; (flow = old[bucket]); flow->next_in_bucket = NULL) {
            old[bucket] = flow->next_in_bucket;
            *flow_find(hosts, flow->cc.number) = flow;
        }
    free(old);
}

/* The states and the user's header follow the flow, in one piece of memory. */
struct flow *flow_new(struct hosts *hosts, const struct transport *transport, uint32_t number,
                      const struct addresses *out, const struct addresses *back) {
    size_t sender = sizeof(struct flow), state = sender + transport->sender->state_bytes;
    size_t receiver = state + (hosts->algorithm.state_bytes + 7) / 8 * 8;
    size_t header = receiver + transport->receiver->state_bytes;
    uint8_t *memory = allocate(header + hosts->settings.header_bytes);
    struct flow *flow = (struct flow *)memory;
    *flow = (struct flow){hosts,       transport,    .sender = memory + sender, .receiver = memory + receiver,
                          .out = *out, .back = *back};
    flow->cc = (struct cc_flow){.number = number,
                                .packet_bytes = hosts->settings.payload_bytes,
                                .frame_bytes = hosts->settings.frame_bytes,
                                .base_rtt = hosts->settings.rtt,
                                .credit_bytes = INFINITY,
                                .ask_bytes = INFINITY,
                                .parameters = hosts->settings.cc_parameters,
                                .state = memory + state,
                                .window_bytes = INFINITY,
                                .header = memory + header};
    memcpy(flow->cc.header, hosts->settings.header, hosts->settings.header_bytes);
    flow->deadline = flow->pace_at = flow->timer_at = flow->stopped_since = flow->cc_at = NEVER;
    if (hosts->flow_count++ > hosts->bucket_mask)
        double_buckets(hosts);
    return *flow_find(hosts, number) = flow;
}

/* Call flow_route next. */
struct flow *flow_open(struct hosts *hosts, uint32_t number, const struct addresses *out,
                       const struct addresses *back) {
    return flow_new(hosts, hosts->transport, number, out, back);
}

/* From now on the flow's data and its acknowledgements leave by these ports. An end elsewhere has -1. */
void flow_route(struct flow *flow, int source_port, int destination_port, double line_bps) {
    struct port *ports = flow->hosts->network->ports;
    if (destination_port >= 0)
        flow->destination = ports[destination_port].endpoint;
    if (source_port < 0)
        return;
    if (flow->messages)
        flow->source->busy_flows--;
    flow->cc.rate_bps = flow->source ? flow->cc.rate_bps * (line_bps / flow->cc.line_bps) : line_bps;
    flow->cc.line_bps = line_bps;
    flow->source = ports[source_port].endpoint;
    flow->source->busy_flows += flow->messages > 0;
}

/* Its frames and its events may still come. They name it by its number, and then find nothing. */
void flow_close(struct flow *flow) {
    struct hosts *hosts = flow->hosts;
    *flow_find(hosts, flow->cc.number) = flow->next_in_bucket;
    hosts->flow_count--;
    hosts->closed_below = later(hosts->closed_below, flow->cc.number + 1);
    if (flow->ready_at)
        nic_withdraw(flow);
    if (flow->messages)
        flow->source->busy_flows--;
    free_flow(flow);
}

void flow_send(struct flow *flow, uint64_t size_bytes, uint64_t tag, picoseconds time) {
    struct hosts *hosts = flow->hosts;
    time = later(time, hosts->network->reached);
    if (!flow->started && flow->transport == hosts->transport && hosts->algorithm.on_start)
        hosts->algorithm.on_start(&flow->cc, time);
    flow->started = true;
    flow->source->busy_flows += flow->messages++ == 0;
    flow->transport->sender->queue(flow, size_bytes, tag, time);
    nic_wake_flow_at(flow, time);
}

/* The flow's only message, which starts later. It gives no notices, but closes when that is acknowledged. */
void flow_send_once(struct flow *flow, uint64_t size_bytes, picoseconds time) {
    flow->is_once = true;
    flow->due_bytes = size_bytes;
    flow->hosts->once_count++;
    nic_wake_flow_at(flow, later(time, flow->hosts->network->reached));
}

void flow_finish(struct flow *flow, picoseconds now) {
    struct network *network = flow->hosts->network;
    struct finished_flow finished = {.flow = flow->cc.number, .time = now, .counts = flow->counts};
    *(struct finished_flow *)log_extend(&network->logs[LOG_FINISHED], sizeof finished) = finished;
    network->attention |= --flow->hosts->once_count == 0;
    flow_close(flow);
}

void flow_notify(struct flow *flow, enum notice_kind kind, uint64_t tag, picoseconds now) {
    struct network *network = flow->hosts->network;
    if (kind == NOTICE_ACKNOWLEDGED)
        flow->source->busy_flows -= --flow->messages == 0;
    if (flow->is_once && kind != NOTICE_STALLED)
        return;
    log_add(&network->logs[LOG_NOTICES],
            (struct log_record){.time = now, .value = tag, .kind = kind, .index = flow->cc.number});
    network_interrupt(network);
}

void flow_acknowledged(struct flow *flow, const struct cc_ack *ack, picoseconds now) {
    if (ack->hops || ack->header)
        record_echo(flow, ack, now);
    if (flow->hosts->algorithm.on_ack)
        flow->hosts->algorithm.on_ack(&flow->cc, ack, now);
}

void flow_congested(struct flow *flow, picoseconds now) {
    flow->counts.cnps++;
    if (flow->hosts->algorithm.on_cnp)
        flow->hosts->algorithm.on_cnp(&flow->cc, now);
}

void flow_fed_back(struct flow *flow, const struct cc_packet *packet, picoseconds now) {
    flow->counts.cnps++;
    if (flow->hosts->algorithm.on_feedback)
        flow->hosts->algorithm.on_feedback(&flow->cc, packet, now);
}

void flow_lost(struct flow *flow, bool timeout, picoseconds now) {
    flow->counts.timeouts += timeout;
    if (flow->hosts->algorithm.on_loss)
        flow->hosts->algorithm.on_loss(&flow->cc, timeout, now);
}

struct flow_counts *flow_counts(struct flow *flow) {
    return &flow->counts;
}

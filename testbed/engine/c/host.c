/* A network interface: flows that may send take turns on its link, each no faster than its own rate. */
#include "roce.h"

#define STOPPED_SHARE 1e-6 /* of the line rate: any slower counts as a rate of zero */

void flow_wake_at(struct flow *flow, picoseconds time) {
    if (time < flow->pace_at) {
        flow->pace_at = time;
        agenda_add(&flow->transport->network->agenda, (struct event){time, flow, EVENT_PACE, 0});
    }
}

/* Deadlines mostly move later, so one event stands for them all and is renewed when it comes too soon. */
static inline void arm_timer(struct flow *flow) {
    picoseconds time = earlier(earlier(flow->sender.timeout_at, flow->sender.judge_at), flow->hook_at);
    if (time < flow->timer_at) {
        flow->timer_at = time;
        agenda_add(&flow->transport->network->agenda, (struct event){time, flow, EVENT_TIMER, 0});
    }
}

static picoseconds pacing_gap(const struct flow *flow) {
    return (picoseconds)(int64_t)(8e12 * flow->paced_bytes / flow->rate_bps);
}

/* Only a user's class can stop a flow. It may do so for a while; after that the driver is told. */
static inline bool is_stopped(struct flow *flow, picoseconds now) {
    bool has_work = flow->sender.messages != NULL;
    if (!has_work || (flow->rate_bps >= STOPPED_SHARE * flow->line_bps && flow->window_bytes > 0)) {
        flow->stopped_since = NEVER;
        return false;
    }
    flow->stopped_since = earlier(flow->stopped_since, now);
    picoseconds limit = flow->stopped_since + flow->transport->parameters.patience;
    if (now >= limit)
        transport_notify(flow, NOTICE_STALLED, 0, now);
    else
        flow_wake_at(flow, limit);
    return true;
}

/* Whether the flow may send when the link is next free. If only its pace forbids, it will be woken. */
static inline bool is_due(struct flow *flow, picoseconds now) {
    if (is_stopped(flow, now) || !sender_may_send(flow))
        return false;
    picoseconds due = flow->paced_from + pacing_gap(flow);
    if (due <= later(now, flow->source->port->busy_until))
        return true;
    flow_wake_at(flow, due);
    return false;
}

static void join_ready(struct host *host, struct flow *flow) {
    flow->ready = true;
    flow->next_ready = NULL;
    *(host->first_ready ? &host->last_ready->next_ready : &host->first_ready) = flow;
    host->last_ready = flow;
}

static void serve_later(struct host *host) {
    host->serving = true;
    agenda_add(&host->transport->network->agenda,
               (struct event){host->port->busy_until, host, EVENT_SERVE_HOST, 0});
}

static void send_packet(struct host *host, struct flow *flow, picoseconds now) {
    struct packet *packet = sender_next_packet(flow, now);
    /* A short wait for the link is made up for, or flows that share it would fall below their rates. */
    picoseconds gap = pacing_gap(flow), due = flow->paced_from + gap;
    flow->paced_from = due + gap > now ? due : now;
    flow->paced_bytes = packet->length;
    port_transmit(host->transport->network, host->port, packet, now);
    if (host->transport->algorithm->sent)
        host->transport->algorithm->sent(flow, flow->paced_bytes, now);
    arm_timer(flow);
}

void host_serve(struct host *host, picoseconds now) {
    host->serving = false;
    for (struct flow *flow; (flow = host->first_ready);) {
        host->first_ready = flow->next_ready;
        flow->ready = false;
        if (flow->source != host) { /* it has moved to another port */
            flow_wake_at(flow, now);
            continue;
        }
        if (!is_due(flow, now))
            continue;
        send_packet(host, flow, later(now, host->port->busy_until));
        if (is_due(flow, now))
            join_ready(host, flow);
        break;
    }
    if (host->first_ready)
        serve_later(host);
}

/* Called after anything that may have let a flow send, or moved its deadlines. */
static void reconsider(struct flow *flow, picoseconds now) {
    struct host *host = flow->source;
    if (!flow->sender.messages || !flow->hook_period)
        flow->hook_at = NEVER;
    else
        flow->hook_at = earlier(flow->hook_at, now + flow->hook_period);
    arm_timer(flow);
    if (flow->ready || !is_due(flow, now))
        return;
    join_ready(host, flow);
    if (host->serving)
        return;
    if (host->port->busy_until <= now)
        host_serve(host, now);
    else
        serve_later(host);
}

void flow_paced(struct flow *flow, picoseconds now) {
    if (now != flow->pace_at)
        return;
    flow->pace_at = NEVER;
    reconsider(flow, now);
}

void flow_timer(struct flow *flow, picoseconds now) {
    if (now != flow->timer_at)
        return;
    flow->timer_at = NEVER;
    sender_timer(flow, now);
    if (flow->hook_at <= now) {
        flow->hook_at = NEVER;
        flow->transport->algorithm->timer(flow, now);
    }
    reconsider(flow, now);
}

static enum refusal dispatch(struct host *host, struct packet *packet, picoseconds now) {
    struct transport *transport = host->transport;
    struct roce_frame frame;
    if (!frame_parse(packet, &frame) ||
        !frame_parse_parts(packet, &frame, transport->parameters.header_bytes))
        return DAMAGED;
    uint32_t index = frame.queue_pair - FIRST_QUEUE_PAIR;
    struct flow *flow = index < transport->flow_count ? transport->flows[index] : NULL;
    bool is_data = frame_is_data(&frame);
    const struct host *end = !flow ? NULL : is_data ? flow->destination : flow->source;
    if (!end || end->card != host->card || !frame_is_for(packet, is_data ? &flow->back : &flow->out))
        return MISDELIVERED;
    if (is_data) {
        receiver_receive(flow, &frame, now);
        return ACCEPTED;
    }
    if (frame.opcode == ACKNOWLEDGE) {
        sender_receive(flow, &frame, now);
    } else if (frame.opcode == CNP && flow->sender.end) {
        flow->counts.cnps++;
        if (transport->algorithm->notified)
            transport->algorithm->notified(flow, now);
    } else {
        return DAMAGED;
    }
    reconsider(flow, now);
    return ACCEPTED;
}

void host_receive(struct host *host, struct packet *packet, picoseconds now) {
    enum refusal refusal = frame_check(packet);
    if (refusal == ACCEPTED)
        refusal = dispatch(host, packet, now);
    if (refusal != ACCEPTED)
        host->transport->counts.refused[refusal]++;
    packet_free(&host->transport->network->pool, packet);
}

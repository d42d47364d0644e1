/* A network interface: flows that may send take turns on its link, each no faster than its own rate. */
#include "transport.h"

#define STOPPED_SHARE 1e-6     /* of the line rate: any slower counts as a rate of zero */
#define MOST_TIMERS_AN_RTT 100 /* a faster timer would keep the clock from advancing */

void nic_wake_flow_at(struct flow *flow, picoseconds time) {
    if (time < flow->pace_at) {
        flow->pace_at = time;
        agenda_add(&flow->hosts->network->agenda, event_at(time, EVENT_PACE, flow->cc.number, flow));
    }
}

/* Deadlines mostly move later, so one event stands for them all and is renewed when it comes too soon. */
static inline void arm_timer(struct flow *flow) {
    picoseconds time = earlier(flow->deadline, flow->cc_at);
    if (time < flow->timer_at) {
        flow->timer_at = time;
        agenda_add(&flow->hosts->network->agenda, event_at(time, EVENT_TIMER, flow->cc.number, flow));
    }
}

static picoseconds pacing_gap(const struct flow *flow) {
    return (picoseconds)(int64_t)(8e12 * flow->paced_bytes / flow->cc.rate_bps);
}

/* Only a user's algorithm can stop a flow. It may do so for a while; after that the driver is told. */
static inline bool is_stopped(struct flow *flow, picoseconds now) {
    if (!flow->messages ||
        (flow->cc.rate_bps >= STOPPED_SHARE * flow->cc.line_bps && flow->cc.window_bytes > 0)) {
        flow->stopped_since = NEVER;
        return false;
    }
    flow->stopped_since = earlier(flow->stopped_since, now);
    picoseconds limit = flow->stopped_since + flow->hosts->settings.patience;
    if (now >= limit)
        flow_notify(flow, NOTICE_STALLED, 0, now);
    else
        nic_wake_flow_at(flow, limit);
    return true;
}

/* Whether the flow may send when the link is next free. If only its pace forbids, it will be woken. */
static inline bool is_due(struct flow *flow, picoseconds now) {
    if (is_stopped(flow, now) || !flow->transport->sender->may_send(flow))
        return false;
    picoseconds due = flow->paced_from + pacing_gap(flow);
    if (due <= later(now, flow->source->port->busy_until))
        return true;
    nic_wake_flow_at(flow, due);
    return false;
}

static void join_ready(struct nic *nic, struct flow *flow) {
    flow->ready_at = nic;
    flow->next_ready = NULL;
    *(nic->first_ready ? &nic->last_ready->next_ready : &nic->first_ready) = flow;
    nic->last_ready = flow;
}

void nic_withdraw(struct flow *flow) {
    struct nic *nic = flow->ready_at;
    struct flow *before = NULL, **link = &nic->first_ready;
    for (; *link != flow; link = &before->next_ready)
        before = *link;
    *link = flow->next_ready;
    if (!*link)
        nic->last_ready = before;
    flow->ready_at = NULL;
}

static void serve_later(struct nic *nic, picoseconds now) {
    if (nic->serving || !nic->first_ready || nic->port->paused)
        return;
    nic->serving = true;
    agenda_add(&nic->hosts->network->agenda,
               event_at(later(now, nic->port->busy_until), EVENT_SERVE_NIC, nic->port->index, nic));
}

void nic_resume(void *nic, picoseconds now) {
    serve_later(nic, now);
}

/* After any hook. */
static inline void renew_timers(struct flow *flow, picoseconds now) {
    if (!flow->messages || flow->cc_period != flow->cc.period)
        flow->cc_at = NEVER;
    flow->cc_period = flow->cc.period;
    if (flow->messages && flow->cc_period && flow->hosts->algorithm.on_timer)
        flow->cc_at =
            earlier(flow->cc_at, now + later(flow->cc_period, flow->cc.base_rtt / MOST_TIMERS_AN_RTT));
    arm_timer(flow);
}

static void send_packet(struct nic *nic, struct flow *flow, picoseconds now) {
    picoseconds start = later(now, nic->port->busy_until);
    /* A short wait for the link is made up for, or flows that share it would fall below their rates. */
    picoseconds gap = pacing_gap(flow), due = flow->paced_from + gap;
    struct packet *packet = flow->transport->sender->next_packet(flow, start);
    flow->paced_from = due + gap > start ? due : start;
    flow->paced_bytes = packet->length;
    link_transmit(&nic->hosts->network->own, nic->port, packet, start);
    renew_timers(flow, now);
    if (is_due(flow, now))
        join_ready(nic, flow);
}

static void serve(struct nic *nic, picoseconds now) {
    nic->serving = false;
    for (struct flow *flow; !nic->port->paused && (flow = nic->first_ready);) {
        nic_withdraw(flow);
        if (flow->source != nic) { /* it has moved to another port */
            nic_wake_flow_at(flow, now);
        } else if (is_due(flow, now)) {
            send_packet(nic, flow, now);
            break;
        }
    }
    serve_later(nic, now);
}

/* Called after anything that may have let a flow send, or moved its deadlines. */
static void reconsider(struct flow *flow, picoseconds now) {
    struct nic *nic = flow->source;
    renew_timers(flow, now);
    if (flow->ready_at || !is_due(flow, now))
        return;
    if (!nic->serving && !nic->port->paused && nic->port->busy_until <= now)
        send_packet(nic, flow, now);
    else
        join_ready(nic, flow);
    serve_later(nic, now);
}

void nic_reconsider(struct flow *flow, picoseconds now) {
    reconsider(flow, now);
}

static void run_timers(struct flow *flow, picoseconds now) {
    if (flow->deadline <= now)
        flow->transport->sender->expire(flow, now);
    if (flow->cc_at <= now && flow->cc_period == flow->cc.period) {
        flow->cc_at = NEVER;
        flow->hosts->algorithm.on_timer(&flow->cc, now);
    }
}

/* An event of a flow counts for nothing once an earlier one has replaced it, or the flow has closed. */
__attribute__((flatten)) void nic_wake(struct endpoints *hosts, const struct event *event) {
    if (event_kind(event) == EVENT_SERVE_NIC) {
        serve(event->subject, event->time);
        return;
    }
    if (event_kind(event) == EVENT_RECEIVER) {
        ((struct hosts *)hosts)->transport->receiver->wake(event->subject, event->time);
        return;
    }
    struct flow *flow = *flow_find((struct hosts *)hosts, event_index(event));
    picoseconds *awaited = !flow ? NULL : event_kind(event) == EVENT_PACE ? &flow->pace_at : &flow->timer_at;
    if (!awaited || *awaited != event->time)
        return;
    *awaited = NEVER;
    if (!flow->started) {
        flow_send(flow, flow->due_bytes, 0, event->time);
        return;
    }
    if (event_kind(event) == EVENT_TIMER)
        run_timers(flow, event->time);
    reconsider(flow, event->time);
}

static enum reception dispatch(struct nic *nic, struct packet *packet, picoseconds now) {
    const struct transport *transport = nic->hosts->transport;
    struct datagram datagram = {.packet = packet};
    enum reception reception = udp_check(&datagram, transport->udp_port);
    if (reception != ACCEPTED)
        return reception == FOREIGN && nic->first_member ? member_receive(nic, packet, now) : reception;
    uint32_t number;
    bool for_receiver;
    if (!frame_identify(transport, &datagram, &number, &for_receiver))
        return DAMAGED;
    struct flow *flow = *flow_find(nic->hosts, number);
    if (!flow)
        return number < nic->hosts->closed_below ? LATE : MISDELIVERED;
    const struct nic *end = for_receiver ? flow->destination : flow->source;
    if (!end || end->host != nic->host || flow->transport != transport ||
        !udp_is_for(packet, for_receiver ? &flow->back : &flow->out))
        return MISDELIVERED;
    if (!(for_receiver ? transport->receiver->receive : transport->sender->receive)(flow, &datagram, now))
        return DAMAGED;
    if (!for_receiver && flow->is_once && flow->started && !flow->messages)
        flow_finish(flow, now);
    else if (!for_receiver)
        reconsider(flow, now);
    return ACCEPTED;
}

void nic_receive(void *endpoint, struct packet *packet, picoseconds now) {
    struct nic *nic = endpoint;
    nic->hosts->counts.frames[dispatch(nic, packet, now)]++;
    packet_free(&nic->hosts->network->own.pool, packet);
}

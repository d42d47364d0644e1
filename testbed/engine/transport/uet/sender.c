/* The sending end of a UET flow. */
#include "uet.h"

#include <math.h>

#define UET_PORT 4793
#define LEAD_BYTES 10

struct sender {
    struct outflow out;
    /* Totals of payload. The receiver reports what has arrived, as its maps may leave late packets out. */
    int64_t queued_bytes, sent_bytes, arrived_bytes, lost_bytes;
    int64_t asked; /* one past the packet whose request for an ACK is still open, or 0 */
    picoseconds rtt, timeout_at, next_cnp;
    struct path_choice paths;

    int64_t granted_bytes, wanted_bytes; /* totals of credit: as last heard, and as last announced */
    picoseconds request_at;
};

static int64_t in_flight_bytes(const struct sender *sender) {
    int64_t bytes = sender->sent_bytes - sender->arrived_bytes - sender->lost_bytes;
    return bytes > 0 ? bytes : 0;
}

static bool has_packets(const struct outflow *out) {
    return out->lost || (out->next < out->end && out->next - out->unacknowledged < MAX_OUTSTANDING);
}

/* Too few packets to be answered unasked may fill a window that has shrunk. Then one more goes out to ask. */
static bool may_send(const struct flow *flow) {
    const struct sender *sender = flow->sender;
    int64_t in_flight = in_flight_bytes(sender);
    int64_t unanswered = (int64_t)flow->hosts->settings.ack_every * flow->cc.packet_bytes;
    return has_packets(&sender->out) && flow->cc.credit_bytes > 0 &&
           (in_flight < flow_window_bytes(flow) || (!sender->asked && in_flight < unanswered));
}

/* The total of credit that the flow wants. */
static uint64_t announce(struct flow *flow) {
    struct sender *sender = flow->sender;
    if (flow->cc.credit_bytes == INFINITY)
        return 0;
    double backlog = sender->queued_bytes - sender->sent_bytes + sender->lost_bytes;
    double most = fmax(flow->cc.ask_bytes / flow->source->busy_flows, flow->cc.packet_bytes);
    double needed = fmax(fmin(backlog, most), has_packets(&sender->out)) - flow->cc.credit_bytes;
    return sender->wanted_bytes = later(sender->wanted_bytes, sender->granted_bytes + ceil(fmax(needed, 0)));
}

/* After every change. A flow with no credit asks for some, unless it has, and again after each timeout. */
static void settle(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    if (flow->cc.credit_bytes > 0 || !has_packets(&sender->out)) {
        sender->request_at = NEVER;
    } else if (sender->request_at <= now ||
               sender->wanted_bytes - sender->granted_bytes + flow->cc.credit_bytes <= 0) {
        uint16_t path = paths_next(&sender->paths, flow, now);
        frame_send_control(flow, &(struct frame){REQUEST, .path = path, .total_bytes = announce(flow)}, now);
        sender->request_at = now + flow->hosts->settings.timeout;
    } else if (sender->request_at == NEVER) {
        sender->request_at = now + flow->hosts->settings.timeout;
    }
    flow->deadline = earlier(sender->timeout_at, sender->request_at);
}

static void queue(struct flow *flow, uint64_t size_bytes, uint64_t tag, picoseconds now) {
    struct sender *sender = flow->sender;
    if (!sender->out.end) {
        sender->timeout_at = sender->request_at = NEVER;
        sender->rtt = flow->cc.base_rtt;
    }
    sender->queued_bytes += size_bytes;
    outflow_queue(flow, size_bytes, tag);
    flow->deadline = earlier(flow->deadline, flow->cc.credit_bytes > 0 ? NEVER : now);
}

static struct packet *next_packet(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    int64_t psn = outflow_choose(&sender->out, now);
    struct record *record = ring_at(&sender->out.ring, psn);
    struct frame frame = outflow_frame(flow, psn, paths_next(&sender->paths, flow, now), now);
    bool is_repeat = record->state == RESENT;
    record->payload_bytes = frame.payload_bytes;
    frame.round = record->round = is_repeat ? record->round % ROUND_MASK + 1 : 0;
    sender->sent_bytes += is_repeat ? 0 : frame.payload_bytes;
    sender->lost_bytes -= is_repeat ? frame.payload_bytes : 0;
    flow->cc.credit_bytes -= frame.payload_bytes;
    frame.total_bytes = announce(flow);
    frame.ack_request =
        is_repeat || frame_ends_message(&frame) || flow->cc.credit_bytes <= 0 ||
        in_flight_bytes(sender) >= flow_window_bytes(flow) ||
        flow->cc.rate_bps * flow->cc.base_rtt < 8e12 * flow->cc.frame_bytes * flow->hosts->settings.ack_every;
    sender->asked = frame.ack_request ? psn + 1 : sender->asked;
    sender->timeout_at = earlier(sender->timeout_at, now + outflow_timeout(flow));
    settle(flow, now);
    return frame_build(flow, &frame);
}

static void lose(struct sender *sender, int64_t psn) {
    outflow_lose(&sender->out, psn);
    sender->lost_bytes += ring_at(&sender->out.ring, psn)->payload_bytes;
    sender->asked *= sender->asked != psn + 1;
}

static void mark_arrived(struct sender *sender, int64_t psn) {
    struct record *record = ring_at(&sender->out.ring, psn);
    sender->out.lost -= record->state == LOST;
    sender->lost_bytes -= record->state == LOST ? record->payload_bytes : 0;
    sender->asked *= sender->asked != psn + 1;
    record->state = ARRIVED;
}

/* Returns the payload that it newly acknowledges. A NACK only keeps what has arrived from timing out. */
static uint64_t acknowledge(struct flow *flow, const struct frame *ack, int64_t named, picoseconds now) {
    struct sender *sender = flow->sender;
    struct outflow *out = &sender->out;
    int64_t expected = psn_extend(ack->psn, out->unacknowledged);
    if (expected > out->unacknowledged && expected <= out->next) {
        for (int64_t psn = out->unacknowledged; psn < expected; psn++)
            mark_arrived(sender, psn);
        outflow_acknowledge(flow, expected, now);
    }
    for (uint64_t map = ack->map; map && named - __builtin_ctzll(map) >= out->unacknowledged; map &= map - 1)
        mark_arrived(sender, named - __builtin_ctzll(map));
    uint64_t bytes = later(ack->nak ? 0 : ack->total_bytes, sender->arrived_bytes) - sender->arrived_bytes;
    sender->arrived_bytes += bytes;
    out->timeouts_in_a_row *= !bytes;
    return bytes;
}

static void receive_ack(struct flow *flow, const struct frame *frame, picoseconds now) {
    struct sender *sender = flow->sender;
    struct outflow *out = &sender->out;
    int64_t psn = psn_extend(frame->msn, out->unacknowledged);
    if (psn >= out->next)
        return;
    const struct record *record = psn >= out->unacknowledged ? ring_at(&out->ring, psn) : NULL;
    bool is_latest_copy = record && record->state < LOST && record->round == frame->round;
    if (frame->nak && !is_latest_copy)
        return;
    if (is_latest_copy)
        sender->rtt = later(now, record->value) - record->value;
    if (is_latest_copy && !frame->nak)
        record_rtt(flow, sender->rtt);
    uint64_t bytes = acknowledge(flow, frame, psn, now);
    if (frame->nak) {
        lose(sender, psn);
        flow_lost(flow, false, now);
    }
    if (!frame->marked && (!frame->trimmed || frame->trimmed_last))
        paths_good(&sender->paths, frame->path);
    if (frame->marked && now >= sender->next_cnp) {
        sender->next_cnp = now + flow->hosts->settings.cnp_interval;
        flow_congested(flow, now);
    }
    struct cc_ack ack = outflow_ack(out, frame);
    ack.trimmed = frame->nak;
    ack.bytes = bytes;
    ack.in_flight_bytes = in_flight_bytes(sender);
    ack.rtt = sender->rtt;
    flow_acknowledged(flow, &ack, now);
}

static void receive_grant(struct flow *flow, const struct frame *grant, picoseconds now) {
    struct sender *sender = flow->sender;
    uint64_t bytes = later(grant->total_bytes, sender->granted_bytes) - sender->granted_bytes;
    sender->granted_bytes += bytes;
    flow->cc.credit_bytes += bytes;
    if (bytes && flow->hosts->algorithm.on_grant)
        flow->hosts->algorithm.on_grant(&flow->cc, bytes, now);
}

static bool receive(struct flow *flow, const struct datagram *datagram, picoseconds now) {
    struct frame frame;
    if (!frame_parse(flow, datagram, &frame) || !flow->started)
        return false;
    if (frame.opcode == ACKNOWLEDGE)
        receive_ack(flow, &frame, now);
    else if (frame.opcode == GRANT)
        receive_grant(flow, &frame, now);
    else if (frame.opcode == FEEDBACK)
        outflow_feedback(flow, &frame, now);
    else
        return false;
    settle(flow, now);
    return true;
}

/* One deadline stands for those of all packets, and mostly finds that the oldest have arrived. */
static void time_out(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    struct outflow *out = &sender->out;
    picoseconds timeout = outflow_timeout(flow), oldest = NEVER;
    int64_t lost_before = out->lost;
    for (int64_t psn = out->unacknowledged; psn < out->next; psn++) {
        const struct record *record = ring_at(&out->ring, psn);
        if (record->state < LOST && record->value + timeout <= now) {
            lose(sender, psn);
            flow_lost(flow, true, now);
        } else if (record->state < LOST) {
            oldest = earlier(oldest, record->value);
        }
    }
    if (out->lost > lost_before) {
        out->timeouts_in_a_row += oldest == NEVER;
        paths_timed_out(&sender->paths, flow, now);
    }
    sender->timeout_at = oldest == NEVER ? NEVER : later(oldest + timeout, now + timeout / 16);
}

static void expire(struct flow *flow, picoseconds now) {
    if (((struct sender *)flow->sender)->timeout_at <= now)
        time_out(flow, now);
    settle(flow, now);
}

static const struct sender_side uet_sender = {
    sizeof(struct sender), queue, may_send, next_packet, receive, expire, outflow_release};

struct transport *uet_transport = &(struct transport){UET_PORT, LEAD_BYTES, .sprays_answers = true,
                                                      .sender = &uet_sender, .receiver = &uet_receiver};

/* The sending end of a RoCE flow.
 *
 * Go-back-N is InfiniBand's: a NAK or a timeout resumes from the first packet that is missing. Selective
 * recovery has IRN's NAKs (Mittal et al., SIGCOMM 2018), which also name the packet that did arrive, and
 * judges loss by time as RACK does (RFC 8985), so that sprayed packets are not mistaken for lost ones. */
#include "transport/stream.h"

#define ROCE_PORT 4791
#define ICRC_BYTES 4

struct sender {
    struct outflow out;
    int64_t requested; /* one past the last packet that asked for an ACK */
    uint32_t since_request;
    picoseconds requested_at, timeout_at;
    uint64_t unreported_bytes; /* acknowledged by answers that congestion control has not seen */

    uint8_t round;   /* rises as a trim sends go-back-N back, so that it can ignore that round's other NAKs */
    int64_t resumed; /* where to */

    int64_t arrived; /* how many records are in that state */
    int64_t scan;    /* no packet before it is still to be judged */
    picoseconds newest_arrived, latest_rtt, judge_at;
};

static void queue(struct flow *flow, uint64_t size_bytes, uint64_t tag, picoseconds now) {
    (void)now;
    struct sender *sender = flow->sender;
    if (!sender->out.end)
        sender->timeout_at = sender->judge_at = NEVER;
    outflow_queue(flow, size_bytes, tag);
}

static bool awaits_ack(const struct sender *sender) {
    return sender->requested > sender->out.unacknowledged;
}

static inline int64_t packets_in_flight(const struct sender *sender) {
    return sender->out.next - sender->out.unacknowledged - sender->arrived - sender->out.lost;
}

/* After a timeout one packet probes the path. */
static inline bool window_is_full(const struct flow *flow) {
    const struct sender *sender = flow->sender;
    int64_t outstanding = sender->out.next - sender->out.unacknowledged;
    int64_t in_flight = packets_in_flight(sender);
    if (sender->out.timeouts_in_a_row)
        return in_flight > 0;
    return (double)(in_flight * flow->hosts->settings.payload_bytes) >= flow_window_bytes(flow) ||
           (outstanding >= MAX_OUTSTANDING && !sender->out.lost);
}

/* If the window closed before any packet asked for an ACK, one more must go out to ask. */
static bool may_send(const struct flow *flow) {
    const struct sender *sender = flow->sender;
    return (sender->out.lost || sender->out.next < sender->out.end) &&
           (!window_is_full(flow) || !awaits_ack(sender));
}

static void restart_timeout(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    sender->timeout_at = awaits_ack(sender) ? now + outflow_timeout(flow) : NEVER;
}

static void set_deadline(struct flow *flow) {
    const struct sender *sender = flow->sender;
    flow->deadline = earlier(sender->timeout_at, sender->judge_at);
}

/* ACKs are coalesced by asking for one only now and then, but always before the sender falls silent. */
static bool request_ack(struct flow *flow, int64_t psn, bool urgent, picoseconds now) {
    struct sender *sender = flow->sender;
    const struct host_settings *settings = &flow->hosts->settings;
    bool closing = window_is_full(flow) &&
                   (flow_window_bytes(flow) < 2.0 * settings->payload_bytes * settings->ack_every ||
                    !awaits_ack(sender));
    if (++sender->since_request < settings->ack_every && !urgent && !closing &&
        now < sender->requested_at + settings->rtt)
        return false;
    bool was_waiting = awaits_ack(sender);
    sender->since_request = 0;
    sender->requested_at = now;
    sender->requested = later(sender->requested, psn + 1);
    if (!was_waiting)
        restart_timeout(flow, now);
    return true;
}

static struct packet *next_packet(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    bool selective = flow->hosts->settings.selective;
    int64_t psn = selective ? outflow_choose(&sender->out, now) : sender->out.next++;
    bool repairs = psn < sender->out.highest && (selective || psn == sender->out.unacknowledged);
    if (!selective) { /* for its round trip, where no timestamp comes back */
        uint8_t state = psn < sender->out.highest ? RESENT : IN_FLIGHT;
        ring_reserve(&sender->out.ring, sender->out.unacknowledged, psn);
        *ring_at(&sender->out.ring, psn) =
            (struct record){now, .state = state, .round = sender->round & ROUND_MASK};
    }
    struct frame frame = outflow_frame(flow, psn, 0, now);
    frame.round = sender->round;
    frame.ack_request = request_ack(flow, psn, frame_ends_message(&frame) || repairs, now);
    uint8_t parts[sizeof flow->hosts->settings.header + TIMESTAMP_BYTES];
    if (flow->hosts->algorithm.wants_rtt) {
        memcpy(parts, frame.echo, frame.echo_bytes);
        memcpy(parts + frame.echo_bytes, &now, TIMESTAMP_BYTES);
        frame.parts |= PART_TIMESTAMP;
        frame.echo = parts;
        frame.echo_bytes += TIMESTAMP_BYTES;
    }
    set_deadline(flow);
    return frame_build(flow, &frame);
}

/* A host that has been too quick to call a packet lost allows twice as long from then on. */
static void learn_reordering(struct flow *flow, picoseconds overdue) {
    picoseconds allowance = earlier(2 * overdue, flow->hosts->settings.timeout / 2);
    flow->source->reordering = later(flow->source->reordering, allowance);
}

static picoseconds reordering_allowance(const struct flow *flow) {
    return later(flow->source->reordering, flow->hosts->settings.rtt);
}

/* Returns whether this is news. `named` says that an answer is for this very packet. */
static bool mark_arrived(struct flow *flow, int64_t psn, bool named, picoseconds now) {
    struct sender *sender = flow->sender;
    struct record *record = ring_at(&sender->out.ring, psn);
    if (record->state == ARRIVED)
        return false;
    picoseconds rtt = later(now, record->value) - record->value;
    if (record->state == RESENT && rtt < sender->latest_rtt / 2) {
        learn_reordering(flow, reordering_allowance(flow)); /* so soon an answer was to the first copy */
    } else if (record->value >= sender->newest_arrived) {
        sender->newest_arrived = record->value;
        sender->latest_rtt = rtt;
    } else if (named && rtt > sender->latest_rtt) {
        learn_reordering(flow, rtt - sender->latest_rtt);
    }
    sender->out.lost -= record->state == LOST;
    sender->arrived++;
    record->state = ARRIVED;
    return true;
}

/* A packet is lost once a later one has arrived, and it is more overdue than reordering explains. */
static bool judge(struct flow *flow, int64_t psn, picoseconds now) {
    struct sender *sender = flow->sender;
    picoseconds sent = ring_at(&sender->out.ring, psn)->value;
    if (sent >= sender->newest_arrived)
        return false;
    picoseconds overdue = sent + sender->latest_rtt + reordering_allowance(flow);
    if (now < overdue) {
        sender->judge_at = earlier(sender->judge_at, overdue);
        return false;
    }
    outflow_lose(&sender->out, psn);
    return true;
}

/* First copies are judged in the order sent. A second copy is judged when it holds back all the rest. */
static void find_losses(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    int64_t lost_before = sender->out.lost;
    sender->judge_at = NEVER;
    if (!sender->arrived)
        return;
    if (ring_at(&sender->out.ring, sender->out.unacknowledged)->state == RESENT)
        judge(flow, sender->out.unacknowledged, now);
    for (sender->scan = later(sender->scan, sender->out.unacknowledged); sender->scan < sender->out.next;
         sender->scan++)
        if (ring_at(&sender->out.ring, sender->scan)->state == IN_FLIGHT && !judge(flow, sender->scan, now))
            break;
    if (sender->out.lost > lost_before)
        flow_lost(flow, false, now);
}

static void go_back(struct sender *sender, int64_t psn) {
    sender->out.next = psn;
    sender->requested = sender->out.unacknowledged;
    sender->timeout_at = NEVER;
}

static uint64_t acknowledge(struct flow *flow, int64_t psn, picoseconds now) {
    struct sender *sender = flow->sender;
    if (flow->hosts->settings.selective) {
        for (int64_t each = sender->out.unacknowledged; each < psn; each++)
            mark_arrived(flow, each, sender->arrived && each == sender->out.unacknowledged, now);
        sender->arrived -= psn - sender->out.unacknowledged;
    }
    return outflow_acknowledge(flow, psn, now);
}

/* A NAK says that `psn` is missing or was trimmed. */
static void repair(struct flow *flow, const struct frame *nak, int64_t psn, picoseconds now) {
    struct sender *sender = flow->sender;
    if (psn < sender->out.unacknowledged || psn >= sender->out.next)
        return;
    if (flow->hosts->settings.selective) {
        if (ring_at(&sender->out.ring, psn)->state >= LOST)
            return;
        outflow_lose(&sender->out, psn);
        sender->requested = sender->out.unacknowledged; /* the request may have been in it */
    } else if (nak->round == (sender->round & ROUND_MASK) || psn < sender->resumed) {
        sender->round += nak->trimmed;
        go_back(sender, sender->resumed = psn);
    } else {
        return;
    }
    flow_lost(flow, false, now);
}

static void report_ack(struct flow *flow, const struct frame *frame, uint64_t bytes, picoseconds now) {
    struct sender *sender = flow->sender;
    struct cc_ack ack = outflow_ack(&sender->out, frame);
    picoseconds sent = now;
    sender->unreported_bytes += bytes;
    if (frame->parts & PART_TIMESTAMP)
        memcpy(&sent, frame->echo + frame->echo_bytes - TIMESTAMP_BYTES, TIMESTAMP_BYTES);
    if (frame->trimmed && flow->hosts->algorithm.wants_rtt) {
        bool is_open = frame->nak && ack.sequence >= ack.acknowledged && ack.sequence < sender->out.highest;
        if (!is_open || ring_at(&sender->out.ring, ack.sequence)->round != frame->round)
            return; /* it is for an earlier copy, whose time is forgotten */
        sent = ring_at(&sender->out.ring, ack.sequence)->value;
    }
    ack.bytes = sender->unreported_bytes;
    sender->unreported_bytes = 0;
    ack.in_flight_bytes = packets_in_flight(sender) * flow->cc.packet_bytes;
    ack.rtt = now - earlier(sent, now);
    flow_acknowledged(flow, &ack, now);
}

static void receive_ack(struct flow *flow, const struct frame *ack, picoseconds now) {
    struct sender *sender = flow->sender;
    bool selective = flow->hosts->settings.selective;
    int64_t expected = psn_extend(ack->psn, sender->out.unacknowledged) + !ack->nak;
    int64_t named = ack->selective ? psn_extend(ack->msn, sender->out.unacknowledged) : expected;
    if (expected > sender->out.highest || !sender->out.end)
        return;
    bool news = expected > sender->out.unacknowledged;
    int64_t answered = ack->selective ? named : ack->nak ? -1 : expected - 1;
    if (answered >= sender->out.unacknowledged && answered < sender->out.highest && !ack->trimmed) {
        const struct record *record = ring_at(&sender->out.ring, answered);
        if (record->state == IN_FLIGHT)
            record_rtt(flow, later(now, record->value) - record->value);
    }
    uint64_t bytes = news ? acknowledge(flow, expected, now) : 0;
    if (selective && ack->selective && !ack->trimmed && named > sender->out.unacknowledged &&
        named < sender->out.next)
        news |= mark_arrived(flow, named, true, now);
    if (news) {
        sender->out.timeouts_in_a_row = 0;
        restart_timeout(flow, now);
    }
    if (ack->nak && (ack->trimmed || !selective))
        repair(flow, ack, named, now);
    if (selective)
        find_losses(flow, now);
    set_deadline(flow);
    report_ack(flow, ack, bytes, now);
}

static bool receive(struct flow *flow, const struct datagram *datagram, picoseconds now) {
    struct frame frame;
    if (!frame_parse(flow, datagram, &frame))
        return false;
    if (frame.opcode == ACKNOWLEDGE)
        receive_ack(flow, &frame, now);
    else if (frame.opcode == CNP && flow->started)
        flow_congested(flow, now);
    else if (frame.opcode == FEEDBACK && flow->started)
        outflow_feedback(flow, &frame, now);
    else
        return false;
    return true;
}

static void time_out(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    sender->out.timeouts_in_a_row++;
    if (flow->hosts->settings.selective) {
        for (int64_t psn = sender->out.unacknowledged; psn < sender->out.next; psn++)
            if (ring_at(&sender->out.ring, psn)->state < LOST)
                outflow_lose(&sender->out, psn);
        sender->requested = sender->out.unacknowledged;
        sender->timeout_at = NEVER;
    } else {
        go_back(sender, sender->out.unacknowledged);
    }
    flow_lost(flow, true, now);
}

static void expire(struct flow *flow, picoseconds now) {
    const struct sender *sender = flow->sender;
    if (sender->judge_at <= now)
        find_losses(flow, now);
    if (sender->timeout_at <= now)
        time_out(flow, now);
    set_deadline(flow);
}

static const struct sender_side roce_sender = {
    sizeof(struct sender), queue, may_send, next_packet, receive, expire, outflow_release};
extern const struct receiver_side roce_receiver;

struct transport *roce_transport = &(struct transport){ROCE_PORT, .trailer_bytes = ICRC_BYTES,
                                                       .sender = &roce_sender, .receiver = &roce_receiver};

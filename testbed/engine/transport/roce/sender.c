/* The sending end of a flow.
 *
 * Go-back-N is InfiniBand's: a NAK or a timeout resumes from the first packet that is missing. Selective
 * recovery has IRN's NAKs (Mittal et al., SIGCOMM 2018), which also name the packet that did arrive, and
 * judges loss by time as RACK does (RFC 8985), so that sprayed packets are not mistaken for lost ones. */
#include "roce.h"

#define MAX_OUTSTANDING (1 << 22) /* well within half of the 24-bit sequence space */
#define MAX_BACKOFF 3             /* doublings of the timeout */

struct message {
    struct message *next;
    int64_t first, end; /* its sequence numbers */
    uint64_t size_bytes, tag;
};

struct sender {
    int64_t unacknowledged, next, highest, end; /* `highest` and `end` are one past those sent and queued */
    int64_t requested;                          /* one past the last packet that asked for an ACK */
    struct message *messages, *last_message, *current;
    uint32_t since_request, timeouts_in_a_row;
    picoseconds requested_at, timeout_at;

    struct ring ring;
    int64_t arrived, lost; /* how many records are in each of these states */
    int64_t scan, repair;  /* no packet before these is still to be judged, or to be sent again */
    picoseconds newest_arrived, latest_rtt, judge_at;
};

static void queue(struct flow *flow, uint64_t size_bytes, uint64_t tag) {
    struct sender *sender = flow->sender;
    int64_t packets = size_bytes ? (size_bytes - 1) / flow->hosts->settings.payload_bytes + 1 : 1;
    struct message *message = allocate(sizeof *message);
    *message = (struct message){NULL, sender->end, sender->end + packets, size_bytes, tag};
    if (!sender->end)
        sender->timeout_at = sender->judge_at = NEVER;
    sender->end += packets;
    *(sender->messages ? &sender->last_message->next : &sender->messages) = message;
    sender->last_message = message;
}

static bool awaits_ack(const struct sender *sender) {
    return sender->requested > sender->unacknowledged;
}

/* After a timeout one packet probes the path. */
static inline bool window_is_full(const struct flow *flow) {
    const struct sender *sender = flow->sender;
    int64_t outstanding = sender->next - sender->unacknowledged;
    int64_t in_flight = outstanding - sender->arrived - sender->lost;
    if (sender->timeouts_in_a_row)
        return in_flight > 0;
    return (double)(in_flight * flow->hosts->settings.payload_bytes) >= flow_window_bytes(flow) ||
           (outstanding >= MAX_OUTSTANDING && !sender->lost);
}

/* If the window closed before any packet asked for an ACK, one more must go out to ask. */
static bool may_send(const struct flow *flow) {
    const struct sender *sender = flow->sender;
    return (sender->lost || sender->next < sender->end) && (!window_is_full(flow) || !awaits_ack(sender));
}

static void restart_timeout(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    picoseconds timeout = flow->hosts->settings.timeout << earlier(sender->timeouts_in_a_row, MAX_BACKOFF);
    sender->timeout_at = awaits_ack(sender) ? now + timeout : NEVER;
}

static void set_deadline(struct flow *flow) {
    const struct sender *sender = flow->sender;
    flow->deadline = earlier(sender->timeout_at, sender->judge_at);
}

static const struct message *message_of(struct sender *sender, int64_t psn) {
    struct message *message = sender->current;
    if (!message || message->first > psn)
        message = sender->messages;
    while (message->end <= psn)
        message = message->next;
    return sender->current = message;
}

static int64_t choose_selectively(struct sender *sender, picoseconds now) {
    if (!sender->lost) {
        ring_reserve(&sender->ring, sender->unacknowledged, sender->next);
        *ring_at(&sender->ring, sender->next) = (struct record){.value = now, .state = IN_FLIGHT};
        return sender->next++;
    }
    sender->repair = later(sender->repair, sender->unacknowledged);
    while (ring_at(&sender->ring, sender->repair)->state != LOST)
        sender->repair++;
    sender->lost--;
    *ring_at(&sender->ring, sender->repair) = (struct record){.value = now, .state = RESENT};
    return sender->repair;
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
    const struct host_settings *settings = &flow->hosts->settings;
    bool selective = settings->selective;
    int64_t psn = selective ? choose_selectively(sender, now) : sender->next++;
    const struct message *message = message_of(sender, psn);
    bool first = psn == message->first, last = psn == message->end - 1, again = psn < sender->highest;
    sender->highest = later(sender->highest, psn + 1);
    flow->counts.packets++;
    flow->counts.retransmits += again;

    uint8_t parts[sizeof settings->header + TIMESTAMP_BYTES];
    bool repairs = again && (selective || psn == sender->unacknowledged);
    struct roce_frame frame = {
        .opcode = last ? (first ? SEND_ONLY : SEND_LAST) : (first ? SEND_FIRST : SEND_MIDDLE),
        .ack_request = request_ack(flow, psn, last || repairs, now),
        .psn = psn,
        .echo = parts,
        .echo_bytes = settings->header_bytes,
        .tag = message->tag,
        .payload_bytes = last ? message->size_bytes - (psn - message->first) * settings->payload_bytes
                              : settings->payload_bytes,
    };
    if (frame.echo_bytes) {
        frame.parts |= PART_HEADER;
        memcpy(parts, flow->cc.header, frame.echo_bytes);
    }
    if (flow->hosts->algorithm.wants_rtt) {
        frame.parts |= PART_TIMESTAMP;
        memcpy(parts + frame.echo_bytes, &now, TIMESTAMP_BYTES);
        frame.echo_bytes += TIMESTAMP_BYTES;
    }
    set_deadline(flow);
    return frame_build(flow, &frame);
}

static void mark_lost(struct sender *sender, int64_t psn) {
    ring_at(&sender->ring, psn)->state = LOST;
    sender->lost++;
    sender->repair = earlier(sender->repair, psn);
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
    struct record *record = ring_at(&sender->ring, psn);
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
    sender->lost -= record->state == LOST;
    sender->arrived++;
    record->state = ARRIVED;
    return true;
}

/* A packet is lost once a later one has arrived, and it is more overdue than reordering explains. */
static bool judge(struct flow *flow, int64_t psn, picoseconds now) {
    struct sender *sender = flow->sender;
    picoseconds sent = ring_at(&sender->ring, psn)->value;
    if (sent >= sender->newest_arrived)
        return false;
    picoseconds overdue = sent + sender->latest_rtt + reordering_allowance(flow);
    if (now < overdue) {
        sender->judge_at = earlier(sender->judge_at, overdue);
        return false;
    }
    mark_lost(sender, psn);
    return true;
}

/* First copies are judged in the order sent. A second copy is judged when it holds back all the rest. */
static void find_losses(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    int64_t lost_before = sender->lost;
    sender->judge_at = NEVER;
    if (!sender->arrived)
        return;
    if (ring_at(&sender->ring, sender->unacknowledged)->state == RESENT)
        judge(flow, sender->unacknowledged, now);
    for (sender->scan = later(sender->scan, sender->unacknowledged); sender->scan < sender->next;
         sender->scan++)
        if (ring_at(&sender->ring, sender->scan)->state == IN_FLIGHT && !judge(flow, sender->scan, now))
            break;
    if (sender->lost > lost_before)
        flow_lost(flow, false, now);
}

static void go_back(struct sender *sender) {
    sender->next = sender->requested = sender->unacknowledged;
    sender->timeout_at = NEVER;
}

/* Everything before `psn` has arrived. Returns the payload that this acknowledges. */
static uint64_t acknowledge(struct flow *flow, int64_t psn, picoseconds now) {
    struct sender *sender = flow->sender;
    int64_t packets = psn - sender->unacknowledged;
    uint64_t payload_bytes = flow->hosts->settings.payload_bytes, bytes = packets * payload_bytes;
    if (flow->hosts->settings.selective) {
        for (int64_t each = sender->unacknowledged; each < psn; each++)
            mark_arrived(flow, each, sender->arrived && each == sender->unacknowledged, now);
        sender->arrived -= packets;
    }
    flow->hosts->counts.progress += packets;
    sender->unacknowledged = psn;
    sender->next = later(sender->next, psn);
    for (struct message *message; (message = sender->messages) && message->end <= psn; free(message)) {
        bytes -= (message->end - message->first) * payload_bytes - message->size_bytes;
        flow_notify(flow, NOTICE_ACKNOWLEDGED, message->tag, now);
        sender->messages = message->next;
        sender->current = NULL;
    }
    return bytes;
}

static void report_ack(struct flow *flow, const struct roce_frame *frame, uint64_t bytes, picoseconds now) {
    const struct sender *sender = flow->sender;
    struct cc_ack ack = {.bytes = bytes,
                         .acknowledged = sender->unacknowledged,
                         .sent = sender->next,
                         .marked = frame->marked};
    const uint8_t *part = frame->echo;
    if (frame->parts & PART_TELEMETRY) {
        ack.hop_count = *part;
        ack.hops = part + TELEMETRY_BYTES;
        part = ack.hops + ack.hop_count * HOP_BYTES;
    }
    ack.header = frame->parts & PART_HEADER ? part : NULL;
    picoseconds sent = now;
    if (frame->parts & PART_TIMESTAMP)
        memcpy(&sent, frame->echo + frame->echo_bytes - TIMESTAMP_BYTES, TIMESTAMP_BYTES);
    ack.rtt = now - earlier(sent, now);
    flow_acknowledged(flow, &ack, now);
}

static void receive_ack(struct flow *flow, const struct roce_frame *ack, picoseconds now) {
    struct sender *sender = flow->sender;
    bool selective = flow->hosts->settings.selective;
    int64_t expected = psn_extend(ack->psn, sender->unacknowledged) + !ack->nak;
    if (expected > sender->highest || !sender->end)
        return;
    bool news = expected > sender->unacknowledged;
    uint64_t bytes = news ? acknowledge(flow, expected, now) : 0;
    if (selective && ack->selective) {
        int64_t arrived = psn_extend(ack->msn, sender->unacknowledged);
        if (arrived > sender->unacknowledged && arrived < sender->next)
            news |= mark_arrived(flow, arrived, true, now);
    }
    if (news) {
        sender->timeouts_in_a_row = 0;
        restart_timeout(flow, now);
    }
    if (selective) {
        find_losses(flow, now);
    } else if (ack->nak && expected == sender->unacknowledged && expected < sender->next) {
        go_back(sender);
        flow_lost(flow, false, now);
    }
    set_deadline(flow);
    report_ack(flow, ack, bytes, now);
}

static bool receive(struct flow *flow, const struct datagram *datagram, picoseconds now) {
    struct roce_frame frame;
    if (!frame_parse(datagram, &flow->hosts->settings, &frame))
        return false;
    if (frame.opcode == ACKNOWLEDGE)
        receive_ack(flow, &frame, now);
    else if (frame.opcode == CNP && flow->started)
        flow_congested(flow, now);
    else
        return false;
    return true;
}

static void time_out(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    sender->timeouts_in_a_row++;
    if (flow->hosts->settings.selective) {
        for (int64_t psn = sender->unacknowledged; psn < sender->next; psn++)
            if (ring_at(&sender->ring, psn)->state < LOST)
                mark_lost(sender, psn);
        sender->requested = sender->unacknowledged;
        sender->timeout_at = NEVER;
    } else {
        go_back(sender);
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

static void release(struct flow *flow) {
    struct sender *sender = flow->sender;
    for (struct message *message; (message = sender->messages); free(message))
        sender->messages = message->next;
    free(sender->ring.records);
}

const struct sender_side roce_sender = {
    sizeof(struct sender), queue, may_send, next_packet, receive, expire, release};

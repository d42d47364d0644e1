/* The receiving end of a flow. It delivers each byte once and in order, whatever the fabric does. */
#include "roce.h"

#define MAX_AHEAD (1 << 22)

struct receiver {
    int64_t expected;
    uint32_t messages;
    bool nak_sent, marked, cnp_owed;
    picoseconds next_cnp;
    struct ring ring;
};

static void send_back(struct flow *flow, const struct roce_frame *frame, picoseconds now) {
    link_transmit_control(flow->hosts->network, flow->destination->port, frame_build(flow, frame), now);
}

/* An ACK names the last packet in order, and a NAK the one that is missing. */
static void answer(struct flow *flow, const struct roce_frame *data, bool nak, picoseconds now) {
    struct receiver *receiver = flow->receiver;
    bool selective = nak && flow->hosts->settings.selective;
    struct roce_frame ack = {
        .opcode = ACKNOWLEDGE,
        .parts = data->parts,
        .marked = receiver->marked,
        .nak = nak,
        .selective = selective,
        .psn = receiver->expected - !nak,
        .msn = selective ? data->psn : receiver->messages,
        .echo = data->echo,
        .echo_bytes = data->echo_bytes,
    };
    receiver->marked = false;
    send_back(flow, &ack, now);
}

/* DCQCN's notification point: at most one CNP an interval, if any packet since the last was marked. */
static void notify_congestion(struct flow *flow, bool marked, picoseconds now) {
    struct receiver *receiver = flow->receiver;
    picoseconds interval = flow->hosts->settings.cnp_interval;
    receiver->marked |= marked;
    receiver->cnp_owed = marked || (receiver->cnp_owed && now < receiver->next_cnp + interval);
    if (!receiver->cnp_owed || now < receiver->next_cnp)
        return;
    receiver->cnp_owed = false;
    receiver->next_cnp = now + interval;
    send_back(flow, &(struct roce_frame){.opcode = CNP, .marked = true}, now);
}

static void deliver(struct flow *flow, struct record record, picoseconds now) {
    struct receiver *receiver = flow->receiver;
    receiver->expected++;
    receiver->nak_sent = false;
    flow->counts.delivered_bytes += record.payload_bytes;
    if (record.ends_message) {
        receiver->messages++;
        flow_notify(flow, NOTICE_DELIVERED, record.value, now);
    }
}

/* Delivers the packets that waited for the one just delivered. Returns whether there were any. */
static bool deliver_held(struct flow *flow, picoseconds now) {
    struct receiver *receiver = flow->receiver;
    int64_t before = receiver->expected;
    while (receiver->ring.capacity && ring_at(&receiver->ring, receiver->expected)->state == ARRIVED) {
        struct record *record = ring_at(&receiver->ring, receiver->expected);
        deliver(flow, *record, now);
        *record = (struct record){0};
    }
    return receiver->expected > before;
}

static bool receive(struct flow *flow, const struct datagram *datagram, picoseconds now) {
    struct roce_frame frame, *data = &frame;
    if (!frame_parse(datagram, &flow->hosts->settings, data))
        return false;
    struct receiver *receiver = flow->receiver;
    int64_t psn = psn_extend(data->psn, receiver->expected);
    struct record record = {data->tag, data->payload_bytes, ARRIVED, frame_ends_message(data)};
    if (data->marked || receiver->cnp_owed)
        notify_congestion(flow, data->marked, now);

    if (psn == receiver->expected) {
        deliver(flow, record, now);
        if (deliver_held(flow, now) || data->ack_request)
            answer(flow, data, false, now);
    } else if (psn < receiver->expected) {
        if (data->ack_request)
            answer(flow, data, false, now);
    } else if (psn - receiver->expected <= MAX_AHEAD) {
        flow->counts.reordered++;
        if (flow->hosts->settings.selective) {
            ring_reserve(&receiver->ring, receiver->expected, psn);
            *ring_at(&receiver->ring, psn) = record;
            answer(flow, data, true, now);
        } else if (!receiver->nak_sent) {
            receiver->nak_sent = true;
            answer(flow, data, true, now);
        }
    }
    return true;
}

static void release(struct flow *flow) {
    free(((struct receiver *)flow->receiver)->ring.records);
}

const struct receiver_side roce_receiver = {sizeof(struct receiver), receive, release};

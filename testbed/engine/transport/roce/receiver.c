/* The receiving end of a RoCE flow. */
#include "transport/stream.h"

struct receiver {
    struct inflow in;
    bool nak_sent, marked, cnp_owed;
    picoseconds next_cnp;
};

/* An ACK names the last packet in order, and a NAK the one that is missing. */
static void answer(struct flow *flow, const struct frame *data, bool nak, picoseconds now) {
    struct receiver *receiver = flow->receiver;
    struct frame ack = inflow_answer(data);
    ack.marked = receiver->marked;
    ack.nak = nak;
    ack.selective = nak && (flow->hosts->settings.selective || data->trimmed);
    ack.psn = receiver->in.expected - !nak;
    ack.msn = ack.selective ? data->psn : receiver->in.messages;
    receiver->marked = false;
    frame_send_control(flow, &ack, now);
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
    frame_send_control(flow, &(struct frame){.opcode = CNP, .marked = true}, now);
}

static bool receive(struct flow *flow, const struct datagram *datagram, picoseconds now) {
    struct frame frame, *data = &frame;
    if (!frame_parse(flow, datagram, data) || data->opcode > SEND_ONLY)
        return false;
    struct receiver *receiver = flow->receiver;
    struct inflow *in = &receiver->in;
    int64_t psn = psn_extend(data->psn, in->expected);
    if (data->marked || data->trimmed || receiver->cnp_owed)
        notify_congestion(flow, data->marked || data->trimmed, now);

    if (data->trimmed) {
        flow->counts.trims++;
        answer(flow, data, !inflow_has(in, psn), now);
    } else if (psn == in->expected) {
        receiver->nak_sent = false;
        inflow_take(flow, psn, data, now);
        if (in->expected > psn + 1 || data->ack_request)
            answer(flow, data, false, now);
    } else if (psn < in->expected) {
        if (data->ack_request)
            answer(flow, data, false, now);
    } else if (psn - in->expected <= MAX_OUTSTANDING) {
        bool selective = flow->hosts->settings.selective;
        flow->counts.reordered++;
        if (selective && !inflow_has(in, psn))
            inflow_take(flow, psn, data, now);
        if (selective || !receiver->nak_sent)
            answer(flow, data, true, now);
        receiver->nak_sent = true;
    }
    return true;
}

const struct receiver_side roce_receiver = {sizeof(struct receiver), receive, NULL, inflow_release};

/* The receiving end of a UET flow. */
#include "uet.h"

struct receiver {
    struct inflow in;
    uint64_t arrived_bytes;
    uint32_t unanswered;
    bool ack_owed; /* a request overtook other packets, which are answered once they have all come */
    struct account account;
};

static void answer(struct flow *flow, const struct frame *data, int64_t psn, picoseconds now) {
    struct receiver *receiver = flow->receiver;
    const struct inflow *in = &receiver->in;
    struct frame ack = inflow_answer(data);
    ack.nak = !inflow_has(in, psn);
    ack.selective = true;
    ack.psn = in->expected;
    ack.msn = psn;
    ack.total_bytes = receiver->arrived_bytes;
    for (int64_t bit = 0; bit < MAP_PACKETS && psn - bit > in->expected; bit++)
        ack.map |= (uint64_t)inflow_has(in, psn - bit) << bit;
    receiver->unanswered *= ack.nak;
    frame_send_control(flow, &ack, now);
}

/* Returns whether to answer now. */
static bool take(struct flow *flow, const struct frame *data, int64_t psn, picoseconds now) {
    struct receiver *receiver = flow->receiver;
    struct inflow *in = &receiver->in;
    uint32_t messages = in->messages;
    bool is_first = !in->expected && !in->held;
    flow->counts.reordered += psn > in->expected;
    receiver->arrived_bytes += data->payload_bytes;
    inflow_take(flow, psn, data, now);
    bool settles = receiver->ack_owed && !in->held;
    receiver->ack_owed = (receiver->ack_owed || data->ack_request) && in->held;
    return ++receiver->unanswered >= flow->hosts->settings.ack_every || data->ack_request || data->marked ||
           is_first || settles || in->messages != messages;
}

static bool receive(struct flow *flow, const struct datagram *datagram, picoseconds now) {
    struct frame frame, *data = &frame;
    if (!frame_parse(flow, datagram, data))
        return false;
    struct receiver *receiver = flow->receiver;
    struct account *account = &receiver->account;
    int64_t psn = psn_extend(data->psn, receiver->in.expected);
    account->flow = flow;
    account->path = data->path;
    if (data->opcode == REQUEST) {
        grants_hear(account, data->total_bytes, NULL, now);
        return true;
    }
    if (psn - receiver->in.expected > MAX_OUTSTANDING)
        return false;
    bool is_new = !inflow_has(&receiver->in, psn);
    flow->counts.trims += data->trimmed;
    if (data->trimmed || !is_new || take(flow, data, psn, now))
        answer(flow, data, psn, now);

    const struct algorithm *algorithm = &flow->hosts->algorithm;
    if (algorithm->on_data || algorithm->on_grant_timer) {
        struct cc_packet packet = {.sequence = psn,
                                   .bytes = data->payload_bytes,
                                   .path = data->path,
                                   .is_repeat = data->round > 0,
                                   .marked = data->marked,
                                   .trimmed = data->trimmed,
                                   .trimmed_last = data->trimmed_last,
                                   .header = frame_header(data)};
        grants_hear(account, data->total_bytes, &packet, now);
    }
    return true;
}

static void release(struct flow *flow) {
    grants_withdraw(&((struct receiver *)flow->receiver)->account);
    inflow_release(flow);
}

const struct receiver_side uet_receiver = {sizeof(struct receiver), receive, grants_wake, release};

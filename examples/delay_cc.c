/* The window of delay_cc.py, at the speed of the bundled algorithms. Times are picoseconds. */
#include "cc.h"

PARAMETERS(target, beta);
static const struct parameters defaults = {
    .target = 0.5, /* the queueing delay to aim for, in base round trips */
    .beta = 0.8,   /* how hard to cut when it is longer */
};

struct state {
    double largest, least_rtt;
    picoseconds next_cut;
};

static void cut(struct cc_flow *flow, double factor, picoseconds rtt, picoseconds now) {
    struct state *state = flow->state;
    if (now >= state->next_cut) { /* at most once a round trip */
        flow->window_bytes = fmax(flow->window_bytes * factor, flow->packet_bytes);
        state->next_cut = now + rtt;
    }
}

static void on_start(struct cc_flow *flow, picoseconds now) {
    struct state *state = flow->state;
    flow->window_bytes = state->largest = flow->line_bps * flow->base_rtt / 8e12;
    state->least_rtt = flow->base_rtt;
}

static void on_ack(struct cc_flow *flow, const struct cc_ack *ack, picoseconds now) {
    struct state *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    state->least_rtt = fmin(state->least_rtt, ack->rtt);
    double excess = ack->rtt - state->least_rtt - parameters->target * flow->base_rtt;
    double grown = flow->window_bytes + (double)flow->packet_bytes * ack->bytes / flow->window_bytes;
    if (excess < 0) /* one more packet each round trip */
        flow->window_bytes = fmin(grown, state->largest);
    else
        cut(flow, fmax(1 - parameters->beta * excess / ack->rtt, 0.5), ack->rtt, now);
}

static void on_loss(struct cc_flow *flow, bool timeout, picoseconds now) {
    cut(flow, 0.5, flow->base_rtt, now);
}

struct algorithm delay = {.parameters = PARAMETER_NAMES,
                          .defaults = &defaults,
                          .state_bytes = sizeof(struct state),
                          .on_start = on_start,
                          .on_ack = on_ack,
                          .on_loss = on_loss};

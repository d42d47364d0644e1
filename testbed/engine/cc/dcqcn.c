/* DCQCN's reaction point (Zhu et al., SIGCOMM 2015, section 3.1).
 *
 * Its two timers cost no events: they catch up whenever the flow sends a packet or hears a CNP. */
#include "cc.h"

PARAMETERS(window, min_rate, g, alpha_timer, rate_timer, byte_counter, fast_recovery, additive_increase,
           hyper_increase);

struct dcqcn {
    bool slowed;
    double alpha, target_bps, bytes;
    uint64_t timer_rounds, byte_rounds;
    picoseconds alpha_at, rate_at;
};

/* Equations 3 and 4, in the stages of figure 7. The hyper step and a count of exactly F are as in QCN. */
static void increase(struct cc_flow *flow) {
    struct dcqcn *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    double most = later(state->timer_rounds, state->byte_rounds);
    double least = earlier(state->timer_rounds, state->byte_rounds);
    if (least > parameters->fast_recovery)
        state->target_bps +=
            (least - parameters->fast_recovery) * parameters->hyper_increase * flow->line_bps;
    else if (most > parameters->fast_recovery)
        state->target_bps += parameters->additive_increase * flow->line_bps;
    state->target_bps = fmin(state->target_bps, flow->line_bps);
    flow->rate_bps = (flow->rate_bps + state->target_bps) / 2;
    if (flow->rate_bps > (1 - 1e-6) * flow->line_bps) {
        flow->rate_bps = flow->line_bps;
        state->slowed = false;
    }
}

static void catch_up(struct cc_flow *flow, uint32_t bytes, picoseconds now) {
    struct dcqcn *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    for (; state->slowed && state->rate_at <= now; state->rate_at += (picoseconds)parameters->rate_timer) {
        state->timer_rounds++;
        increase(flow);
    }
    for (state->bytes += bytes; state->slowed && state->bytes >= parameters->byte_counter;) {
        state->bytes -= parameters->byte_counter;
        state->byte_rounds++;
        increase(flow);
    }
}

static void on_send(struct cc_flow *flow, struct cc_packet *packet, picoseconds now) {
    catch_up(flow, packet->bytes, now);
}

static void on_cnp(struct cc_flow *flow, picoseconds now) {
    struct dcqcn *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    catch_up(flow, 0, now);
    /* Equation 2, once for each period without a CNP. */
    if (now >= state->alpha_at)
        state->alpha *= pow(1 - parameters->g,
                            (double)((now - state->alpha_at) / (picoseconds)parameters->alpha_timer + 1));
    /* Equation 1. */
    state->target_bps = flow->rate_bps;
    flow->rate_bps = fmax(flow->rate_bps * (1 - state->alpha / 2), parameters->min_rate * flow->line_bps);
    state->alpha = (1 - parameters->g) * state->alpha + parameters->g;

    state->slowed = true;
    state->bytes = state->timer_rounds = state->byte_rounds = 0;
    state->alpha_at = now + (picoseconds)parameters->alpha_timer;
    state->rate_at = now + (picoseconds)parameters->rate_timer;
}

/* The paper's fabric loses nothing. In one that does, a flow whose packets are dropped hears no CNP. */
static void on_loss(struct cc_flow *flow, bool timeout, picoseconds now) {
    (void)timeout;
    on_cnp(flow, now);
}

static void on_start(struct cc_flow *flow, picoseconds now) {
    (void)now;
    const struct parameters *parameters = flow->parameters;
    *(struct dcqcn *)flow->state = (struct dcqcn){.alpha = 1, .alpha_at = NEVER};
    flow->window_bytes = parameters->window * flow->line_bps * flow->base_rtt / 8e12;
}

struct algorithm dcqcn_algorithm = {.parameters = PARAMETER_NAMES,
                                    .state_bytes = sizeof(struct dcqcn),
                                    .on_start = on_start,
                                    .on_send = on_send,
                                    .on_cnp = on_cnp,
                                    .on_loss = on_loss};

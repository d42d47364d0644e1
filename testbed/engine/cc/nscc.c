/* Ultra Ethernet's sender-side congestion control (NSCC), after htsim: a window that follows delay and marks.
 * It runs alone, or together with receiver credits. */
#include "credits.h"

#define REFERENCE_BDP_BYTES 150e3 /* 100 Gbit/s for 12 us */
#define DELAY_WEIGHT 0.0125
#define STEP_PACKETS 8 /* that are acknowledged between two increases */

PARAMETERS(window, target, gamma, reference_rtt, fast_delay, least_rtt);

struct nscc {
    double window, largest, scale;
    double base_rtt, mean_delay;
    double pending,
        pending_bytes; /* increases that are still to be applied, and the bytes that earned them */
    double calm_bytes;
    bool is_fast, was_trimmed, has_heard;
    double achieved_bytes, bytes_to_ignore;
    picoseconds period_end, cut_at, stepped_at;
};

/* A packet may leave only if all of it fits. */
static void set_window(struct cc_flow *flow, double bytes) {
    struct nscc *state = flow->state;
    state->window = fmax(fmin(bytes, state->largest), flow->packet_bytes);
    flow->window_bytes = floor(state->window / flow->packet_bytes) * flow->packet_bytes;
}

static void set_base_rtt(struct cc_flow *flow, double rtt) {
    struct nscc *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    state->base_rtt = fmax(rtt, parameters->least_rtt);
    state->largest = parameters->window * PAYLOAD_IN(flow, state->base_rtt);
}

/* Once a period, a flow that gets little through takes that as its window. Returns whether it has just done
 * so, or still ignores the bad news of packets that it sent before. */
static bool adapt_quickly(struct cc_flow *flow, const struct cc_ack *ack, double delay, picoseconds now) {
    struct nscc *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    state->achieved_bytes += ack->bytes;
    state->bytes_to_ignore -= ack->trimmed ? flow->packet_bytes : ack->bytes;
    state->was_trimmed |= ack->trimmed;
    bool acts = state->bytes_to_ignore > 0 && (ack->marked || ack->trimmed);
    if (!acts && now > state->period_end) {
        acts = state->period_end && (state->was_trimmed || delay > 4 * parameters->target) &&
               state->achieved_bytes < state->largest / 8;
        if (acts) {
            set_window(flow, state->achieved_bytes);
            state->bytes_to_ignore = ack->in_flight_bytes;
            state->was_trimmed = false;
        }
        state->achieved_bytes = 0;
        state->period_end = now + state->base_rtt + parameters->target;
    }
    if (acts)
        state->pending = state->pending_bytes = 0;
    return acts;
}

static void increase(struct cc_flow *flow, double bytes, double delay) {
    struct nscc *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    double step = state->scale * flow->packet_bytes * bytes;
    if (delay >= parameters->target) {
        state->pending += 5 * step;
        return;
    }
    state->calm_bytes = delay < parameters->fast_delay ? state->calm_bytes + bytes : 0;
    state->is_fast = delay < parameters->fast_delay && (state->is_fast || state->calm_bytes > state->window);
    if (state->is_fast)
        set_window(flow, state->window + state->scale / 4 * bytes);
    else
        state->pending += 4 * step * (parameters->target - delay) / parameters->reference_rtt;
}

static void decrease(struct cc_flow *flow, picoseconds now) {
    struct nscc *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    state->is_fast = false;
    state->calm_bytes = 0;
    if (state->mean_delay > parameters->target && now - state->cut_at > state->base_rtt) {
        double excess = (state->mean_delay - parameters->target) / state->mean_delay;
        set_window(flow, state->window * fmax(1 - parameters->gamma * excess, 0.5));
        state->cut_at = now;
    }
}

static void apply_increases(struct cc_flow *flow, double bytes, picoseconds now) {
    struct nscc *state = flow->state;
    bool is_due = now - state->stepped_at >= flow->base_rtt;
    if ((state->pending_bytes += bytes) <= STEP_PACKETS * flow->packet_bytes && !is_due)
        return;
    double step = is_due * 0.15 * state->scale * flow->packet_bytes;
    set_window(flow, state->window + state->pending / state->window + step);
    state->stepped_at = is_due ? now : state->stepped_at;
    state->pending = state->pending_bytes = 0;
}

/* A mark with little delay is for the choice of paths to act on. */
static void react(struct cc_flow *flow, const struct cc_ack *ack, bool with_credits, picoseconds now) {
    struct nscc *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    if (ack->rtt < state->base_rtt)
        set_base_rtt(flow, ack->rtt);
    double delay = fmax(ack->rtt - state->base_rtt, 0);
    bool is_outlier = !ack->marked && delay > parameters->target;
    double sample = ack->trimmed ? flow->base_rtt : is_outlier ? state->base_rtt / 4 : delay;
    state->mean_delay += DELAY_WEIGHT * (sample - state->mean_delay);
    if (adapt_quickly(flow, ack, delay, now))
        return;
    if (ack->trimmed) {
        if (!(with_credits && ack->trimmed_last))
            set_window(flow, state->window - flow->packet_bytes);
        return;
    }
    set_window(flow, state->window);
    if (!ack->marked)
        increase(flow, ack->bytes, delay);
    else if (delay >= parameters->target)
        decrease(flow, now);
    apply_increases(flow, ack->bytes, now);
}

static void on_ack(struct cc_flow *flow, const struct cc_ack *ack, picoseconds now) {
    react(flow, ack, false, now);
}

static void on_loss(struct cc_flow *flow, bool timeout, picoseconds now) {
    (void)now;
    if (timeout)
        set_window(flow, ((struct nscc *)flow->state)->window - flow->packet_bytes);
}

static void on_start(struct cc_flow *flow, picoseconds now) {
    struct nscc *state = flow->state;
    state->scale = flow->line_bps * flow->base_rtt / 8e12 / REFERENCE_BDP_BYTES;
    state->stepped_at = now;
    set_base_rtt(flow, flow->base_rtt);
    set_window(flow, INFINITY);
}

struct algorithm nscc_algorithm = {.parameters = PARAMETER_NAMES,
                                   .state_bytes = sizeof(struct nscc),
                                   .on_start = on_start,
                                   .on_ack = on_ack,
                                   .on_loss = on_loss};

/* With credits, a packet needs both, and a flow asks for no more than its window. */

static void start_both(struct cc_flow *flow, picoseconds now) {
    on_start(flow, now);
    credit_start(flow);
}

static void ack_both(struct cc_flow *flow, const struct cc_ack *ack, picoseconds now) {
    struct nscc *state = flow->state;
    react(flow, ack, true, now);
    credit_hear(flow, &state->has_heard, 0);
    flow->ask_bytes = state->window + flow->packet_bytes;
}

static void on_grant(struct cc_flow *flow, uint64_t bytes, picoseconds now) {
    (void)now;
    credit_hear(flow, &((struct nscc *)flow->state)->has_heard, bytes);
}

static void on_grant_timer(struct cc_receiver *receiver, picoseconds now) {
    credit_grant(receiver, 1, now);
}

struct algorithm nscc_credits_algorithm = {.parameters = PARAMETER_NAMES,
                                           .state_bytes = sizeof(struct nscc),
                                           .on_start = start_both,
                                           .on_ack = ack_both,
                                           .on_grant = on_grant,
                                           .on_loss = on_loss,
                                           .on_listen = credit_listen,
                                           .on_grant_timer = on_grant_timer};

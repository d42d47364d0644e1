/* Ultra Ethernet's receiver credits (RCCC), after htsim. Credits alone cannot see congestion in the core, so
 * where a fabric is oversubscribed the receiver adapts its pace, in rounds of about 1.5 round trips. */
#include "credits.h"

#define TARGET_MARKED 0.3
#define STEP 0.01 /* of the line rate */

PARAMETERS(min_rate);

struct pacer {
    double share, marked_mean;
    double packets, marked, trimmed, trimmed_last; /* in this round */
    int rises;
    picoseconds round_end;
};

static void on_start(struct cc_flow *flow, picoseconds now) {
    (void)now;
    credit_start(flow);
}

static void on_ack(struct cc_flow *flow, const struct cc_ack *ack, picoseconds now) {
    (void)ack, (void)now;
    credit_hear(flow, flow->state, 0);
}

static void on_grant(struct cc_flow *flow, uint64_t bytes, picoseconds now) {
    (void)now;
    credit_hear(flow, flow->state, bytes);
}

static void end_round(struct pacer *pacer, const struct parameters *parameters) {
    double whole = pacer->packets - pacer->trimmed - pacer->trimmed_last;
    pacer->marked_mean = (pacer->marked_mean + (whole ? pacer->marked / whole : 0)) / 2;
    double excess = fmax(pacer->marked_mean - TARGET_MARKED, 0);
    if (pacer->trimmed || excess) {
        pacer->share = (pacer->share - pacer->trimmed / fmax(pacer->packets, 1)) * (1 - excess / 2);
        pacer->rises = 0;
    } else {
        pacer->share += ldexp(STEP, pacer->marked ? 0 : pacer->rises);
        pacer->rises += pacer->rises < 7;
    }
    pacer->share = fmin(fmax(pacer->share, parameters->min_rate), 1);
    pacer->packets = pacer->marked = pacer->trimmed = pacer->trimmed_last = 0;
}

/* Rounds differ in length by up to a quarter either way, so that receivers do not move in step. */
static picoseconds round_from(const struct cc_receiver *receiver, picoseconds start) {
    return start + (0.75 + (scramble(start) >> 11) * 0x1p-54) * 1.5 * receiver->base_rtt;
}

/* The rounds cost no events. After a long silence, the first few have brought the pace back. */
static void catch_up(struct cc_receiver *receiver, picoseconds now) {
    struct pacer *pacer = receiver->state;
    for (int round = 1; pacer->round_end <= now; round++) {
        end_round(pacer, receiver->parameters);
        pacer->round_end = round_from(receiver, round < 16 ? pacer->round_end : now);
    }
}

static void on_listen(struct cc_receiver *receiver, picoseconds now) {
    *(struct pacer *)receiver->state = (struct pacer){.share = 1, .round_end = round_from(receiver, now)};
    credit_listen(receiver, now);
}

static void on_data(struct cc_receiver *receiver, struct cc_inflow *flow, const struct cc_packet *packet,
                    picoseconds now) {
    (void)flow;
    struct pacer *pacer = receiver->state;
    catch_up(receiver, now);
    pacer->packets++;
    pacer->marked += packet->marked && !packet->trimmed;
    pacer->trimmed += packet->trimmed && !packet->trimmed_last;
    pacer->trimmed_last += packet->trimmed_last;
}

static void on_grant_timer(struct cc_receiver *receiver, picoseconds now) {
    catch_up(receiver, now);
    credit_grant(receiver, ((struct pacer *)receiver->state)->share, now);
}

struct algorithm credits_algorithm = {.parameters = PARAMETER_NAMES,
                                      .state_bytes = sizeof(bool),
                                      .receiver_state_bytes = sizeof(struct pacer),
                                      .on_start = on_start,
                                      .on_ack = on_ack,
                                      .on_grant = on_grant,
                                      .on_listen = on_listen,
                                      .on_data = on_data,
                                      .on_grant_timer = on_grant_timer};

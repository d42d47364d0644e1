/* HPCC's sender (Li et al., SIGCOMM 2019, algorithm 1). */
#include "cc.h"

PARAMETERS(window, min_rate, eta, max_stage, window_increase);

struct hpcc {
    double reference_bytes;
    uint32_t stage;
    int64_t last_update;
    struct hop {
        uint32_t place, timestamp_us, tx_bytes, queue_packets;
        double utilisation;
    } hops[MAX_HOPS];
};

/* MeasureInflight, for one hop. The paper averages the busiest hop's samples; here each hop has its own
 * average, because P4's timestamps are whole microseconds and the largest of several rough samples is biased.
 */
static double measure(struct hop *hop, const uint8_t *record, double rtt_s, double frame_bytes) {
    struct hop now = {read32(record), read32(record + 4), read32(record + 8), read32(record + 12), 0};
    double rate_bps = 1000.0 * read32(record + 20);
    uint32_t elapsed_us = now.timestamp_us - hop->timestamp_us;
    if (now.place == hop->place && rate_bps > 0) {
        if (elapsed_us == 0 || elapsed_us > INT32_MAX)
            return hop->utilisation;
        double elapsed_s = 1e-6 * elapsed_us, weight = fmin(elapsed_s / rtt_s, 1);
        double queue_bits = 8.0 * frame_bytes * earlier(now.queue_packets, hop->queue_packets);
        double tx_bps = 8.0 * (uint32_t)(now.tx_bytes - hop->tx_bytes) / elapsed_s;
        double sample = queue_bits / (rate_bps * rtt_s) + tx_bps / rate_bps;
        now.utilisation = (1 - weight) * hop->utilisation + weight * sample;
    } else {
        now.utilisation = hop->utilisation;
    }
    *hop = now;
    return hop->utilisation;
}

/* ComputeWind and NewAck. */
static void on_ack(struct cc_flow *flow, const struct cc_ack *ack, picoseconds now) {
    (void)now;
    struct hpcc *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    if (!ack->hops)
        return;
    double rtt_s = 1e-12 * flow->base_rtt, most = flow->line_bps * flow->base_rtt / 8e12, utilisation = 1e-9;
    for (uint32_t at = 0; at < ack->hop_count; at++)
        utilisation = fmax(utilisation,
                           measure(&state->hops[at], ack->hops + at * HOP_BYTES, rtt_s, flow->frame_bytes));

    bool multiply = utilisation >= parameters->eta || state->stage >= parameters->max_stage;
    double window =
        multiply ? state->reference_bytes / (utilisation / parameters->eta) : state->reference_bytes;
    window = fmin(fmax(window + parameters->window_increase * most, parameters->min_rate * most), most);
    if (ack->acknowledged > state->last_update) {
        state->stage = multiply ? 0 : state->stage + 1;
        state->reference_bytes = window;
        state->last_update = ack->sent;
    }
    flow->window_bytes = window * parameters->window;
    flow->rate_bps = 8 * window / rtt_s;
}

static void on_start(struct cc_flow *flow, picoseconds now) {
    (void)now;
    struct hpcc *state = flow->state;
    const struct parameters *parameters = flow->parameters;
    state->reference_bytes = flow->line_bps * flow->base_rtt / 8e12;
    flow->window_bytes = parameters->window * state->reference_bytes;
    for (int at = 0; at < MAX_HOPS; at++)
        state->hops[at].utilisation = parameters->eta;
}

struct algorithm hpcc_algorithm = {.parameters = PARAMETER_NAMES,
                                   .state_bytes = sizeof(struct hpcc),
                                   .on_start = on_start,
                                   .on_ack = on_ack};

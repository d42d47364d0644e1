/* What is kept of flows for the results. None of it changes them. */
#include "transport.h"

/* A record's value is the size of the hops. The user's header follows them. */
static void sample_in_band(struct flow *flow, const struct cc_ack *ack, picoseconds now) {
    const struct host_settings *settings = &flow->hosts->settings;
    uint32_t hops = ack->hop_count * HOP_BYTES, header = ack->header ? settings->header_bytes : 0;
    struct log_record record = {.time = now, .value = hops, .index = flow->cc.number, .size = hops + header};
    uint8_t *bytes = log_add(&flow->hosts->network->logs[LOG_IN_BAND], record);
    if (hops)
        memcpy(bytes, ack->hops, hops);
    if (header)
        memcpy(bytes + hops, ack->header, header);
    flow->in_band_countdown = settings->in_band_every - 1;
}

void record_echo(struct flow *flow, const struct cc_ack *ack, picoseconds now) {
    struct network *network = flow->hosts->network;
    for (uint32_t at = 0; at < ack->hop_count; at++) {
        const uint8_t *hop = ack->hops + at * HOP_BYTES;
        struct deep_hop deep = {read16(hop), read16(hop + 2), read32(hop + 4)};
        if (read32(hop + 12) >= network->own.window.burst_packets)
            *(struct deep_hop *)log_extend(&network->logs[LOG_DEEP_HOPS], sizeof deep) = deep;
    }
    if (flow->in_band_countdown-- == 0)
        sample_in_band(flow, ack, now);
}

void record_rtt(const struct flow *flow, picoseconds rtt) {
    union {
        double value;
        uint64_t bits;
    } measured = {(int64_t)later(rtt, 1)}, one = {1};
    log_count(&flow->hosts->network->logs[LOG_RTTS], (measured.bits - one.bits) >> (52 - RTT_FRACTION_BITS));
}

/* The rate and the window, after the timers that DCQCN runs only when a packet is sent. */
struct flow_sample flow_limits(const struct flow *flow) {
    const struct algorithm *algorithm = &flow->hosts->algorithm;
    struct cc_flow cc = flow->cc;
    if (flow->transport != flow->hosts->transport) {
        cc.window_bytes = member_window_bytes(flow);
    } else if (algorithm->on_send == dcqcn_algorithm.on_send) {
        uint64_t state[algorithm->state_bytes / 8 + 1];
        cc.state = memcpy(state, cc.state, algorithm->state_bytes);
        algorithm->on_send(&cc, &(struct cc_packet){0}, flow->hosts->network->reached);
    }
    uint64_t delivered_bytes = flow->counts.delivered_bytes - flow->sampled_bytes;
    return (struct flow_sample){.flow = cc.number,
                                .delivered_bytes = delivered_bytes,
                                .rate_bps = cc.rate_bps,
                                .window_bytes = cc.window_bytes};
}

/* Samples those of the flows that are under way, or have been since their last sample. Returns how many. */
uint32_t hosts_sample(struct hosts *hosts, const uint32_t *numbers, uint32_t count,
                      struct flow_sample *samples) {
    uint32_t taken = 0;
    for (uint32_t at = 0; at < count; at++) {
        struct flow *flow = *flow_find(hosts, numbers[at]);
        if (flow && (flow->messages || flow->counts.delivered_bytes > flow->sampled_bytes)) {
            samples[taken++] = flow_limits(flow);
            flow->sampled_bytes = flow->counts.delivered_bytes;
        }
    }
    return taken;
}

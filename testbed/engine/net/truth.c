#include "truth.h"

void truth_resize(struct node *node, uint64_t places) {
    struct visits *old = (struct visits *)node->visits.bytes;
    uint64_t count = node->visits.used / sizeof *old, size = places * sizeof *old;
    node->visits = (struct log){.bytes = allocate_lines(size), .used = size, .capacity = size};
    node->visit_mask = places - 1;
    for (uint64_t at = 0; at < count; at++)
        if (old[at].flow)
            *truth_find(node, old[at].flow) = old[at];
    free(old);
}

/* A burst that still lasts ends with its latest packet. */
void truth_follow_burst(struct port *port, uint32_t depth, uint32_t threshold, picoseconds now) {
    if (!port->in_burst)
        *(struct burst *)log_extend(&port->bursts, sizeof(struct burst)) = (struct burst){.start = now};
    struct burst *burst = (struct burst *)(port->bursts.bytes + port->bursts.used) - 1;
    burst->end = now;
    burst->peak_packets = later(burst->peak_packets, depth);
    port->in_burst = 2 * depth >= threshold;
}

void truth_find_bursts(struct network *network, uint32_t threshold_packets) {
    network->own.window.burst_packets = threshold_packets;
}

struct log *truth_visits(struct network *network, uint32_t node) {
    return &network->nodes[node].visits;
}

struct log *truth_depths(struct network *network, uint32_t index) {
    return &network->ports[index].depths;
}

struct log *truth_bursts(struct network *network, uint32_t index) {
    return &network->ports[index].bursts;
}

void truth_sample(struct network *network, uint32_t index, struct queue_sample *sample) {
    struct port *port = &network->ports[index];
    *sample = (struct queue_sample){.tx_bytes = port->counts.tx_bytes,
                                    .drops = port->counts.queue_drops,
                                    .ecn_marks = port->counts.ecn_marks,
                                    .queue_max = port->peak_packets};
    port->peak_packets = 0;
    for (int priority = 0; priority < CONTROL_PRIORITY; priority++) {
        sample->queue_packets += port->queues[priority].depth;
        sample->queue_bytes += port->queues[priority].bytes;
    }
}

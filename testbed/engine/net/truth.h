/* What only a simulator can know: the flows that entered each switch, and the queue behind every packet. */
#ifndef TESTBED_TRUTH_H
#define TESTBED_TRUTH_H

#include "network.h"

/* The place in a switch's table that holds a flow, or else is free for it. */
static inline struct visits *truth_find(const struct node *node, uint32_t flow) {
    struct visits *table = (struct visits *)node->visits.bytes;
    uint64_t at = flow * 0x9e3779b97f4a7c15 >> 32;
    while (table[at &= node->visit_mask].flow != flow && table[at].flow)
        at++;
    return &table[at];
}

void truth_resize(struct node *node, uint64_t places);
void truth_follow_burst(struct port *port, uint32_t depth, uint32_t threshold, picoseconds now);

static inline void truth_enter(struct node *node, const struct packet *packet) {
    if (!packet->flow)
        return;
    struct visits *visits = truth_find(node, packet->flow);
    visits->bytes += packet->length;
    if (visits->packets++)
        return;
    visits->flow = packet->flow;
    if (4 * ++node->visit_count > 3 * node->visit_mask)
        truth_resize(node, 2 * (node->visit_mask + 1));
}

/* A data packet leaves, with `depth` others behind it. */
static inline void truth_depart(struct port *port, uint32_t depth, uint32_t threshold, picoseconds now) {
    port->counts.served++;
    if (depth) {
        port->counts.depth_sum += depth;
        port->counts.depth_max = later(port->counts.depth_max, depth);
        port->peak_packets = later(port->peak_packets, depth);
        log_count(&port->depths, depth - 1);
    }
    if (port->in_burst || depth >= threshold)
        truth_follow_burst(port, depth, threshold, now);
}

#endif

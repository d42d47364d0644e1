/* One P4 switch, as the network sees it: simple_switch without its queues, its ports and its clock.
 *
 * Python makes a switch (device.py) and hands its address to the network. The network owns the queues:
 *
 *   a frame arrives       ->  ingress  ->  packets to queue
 *   a queue is served     ->  egress   ->  the frame to send, and packets to queue
 *   a queue drops one     ->  switch_discard
 *
 * Each call takes the packet over. The first two return a list, linked by `next` and empty after a drop,
 * whose packets have their `port`, `priority`, `queued_bytes` and `transmit`. Clones, multicast, resubmission
 * and recirculation happen inside. A port or a priority may be one that the network does not have.
 *
 * `now_ns` is the time of the switch's own event, and the only clock that it sees: a program's timestamps are
 * now_ns / 1000, and meters fill by it. Nothing here locks or does I/O. */
#ifndef TESTBED_SWITCH_H
#define TESTBED_SWITCH_H

#include "core/packet.h"

#define SWITCH_DROP_PORT 511

struct p4switch {
    struct packet *(*ingress)(struct p4switch *, struct packet *, uint32_t port, uint64_t now_ns);
    /* `depth` is the packets left behind in this packet's queue. Its port, priority, enqueue_ns and
     * enqueue_depth (the packets that it found there) must be as they were when it was queued. At most one
     * packet of the result has `transmit` set, and it comes first. */
    struct packet *(*egress)(struct p4switch *, struct packet *, uint32_t depth, uint64_t now_ns);
    struct packet_pool *pool; /* the network sets it, before each packet */
    struct switch_counts counts;
};

void switch_discard(struct p4switch *sw, struct packet *packet);

#endif

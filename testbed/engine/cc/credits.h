/* Receiver credits, as far as credits.c and nscc.c share them: the sender's side, and the receiver's pace. */
#ifndef TESTBED_CREDITS_H
#define TESTBED_CREDITS_H

#include "cc.h"

#define CREDIT_BDPS 1.5 /* the most that a sender holds, and asks for, and is given unasked */
#define GRANT_PACKETS 4
#define GRANT_SHARE 0.99 /* of the line rate */

/* A flow starts with credit that nobody gave it. */
static inline void credit_start(struct cc_flow *flow) {
    flow->credit_bytes = flow->ask_bytes = CREDIT_BDPS * PAYLOAD_IN(flow, flow->base_rtt);
}

/* At the first word from its receiver, it gives up what is left of that. `granted` has been added already. */
static inline void credit_hear(struct cc_flow *flow, bool *has_heard, double granted) {
    double most = *has_heard ? CREDIT_BDPS * PAYLOAD_IN(flow, flow->base_rtt) : granted;
    flow->credit_bytes = fmin(flow->credit_bytes, most);
    *has_heard = true;
}

static inline void credit_listen(struct cc_receiver *receiver, picoseconds now) {
    (void)now;
    receiver->period = 1;
    receiver->spare_bytes = CREDIT_BDPS * PAYLOAD_IN(receiver, receiver->base_rtt);
}

/* Flows take turns. The next grant comes when the link has had the time for this one, at `share` of its rate.
 */
static inline void credit_grant(struct cc_receiver *receiver, double share, picoseconds now) {
    uint64_t bytes = GRANT_PACKETS * receiver->packet_bytes;
    if (receiver->waiting)
        bytes = earlier(bytes, receiver->waiting->demand_bytes);
    receiver->grant(receiver->waiting ? receiver->waiting : receiver->idle, bytes, now);
    receiver->period = 1 + bytes / PAYLOAD_IN(receiver, GRANT_SHARE * share);
}

#endif

/* Ultra Ethernet's delivery, after htsim (ultraethernet/uet-htsim); the frames are our own.
 *
 *   sender.c    selective acknowledgement, a NACK for each trimmed packet, a timeout for each packet, credit
 *   receiver.c  the answers
 *   paths.c     each packet's path
 *   grants.c    the flows that wait for credit at one interface
 *
 * A frame's lead holds a running total of payload, so that the next frame makes up for a lost one: in data
 * and requests the credit that is wanted, in a grant the credit that is given, in an ACK what has arrived.
 * Bit n of an ACK's map says that the nth packet before the one that caused it has arrived. */
#ifndef TESTBED_UET_H
#define TESTBED_UET_H

#include "transport/stream.h"

#define MAP_PACKETS 64
#define RECYCLED_PATHS 8

struct path_choice {
    uint64_t random;
    uint32_t turn, mask; /* of spraying's round */
    uint16_t recycled[RECYCLED_PATHS];
    uint32_t stored, fresh; /* how many went into that ring, and how many of the newest are unused */
    uint32_t exploring;     /* packets that are still to take random paths */
    picoseconds frozen_until;
};

uint16_t paths_next(struct path_choice *paths, const struct flow *flow, picoseconds now);
void paths_good(struct path_choice *paths, uint16_t path);
void paths_timed_out(struct path_choice *paths, const struct flow *flow, picoseconds now);

/* A flow's account at its receiver. */
struct account {
    struct cc_inflow cc; /* first, so that congestion control can hand it back */
    struct flow *flow;
    uint64_t wanted_bytes, granted_bytes;
    uint16_t path;
    struct cc_inflow *before, **first, **last; /* the list that it is in, if any */
};

/* A packet or a request has come, and its flow wants this total. */
void grants_hear(struct account *account, uint64_t wanted_bytes, const struct cc_packet *data,
                 picoseconds now);
void grants_wake(struct nic *nic, picoseconds now);
void grants_withdraw(struct account *account);

extern const struct receiver_side uet_receiver;

#endif

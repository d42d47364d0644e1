/* What a switch holds apart from its program. The control plane (control.c) and the programs share it. */
#ifndef TESTBED_SWITCH_DEVICE_H
#define TESTBED_SWITCH_DEVICE_H

#include "core/log.h"
#include "switch.h"
#include "table.h"

/* The part of a packet's state that every program has. It starts each program's struct phv. */
struct phv_head {
    union {
        struct packet *packet;
        struct phv_head *next_free;
    };
    uint32_t generation; /* of the program that made it */
    uint16_t passes;     /* resubmissions, recirculations and egress clones that led to it */
    uint16_t ingress_port;
    uint32_t ingress_length; /* what counters and meters add */
    uint32_t length;         /* the egress pipeline's packet_length, which follows setValid and setInvalid */
    uint32_t parsed;         /* where the payload starts */
    uint32_t truncated;
    uint32_t steps;
    uint16_t clone_session; /* with CLONE_REQUESTED */
    uint16_t clone_list;    /* this and the next three are numbers of field lists */
    uint16_t digest_list;
    uint16_t resubmit_list;
    uint16_t recirculate_list;
    bool exited;
    uint8_t drop_site : 7; /* the number of the line that last set egress_spec, or 0 */
    uint8_t is_copy : 1;
};

struct device {
    struct p4switch base;
    struct state *state; /* the program's tables, counters, meters and registers */
    struct phv_head *free_phvs;
    uint32_t generation;
    uint32_t credit; /* passes left for all that the latest frame set off */
    uint64_t now_ns; /* of the packet in hand */
    uint64_t random;
    struct table replicas; /* by multicast group, or MIRROR_KEY + session: a count, then port + rid << 16 */
    struct log digests, trace; /* of words */
    struct log scratch, processed, first_drop;
    uint64_t messages; /* of log_msg, since the trace was last taken */
};

#define CLONE_REQUESTED 0x8000
#define MAX_LOG_BYTES (8u << 20)

/* Room for `count` more words, or NULL when the log is full. */
static inline uint64_t *log_words(struct log *log, uint64_t count) {
    return log->used + 8 * count > MAX_LOG_BYTES ? NULL : log_extend(log, 8 * count);
}

/* Frees a packet's parsed state, which may be an earlier program's. */
static inline void release_phv(struct device *device, struct phv_head *head) {
    if (head->generation != device->generation) {
        free(head);
        return;
    }
    head->next_free = device->free_phvs;
    device->free_phvs = head;
}

static inline void release_packet(struct device *device, struct packet *packet) {
    if (packet->phv)
        release_phv(device, (struct phv_head *)packet->phv);
    packet_free(device->base.pool, packet);
}

static inline struct packet *drop_packet(struct device *device, struct packet *packet) {
    device->base.counts.dropped++;
    release_packet(device, packet);
    return NULL;
}

#endif

/* simple_switch's way through a program, in its order and with its quirks (targets/simple_switch/
 * simple_switch.cpp). It ends each translated program, whose functions it calls. */
#ifndef TESTBED_SWITCH_PIPELINE_H
#define TESTBED_SWITCH_PIPELINE_H

#define MAX_PASSES 1000  /* in the history of one packet */
#define MAX_CREDIT 20000 /* further passes and copies, of packets that went round, for each arrival */
#define MAX_FRAME_BYTES (1u << 20)

enum instance_type { NORMAL, INGRESS_CLONE, EGRESS_CLONE, COALESCED, RECIRCULATED, REPLICATED, RESUBMITTED };

#define TRACE(event, value)                                                                                  \
    do {                                                                                                     \
        if (TRACING)                                                                                         \
            trace_words(device, event, (uint64_t[]){value}, 1);                                              \
    } while (0)

OUT_OF_LINE struct phv *new_phv(void) {
    size_t size = (sizeof(struct phv) + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES * CACHE_LINE_BYTES;
    return memset(checked_memory(aligned_alloc(CACHE_LINE_BYTES, size)), 0, size);
}

/* Headers that a packet does not have keep the values of the last one that did, as in BMv2. */
INLINE struct phv *take_phv(struct device *device) {
    struct phv_head *head = device->free_phvs;
    if (UNLIKELY(!head))
        return new_phv();
    device->free_phvs = head->next_free;
    return (struct phv *)head;
}

INLINE void reset_metadata(struct phv *phv) {
    memset(&phv->metadata, 0, sizeof phv->metadata);
}

INLINE void reset_head(struct device *device, struct phv *phv, struct packet *packet) {
    packet->phv = phv;
    phv->head = (struct phv_head){.packet = packet,
                                  .generation = device->generation,
                                  .ingress_length = packet->length,
                                  .length = packet->length,
                                  .truncated = UINT32_MAX};
}

INLINE struct phv *begin(struct device *device, struct packet *packet, uint32_t port) {
    struct phv *phv = take_phv(device);
    reset_head(device, phv, packet);
    phv->head.ingress_port = (uint16_t)port;
    memset(phv->valid, 0, sizeof phv->valid);
    memset(phv->stack_counts, 0, sizeof phv->stack_counts);
    reset_varbits(phv);
    reset_metadata(phv);
    return phv;
}

/* A copy of the packet as it is now, with no requests of its own. */
OUT_OF_LINE struct phv *duplicate(struct device *device, const struct phv *original) {
    struct phv *copy = take_phv(device);
    *copy = *original;
    reset_head(device, copy, packet_copy(device->base.pool, original->head.packet));
    copy->head.passes = original->head.passes;
    copy->head.ingress_port = original->head.ingress_port;
    copy->head.ingress_length = original->head.ingress_length;
    copy->head.length = original->head.length;
    copy->head.parsed = original->head.parsed;
    copy->head.is_copy = true;
    return copy;
}

/* Results are built by appending to a list: each function takes its end and returns the new end. */
INLINE struct packet **enqueue(struct device *device, struct phv *phv, uint64_t port, struct packet **end) {
    struct packet *packet = phv->head.packet;
    packet->port = (uint16_t)least(port, UINT16_MAX);
    packet->priority = (uint8_t)least(get_priority(phv), UINT8_MAX);
    packet->queued_bytes = (uint32_t)least(packet->length, phv->head.truncated);
    packet->transmit = false;
    packet->next = NULL;
    TRACE(EVENT_QUEUED, port);
    *end = packet;
    return &packet->next;
}

static const uint64_t *find_replicas(struct device *device, uint64_t key) {
    struct entry *entry = table_lookup(&device->replicas, (struct key_shape){.words = 1}, &key);
    return entry ? entry_data(entry, 1) : NULL;
}

OUT_OF_LINE struct packet **replicate(struct device *device, struct phv *phv, uint64_t key,
                                      struct packet **end) {
    const uint64_t *replicas = find_replicas(device, key);
    for (uint64_t i = 1; replicas && i <= replicas[0]; i++) {
        if (replicas[i] & REPLICA_IS_GROUP) {
            end = replicate(device, phv, (uint16_t)replicas[i], end);
            continue;
        }
        if (!(replicas[i] & REPLICA_KEEPS_RID))
            set_egress_rid(phv, (uint16_t)(replicas[i] >> 16));
        device->base.counts.copies++;
        device->credit -= phv->head.passes > 0 && device->credit > 0;
        end = enqueue(device, duplicate(device, phv), (uint16_t)replicas[i], end);
    }
    return end;
}

/* Whether a packet may go round once more. */
static bool may_pass(struct device *device, const struct phv *phv) {
    if (phv->head.passes == 0)
        return true;
    bool allowed =
        phv->head.passes < MAX_PASSES && device->credit > 0 && phv->head.packet->length < MAX_FRAME_BYTES;
    device->credit -= allowed;
    return holds(allowed, &device->state->anomalies[ANOMALY_ENDLESS_PASSES]);
}

OUT_OF_LINE struct packet **clone(struct device *device, struct phv *phv, enum instance_type type,
                                  struct packet **end) {
    uint64_t session = phv->head.clone_session & ~CLONE_REQUESTED;
    phv->head.clone_session = 0;
    TRACE(EVENT_CLONED, session);
    if (!find_replicas(device, MIRROR_KEY + session) || (type == EGRESS_CLONE && !may_pass(device, phv)))
        return end;
    struct phv *copy;
    if (type == EGRESS_CLONE) {
        copy = duplicate(device, phv);
        copy->head.passes++;
    } else {
        copy = begin(device, packet_copy(device->base.pool, phv->head.packet), phv->head.ingress_port);
        copy->head.passes = phv->head.passes;
        set_ingress_port(copy, phv->head.ingress_port);
        parse(device->state, copy);
    }
    copy->head.packet->flow = 0;
    reset_metadata(copy);
    preserve_fields(device->state, copy, phv, phv->head.clone_list);
    set_instance_type(copy, type);
    end = replicate(device, copy, MIRROR_KEY + session, end);
    release_packet(device, copy->head.packet);
    return end;
}

/* The packet's state for another pass through ingress, or NULL if it was dropped for making too many. */
OUT_OF_LINE struct phv *restart(struct device *device, struct phv *phv, uint32_t list,
                                enum instance_type type) {
    struct packet *packet = phv->head.packet;
    if (!may_pass(device, phv)) {
        drop_packet(device, packet);
        return NULL;
    }
    TRACE(type == RESUBMITTED ? EVENT_RESUBMITTED : EVENT_RECIRCULATED, 0);
    struct phv *again = begin(device, packet, phv->head.ingress_port);
    again->head.passes = phv->head.passes + 1;
    preserve_fields(device->state, again, phv, list);
    set_instance_type(again, type);
    set_packet_length(again, packet->length);
    release_phv(device, &phv->head);
    return again;
}

OUT_OF_LINE void multicast(struct device *device, struct phv *phv, uint64_t group, struct packet **end) {
    TRACE(EVENT_MULTICAST, group);
    set_instance_type(phv, REPLICATED);
    const uint64_t *replicas = find_replicas(device, (uint32_t)group);
    bool absorbs = replicas && !replicas[0]; /* an empty group is no loss */
    if (!absorbs && replicate(device, phv, (uint32_t)group, end) == end) {
        drop_packet(device, phv->head.packet);
        return;
    }
    device->base.counts.copies--; /* one of them takes the original's place */
    release_packet(device, phv->head.packet);
}

/* The first frame that the program drops is kept, if it is still the frame that arrived. */
OUT_OF_LINE void drop_as_marked(struct device *device, struct phv_head *head, bool in_egress) {
    TRACE(EVENT_DROPPED, 0);
    if (!device->first_drop.used && !head->passes && !head->is_copy) {
        struct log_record record = {.time = 1000 * device->now_ns,
                                    .value = head->drop_site,
                                    .kind = in_egress,
                                    .index = head->ingress_port,
                                    .size = head->packet->length};
        log_add_frame(&device->first_drop, record, head->packet);
    }
    drop_packet(device, head->packet);
}

static void run_ingress(struct device *device, struct phv *phv, struct packet **end) {
    struct state *state = device->state;
    while (phv) {
        TRACE(EVENT_INGRESS, phv->head.ingress_port);
        uint32_t error = parse(state, phv);
        if (error != ERROR_NoError)
            TRACE(EVENT_PARSER_ERROR, error);
        set_parser_error(phv, error);
        set_checksum_error(phv, !verify_checksums(state, phv));
        ingress(state, phv);
        phv->head.exited = false;
        if (UNLIKELY(phv->head.clone_session))
            end = clone(device, phv, INGRESS_CLONE, end);
        if (UNLIKELY(phv->head.digest_list))
            send_digest(state, phv);
        if (UNLIKELY(phv->head.resubmit_list)) {
            phv = restart(device, phv, phv->head.resubmit_list, RESUBMITTED);
            continue;
        }
        if (UNLIKELY(get_mcast_grp(phv))) {
            multicast(device, phv, get_mcast_grp(phv), end);
        } else if (UNLIKELY(get_egress_spec(phv) == SWITCH_DROP_PORT)) {
            drop_as_marked(device, &phv->head, false);
        } else {
            set_instance_type(phv, NORMAL);
            enqueue(device, phv, get_egress_spec(phv), end);
        }
        return;
    }
}

static struct packet *receive(struct p4switch *sw, struct packet *packet, uint32_t port, uint64_t now_ns) {
    struct device *device = (struct device *)sw;
    struct packet *result = NULL;
    sw->counts.received++;
    device->credit = MAX_CREDIT;
    device->now_ns = now_ns;
    struct phv *phv = begin(device, packet, port);
    set_ingress_port(phv, port);
    set_packet_length(phv, packet->length);
    set_ingress_global_timestamp(phv, now_ns / 1000);
    run_ingress(device, phv, &result);
    return result;
}

static struct packet *dequeue(struct p4switch *sw, struct packet *packet, uint32_t depth, uint64_t now_ns) {
    struct device *device = (struct device *)sw;
    struct state *state = device->state;
    struct phv *phv = packet->phv;
    if (UNLIKELY(((struct phv_head *)phv)->generation != device->generation))
        return drop_packet(device, packet);
    TRACE(EVENT_EGRESS, packet->port);
    device->now_ns = now_ns;
    set_egress_global_timestamp(phv, now_ns / 1000);
    set_enq_timestamp(phv, packet->enqueue_ns / 1000);
    set_enq_qdepth(phv, packet->enqueue_depth);
    set_deq_timedelta(phv, now_ns / 1000 - packet->enqueue_ns / 1000);
    set_deq_qdepth(phv, depth);
    set_qid(phv, packet->priority);
    set_egress_port(phv, packet->port);
    set_egress_spec(phv, SWITCH_DROP_PORT + 1);
    set_packet_length(phv, phv->head.length);
    egress(state, phv);

    struct packet *queued = NULL, **end = &queued;
    if (UNLIKELY(phv->head.clone_session))
        end = clone(device, phv, EGRESS_CLONE, end);
    if (UNLIKELY(get_egress_spec(phv) == SWITCH_DROP_PORT)) {
        drop_as_marked(device, &phv->head, true);
        return queued;
    }
    update_checksums(state, phv);
    deparse(state, phv);
    if (UNLIKELY(phv->head.recirculate_list)) {
        run_ingress(device, restart(device, phv, phv->head.recirculate_list, RECIRCULATED), end);
        return queued;
    }
    if (UNLIKELY(packet->length > phv->head.truncated)) {
        packet->length = phv->head.truncated;
        packet->stored = (uint32_t)least(packet->stored, packet->length);
    }
    TRACE(EVENT_SENT, packet->port);
    release_phv(device, &phv->head);
    packet->phv = NULL;
    packet->transmit = true;
    packet->next = queued;
    sw->counts.transmitted++;
    return packet;
}

struct program program = {
    .ingress = receive, .egress = dequeue, .state_bytes = sizeof(struct state), .offsets = STATE_OFFSETS};

#endif

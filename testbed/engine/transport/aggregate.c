/* A host's part in in-network aggregation, after SwitchML (Sapio et al., NSDI 2021). docs/aggregation.md has
 * the protocol. Each slot sends its next chunk when the last one's result has come, and again after a
 * timeout.
 *
 * A value is one from a seeded table, at a place that the chunk decides, plus a number for the chunk and the
 * member. So the right sum costs no more to work out than a contribution does. */
#include "stream.h"

#include "net/ip.h"

#define CHUNK_PORT 4794
#define CHUNK_BYTES 16
#define BLOCK_BYTES (4 * BLOCK_VALUES)
#define TABLE_PAIRS 1024 /* of values. A chunk may start at any in the first half. */

enum { IS_RESULT = 0x80, HAS_VALUES = 0x40, WANTS_VALUES = 0x20, SECOND_COPY = 0x10 };

struct sender {
    struct member_state state;
    struct member member;
    struct flow *next_member;
    uint64_t size_bytes, share_bytes, tag; /* of the message; a share is what one member owns */
    uint64_t left, in_use, bits;           /* chunks without a result; those of them that were sent */
    uint32_t *queue, first_queued, queued; /* a ring of the slots that are to send */
    uint64_t table[TABLE_PAIRS];
};

/* In an all-reduce all members own all chunks. Otherwise they own them in turn. */
static uint64_t owners(const struct member *member) {
    return member->kind == ALL_REDUCE ? 1 : member->members;
}

static bool owns(const struct member *member, uint32_t place, uint64_t sequence) {
    return (sequence - 1) % member->members == place;
}

static bool gives(const struct member *member, uint32_t place, uint64_t sequence) {
    return member->kind == ALL_REDUCE || owns(member, place, sequence) == (member->kind == ALL_GATHER);
}

static bool wants(const struct member *member, uint64_t sequence) {
    return member->kind == ALL_REDUCE || !gives(member, member->place, sequence);
}

static uint32_t blocks_of(const struct sender *sender, uint64_t sequence) {
    uint64_t full = 4 * sender->member.values,
             before = (sequence - sender->state.first) / owners(&sender->member);
    return (earlier(full, sender->share_bytes - before * full) + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

static const uint64_t *pairs_of(const struct sender *sender, uint64_t sequence) {
    return sender->table + scramble(sender->member.seed ^ sequence) % (TABLE_PAIRS / 2);
}

/* Twice, for a pair of values. */
static uint64_t number_of(const struct sender *sender, uint32_t place, uint64_t sequence) {
    return (scramble(scramble(sender->member.seed + place) ^ sequence) >> (64 - sender->bits)) * 0x100000001;
}

static void enqueue(struct sender *sender, uint32_t slot) {
    if (!sender->state.slots[slot].is_queued)
        sender->queue[(sender->first_queued + sender->queued++) % sender->member.slots] = slot;
    sender->state.slots[slot].is_queued = true;
}

/* A slot stays in the ring if its result comes while it waits there, and the message has no more for it. */
static void skip_finished(struct sender *sender) {
    for (struct slot *slot;
         sender->queued && !(slot = &sender->state.slots[sender->queue[sender->first_queued]])->sequence;
         sender->queued--) {
        slot->is_queued = false;
        sender->first_queued = (sender->first_queued + 1) % sender->member.slots;
    }
}

static void assign(struct sender *sender, uint64_t sequence) {
    uint32_t index = (sequence - 1) % sender->member.slots;
    struct slot *slot = &sender->state.slots[index];
    *slot = (struct slot){.sequence = sequence < sender->state.end ? sequence : 0,
                          .is_queued = slot->is_queued,
                          .deadline = NEVER};
    if (slot->sequence)
        enqueue(sender, index);
}

/* The message before has ended. Its size is what this member sends. */
static void queue(struct flow *flow, uint64_t size_bytes, uint64_t tag, picoseconds now) {
    (void)now;
    struct sender *sender = flow->sender;
    const struct member *member = &sender->member;
    uint64_t shares = member->kind == REDUCE_SCATTER ? member->members - 1 : 1;
    sender->size_bytes = size_bytes;
    sender->share_bytes = later((size_bytes + shares - 1) / shares, 1);
    sender->tag = tag;
    sender->left = ((sender->share_bytes - 1) / (4 * member->values) + 1) * owners(member);
    sender->state.first = sender->state.end;
    sender->state.end += sender->left;
    for (uint64_t at = 0; at < earlier(sender->left, member->slots); at++)
        assign(sender, sender->state.first + at);
}

static bool may_send(const struct flow *flow) {
    return ((const struct sender *)flow->sender)->queued;
}

static struct packet *next_packet(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    const struct member *member = &sender->member;
    uint32_t index = sender->queue[sender->first_queued];
    struct slot *slot = &sender->state.slots[index];
    sender->first_queued = (sender->first_queued + 1) % member->slots;
    sender->queued--;
    slot->is_queued = false;
    skip_finished(sender);
    flow->counts.packets++;
    flow->counts.retransmits += slot->tries > 0;
    if (!slot->tries) {
        slot->first_sent = now;
        flow->counts.slots_peak = later(flow->counts.slots_peak, ++sender->in_use);
    }
    slot->deadline = now + (flow->hosts->settings.timeout << earlier(slot->tries++, MAX_BACKOFF));
    flow->deadline = earlier(flow->deadline, slot->deadline);

    uint64_t sequence = slot->sequence, number = number_of(sender, member->place, sequence);
    bool is_giving = gives(member, member->place, sequence);
    uint32_t blocks = blocks_of(sender, sequence);
    uint32_t bytes = is_giving || member->sends_zeros ? blocks * BLOCK_BYTES : 0;
    uint32_t flags = (bytes ? HAS_VALUES : 0) | wants(member, sequence) * WANTS_VALUES |
                     (sequence - 1) / member->slots % 2 * SECOND_COPY;
    struct datagram datagram = udp_build(flow, &flow->out, true, 0, CHUNK_BYTES + bytes, 0);
    uint8_t *chunk = datagram.packet->data + datagram.start;
    write32(chunk, member->tree << 16 | index);
    write32(chunk + 4, sequence);
    write64(chunk + 8, (uint64_t)(flags << 8 | blocks) << 48);
    const uint64_t *pairs = pairs_of(sender, sequence);
    for (uint32_t at = 0; at < bytes / 8; at++)
        write64(chunk + CHUNK_BYTES + 8 * at, is_giving ? pairs[at] + number : 0);
    return datagram.packet;
}

static void expire(struct flow *flow, picoseconds now) {
    struct sender *sender = flow->sender;
    flow->deadline = NEVER;
    for (uint32_t index = 0; index < sender->member.slots; index++) {
        struct slot *slot = &sender->state.slots[index];
        if (slot->deadline <= now) {
            flow->counts.timeouts++;
            slot->deadline = NEVER;
            enqueue(sender, index);
        }
        flow->deadline = earlier(flow->deadline, slot->deadline);
    }
}

static bool is_right(const struct sender *sender, uint64_t sequence, const uint8_t *values, uint32_t count) {
    uint64_t givers = 0, numbers = 0, wrong = 0;
    for (uint32_t place = 0; place < sender->member.members; place++)
        if (gives(&sender->member, place, sequence)) {
            givers++;
            numbers += number_of(sender, place, sequence);
        }
    const uint64_t *pairs = pairs_of(sender, sequence);
    for (uint32_t at = 0; at < count / 2; at++)
        wrong |= read64(values + 8 * at) ^ (givers * pairs[at] + numbers);
    return !wrong;
}

/* Returns whether the result is right. Of a chunk that has had one, the number of blocks is not known. */
static bool check(struct flow *flow, uint64_t sequence, const uint8_t *values, uint32_t count,
                  bool is_awaited, picoseconds now) {
    struct sender *sender = flow->sender;
    bool is_whole = !is_awaited || !wants(&sender->member, sequence) ||
                    count == blocks_of(sender, sequence) * BLOCK_VALUES;
    flow->counts.sums += count;
    if (is_whole && is_right(sender, sequence, values, count))
        return true;
    if (!flow->counts.wrong_sums++) {
        sender->state.wrong_sequence = sequence;
        sender->state.wrong_count = count;
        for (uint32_t at = 0; at < count; at++)
            sender->state.wrong_values[at] = read32(values + 4 * at);
        flow_notify(flow, NOTICE_WRONG_SUM, sender->tag, now);
    }
    return false;
}

static void finish_chunk(struct flow *flow, struct slot *slot, picoseconds now) {
    struct sender *sender = flow->sender;
    uint64_t chunks = sender->state.end - sender->state.first;
    unsigned __int128 size = sender->size_bytes;
    flow->counts.delivered_bytes += size * sender->left / chunks - size * (sender->left - 1) / chunks;
    flow->counts.slot_time += now - earlier(slot->first_sent, now);
    flow->hosts->counts.progress++;
    sender->in_use--;
    assign(sender, slot->sequence + sender->member.slots);
    skip_finished(sender);
    if (!--sender->left) {
        sender->state.messages++;
        flow_notify(flow, NOTICE_DELIVERED, sender->tag, now);
        flow_notify(flow, NOTICE_ACKNOWLEDGED, sender->tag, now);
    }
    nic_reconsider(flow, now);
}

enum reception member_receive(struct nic *nic, struct packet *packet, picoseconds now) {
    struct datagram datagram = {.packet = packet};
    enum reception reception = udp_check(&datagram, CHUNK_PORT);
    if (reception != ACCEPTED)
        return reception;
    if (datagram.end < datagram.start + CHUNK_BYTES || !packet_has(packet, datagram.end))
        return DAMAGED;
    const uint8_t *chunk = packet->data + datagram.start;
    struct flow *flow = nic->first_member;
    while (flow && ((struct sender *)flow->sender)->member.tree != read16(chunk))
        flow = ((struct sender *)flow->sender)->next_member;
    if (!flow || !(chunk[8] & IS_RESULT))
        return MISDELIVERED;
    struct sender *sender = flow->sender;
    uint64_t sequence = read32(chunk + 4);
    uint32_t count = chunk[8] & HAS_VALUES ? chunk[9] * BLOCK_VALUES : 0;
    if (!sequence || count > MAX_VALUES || datagram.end != datagram.start + CHUNK_BYTES + 4 * count)
        return DAMAGED;
    uint32_t index = (sequence - 1) % sender->member.slots, copy = (sequence - 1) / sender->member.slots % 2;
    if (read16(chunk + 2) != index || (chunk[8] & SECOND_COPY) != copy * SECOND_COPY)
        return LATE;
    struct slot *slot = &sender->state.slots[index];
    bool is_awaited = slot->sequence == sequence && slot->tries;
    if (check(flow, sequence, chunk + CHUNK_BYTES, count, is_awaited, now) && is_awaited)
        finish_chunk(flow, slot, now);
    return is_awaited ? ACCEPTED : LATE;
}

static void release(struct flow *flow) {
    free(((struct sender *)flow->sender)->state.slots);
    free(((struct sender *)flow->sender)->queue);
}

static void release_nothing(struct flow *flow) {
    (void)flow;
}

static const struct transport aggregation = {
    CHUNK_PORT,
    .sender =
        &(struct sender_side){sizeof(struct sender), queue, may_send, next_packet, NULL, expire, release},
    .receiver = &(struct receiver_side){.release = release_nothing}};

/* It stays open, and on this port. Twice the largest sum still fits 32 bits. */
struct flow *member_open(struct hosts *hosts, uint32_t number, const struct addresses *out,
                         const struct member *member, uint32_t port) {
    struct flow *flow = flow_new(hosts, &aggregation, number, out, out);
    struct sender *sender = flow->sender;
    flow_route(flow, port, port, 8e12 / hosts->network->ports[port].byte_time);
    sender->member = *member;
    sender->next_member = flow->source->first_member;
    flow->source->first_member = flow;
    sender->state.first = sender->state.end = 1;
    sender->state.slots = allocate(member->slots * sizeof *sender->state.slots);
    sender->queue = allocate(member->slots * sizeof *sender->queue);
    for (uint32_t index = 0; index < member->slots; index++)
        sender->state.slots[index].deadline = NEVER;
    sender->bits = __builtin_clz(member->members - 1) - 2;
    uint64_t random = member->seed;
    for (uint32_t at = 0; at < TABLE_PAIRS; at++)
        sender->table[at] = next_random(&random) & ((1ull << sender->bits) - 1) * 0x100000001;
    return flow;
}

struct member_state *member_state(struct flow *flow) {
    return flow->sender;
}

double member_window_bytes(const struct flow *flow) {
    const struct sender *sender = flow->sender;
    return 4.0 * sender->in_use * sender->member.values;
}

/* The MAX_VALUES that a member would give to a chunk: zeros, if it gives none. */
void member_values(const struct flow *flow, uint32_t place, uint64_t sequence, uint32_t *values) {
    const struct sender *sender = flow->sender;
    for (uint32_t at = 0; at < MAX_VALUES; at++) {
        uint64_t pair = pairs_of(sender, sequence)[at / 2] + number_of(sender, place, sequence);
        values[at] = gives(&sender->member, place, sequence) * (uint32_t)(at % 2 ? pair : pair >> 32);
    }
}

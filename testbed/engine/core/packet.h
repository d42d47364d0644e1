/* A frame, and the pool that frames come from. The network and the switches share both. */
#ifndef TESTBED_PACKET_H
#define TESTBED_PACKET_H

#include "api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CACHE_LINE_BYTES 64
#define PACKET_HEADROOM 124 /* bytes that a deparser can add in place: five hops of telemetry */
#define PACKET_SLACK 8      /* readable bytes after the stored ones, for whole-word loads */

struct packet {
    struct packet *next;
    uint8_t *data;
    uint32_t length; /* of the whole frame */
    uint32_t stored; /* data[0 .. stored) is the start of the frame; the rest reads as zeros */
    uint8_t *buffer; /* holds data: the pool's own bytes, or the heap's once the frame outgrows them */
    uint32_t flow;   /* one more than the number of the flow that sent it towards its receiver, or 0 */

    /* Set by a switch on each packet that it yields. */
    uint16_t port;
    uint8_t priority;
    bool transmit; /* send it on `port`; otherwise put it in that port's queue */

    union {
        uint64_t enqueue_ns; /* set by the network when it queues the packet, with the depth */
        uint64_t time;       /* the network's own, while the packet is in no switch */
    };
    uint32_t enqueue_depth;

    union {
        uint32_t tag; /* the network's own; copies inherit it */
        struct {      /* in a switch */
            uint32_t arrived_marked : 1, ingress_port : 9;
            uint32_t queued_bytes : 22; /* set by the switch: its length, less what ingress has cut off */
        };
    };
    struct phv *phv;   /* the switch's own: parsed headers and metadata, from ingress to egress */
    uint32_t capacity; /* of `buffer`. It is seldom needed, and lies outside the first cache line. */
    uint8_t bytes[];
};

struct packet_list {
    struct packet *first, *last;
};

static inline void list_push(struct packet_list *list, struct packet *packet) {
    packet->next = NULL;
    *(list->first ? &list->last->next : &list->first) = packet;
    list->last = packet;
}

static inline struct packet *list_pop(struct packet_list *list) {
    struct packet *packet = list->first;
    if (packet)
        list->first = packet->next;
    return packet;
}

/* Appends packets that are linked by `next`. */
static inline void list_extend(struct packet_list *list, struct packet *packets) {
    for (struct packet_list rest = {.first = packets}; rest.first;)
        list_push(list, list_pop(&rest));
}

/* Zero it and set `room` to the bytes that most packets store. Larger ones work, more slowly. */
struct packet_pool {
    uint32_t room;
    int64_t in_use, owned; /* packets that it has given out, less those given back; and those in all */
    struct packet *free;
    void **slabs; /* each starts with the address of the one before */
};

/* Per-packet code has no way to go on without memory. */
static inline void *checked_memory(void *memory) {
    if (!memory) {
        fputs("error: the engine ran out of memory.\n", stderr);
        _Exit(1);
    }
    return memory;
}

static inline void *allocate(size_t size) {
    return checked_memory(calloc(1, size));
}

/* Zeros that share no cache line, and no pair of them, with anything else. */
static inline void *allocate_lines(size_t size) {
    size = (size / (2 * CACHE_LINE_BYTES) + 1) * 2 * CACHE_LINE_BYTES;
    return memset(checked_memory(aligned_alloc(2 * CACHE_LINE_BYTES, size)), 0, size);
}

/* Gives an array room for `count` items. It may move. */
static inline void *reserve(void *items, uint64_t *capacity, uint64_t count, size_t item_bytes) {
    return count <= *capacity ? items : checked_memory(realloc(items, (*capacity = 2 * count) * item_bytes));
}

/* Moves the stored bytes to a buffer with `before` bytes ahead of them and `room` from their start. */
static inline void packet_grow(struct packet *packet, uint32_t before, uint32_t room) {
    uint8_t *buffer = allocate((size_t)before + room + PACKET_SLACK);
    memcpy(buffer + before, packet->data, packet->stored);
    if (packet->buffer != packet->bytes)
        free(packet->buffer);
    packet->buffer = buffer;
    packet->data = buffer + before;
    packet->capacity = before + room;
}

#define HUGE_PAGE_BYTES (2u << 20)

/* Left to itself, gcc finds that these functions have no effect, and removes the calls. */
#define HINT static inline __attribute__((always_inline))

HINT void prefetch(const void *start, int lines) {
    for (int line = 0; line < lines; line++)
        __builtin_prefetch((const char *)start + line * CACHE_LINE_BYTES);
}

HINT void packet_prefetch(const struct packet *packet) {
    __builtin_prefetch(packet, 1);
    __builtin_prefetch(packet->bytes + PACKET_HEADROOM, 1);
}

/* Adds packets that start on cache lines. A busy pool takes huge pages, as misses in the page tables would
 * otherwise be most of a large fabric's time. */
static inline void packet_pool_refill(struct packet_pool *pool) {
    size_t lines =
        (sizeof(struct packet) + PACKET_HEADROOM + pool->room + PACKET_SLACK) / CACHE_LINE_BYTES + 1;
    size_t each = (lines | 1) * CACHE_LINE_BYTES; /* an odd stride uses every set of the cache */
    bool huge = pool->in_use >= 256 && 8 * each < HUGE_PAGE_BYTES;
    size_t size = huge ? HUGE_PAGE_BYTES : CACHE_LINE_BYTES + 8 * each;
    void **slab = checked_memory(aligned_alloc(huge ? HUGE_PAGE_BYTES : CACHE_LINE_BYTES, size));
    if (huge)
        madvise(slab, size, MADV_HUGEPAGE);
    memset(slab, 0, size);
    *slab = pool->slabs;
    pool->slabs = slab;
    for (size_t at = CACHE_LINE_BYTES; at + each <= size; at += each) {
        struct packet *packet = (struct packet *)((uint8_t *)slab + at);
        packet->capacity = PACKET_HEADROOM + pool->room;
        packet->next = pool->free;
        pool->free = packet;
        pool->owned++;
    }
}

/* Hands over one free packet. */
static inline void packet_pool_give(struct packet_pool *from, struct packet_pool *to) {
    if (!from->free)
        packet_pool_refill(from);
    struct packet *packet = from->free;
    from->free = packet->next;
    packet->next = to->free;
    to->free = packet;
    from->owned--;
    to->owned++;
}

/* A frame of `length` bytes. The caller fills data[0 .. stored), and may then lower both counts. */
static inline struct packet *packet_new(struct packet_pool *pool, uint32_t stored, uint32_t length) {
    if (__builtin_expect(!pool->free, 0))
        packet_pool_refill(pool);
    struct packet *packet = pool->free;
    pool->free = packet->next;
    pool->in_use++;
    packet->next = NULL;
    packet->phv = NULL;
    packet->buffer = packet->bytes;
    packet->data = packet->bytes + PACKET_HEADROOM;
    packet->flow = 0;
    if (stored > pool->room) {
        packet->stored = 0;
        packet_grow(packet, PACKET_HEADROOM, stored);
    }
    packet->stored = stored;
    packet->length = length;
    return packet;
}

/* For a packet that waits in a switch's queue, use switch_discard instead. */
static inline void packet_free(struct packet_pool *pool, struct packet *packet) {
    if (packet->buffer != packet->bytes) {
        free(packet->buffer);
        packet->capacity = PACKET_HEADROOM + pool->room;
    }
    packet->next = pool->free;
    pool->free = packet;
    pool->in_use--;
}

/* Stores at least the first `count` bytes, where count <= length. It may move `data`. */
static inline void packet_store(struct packet *packet, uint32_t count) {
    if (count <= packet->stored)
        return;
    if (count > packet->capacity - (uint32_t)(packet->data - packet->buffer))
        packet_grow(packet, PACKET_HEADROOM, count + PACKET_HEADROOM);
    memset(packet->data + packet->stored, 0, count - packet->stored);
    packet->stored = count;
}

/* Whether the frame has `count` bytes, which are then stored. */
static inline bool packet_has(struct packet *packet, uint32_t count) {
    if (count > packet->length)
        return false;
    packet_store(packet, count);
    return true;
}

static inline struct packet *packet_copy(struct packet_pool *pool, const struct packet *original) {
    struct packet *copy = packet_new(pool, original->stored, original->length);
    memcpy(copy->data, original->data, original->stored);
    copy->tag = original->tag;
    copy->flow = original->flow;
    return copy;
}

/* Gives the memory back, once every packet has been freed. */
static inline void packet_pool_clear(struct packet_pool *pool) {
    for (void **slab; (slab = pool->slabs); free(slab))
        pool->slabs = *slab;
    pool->free = NULL;
}

static inline uint32_t read16(const uint8_t *bytes) {
    return (uint32_t)bytes[0] << 8 | bytes[1];
}

static inline uint32_t read32(const uint8_t *bytes) {
    return read16(bytes) << 16 | read16(bytes + 2);
}

static inline void write16(uint8_t *bytes, uint32_t value) {
    uint16_t swapped = __builtin_bswap16(value);
    memcpy(bytes, &swapped, sizeof swapped);
}

static inline void write32(uint8_t *bytes, uint32_t value) {
    uint32_t swapped = __builtin_bswap32(value);
    memcpy(bytes, &swapped, sizeof swapped);
}

static inline uint64_t read64(const uint8_t *bytes) {
    uint64_t swapped;
    return memcpy(&swapped, bytes, sizeof swapped), __builtin_bswap64(swapped);
}

static inline void write64(uint8_t *bytes, uint64_t value) {
    uint64_t swapped = __builtin_bswap64(value);
    memcpy(bytes, &swapped, sizeof swapped);
}

/* SplitMix64 (Steele, Lea and Flood, 2014): its hash, and its stream of random numbers. */
static inline uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static inline uint64_t next_random(uint64_t *state) {
    return scramble(*state += 0x9e3779b97f4a7c15);
}

#endif

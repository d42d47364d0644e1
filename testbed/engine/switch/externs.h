/* Counters, meters, random numbers and the other services that a translated program calls. */
#ifndef TESTBED_SWITCH_EXTERNS_H
#define TESTBED_SWITCH_EXTERNS_H

#include "device.h"
#include "hashes.h"
#include "wide.h"

#define MAX_STEPS 100000 /* turns of a program's loops, for one packet */

/* Where one header is in a program's struct phv. */
struct header {
    uint32_t offset;
    uint32_t next_in_union; /* a ring, which for most headers is the header alone */
    uint32_t fixed_bytes;
    uint32_t stored_bytes;
    uint32_t varbit_offset;     /* in storage */
    uint32_t varbit_start_bits; /* on the wire */
    uint32_t varbit_bytes;      /* at most */
};

/* A check that fails adds one to `*anomaly`, which Python reports with its line of the program. */
INLINE bool holds(bool condition, uint64_t *anomaly) {
    if (UNLIKELY(!condition))
        ++*anomaly;
    return condition;
}

INLINE bool may_loop(struct phv_head *head, uint64_t *anomaly) {
    return holds(++head->steps < MAX_STEPS, anomaly);
}

INLINE uint64_t divide(uint64_t a, uint64_t b, bool want_remainder, uint64_t *anomaly) {
    return !holds(b != 0, anomaly) ? 0 : want_remainder ? a % b : a / b;
}

static inline wide wide_divide(wide a, wide b, bool want_remainder, uint64_t *anomaly) {
    wide zero = {{0}};
    bool defined = !wide_is_negative(a) && wide_compare(b, zero) > 0;
    return holds(defined, anomaly) ? wide_long_division(a, b, want_remainder) : zero;
}

/* As in BMv2, a size of 0 counts as 1. Most hashes and sizes allow a cheaper division. */
INLINE uint64_t hash_in_range(uint64_t hash, uint64_t size) {
    if ((size & (size - 1)) == 0)
        return size ? hash & (size - 1) : 0;
    return (hash | size) >> 32 ? hash % size : (uint32_t)hash % (uint32_t)size;
}

INLINE uint64_t random_between(struct device *device, uint64_t low, uint64_t high) {
    return low + (uint64_t)((next_random(&device->random) * ((unsigned __int128)(high - low) + 1)) >> 64);
}

INLINE void count_packet(struct count *count, const struct phv_head *head) {
    count->packets++;
    count->bytes += head->ingress_length;
}

/* The two-rate three-colour marker of RFC 2698, colour-blind: 0 is green, 1 yellow and 2 red. */
static inline uint64_t meter_colour(struct meter *meter, uint64_t cost, uint64_t now_ns) {
    for (uint64_t colour = meter->is_set ? 2 : 0; colour > 0; colour--) {
        struct bucket *bucket = &meter->buckets[colour - 1];
        double exact = (double)now_ns * bucket->per_second / 1e9;
        uint64_t earned = exact < 0x1p63 ? (uint64_t)exact : bucket->earned + bucket->burst;
        bucket->tokens += least(earned - bucket->earned, bucket->burst - bucket->tokens);
        bucket->earned = earned;
        if (bucket->tokens < cost)
            return colour;
        bucket->tokens -= cost;
    }
    return 0;
}

INLINE const struct group *group_of(const uint64_t *data) {
    return (const struct group *)(uintptr_t)data[0];
}

static const uint64_t NO_CALL[1] = {0};

/* Zeroed room for the input of a hash: `bits` of fields, and the payload if that is wanted. */
OUT_OF_LINE uint64_t *hash_input(struct device *device, uint32_t bits, const struct phv_head *payload_of) {
    size_t count = bits / 64 + (payload_of ? payload_of->packet->length / 8 : 0) + 3;
    device->scratch.used = 0;
    return memset(log_extend(&device->scratch, 8 * count), 0, 8 * count);
}

OUT_OF_LINE uint32_t hash_append_payload(uint64_t *words, uint32_t filled, const struct phv_head *head) {
    const struct packet *packet = head->packet;
    uint32_t length = (uint32_t)least(packet->length - head->parsed, head->truncated);
    filled = (filled + 7) / 8 * 8;
    hash_append_bytes(words, filled, packet->data + head->parsed,
                      (uint32_t)least(length, packet->stored - head->parsed));
    return filled + 8 * length;
}

/* An event's number, then `count` words that the caller fills. NULL when the trace is full. */
static inline uint64_t *trace_event(struct device *device, uint64_t event, uint32_t count) {
    uint64_t *words = log_words(&device->trace, 1 + count);
    if (words)
        *words++ = event;
    return words;
}

/* Likewise for log_msg, the one event that every build records. */
static inline uint64_t *message_event(struct device *device, uint64_t event, uint32_t count) {
    device->messages = device->trace.used ? device->messages + 1 : 0;
    return TRACING || device->messages <= MAX_MESSAGES ? trace_event(device, event, count) : NULL;
}

static inline void trace_words(struct device *device, uint64_t event, const uint64_t *values,
                               uint32_t count) {
    uint64_t *words = trace_event(device, event, count);
    if (words && count)
        memcpy(words, values, count * sizeof *words);
}

#endif

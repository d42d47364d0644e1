/* One lookup for every match kind: a hash probe for each distinct mask, the most promising first.
 * An exact table has one mask, and an LPM table one for each prefix length in use. */
#ifndef TESTBED_SWITCH_TABLE_H
#define TESTBED_SWITCH_TABLE_H

#include "bits.h"
#include "core/api.h"

struct mask {
    uint64_t best_rank; /* no entry with this mask has a lower one */
    uint64_t entries;
    uint64_t words[];
};

struct table {
    struct entry **buckets;
    uint64_t *masks; /* struct mask, by best_rank */
    uint32_t mask_count;
    uint32_t bucket_bits;
    uint64_t entry_count;
};

/* The first `range_words` words of a key are range keys, each as many words long as `ranges` says. */
struct key_shape {
    uint32_t words;
    uint32_t range_words;
    const uint32_t *ranges;
};

INLINE struct mask *table_mask(const struct table *table, uint32_t key_words, uint32_t index) {
    return (struct mask *)(table->masks +
                           (size_t)index * (sizeof(struct mask) / sizeof(uint64_t) + key_words));
}

INLINE struct entry **table_bucket(const struct table *table, struct key_shape shape, const uint64_t *key,
                                   const uint64_t *mask) {
    uint64_t hash = 0;
    for (uint32_t i = shape.range_words; i < shape.words; i++)
        hash = ((hash ^ hash >> 29) + (key[i] & mask[i])) * 0x9e3779b97f4a7c15ull;
    return &table->buckets[hash >> (64 - table->bucket_bits)];
}

INLINE bool words_below(const uint64_t *a, const uint64_t *b, uint32_t count) {
    while (count > 1 && a[count - 1] == b[count - 1])
        count--;
    return a[count - 1] < b[count - 1];
}

INLINE bool entry_matches(const struct entry *entry, struct key_shape shape, const uint64_t *key) {
    const uint64_t *value = entry->words, *mask = value + shape.words;
    uint32_t i = 0;
    for (const uint32_t *range = shape.ranges; i < shape.range_words; i += *range++)
        if (words_below(key + i, value + i, *range) || words_below(mask + i, key + i, *range))
            return false;
    for (; i < shape.words; i++)
        if ((key[i] & mask[i]) != value[i])
            return false;
    return true;
}

INLINE struct entry *table_lookup(const struct table *table, struct key_shape shape, const uint64_t *key) {
    struct entry *best = NULL;
    for (uint32_t i = 0; i < table->mask_count; i++) {
        const struct mask *mask = table_mask(table, shape.words, i);
        if (best && best->rank <= mask->best_rank)
            break;
        /* A bucket is sorted by rank, so its first match is its best. */
        struct entry *entry = *table_bucket(table, shape, key, mask->words);
        while (entry && !entry_matches(entry, shape, key))
            entry = entry->next;
        if (entry && (!best || entry->rank < best->rank))
            best = entry;
    }
    return best;
}

INLINE uint64_t *entry_data(struct entry *entry, uint32_t key_words) {
    return entry->words + 2 * key_words;
}

#endif

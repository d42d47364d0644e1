/* Writing to a log, which Python empties with `take` or `records` of binding.py. */
#ifndef TESTBED_LOG_H
#define TESTBED_LOG_H

#include "packet.h"

/* Appends `size` bytes for the caller to fill. */
static inline void *log_extend(struct log *log, size_t size) {
    log->bytes = reserve(log->bytes, &log->capacity, log->used + size, 1);
    log->used += size;
    return log->bytes + log->used - size;
}

/* Adds one to a cell of a log that is a histogram. */
static inline void log_count(struct log *log, uint64_t cell) {
    uint64_t size = (cell + 1) * sizeof(uint64_t), used = log->used;
    if (__builtin_expect(size > used, 0))
        memset(log_extend(log, size - used), 0, size - used);
    ((uint64_t *)log->bytes)[cell]++;
}

/* Appends a record, and returns the place of its bytes. */
static inline uint8_t *log_add(struct log *log, struct log_record record) {
    struct log_record *added = log_extend(log, sizeof record + (record.size + 7) / 8 * 8);
    *added = record;
    return (uint8_t *)(added + 1);
}

/* Appends a record with the start of a frame, and the zeros that it does not store. */
static inline void log_add_frame(struct log *log, struct log_record record, const struct packet *packet) {
    uint32_t stored = packet->stored < record.size ? packet->stored : record.size;
    uint8_t *bytes = log_add(log, record);
    memcpy(bytes, packet->data, stored);
    memset(bytes + stored, 0, record.size - stored);
}

#endif

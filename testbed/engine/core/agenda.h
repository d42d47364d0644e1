/* The events to come, in order of time and then of rank. When an event was added makes no difference.
 *
 * The near ones wait in a timing wheel, whose slots are sorted as their turn comes. A heap has those that lie
 * beyond the wheel, and those that were added too late for their slot. */
#ifndef TESTBED_AGENDA_H
#define TESTBED_AGENDA_H

#include "api.h"

#define NEVER UINT64_MAX

static inline picoseconds later(picoseconds a, picoseconds b) {
    return a > b ? a : b;
}

static inline picoseconds earlier(picoseconds a, picoseconds b) {
    return a < b ? a : b;
}

struct event {
    picoseconds time;
    uint64_t rank; /* 3 bits of kind, and at the end 24 of index and 20 of serial */
    void *subject;
};

/* `index` names the port or the flow whose event it is. */
static inline struct event event_at(picoseconds time, uint64_t kind, uint64_t index, void *subject) {
    return (struct event){time, kind << 61 | index << 20, subject};
}

/* `serial` orders the events of one index. */
static inline struct event event_numbered(struct event event, uint64_t serial) {
    event.rank |= serial & 0xfffff;
    return event;
}

static inline uint32_t event_kind(const struct event *event) {
    return event->rank >> 61;
}

static inline uint32_t event_index(const struct event *event) {
    return event->rank >> 20 & 0xffffff;
}

static inline bool event_precedes(const struct event *a, const struct event *b) {
    return ((unsigned __int128)a->time << 64 | a->rank) < ((unsigned __int128)b->time << 64 | b->rank);
}

#define CHUNK_EVENTS 62
#define PART_BITS 6

struct chunk {
    struct chunk *next;
    uint64_t count;
    uint8_t in_part[1 << PART_BITS]; /* how many of them fall in each part of the slot */
    struct event events[CHUNK_EVENTS];
};

/* An event that is NEVER due ends the present slot, and another lies in the heap. */
struct agenda {
    struct event *next, *end; /* what is left of the present slot */
    struct event *present, *heap;
    uint64_t cursor; /* the present slot, as time >> shift */
    uint32_t shift, mask;
    struct chunk **slots, *spare;
    uint64_t *occupied; /* a bit for each slot */
    uint64_t wheel_count, present_capacity, heap_count, heap_capacity;
};

/* Slots are at most `grain` long, and the wheel tries to reach `horizon` ahead. Both decide only the speed.
 */
void agenda_init(struct agenda *agenda, picoseconds grain, picoseconds horizon);
void agenda_clear(struct agenda *agenda);

/* No event comes before this time, which may be NEVER. */
picoseconds agenda_next_time(const struct agenda *agenda);

void agenda_push(struct agenda *agenda, picoseconds time, uint64_t rank, void *subject);
void agenda_pop(struct agenda *agenda);
struct chunk *agenda_extend(struct agenda *agenda, uint32_t index);
void agenda_advance(struct agenda *agenda, picoseconds until);

static inline uint32_t agenda_part(uint32_t shift, const struct event *event) {
    return (event->time >> (shift - PART_BITS)) % (1 << PART_BITS);
}

static inline void agenda_add(struct agenda *agenda, struct event event) {
    uint64_t slot = event.time >> agenda->shift;
    if (slot - agenda->cursor - 1 >= agenda->mask) {
        agenda_push(agenda, event.time, event.rank, event.subject);
        return;
    }
    struct chunk *chunk = agenda->slots[slot & agenda->mask];
    if (!chunk || chunk->count == CHUNK_EVENTS)
        chunk = agenda_extend(agenda, slot & agenda->mask);
    chunk->events[chunk->count++] = event;
    chunk->in_part[agenda_part(agenda->shift, &event)]++;
    agenda->wheel_count++;
}

/* Takes the first event, if it is due by `until`. */
static inline bool agenda_take(struct agenda *agenda, picoseconds until, struct event *event) {
    if (agenda->next == agenda->end)
        agenda_advance(agenda, until);
    bool in_heap = event_precedes(agenda->heap, agenda->next);
    *event = in_heap ? *agenda->heap : *agenda->next;
    if (event->time > until)
        return false;
    if (in_heap)
        agenda_pop(agenda);
    else
        agenda->next++;
    return true;
}

/* An event that comes `distance` after the next one, if it is at hand: a hint for the cache. */
static inline const struct event *agenda_peek(const struct agenda *agenda, int distance) {
    return distance < agenda->end - agenda->next ? agenda->next + distance : NULL;
}

#endif

#include "agenda.h"

#include "packet.h"

#define MIN_SLOTS 1024u
#define MAX_SLOTS (1u << 20)
#define FEW_EVENTS 20 /* which insertion sorts fastest */

void agenda_init(struct agenda *agenda, picoseconds grain, picoseconds horizon) {
    *agenda = (struct agenda){.shift = 63 - __builtin_clzll(grain | 1 << PART_BITS)};
    uint32_t slots = MIN_SLOTS;
    while (slots < MAX_SLOTS && slots <= horizon >> agenda->shift)
        slots *= 2;
    agenda->mask = slots - 1;
    agenda->slots = allocate(slots * sizeof *agenda->slots);
    agenda->occupied = allocate(slots / 8);
    agenda->next = agenda->end = agenda->present = allocate(sizeof *agenda->present);
    agenda->end->time = NEVER;
    agenda_push(agenda, NEVER, 0, NULL);
}

/* Every event must have been taken. */
void agenda_clear(struct agenda *agenda) {
    for (struct chunk *chunk; (chunk = agenda->spare); free(chunk))
        agenda->spare = chunk->next;
    free(agenda->slots);
    free(agenda->occupied);
    free(agenda->present);
    free(agenda->heap);
}

struct chunk *agenda_extend(struct agenda *agenda, uint32_t index) {
    struct chunk *chunk = agenda->spare ? agenda->spare : allocate(sizeof *chunk);
    agenda->spare = chunk->next;
    chunk->next = agenda->slots[index];
    chunk->count = 0;
    memset(chunk->in_part, 0, sizeof chunk->in_part);
    agenda->occupied[index / 64] |= 1ull << index % 64;
    return agenda->slots[index] = chunk;
}

void agenda_push(struct agenda *agenda, picoseconds time, uint64_t rank, void *subject) {
    struct event event = {time, rank, subject};
    uint64_t at = agenda->heap_count++;
    agenda->heap = reserve(agenda->heap, &agenda->heap_capacity, at + 1, sizeof event);
    for (; at > 0 && event_precedes(&event, &agenda->heap[(at - 1) / 2]); at = (at - 1) / 2)
        agenda->heap[at] = agenda->heap[(at - 1) / 2];
    agenda->heap[at] = event;
}

void agenda_pop(struct agenda *agenda) {
    struct event *heap = agenda->heap, moved = heap[--agenda->heap_count];
    uint64_t at = 0;
    for (uint64_t child = 1; child < agenda->heap_count; at = child, child = 2 * at + 1) {
        child += child + 1 < agenda->heap_count && event_precedes(&heap[child + 1], &heap[child]);
        if (!event_precedes(&heap[child], &moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

/* The wheel's first slot that holds an event, or NEVER. */
static inline uint64_t next_slot(const struct agenda *agenda) {
    for (uint64_t slot = agenda->cursor; agenda->wheel_count; slot = (slot | 63) + 1) {
        uint64_t bits = agenda->occupied[(slot & agenda->mask) / 64] >> slot % 64;
        if (bits)
            return slot + __builtin_ctzll(bits);
    }
    return NEVER;
}

picoseconds agenda_next_time(const struct agenda *agenda) {
    picoseconds in_wheel = agenda->wheel_count ? next_slot(agenda) << agenda->shift : NEVER;
    return earlier(in_wheel, earlier(agenda->next->time, agenda->heap->time));
}

/* A radix sort from the first bit in which the events differ. It leaves short runs unsorted. */
static void sort_roughly(struct event *events, uint32_t count, struct event *scratch) {
    uint64_t times = 0, ranks = 0;
    for (uint32_t at = 0; at < count; at++) {
        times |= events[at].time ^ events->time;
        ranks |= events[at].rank ^ events->rank;
    }
    if (!(times | ranks))
        return;
    int bits = earlier(32 - __builtin_clz(count), 8), width = 64 - __builtin_clzll(times ? times : ranks);
    uint32_t shift = later(width, bits) - bits, mask = (1u << bits) - 1, ends[257];
    memset(ends, 0, (mask + 2) * sizeof *ends);
    for (uint32_t at = 0; at < count; at++)
        ends[1 + ((times ? events[at].time : events[at].rank) >> shift & mask)]++;
    for (uint32_t digit = 0; digit < mask; digit++)
        ends[digit + 1] += ends[digit];
    memcpy(scratch, events, count * sizeof *events);
    for (uint32_t at = 0; at < count; at++)
        events[ends[(times ? scratch[at].time : scratch[at].rank) >> shift & mask]++] = scratch[at];
    for (uint32_t digit = 0, start = 0; digit <= mask; start = ends[digit++])
        if (ends[digit] - start > FEW_EVENTS)
            sort_roughly(events + start, ends[digit] - start, scratch);
}

/* A counting sort by the parts of the slot, which spares a small fabric a wrong branch for each event. */
static void take_one_chunk(struct event *present, uint32_t shift, const struct chunk *chunk) {
    uint64_t ends[sizeof chunk->in_part / 8], before = 0;
    memcpy(ends, chunk->in_part, sizeof ends);
    for (size_t word = 0; word < sizeof ends / 8; before = ends[word++] >> 56)
        ends[word] = (ends[word] + before) * 0x0101010101010101; /* eight running sums at once */
    for (uint64_t at = chunk->count; at--;) {
        packet_prefetch(chunk->events[at].subject); /* which most subjects are */
        present[--((uint8_t *)ends)[agenda_part(shift, &chunk->events[at])]] = chunk->events[at];
    }
}

/* Moves on to the next event's slot, but not past `until`. */
void agenda_advance(struct agenda *agenda, picoseconds until) {
    uint64_t slot = earlier(next_slot(agenda), earlier(agenda->heap->time, until) >> agenda->shift);
    agenda->cursor = later(agenda->cursor, slot);
    uint64_t index = agenda->cursor & agenda->mask, count = 0;
    struct event *present = agenda->present;
    for (struct chunk *chunk; (chunk = agenda->slots[index]); agenda->spare = chunk) {
        present = reserve(present, &agenda->present_capacity, 2 * (count + CHUNK_EVENTS), sizeof *present);
        if (count || chunk->next)
            memcpy(present + count, chunk->events, chunk->count * sizeof *present);
        else
            take_one_chunk(present, agenda->shift, chunk);
        count += chunk->count;
        agenda->slots[index] = chunk->next;
        chunk->next = agenda->spare;
    }
    if (count > CHUNK_EVENTS)
        sort_roughly(present, count, present + count);
    for (uint64_t sorted = 1; sorted < count; sorted++) {
        struct event event = present[sorted], *at = present + sorted;
        for (; at > present && event_precedes(&event, at - 1); at--)
            *at = at[-1];
        *at = event;
    }
    agenda->occupied[index / 64] &= ~(1ull << index % 64);
    agenda->wheel_count -= count;
    agenda->next = agenda->present = present;
    agenda->end = present + count;
    agenda->end->time = NEVER;
}

/* The control plane's side of a switch. device.py calls it, and checks every argument first. */
#include "device.h"

_Static_assert(offsetof(struct count, bytes) == 8, "those who read raw counters expect packets first");

static struct packet *drop_arrival(struct p4switch *sw, struct packet *packet, uint32_t port,
                                   uint64_t now_ns) {
    (void)port, (void)now_ns;
    sw->counts.received++;
    return drop_packet((struct device *)sw, packet);
}

void switch_discard(struct p4switch *sw, struct packet *packet) {
    sw->counts.discarded++;
    release_packet((struct device *)sw, packet);
}

static void insert_by_rank(struct table *table, struct key_shape shape, struct entry *entry) {
    struct entry **link = table_bucket(table, shape, entry->words, entry->words + shape.words);
    while (*link && (*link)->rank < entry->rank)
        link = &(*link)->next;
    entry->next = *link;
    *link = entry;
}

static size_t bucket_count(const struct table *table) {
    return table->buckets ? (size_t)1 << table->bucket_bits : 0;
}

static void grow_buckets(struct table *table, struct key_shape shape) {
    struct entry **old = table->buckets;
    size_t old_count = bucket_count(table);
    table->bucket_bits = old ? table->bucket_bits + 1 : 3;
    table->buckets = allocate(sizeof *old << table->bucket_bits);
    for (size_t i = 0; i < old_count; i++)
        for (struct entry *entry = old[i], *next; entry; entry = next) {
            next = entry->next;
            insert_by_rank(table, shape, entry);
        }
    free(old);
}

static size_t mask_bytes(struct key_shape shape) {
    return sizeof(struct mask) + shape.words * sizeof(uint64_t);
}

/* The position of the entry's mask, or mask_count. Range keys are no part of a mask. */
static uint32_t find_mask(const struct table *table, struct key_shape shape, const struct entry *entry) {
    uint32_t i = 0, skip = shape.range_words;
    while (i < table->mask_count && memcmp(table_mask(table, shape.words, i)->words + skip,
                                           entry->words + shape.words + skip, (shape.words - skip) * 8))
        i++;
    return i;
}

static void count_mask(struct table *table, struct key_shape shape, const struct entry *entry) {
    size_t size = mask_bytes(shape);
    uint32_t at = find_mask(table, shape, entry);
    if (at == table->mask_count) {
        table->masks = checked_memory(realloc(table->masks, (at + 2) * size)); /* one is to move through */
        struct mask *added = table_mask(table, shape.words, table->mask_count++);
        *added = (struct mask){.best_rank = UINT64_MAX};
        memcpy(added->words, entry->words + shape.words, shape.words * sizeof(uint64_t));
    }
    struct mask *moved = table_mask(table, shape.words, table->mask_count);
    memcpy(moved, table_mask(table, shape.words, at), size);
    moved->entries++;
    if (entry->rank < moved->best_rank)
        moved->best_rank = entry->rank;
    for (; at > 0 && table_mask(table, shape.words, at - 1)->best_rank > moved->best_rank; at--)
        memcpy(table_mask(table, shape.words, at), table_mask(table, shape.words, at - 1), size);
    memcpy(table_mask(table, shape.words, at), moved, size);
}

/* `words` holds the value, the mask and the data. */
struct entry *table_insert(void *address, uint32_t key_words, uint32_t range_words, uint64_t rank,
                           const void *words, size_t size) {
    struct table *table = address;
    struct key_shape shape = {key_words, range_words, NULL};
    struct entry *entry = allocate(sizeof *entry + size);
    entry->rank = rank;
    memcpy(entry->words, words, size);
    if (4 * ++table->entry_count > bucket_count(table))
        grow_buckets(table, shape);
    insert_by_rank(table, shape, entry);
    count_mask(table, shape, entry);
    return entry;
}

void table_remove(void *address, uint32_t key_words, uint32_t range_words, struct entry *entry) {
    struct table *table = address;
    struct key_shape shape = {key_words, range_words, NULL};
    struct entry **link = table_bucket(table, shape, entry->words, entry->words + key_words);
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    table->entry_count--;
    uint32_t at = find_mask(table, shape, entry);
    if (--table_mask(table, key_words, at)->entries == 0)
        memmove(table_mask(table, key_words, at), table_mask(table, key_words, at + 1),
                (--table->mask_count - at) * mask_bytes(shape));
    free(entry);
}

void table_clear(void *address) {
    struct table *table = address;
    for (size_t i = 0; i < bucket_count(table); i++)
        for (struct entry *entry = table->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            free(entry);
        }
    free(table->buckets);
    free(table->masks);
    memset(table, 0, sizeof *table);
}

struct device *device_new(uint64_t seed) {
    struct device *device = allocate(sizeof *device);
    device->base.ingress = drop_arrival;
    device->random = seed;
    return device;
}

/* NULL if there is no memory for it. */
char *state_new(const struct program *program) {
    return calloc(1, program->state_bytes);
}

/* The caller has cleared the state's tables. */
static void unload(struct device *device) {
    for (struct phv_head *head = device->free_phvs, *next; head; head = next) {
        next = head->next_free;
        free(head);
    }
    device->free_phvs = NULL;
    device->generation++;
    device->digests.used = device->trace.used = device->first_drop.used = 0;
    free(device->state);
}

void device_load(struct device *device, const struct program *program, void *state) {
    unload(device);
    *(struct device **)state = device;
    device->state = state;
    device->base.ingress = program->ingress;
    device->base.egress = program->egress;
}

void device_free(struct device *device) {
    unload(device);
    table_clear(&device->replicas);
    free(device->digests.bytes);
    free(device->trace.bytes);
    free(device->first_drop.bytes);
    free(device->scratch.bytes);
    free(device->processed.bytes);
    free(device);
}

void *device_replicas(struct device *device) {
    return &device->replicas;
}

struct switch_counts *device_counts(struct device *device) {
    return &device->base.counts;
}

struct log *device_log(struct device *device, bool digests) {
    return digests ? &device->digests : &device->trace;
}

struct log *device_first_drop(struct device *device) {
    return &device->first_drop;
}

/* One frame through a switch whose queues are idle. Returns a record of each that leaves, by its port. */
struct log *device_process(struct device *device, const uint8_t *frame, uint32_t stored, uint32_t length,
                           uint32_t port, uint64_t now_ns) {
    struct packet_pool pool = {.room = stored}, *network_pool = device->base.pool;
    device->base.pool = &pool;
    struct packet *packet = packet_new(&pool, stored, length);
    memcpy(packet->data, frame, stored);
    struct packet_list waiting = {0};
    list_extend(&waiting, device->base.ingress(&device->base, packet, port, now_ns));
    while ((packet = list_pop(&waiting))) {
        if (packet->transmit) {
            struct log_record record = {.index = packet->port, .size = packet->length};
            log_add_frame(&device->processed, record, packet);
            packet_free(&pool, packet);
        } else {
            packet->enqueue_ns = now_ns;
            packet->enqueue_depth = 0;
            list_extend(&waiting, device->base.egress(&device->base, packet, 0, now_ns));
        }
    }
    packet_pool_clear(&pool);
    device->base.pool = network_pool;
    return &device->processed;
}

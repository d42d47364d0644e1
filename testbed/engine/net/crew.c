/* The threads that share a window's switches. The others take them from the back, and the first thread, once
 * its hosts are done, from the front, where the hosts' own are. So the load is even, and a switch mostly
 * stays with one core. */
#include "network.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#define SPINS 256   /* of a thread that waits, before it offers its core to others */
#define OFFERS 1000 /* before it sleeps: they outlast most calls of the driver */
#define TURNS_A_THREAD 16
#define FEWEST_SPARE 64 /* free packets of a thread. Hosts make and free nearly all. */
#define MOST_SPARE 1024

struct crew {
    _Alignas(
        2 * CACHE_LINE_BYTES) _Atomic uint64_t left; /* the first switch that nobody has taken, and the end */
    struct window window;
    _Alignas(2 * CACHE_LINE_BYTES) _Atomic uint32_t done;
    _Alignas(2 * CACHE_LINE_BYTES) _Atomic uint32_t sleepers;
    bool is_over;
    pthread_mutex_t mutex;
    pthread_cond_t called;
    struct network *network;
    uint32_t count, batch;
    pthread_t *threads;
    struct worker workers[];
};

/* The thread that is awaited may itself be waiting for this very core. */
static inline void relax(uint32_t spin) {
    if (spin >= SPINS)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool has_work(struct crew *crew) {
    uint64_t left = crew->left;
    return (uint32_t)left != left >> 32;
}

/* Runs batches of switches until none is left. Returns how many switches that was. */
static uint32_t work(struct crew *crew, struct worker *worker, bool from_back) {
    uint32_t taken = 0;
    for (uint64_t left = crew->left; (uint32_t)left != left >> 32;) {
        uint64_t first = (uint32_t)left, end = left >> 32, count = earlier(end - first, crew->batch);
        if (!atomic_compare_exchange_weak(&crew->left, &left,
                                          from_back ? left - (count << 32) : left + count))
            continue;
        worker->window = crew->window;
        struct node *nodes = worker->network->nodes + (from_back ? end - count : first);
        nodes_run(worker, nodes, nodes + count);
        taken += count;
        left = crew->left;
    }
    return taken;
}

/* Returns false at the crew's end. */
static bool await_work(struct crew *crew) {
    for (uint32_t spin = 0; spin < SPINS + OFFERS; relax(spin++))
        if (has_work(crew))
            return true;
    pthread_mutex_lock(&crew->mutex);
    crew->sleepers++;
    if (!has_work(crew) && !crew->is_over)
        pthread_cond_wait(&crew->called, &crew->mutex);
    crew->sleepers--;
    bool goes_on = !crew->is_over;
    pthread_mutex_unlock(&crew->mutex);
    return goes_on;
}

static void *serve(void *argument) {
    struct worker *worker = argument;
    struct crew *crew = worker->crew;
    while (await_work(crew))
        crew->done += work(crew, worker, true);
    return NULL;
}

static void call(struct crew *crew, bool is_over) {
    pthread_mutex_lock(&crew->mutex);
    crew->is_over = is_over;
    pthread_cond_broadcast(&crew->called);
    pthread_mutex_unlock(&crew->mutex);
}

/* With fewer threads than it asks for, the others do the work. Signals are left to the first. */
struct crew *crew_new(struct network *network, uint32_t workers) {
    struct crew *crew = allocate_lines(sizeof *crew + workers * sizeof *crew->workers);
    crew->network = network;
    crew->batch = 1 + network->node_count / (TURNS_A_THREAD * (workers + 1));
    crew->threads = allocate(workers * sizeof *crew->threads);
    pthread_mutex_init(&crew->mutex, NULL);
    pthread_cond_init(&crew->called, NULL);
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &usual);
    for (; crew->count < workers; crew->count++) {
        struct worker *worker = &crew->workers[crew->count];
        *worker =
            (struct worker){network, crew, .pool.room = PACKET_ROOM, .mail_due = NEVER, .next_key = NEVER};
        if (pthread_create(&crew->threads[crew->count], NULL, serve, worker))
            break;
    }
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return crew;
}

void crew_start(struct crew *crew) {
    crew->window = crew->network->own.window;
    crew->left = (uint64_t)crew->network->node_count << 32;
    if (crew->sleepers)
        call(crew, false);
}

/* The first thread takes over what another has for the hosts, and for the choice of the next window. */
static void gather(struct worker *own, struct worker *worker) {
    const struct event *events = (const struct event *)worker->for_agenda.bytes;
    for (uint64_t at = 0; at < worker->for_agenda.used / sizeof *events; at++) {
        packet_prefetch(events[at].subject);
        agenda_add(own->agenda, events[at]);
    }
    own->mail_due = earlier(own->mail_due, worker->mail_due);
    own->next_key = earlier(own->next_key, worker->next_key);
    own->events += worker->events;
    worker->for_agenda.used = worker->events = 0;
    worker->mail_due = worker->next_key = NEVER;
    while (worker->pool.owned - worker->pool.in_use > MOST_SPARE)
        packet_pool_give(&worker->pool, &own->pool);
    while (worker->pool.owned - worker->pool.in_use < FEWEST_SPARE)
        packet_pool_give(&own->pool, &worker->pool);
}

void crew_finish(struct crew *crew) {
    struct worker *own = &crew->network->own;
    uint32_t theirs = crew->network->node_count - work(crew, own, false);
    for (uint32_t spin = 0; crew->done != theirs;)
        relax(spin++);
    crew->done -= theirs;
    for (uint32_t at = 0; at < crew->count && theirs; at++)
        gather(own, &crew->workers[at]);
}

int64_t crew_packets(const struct crew *crew) {
    int64_t packets = 0;
    for (uint32_t at = 0; at < crew->count; at++)
        packets += crew->workers[at].pool.in_use;
    return packets;
}

/* Every packet must have been freed. */
void crew_free(struct crew *crew) {
    call(crew, true);
    for (uint32_t at = 0; at < crew->count; at++) {
        pthread_join(crew->threads[at], NULL);
        packet_pool_clear(&crew->workers[at].pool);
        free(crew->workers[at].for_agenda.bytes);
    }
    free(crew->threads);
    free(crew);
}

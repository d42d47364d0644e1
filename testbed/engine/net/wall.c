/* The wall clock: runs a network in step with real time, with its outside ports on packet sockets.
 *
 * Frames are stamped by the kernel and events keep their own times, so waking late delays what comes out but
 * does not change what happens inside. That delay is the lateness, which the verdict judges. */
#define _GNU_SOURCE
#include "network.h"

#include <errno.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>

#define BATCH_FRAMES 64
#define EVENTS_PER_PASS 20000
#define MAX_WAKE_FDS 64
#define MAX_FRAME_BYTES 65536
#define LONGEST_REST 20000000000 /* 20 ms, after which a frame that another thread injected is seen */

/* A packet socket with a TPACKET_V2 receive ring, whose frames fill its blocks exactly. */
struct outlet {
    int fd;
    uint32_t port;
    uint8_t *ring;
    uint32_t frame_bytes, frame_count, position;
    struct packet_list waiting;
};

struct wall {
    struct network *network;
    uint64_t origin_ns, tick_ns, last_pass_ns;
    struct outlet *outlets, **outlet_of_port;
    uint32_t outlet_count;
    struct pollfd *watched; /* the outlets, and then the caller's */
    struct wall_counts counts;
    pthread_mutex_t mutex;
    atomic_int waiters;
};

static uint64_t clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static struct timespec as_timespec(uint64_t ns) {
    return (struct timespec){ns / 1000000000, ns % 1000000000};
}

/* The network's time 0 is `origin_ns` on the monotonic clock. Passes are at least `tick_ns` apart. */
struct wall *wall_new(struct network *network, uint64_t origin_ns, uint64_t tick_ns) {
    struct wall *wall = allocate(sizeof *wall);
    wall->network = network;
    wall->origin_ns = origin_ns;
    wall->tick_ns = tick_ns;
    wall->outlets = allocate((network->port_count + 1) * sizeof *wall->outlets);
    wall->outlet_of_port = allocate((network->port_count + 1) * sizeof *wall->outlet_of_port);
    wall->watched = allocate((network->port_count + MAX_WAKE_FDS) * sizeof *wall->watched);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&wall->mutex, &attributes);
    return wall;
}

void wall_add_outlet(struct wall *wall, uint32_t port, int fd, void *ring, uint32_t frame_bytes,
                     uint32_t frame_count) {
    wall->watched[wall->outlet_count] = (struct pollfd){.fd = fd, .events = POLLIN};
    struct outlet *outlet = wall->outlet_of_port[port] = &wall->outlets[wall->outlet_count++];
    *outlet = (struct outlet){fd, port, ring, frame_bytes, frame_count, 0, {NULL, NULL}};
    wall->network->ports[port].respaces = wall->network->ports[port].far_node;
}

void wall_free(struct wall *wall) {
    pthread_mutex_destroy(&wall->mutex);
    free(wall->outlets);
    free(wall->outlet_of_port);
    free(wall->watched);
    free(wall);
}

void wall_lock(struct wall *wall) {
    wall->waiters++;
    pthread_mutex_lock(&wall->mutex);
    wall->waiters--;
}

void wall_unlock(struct wall *wall) {
    pthread_mutex_unlock(&wall->mutex);
}

struct wall_counts *wall_counts(struct wall *wall) {
    return &wall->counts;
}

/* `age_zero_ns` is the real-time clock, which stamps the frames, at the network's time `now`. */
static void receive(struct wall *wall, struct outlet *outlet, picoseconds now, uint64_t age_zero_ns) {
    for (uint32_t taken = 0; taken < outlet->frame_count; taken++) {
        uint8_t *slot = outlet->ring + (size_t)outlet->position * outlet->frame_bytes;
        struct tpacket2_hdr *header = (struct tpacket2_hdr *)slot;
        if (!(__atomic_load_n(&header->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
            return;
        uint64_t stamp_ns = header->tp_sec * 1000000000ull + header->tp_nsec;
        uint64_t age_ns = earlier(age_zero_ns - earlier(stamp_ns, age_zero_ns), now / 1000);
        if (header->tp_snaplen < header->tp_len && !wall->network->endpoints) /* hosts read only headers */
            wall->counts.oversize++;
        else
            network_inject(wall->network, outlet->port, slot + header->tp_mac, header->tp_snaplen,
                           header->tp_len, now - 1000 * age_ns);
        __atomic_store_n(&header->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
        outlet->position = (outlet->position + 1) % outlet->frame_count;
    }
}

static void send_batch(struct wall *wall, struct outlet *outlet) {
    static const uint8_t zeros[MAX_FRAME_BYTES];
    struct packet *packets[BATCH_FRAMES];
    struct virtio_net_hdr layouts[BATCH_FRAMES];
    struct iovec pieces[BATCH_FRAMES][3];
    struct mmsghdr messages[BATCH_FRAMES];
    int count = 0;
    for (struct packet *packet; count < BATCH_FRAMES && (packet = list_pop(&outlet->waiting)); count++) {
        packets[count] = packet;
        /* Calling the whole frame a header has the kernel build it in one piece, which it needs to be. */
        layouts[count] = (struct virtio_net_hdr){.hdr_len = earlier(packet->length, UINT16_MAX)};
        size_t elided = earlier(packet->length - packet->stored, sizeof zeros);
        pieces[count][0] = (struct iovec){&layouts[count], sizeof layouts[count]};
        pieces[count][1] = (struct iovec){packet->data, packet->stored};
        pieces[count][2] = (struct iovec){(void *)zeros, elided};
        messages[count] = (struct mmsghdr){.msg_hdr = {.msg_iov = pieces[count], .msg_iovlen = 3}};
    }
    for (int done = 0; done < count;) {
        int sent = sendmmsg(outlet->fd, messages + done, count - done, MSG_DONTWAIT);
        if (sent > 0) {
            done += sent;
        } else if (errno != EINTR) {
            *(errno == EMSGSIZE ? &wall->counts.oversize : &wall->counts.send_drops) += 1;
            done++;
        }
    }
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC) - wall->origin_ns;
    wall->counts.frames += count;
    for (int at = 0; at < count; at++) {
        wall->counts.lateness_sum_ns += now_ns - earlier(now_ns, packets[at]->time / 1000);
        packet_free(&wall->network->own.pool, packets[at]);
    }
}

static void send_outbox(struct wall *wall) {
    for (struct packet *packet; (packet = list_pop(&wall->network->outbox));) {
        struct outlet *outlet = wall->outlet_of_port[packet->tag];
        if (outlet)
            list_push(&outlet->waiting, packet);
        else
            network_log_output(wall->network, packet);
    }
    for (struct outlet *outlet = wall->outlets; outlet < wall->outlets + wall->outlet_count; outlet++)
        while (outlet->waiting.first)
            send_batch(wall, outlet);
}

/* Brings the network up to the present, or as far as one pass can. Returns when it is next needed. */
static uint64_t pass(struct wall *wall) {
    struct network *network = wall->network;
    wall->last_pass_ns = clock_ns(CLOCK_MONOTONIC);
    picoseconds now = 1000 * (wall->last_pass_ns - wall->origin_ns);
    uint64_t real_ns = clock_ns(CLOCK_REALTIME);
    for (struct outlet *outlet = wall->outlets; outlet < wall->outlets + wall->outlet_count; outlet++)
        receive(wall, outlet, now, real_ns);
    bool finished = network_run(network, now, 0, EVENTS_PER_PASS);
    send_outbox(wall);
    if (!finished)
        return wall->last_pass_ns = 0;
    picoseconds next = earlier(network_next_time(network), now + LONGEST_REST);
    return wall->origin_ns + next / 1000 + 1;
}

/* Waits for a frame, for `until_ns`, or for one of the caller's descriptors. Returns whether it was the last,
 * or a signal. Under load it wakes once a tick and not once a frame, which is most of the speed. */
static bool rest(struct wall *wall, uint64_t until_ns, uint32_t wake_count) {
    struct pollfd *wakers = wall->watched + wall->outlet_count;
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC), tick_end_ns = wall->last_pass_ns + wall->tick_ns;
    struct timespec timeout;
    if (until_ns > tick_end_ns && now_ns < tick_end_ns) {
        timeout = as_timespec(tick_end_ns - now_ns);
        if (ppoll(wakers, wake_count, &timeout, NULL) != 0)
            return true;
        now_ns = clock_ns(CLOCK_MONOTONIC);
    }
    bool soon = until_ns <= tick_end_ns;
    until_ns = later(later(until_ns, tick_end_ns), now_ns);
    timeout = as_timespec(until_ns - now_ns);
    if (ppoll(soon ? wakers : wall->watched, wake_count + (soon ? 0 : wall->outlet_count), &timeout, NULL) <
        0)
        return true;
    for (uint32_t at = 0; at < wall->outlet_count && !soon; at++) {
        int error; /* as when the interface went down; reading it clears it */
        if (wall->watched[at].revents & POLLERR)
            getsockopt(wall->watched[at].fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    }
    for (uint32_t at = 0; at < wake_count; at++)
        if (wakers[at].revents)
            return true;
    return false;
}

/* Runs the network until `until_ns` on the monotonic clock, until a message is delivered or acknowledged,
 * until a hook fails, or until one of `wake_fds` can be read. */
void wall_run(struct wall *wall, uint64_t until_ns, const int *wake_fds, uint32_t wake_count) {
    wake_count = earlier(wake_count, MAX_WAKE_FDS);
    for (uint32_t at = 0; at < wake_count; at++)
        wall->watched[wall->outlet_count + at] = (struct pollfd){.fd = wake_fds[at], .events = POLLIN};
    prctl(PR_SET_TIMERSLACK, 1000);
    for (;;) {
        while (wall->waiters)
            sched_yield();
        pthread_mutex_lock(&wall->mutex);
        uint64_t next_ns = pass(wall);
        bool has_news = wall->network->endpoints && wall->network->attention;
        pthread_mutex_unlock(&wall->mutex);
        if (has_news || clock_ns(CLOCK_MONOTONIC) >= until_ns ||
            rest(wall, earlier(next_ns, until_ns), wake_count))
            return;
    }
}

/* A switch's shared buffer with dynamic thresholds (Choudhury and Hahne, 1998), and priority flow control
 * (IEEE 802.1Qbb). net/pools.py sizes them.
 *
 * A lossy pool limits each egress queue. A lossless one charges a frame to the port that it came in by: to a
 * reserve, to the pool, and past the threshold to the port's headroom. The data priorities are one class. */
#include "ip.h"
#include "network.h"

#define RESERVE_BYTES 4096
#define DATA_CLASSES 0x7f
#define PAUSE_OPCODE 0x0101
#define PAUSE_TIMES_AT 18

void buffer_share(struct network *network, uint32_t index, uint64_t pool_bytes, double alpha,
                  uint64_t headroom_bytes, uint64_t gap_bytes) {
    struct port *port = &network->ports[index];
    port->share = allocate(sizeof *port->share);
    *port->share = (struct share){alpha, headroom_bytes, gap_bytes, .pausing_since = NEVER};
    port->node->free_bytes = pool_bytes;
}

/* Pause frames are no part of a port's packets, and faults spare them: a real switch repeats them. */
void pause_launch(struct worker *worker, struct port *port, struct packet *packet, picoseconds end) {
    if (port->captured)
        link_capture(worker->network, port, packet, end);
    link_carry(worker, port, packet, end + port->delay, EVENT_PAUSE, port->counts.pause_frames++);
}

/* A pause lasts until its resume, which is a pause for no time. */
static void send_pause(struct worker *worker, struct port *port, bool pause, picoseconds now) {
    static const uint8_t addresses[12] = {0x01, 0x80, 0xc2, 0x00, 0x00, 0x01,
                                          0x02, 0x00, 0x00, 0xff, 0xff, 0xff};
    struct packet *packet = packet_new(&worker->pool, PAUSE_BYTES, PAUSE_BYTES);
    memset(packet->data, 0, PAUSE_BYTES);
    memcpy(packet->data, addresses, sizeof addresses);
    write16(packet->data + 12, ETHERTYPE_PAUSE);
    write32(packet->data + ETHERNET_BYTES, PAUSE_OPCODE << 16 | DATA_CLASSES);
    memset(packet->data + PAUSE_TIMES_AT, pause ? 0xff : 0, 2 * CONTROL_PRIORITY);
    port->counts.pauses += pause;
    port->counts.pause_time += pause ? 0 : now - port->share->pausing_since;
    port->share->pausing_since = pause ? now : NEVER;
    port->busy_until = later(now, port->busy_until) + time_on_wire(port, PAUSE_BYTES);
    pause_launch(worker, port, packet, port->busy_until);
}

void pause_obey(struct worker *worker, struct port *port, struct packet *packet) {
    port->paused = read16(packet->data + PAUSE_TIMES_AT);
    packet_free(&worker->pool, packet);
}

static int64_t in_pool(int64_t held) {
    return held > RESERVE_BYTES ? held - RESERVE_BYTES : 0;
}

static void hold(struct port *port, int64_t bytes) {
    port->node->free_bytes -= in_pool(port->share->held + bytes) - in_pool(port->share->held);
    port->share->held += bytes;
}

static double threshold(const struct port *port) {
    return port->share->alpha * port->node->free_bytes;
}

bool buffer_admit(struct worker *worker, struct port *port, const struct packet *packet, picoseconds now) {
    int64_t bytes = packet->queued_bytes;
    const struct queue *queue = &port->queues[packet->priority];
    if (!port->share->headroom_bytes) {
        bool fits = !queue->depth || queue->bytes + bytes <= threshold(port);
        port->node->free_bytes -= fits * bytes;
        return fits;
    }
    struct port *ingress = port->node->ports[packet->ingress_port];
    struct share *share = ingress->share;
    if (!share) /* the CPU cannot be paused */
        return queue->bytes < port->buffer_bytes;
    if (in_pool(share->held + bytes) <= threshold(ingress))
        hold(ingress, bytes);
    else if (share->in_headroom + bytes <= share->headroom_bytes)
        share->in_headroom += bytes;
    else
        return false;
    if (share->pausing_since == NEVER && (share->in_headroom || in_pool(share->held) >= threshold(ingress)))
        send_pause(worker, ingress, true, now);
    return true;
}

void buffer_release(struct worker *worker, struct port *port, const struct packet *packet, picoseconds now) {
    int64_t bytes = packet->queued_bytes;
    if (!port->share->headroom_bytes) {
        port->node->free_bytes += bytes;
        return;
    }
    struct port *ingress = port->node->ports[packet->ingress_port];
    struct share *share = ingress->share;
    if (!share)
        return;
    int64_t of_headroom = earlier(bytes, share->in_headroom);
    share->in_headroom -= of_headroom;
    hold(ingress, of_headroom - bytes);
    if (share->pausing_since != NEVER && !share->in_headroom &&
        (!in_pool(share->held) || in_pool(share->held) + share->gap_bytes <= threshold(ingress)))
        send_pause(worker, ingress, false, now);
}

/* Whether a port is paused, with frames that came in by `ingress_port` of its switch. */
bool buffer_blocks(const struct network *network, uint32_t index, uint32_t ingress_port) {
    const struct port *port = &network->ports[index];
    for (int priority = 0; port->paused && priority < CONTROL_PRIORITY; priority++)
        for (const struct packet *packet = port->queues[priority].packets.first; packet;
             packet = packet->next)
            if (packet->ingress_port == ingress_port)
                return true;
    return false;
}

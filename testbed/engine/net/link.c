/* What can be done to a link from outside: its rate, faults and captures. */
#include "ip.h"
#include "network.h"

#define WHOLE_FRAMES 5000 /* of each port; later ones are cut, so that a long capture stays usable */
#define CUT_FRAME_BYTES 400
#define CAPTURE_BATCH_BYTES (4 << 20)

/* Both directions. An infinite rate takes no time. */
void link_configure(struct network *network, uint32_t link, double rate_bps, picoseconds delay,
                    uint64_t buffer_bytes, double loss) {
    for (struct port *port = &network->ports[2 * link]; port <= &network->ports[2 * link + 1]; port++) {
        port->byte_time = 8e12 / rate_bps;
        port->delay = delay;
        port->buffer_bytes = buffer_bytes;
        port->loss = loss;
        port->impaired = loss > 0 || port->tampers;
    }
}

/* Drops or marks the nth data packet from `source_port` that reaches a port from now on. */
void link_tamper(struct network *network, uint32_t index, uint32_t source_port, uint64_t nth, bool drop) {
    struct port *port = &network->ports[index];
    struct tamper *tamper = allocate(sizeof *tamper);
    *tamper = (struct tamper){port->tampers, nth, source_port, drop};
    port->tampers = tamper;
    port->impaired = true;
}

/* The source port of a packet with data in it, or -1. */
static int data_source_port(struct packet *packet) {
    uint32_t udp = ip_find_udp_data(packet), tcp = ip_find(packet, PROTOCOL_TCP);
    const uint8_t *data = packet->data;
    if (tcp && tcp + 4 * (data[tcp + 12] >> 4) < ETHERNET_BYTES + read16(data + ETHERNET_BYTES + 2))
        return read16(data + tcp);
    return udp ? (int)ip_flow_port(packet, udp) : -1;
}

/* The checksum follows RFC 1624, equation 3. */
static void mark(struct packet *packet) {
    uint8_t *ip = packet->data + ETHERNET_BYTES;
    uint32_t before = read16(ip);
    ip[1] |= ECN_BITS;
    write16(ip + 10, ~checksum_fold((~read16(ip + 10) & 0xffff) + (~before & 0xffff) + read16(ip)));
}

static bool apply_tampers(struct port *port, struct packet *packet) {
    int source_port = data_source_port(packet);
    bool dropped = false;
    for (struct tamper **at = &port->tampers, *tamper; (tamper = *at);) {
        if (tamper->source_port != source_port || --tamper->countdown) {
            at = &tamper->next;
            continue;
        }
        if (tamper->drop)
            dropped = true;
        else
            mark(packet);
        *at = tamper->next;
        free(tamper);
    }
    return dropped;
}

bool link_loses(struct port *port, struct packet *packet) {
    if (port->tampers && apply_tampers(port, packet))
        return true;
    return port->loss > 0 && (double)(next_random(&port->random) >> 11) * 0x1p-53 < port->loss;
}

void link_set_captured(struct network *network, uint32_t link, bool captured) {
    network->captured_links += captured - network->ports[2 * link].captured;
    network->ports[2 * link].captured = network->ports[2 * link + 1].captured = captured;
}

/* A record's index is the link, and its value is the frame's whole length. */
void link_capture(struct network *network, struct port *port, const struct packet *packet, picoseconds time) {
    bool whole = port->frames_captured++ < WHOLE_FRAMES || packet->length < CUT_FRAME_BYTES;
    uint32_t kept = whole ? packet->length : CUT_FRAME_BYTES;
    struct log_record record = {
        .time = time, .value = packet->length, .index = port->index / 2, .size = kept};
    struct log *log = &network->logs[LOG_CAPTURE];
    log_add_frame(log, record, packet);
    network->attention |= log->used > CAPTURE_BATCH_BYTES;
}

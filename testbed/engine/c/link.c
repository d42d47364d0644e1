/* What can be done to a link from outside: its rate, faults and captures. */
#include "frame.h"
#include "network.h"

#define WHOLE_FRAMES 5000 /* of each port; later ones are cut, so that a long capture stays usable */
#define CUT_FRAME_BYTES 400
#define CAPTURE_BATCH_BYTES (4 << 20)

/* SplitMix64 (Steele, Lea and Flood, 2014), as a number from 0 up to 1. */
static double draw(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* Both directions. An infinite rate takes no time. */
void link_configure(struct network *network, uint32_t link, double rate_bps, picoseconds delay,
                    uint32_t buffer_packets, double loss) {
    for (struct port *port = &network->ports[2 * link]; port <= &network->ports[2 * link + 1]; port++) {
        port->byte_time = 8e12 / rate_bps;
        port->delay = delay;
        port->buffer_packets = buffer_packets;
        port->loss = loss;
        port->impaired = loss > 0 || port->tampers;
    }
}

/* Lets one of a port's queues hold so many packets, and send one every `gap`. */
void link_limit_queue(struct network *network, uint32_t index, uint32_t priority, picoseconds gap,
                      uint32_t packets) {
    struct port *port = &network->ports[index];
    if (!port->limits) {
        port->limits = packet_allocate(sizeof *port->limits);
        port->limits->serve_at = NEVER;
        for (int each = 0; each < PRIORITIES; each++)
            port->limits->of[each].packets = port->buffer_packets;
    }
    port->limits->of[priority] = (struct limit){.gap = gap, .packets = packets};
}

/* Drops or marks the nth data packet from `source_port` that reaches a port from now on. */
void link_tamper(struct network *network, uint32_t index, uint32_t source_port, uint64_t nth, bool drop) {
    struct port *port = &network->ports[index];
    struct tamper *tamper = packet_allocate(sizeof *tamper);
    *tamper = (struct tamper){port->tampers, nth, source_port, drop};
    port->tampers = tamper;
    port->impaired = true;
}

static bool apply_tampers(struct port *port, struct packet *packet) {
    int source_port = frame_data_source_port(packet);
    bool dropped = false;
    for (struct tamper **at = &port->tampers, *tamper; (tamper = *at);) {
        if (tamper->source_port != source_port || --tamper->countdown) {
            at = &tamper->next;
            continue;
        }
        if (tamper->drop)
            dropped = true;
        else
            frame_mark(packet);
        *at = tamper->next;
        free(tamper);
    }
    return dropped;
}

bool link_loses(struct port *port, struct packet *packet) {
    if (port->tampers && apply_tampers(port, packet))
        return true;
    return port->loss > 0 && draw(&port->random) < port->loss;
}

uint64_t link_fault_drops(const struct network *network, uint32_t link) {
    return network->ports[2 * link].counts.fault_drops + network->ports[2 * link + 1].counts.fault_drops;
}

void link_set_captured(struct network *network, uint32_t link, bool captured) {
    network->ports[2 * link].captured = network->ports[2 * link + 1].captured = captured;
}

/* A record is the link's index, and then a pcap record with nanoseconds. */
void link_capture(struct network *network, struct port *port, const struct packet *packet, picoseconds time) {
    bool whole = port->frames_captured++ < WHOLE_FRAMES || packet->length < CUT_FRAME_BYTES;
    uint32_t kept = whole ? packet->length : CUT_FRAME_BYTES;
    uint32_t record[] = {port->index / 2, time / 1000000000000, time / 1000 % 1000000000, kept,
                         packet->length};
    struct log *log = &network->logs[LOG_CAPTURE];
    log_append(log, record, sizeof record);
    log_append_frame(log, packet, kept);
    network->attention |= log->used > CAPTURE_BATCH_BYTES;
}

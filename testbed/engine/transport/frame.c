/* Writing and reading the transports' frames. */
#include "frame.h"

#include "net/ip.h"

#define FIRST_QUEUE_PAIR 2 /* 0 and 1 are for management */
#define BTH_BYTES 12
#define AETH_BYTES 4
#define MAP_BYTES 8
#define CNP_RESERVED_BYTES 16
#define TAG_BYTES 8

/* In the BTH's fifth byte, above the round. */
#define BECN 0x40
#define TAG_APART 0x20 /* the payload is too short to hold it */
#define TRIMMED 0x10
#define TRIMMED_LAST 0x08
/* In its ninth. An ACK announces its parts in other bits, so that programs do not take it for data. */
#define ACK_REQUEST 0x80
#define SELECTIVE 0x08
#define ECHO_SHIFT 4

#define SYNDROME_ACK 0x1f /* with no credit count */
#define SYNDROME_SEQUENCE_ERROR 0x60

static bool is_for_receiver(uint8_t opcode) {
    return opcode <= SEND_ONLY || opcode == REQUEST;
}

struct packet *frame_build(struct flow *flow, const struct frame *frame) {
    const struct transport *transport = flow->transport;
    bool is_data = frame->opcode <= SEND_ONLY, is_ack = frame->opcode == ACKNOWLEDGE;
    uint32_t lead = transport->lead_bytes, ack_bytes = is_ack ? AETH_BYTES + (lead ? MAP_BYTES : 0) : 0;
    uint32_t pad = -frame->payload_bytes & 3, tag_bytes = frame_ends_message(frame) * TAG_BYTES;
    bool tag_apart = frame->payload_bytes < tag_bytes;
    uint32_t zeros = frame->opcode == CNP ? CNP_RESERVED_BYTES : frame->payload_bytes + pad;
    struct datagram datagram = udp_build(flow, is_for_receiver(frame->opcode) ? &flow->out : &flow->back,
                                         is_data, is_data || transport->sprays_answers ? frame->path : 0,
                                         lead + BTH_BYTES + ack_bytes + frame->echo_bytes + tag_bytes,
                                         zeros - !tag_apart * tag_bytes + transport->trailer_bytes);
    datagram.packet->flow = is_for_receiver(frame->opcode) ? flow->cc.number + 1 : 0;
    uint8_t *bth = datagram.packet->data + datagram.start + lead, *rest = bth + BTH_BYTES;
    if (lead) {
        write16(bth - lead, 0);
        write64(bth - 8, frame->total_bytes);
    }
    uint32_t flags = frame->marked * BECN | tag_apart * TAG_APART | frame->trimmed * TRIMMED |
                     frame->trimmed_last * TRIMMED_LAST | (frame->round & ROUND_MASK);
    uint32_t bits = is_ack ? frame->parts << ECHO_SHIFT | frame->selective * SELECTIVE : frame->parts;
    write32(bth, (uint32_t)frame->opcode << 24 | pad << 20 | (frame->path ^ 0xffff));
    write32(bth + 4, flags << 24 | (flow->cc.number + FIRST_QUEUE_PAIR));
    write32(bth + 8, (frame->ack_request * ACK_REQUEST | bits) << 24 | (frame->psn & PSN_MASK));
    if (is_ack)
        write32(rest, (frame->nak ? SYNDROME_SEQUENCE_ERROR : SYNDROME_ACK) << 24 | (frame->msn & PSN_MASK));
    if (is_ack && lead)
        write64(rest + AETH_BYTES, frame->map);
    if (frame->echo_bytes)
        memcpy(rest + ack_bytes, frame->echo, frame->echo_bytes);
    if (tag_bytes)
        memcpy(rest + frame->echo_bytes, &frame->tag, TAG_BYTES);
    return datagram.packet;
}

void frame_send_control(struct flow *flow, const struct frame *frame, picoseconds now) {
    struct nic *nic = is_for_receiver(frame->opcode) ? flow->source : flow->destination;
    link_transmit(&flow->hosts->network->own, nic->port, frame_build(flow, frame), now);
}

bool frame_identify(const struct transport *transport, const struct datagram *datagram, uint32_t *number,
                    bool *for_receiver) {
    uint32_t start = datagram->start + transport->lead_bytes;
    if (datagram->end < start + BTH_BYTES + !datagram->trimmed * transport->trailer_bytes)
        return false;
    packet_store(datagram->packet, start + BTH_BYTES);
    const uint8_t *bth = datagram->packet->data + start;
    *number = (read32(bth + 4) & 0xffffff) - FIRST_QUEUE_PAIR;
    *for_receiver = is_for_receiver(bth[0]);
    return true;
}

bool frame_parse(const struct flow *flow, const struct datagram *datagram, struct frame *frame) {
    const struct host_settings *settings = &flow->hosts->settings;
    struct packet *packet = datagram->packet;
    uint32_t lead = flow->transport->lead_bytes, start = datagram->start + lead + BTH_BYTES;
    const uint8_t *bth = packet->data + start - BTH_BYTES;
    uint32_t end = datagram->end - flow->transport->trailer_bytes - (bth[1] >> 4 & 3);
    bool is_ack = bth[0] == ACKNOWLEDGE, tag_apart = bth[4] & TAG_APART;
    *frame = (struct frame){
        .opcode = bth[0],
        .parts = (is_ack ? bth[8] >> ECHO_SHIFT : bth[8]) & 7,
        .round = bth[4] & ROUND_MASK,
        .trimmed = is_ack ? bth[4] & TRIMMED : datagram->trimmed,
        .trimmed_last = is_ack ? bth[4] & TRIMMED_LAST : datagram->trimmed_last,
        .path = read16(bth + 2) ^ 0xffff,
        .ack_request = bth[8] & ACK_REQUEST,
        .marked = is_ack ? bth[4] & BECN : ip_is_marked(packet),
        .selective = bth[8] & SELECTIVE,
        .psn = read32(bth + 8) & PSN_MASK,
        .total_bytes = lead ? read64(bth - 8) : 0,
    };
    if (datagram->trimmed) {
        bool has_header = (frame->parts & ~PART_TIMESTAMP) == PART_HEADER &&
                          packet_has(packet, start + settings->header_bytes);
        frame->parts = has_header * PART_HEADER;
        frame->echo = packet->data + start;
        frame->echo_bytes = has_header * settings->header_bytes;
        return frame->opcode <= SEND_ONLY;
    }
    if (is_ack) {
        if (!packet_has(packet, start + AETH_BYTES + (lead ? MAP_BYTES : 0)))
            return false;
        frame->nak = packet->data[start] == SYNDROME_SEQUENCE_ERROR;
        frame->msn = read32(packet->data + start) & PSN_MASK;
        frame->map = lead ? read64(packet->data + start + AETH_BYTES) : 0;
        start += AETH_BYTES + (lead ? MAP_BYTES : 0);
    }
    if (frame->parts & PART_TELEMETRY) {
        if (!packet_has(packet, start + 1) || packet->data[start] > MAX_HOPS)
            return false;
        frame->echo_bytes = TELEMETRY_BYTES + packet->data[start] * HOP_BYTES;
    }
    frame->echo_bytes += frame->parts & PART_HEADER ? settings->header_bytes : 0;
    frame->echo_bytes += frame->parts & PART_TIMESTAMP ? TIMESTAMP_BYTES : 0;
    uint32_t payload = start + frame->echo_bytes, tag_bytes = frame_ends_message(frame) * TAG_BYTES;
    if (payload + tag_bytes > end || !packet_has(packet, payload + tag_bytes))
        return false;
    frame->echo = packet->data + start;
    if (tag_bytes)
        memcpy(&frame->tag, packet->data + payload, TAG_BYTES);
    frame->payload_bytes = end - payload - tag_apart * tag_bytes;
    bool full = frame->opcode == SEND_FIRST || frame->opcode == SEND_MIDDLE;
    return full ? frame->payload_bytes == settings->payload_bytes
                : frame->payload_bytes <= settings->payload_bytes;
}

/* Writing and reading RoCEv2 frames. */
#include "net/ip.h"
#include "roce.h"

#define ROCE_PORT 4791
#define FIRST_QUEUE_PAIR 2 /* 0 and 1 are for management */
#define BTH_BYTES 12
#define AETH_BYTES 4
#define CNP_RESERVED_BYTES 16
#define TAG_BYTES 8
#define ICRC_BYTES 4

#define BECN 0x40
#define ACK_REQUEST 0x80
#define SELECTIVE 0x08
/* An ACK announces its parts in other bits, so that programs do not take it for data. */
#define ECHO_SHIFT 4
#define SYNDROME_ACK 0x1f /* with no credit count */
#define SYNDROME_SEQUENCE_ERROR 0x60

struct packet *frame_build(struct flow *flow, const struct roce_frame *frame) {
    bool is_ack = frame->opcode == ACKNOWLEDGE;
    uint32_t pad = -frame->payload_bytes & 3;
    uint32_t stored =
        BTH_BYTES + is_ack * AETH_BYTES + frame->echo_bytes + frame_ends_message(frame) * TAG_BYTES;
    uint32_t zeros = frame->opcode == CNP ? CNP_RESERVED_BYTES : frame->payload_bytes + pad;
    struct datagram datagram = udp_build(flow, frame->opcode <= SEND_ONLY, stored, zeros + ICRC_BYTES);
    uint8_t *bth = datagram.packet->data + datagram.start;
    uint32_t bits = is_ack ? frame->parts << ECHO_SHIFT | frame->selective * SELECTIVE : frame->parts;
    write32(bth, (uint32_t)frame->opcode << 24 | pad << 20 | 0xffff);
    write32(bth + 4, (uint32_t)(frame->marked * BECN) << 24 | (flow->cc.number + FIRST_QUEUE_PAIR));
    write32(bth + 8, (frame->ack_request * ACK_REQUEST | bits) << 24 | (frame->psn & PSN_MASK));
    uint8_t *rest = bth + BTH_BYTES;
    if (is_ack) {
        write32(rest, (frame->nak ? SYNDROME_SEQUENCE_ERROR : SYNDROME_ACK) << 24 | (frame->msn & PSN_MASK));
        rest += AETH_BYTES;
    }
    if (frame->echo_bytes)
        memcpy(rest, frame->echo, frame->echo_bytes);
    if (frame_ends_message(frame))
        memcpy(rest + frame->echo_bytes, &frame->tag, TAG_BYTES);
    return datagram.packet;
}

static bool identify(const struct datagram *datagram, uint32_t *number, bool *for_receiver) {
    if (datagram->end < datagram->start + BTH_BYTES + ICRC_BYTES)
        return false;
    packet_store(datagram->packet, datagram->start + BTH_BYTES);
    const uint8_t *bth = datagram->packet->data + datagram->start;
    *number = (read32(bth + 4) & 0xffffff) - FIRST_QUEUE_PAIR;
    *for_receiver = bth[0] <= SEND_ONLY;
    return true;
}

bool frame_parse(const struct datagram *datagram, const struct host_settings *settings,
                 struct roce_frame *frame) {
    struct packet *packet = datagram->packet;
    const uint8_t *bth = packet->data + datagram->start;
    uint32_t start = datagram->start + BTH_BYTES, end = datagram->end - ICRC_BYTES - (bth[1] >> 4 & 3);
    bool is_ack = bth[0] == ACKNOWLEDGE;
    *frame = (struct roce_frame){
        .opcode = bth[0],
        .parts = (is_ack ? bth[8] >> ECHO_SHIFT : bth[8]) & 7,
        .ack_request = bth[8] & ACK_REQUEST,
        .marked = is_ack ? bth[4] & BECN : ip_is_marked(packet),
        .selective = bth[8] & SELECTIVE,
        .psn = read32(bth + 8) & PSN_MASK,
    };
    if (is_ack) {
        if (!packet_has(packet, start + AETH_BYTES))
            return false;
        frame->nak = packet->data[start] == SYNDROME_SEQUENCE_ERROR;
        frame->msn = read32(packet->data + start) & PSN_MASK;
        start += AETH_BYTES;
    }
    if (frame->parts & PART_TELEMETRY) {
        if (!packet_has(packet, start + 1) || packet->data[start] > MAX_HOPS)
            return false;
        frame->echo_bytes = TELEMETRY_BYTES + packet->data[start] * HOP_BYTES;
    }
    frame->echo_bytes += frame->parts & PART_HEADER ? settings->header_bytes : 0;
    frame->echo_bytes += frame->parts & PART_TIMESTAMP ? TIMESTAMP_BYTES : 0;
    uint32_t payload = start + frame->echo_bytes + frame_ends_message(frame) * TAG_BYTES;
    if (payload > end || !packet_has(packet, payload))
        return false;
    frame->echo = packet->data + start;
    if (frame_ends_message(frame))
        memcpy(&frame->tag, frame->echo + frame->echo_bytes, TAG_BYTES);
    frame->payload_bytes = end - payload;
    bool full = frame->opcode == SEND_FIRST || frame->opcode == SEND_MIDDLE;
    return full ? frame->payload_bytes == settings->payload_bytes
                : frame->payload_bytes <= settings->payload_bytes;
}

struct transport *roce_transport = &(struct transport){ROCE_PORT, identify, &roce_sender, &roce_receiver};

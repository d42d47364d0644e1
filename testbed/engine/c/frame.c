#include "frame.h"

#define ETHERNET_BYTES 14
#define IPV4_BYTES 20
#define UDP_BYTES 8
#define TCP_BYTES 20
#define BTH_BYTES 12
#define AETH_BYTES 4
#define CNP_RESERVED_BYTES 16
#define TAG_BYTES 8
#define ICRC_BYTES 4
#define HEADERS_BYTES (ETHERNET_BYTES + IPV4_BYTES + UDP_BYTES + BTH_BYTES)

#define PROTOCOL_TCP 6
#define PROTOCOL_UDP 17
#define DATA_TOS (26 << 2 | 2) /* DSCP 26, ECT(0) */
#define CONTROL_TOS (48 << 2)
#define BECN 0x40
#define ACK_REQUEST 0x80
#define SELECTIVE 0x08
/* An ACK announces its parts in other bits, so that programs do not take it for data. */
#define ECHO_SHIFT 4
#define SYNDROME_ACK 0x1f /* with no credit count */
#define SYNDROME_SEQUENCE_ERROR 0x60

static void write16(uint8_t *bytes, uint32_t value) {
    uint16_t swapped = __builtin_bswap16(value);
    memcpy(bytes, &swapped, sizeof swapped);
}

static void write32(uint8_t *bytes, uint32_t value) {
    uint32_t swapped = __builtin_bswap32(value);
    memcpy(bytes, &swapped, sizeof swapped);
}

static uint32_t fold(uint32_t sum) {
    sum = (sum & 0xffff) + (sum >> 16);
    return (sum + (sum >> 16)) & 0xffff;
}

static void write_ipv4(uint8_t *ip, const struct addresses *addresses, uint32_t tos, uint32_t length) {
    const uint32_t dont_fragment = 0x4000, ttl_and_protocol = 64 << 8 | PROTOCOL_UDP;
    uint32_t sum = (0x4500 | tos) + length + dont_fragment + ttl_and_protocol;
    for (int at = 0; at < 4; at += 2)
        sum += read16(addresses->source_ip + at) + read16(addresses->destination_ip + at);
    write32(ip, (0x4500 | tos) << 16 | length);
    write32(ip + 4, dont_fragment);
    write32(ip + 8, ttl_and_protocol << 16 | (~fold(sum) & 0xffff));
    memcpy(ip + 12, addresses->source_ip, 4);
    memcpy(ip + 16, addresses->destination_ip, 4);
}

struct packet *frame_build(struct packet_pool *pool, const struct addresses *addresses,
                           const struct roce_frame *frame) {
    bool is_data = frame_is_data(frame), is_ack = frame->opcode == ACKNOWLEDGE;
    uint32_t pad = -frame->payload_bytes & 3;
    uint32_t stored = HEADERS_BYTES + is_ack * AETH_BYTES + frame->echo_bytes;
    stored += frame_ends_message(frame) * TAG_BYTES;
    uint32_t zeros = frame->opcode == CNP ? CNP_RESERVED_BYTES : frame->payload_bytes + pad;
    uint32_t length = stored + zeros + ICRC_BYTES;
    uint32_t headroom = stored + TELEMETRY_HEADROOM <= pool->room ? TELEMETRY_HEADROOM : 0;
    struct packet *packet = packet_new(pool, headroom + stored, length);
    packet->data += headroom;
    packet->stored = stored;

    uint8_t *ip = packet->data + ETHERNET_BYTES, *udp = ip + IPV4_BYTES, *bth = udp + UDP_BYTES;
    memcpy(packet->data, addresses->destination_mac, 6);
    memcpy(packet->data + 6, addresses->source_mac, 6);
    write16(packet->data + 12, 0x0800);
    write_ipv4(ip, addresses, is_data ? DATA_TOS : CONTROL_TOS, length - ETHERNET_BYTES);
    write32(udp, (uint32_t)addresses->source_port << 16 | ROCE_PORT);
    write32(udp + 4, (length - ETHERNET_BYTES - IPV4_BYTES) << 16);

    uint32_t bits = is_ack ? frame->parts << ECHO_SHIFT | frame->selective * SELECTIVE : frame->parts;
    write32(bth, (uint32_t)frame->opcode << 24 | pad << 20 | 0xffff);
    write32(bth + 4, (uint32_t)(frame->marked * BECN) << 24 | frame->queue_pair);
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
    return packet;
}

static bool store(struct packet *packet, uint32_t count) {
    if (count > packet->length)
        return false;
    packet_store(packet, count);
    return true;
}

/* Where the header of `protocol` starts, past any IPv4 options, with its first 20 bytes stored; or 0. */
static uint32_t transport_offset(struct packet *packet, uint8_t protocol) {
    if (!store(packet, ETHERNET_BYTES + IPV4_BYTES) || read16(packet->data + 12) != 0x0800)
        return 0;
    const uint8_t *ip = packet->data + ETHERNET_BYTES;
    uint32_t offset = ETHERNET_BYTES + 4 * (ip[0] & 15);
    bool fits = ip[9] == protocol && offset >= ETHERNET_BYTES + IPV4_BYTES;
    return fits && store(packet, offset + TCP_BYTES) ? offset : 0;
}

static uint32_t sum_of_words(const uint8_t *bytes, uint32_t count) {
    uint32_t sum = count & 1 ? bytes[count - 1] << 8 : 0;
    for (uint32_t at = 0; at + 1 < count; at += 2)
        sum += read16(bytes + at);
    return sum;
}

enum refusal frame_check(struct packet *packet) {
    if (!store(packet, ETHERNET_BYTES))
        return DAMAGED;
    if (read16(packet->data + 12) != 0x0800)
        return NOT_ROCE;
    if (!store(packet, ETHERNET_BYTES + IPV4_BYTES))
        return DAMAGED;
    uint32_t header = 4 * (packet->data[ETHERNET_BYTES] & 15), start = ETHERNET_BYTES + header;
    if (header < IPV4_BYTES || !store(packet, start + UDP_BYTES))
        return DAMAGED;
    const uint8_t *ip = packet->data + ETHERNET_BYTES, *udp = ip + header;
    if (fold(sum_of_words(ip, header)) != 0xffff)
        return BAD_CHECKSUM;
    if (ip[9] != PROTOCOL_UDP || read16(udp + 2) != ROCE_PORT)
        return NOT_ROCE;
    uint32_t total = read16(ip + 2), datagram = read16(udp + 4);
    bool fragment = read16(ip + 6) & 0x3fff;
    if (ip[0] >> 4 != 4 || fragment || ETHERNET_BYTES + total > packet->length || header + datagram > total)
        return DAMAGED;
    if (!read16(udp + 6))
        return ACCEPTED;
    /* What is not stored is zeros, and adds nothing. */
    uint32_t stored = datagram < packet->stored - start ? datagram : packet->stored - start;
    uint32_t sum = sum_of_words(ip + 12, 8) + PROTOCOL_UDP + datagram + sum_of_words(udp, stored);
    return fold(sum) == 0xffff ? ACCEPTED : BAD_CHECKSUM;
}

bool frame_is_for(const struct packet *packet, const struct addresses *own) {
    bool to_a_group = packet->data[0] & 1;
    return (to_a_group || !memcmp(packet->data, own->source_mac, 6)) &&
           !memcmp(packet->data + ETHERNET_BYTES + 16, own->source_ip, 4);
}

bool frame_parse(struct packet *packet, struct roce_frame *frame) {
    uint32_t offset = transport_offset(packet, PROTOCOL_UDP);
    const uint8_t *udp = packet->data + offset, *bth = udp + UDP_BYTES;
    if (!offset || read16(udp + 2) != ROCE_PORT)
        return false;
    uint32_t udp_bytes = read16(udp + 4), overhead = UDP_BYTES + BTH_BYTES + (bth[1] >> 4 & 3) + ICRC_BYTES;
    if (udp_bytes < overhead || offset + udp_bytes > packet->length)
        return false;
    bool is_ack = bth[0] == ACKNOWLEDGE;
    *frame = (struct roce_frame){
        .opcode = bth[0],
        .parts = (is_ack ? bth[8] >> ECHO_SHIFT : bth[8]) & 7,
        .ack_request = bth[8] & ACK_REQUEST,
        .marked = is_ack ? bth[4] & BECN : frame_is_marked(packet),
        .selective = bth[8] & SELECTIVE,
        .queue_pair = read32(bth + 4) & 0xffffff,
        .psn = read32(bth + 8) & PSN_MASK,
        .echo = bth + BTH_BYTES,
        .payload_bytes = udp_bytes - overhead,
    };
    return true;
}

bool frame_parse_parts(struct packet *packet, struct roce_frame *frame, uint32_t header_bytes) {
    uint32_t start = frame->echo - packet->data, end = start + frame->payload_bytes;
    if (frame->opcode == ACKNOWLEDGE) {
        if (!store(packet, start + AETH_BYTES))
            return false;
        frame->nak = packet->data[start] == SYNDROME_SEQUENCE_ERROR;
        frame->msn = read32(packet->data + start) & PSN_MASK;
        start += AETH_BYTES;
    }
    if (frame->parts & PART_TELEMETRY) {
        if (!store(packet, start + 1) || packet->data[start] > MAX_HOPS)
            return false;
        frame->echo_bytes = TELEMETRY_BYTES + packet->data[start] * HOP_BYTES;
    }
    frame->echo_bytes += frame->parts & PART_HEADER ? header_bytes : 0;
    frame->echo_bytes += frame->parts & PART_TIMESTAMP ? TIMESTAMP_BYTES : 0;
    uint32_t payload = start + frame->echo_bytes + frame_ends_message(frame) * TAG_BYTES;
    if (payload > end || !store(packet, payload))
        return false;
    frame->echo = packet->data + start;
    if (frame_ends_message(frame))
        memcpy(&frame->tag, frame->echo + frame->echo_bytes, TAG_BYTES);
    frame->payload_bytes = end - payload;
    bool full = frame->opcode == SEND_FIRST || frame->opcode == SEND_MIDDLE;
    return full ? frame->payload_bytes == PAYLOAD_BYTES : frame->payload_bytes <= PAYLOAD_BYTES;
}

int frame_data_source_port(struct packet *packet) {
    struct roce_frame frame;
    if (frame_parse(packet, &frame))
        return frame_is_data(&frame) ? (int)read16(frame.echo - BTH_BYTES - UDP_BYTES) : -1;
    uint32_t offset = transport_offset(packet, PROTOCOL_TCP);
    if (!offset)
        return -1;
    uint32_t payload = offset + 4 * (packet->data[offset + 12] >> 4);
    uint32_t end = ETHERNET_BYTES + read16(packet->data + ETHERNET_BYTES + 2);
    return payload < end ? (int)read16(packet->data + offset) : -1;
}

/* The checksum follows RFC 1624, equation 3. */
void frame_mark(struct packet *packet) {
    uint8_t *ip = packet->data + ETHERNET_BYTES;
    uint32_t before = read16(ip);
    ip[1] |= 3;
    write16(ip + 10, ~fold((~read16(ip + 10) & 0xffff) + (~before & 0xffff) + read16(ip)));
}

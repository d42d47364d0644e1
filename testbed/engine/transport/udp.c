/* The Ethernet, IPv4 and UDP headers that hosts write and check. */
#include "net/ip.h"
#include "transport.h"

#define HEADERS_BYTES (ETHERNET_BYTES + IPV4_BYTES + UDP_BYTES)
#define DATA_TOS (26 << 2 | 2) /* DSCP 26, ECT(0) */
#define CONTROL_TOS (48 << 2)
#define TRIMMED_DSCP 50 /* and one more from the last hop; see p4src/include/testbed/trimming.p4 */
#define FIRST_PORT 49152

static void write_ipv4(uint8_t *ip, const struct addresses *addresses, uint32_t tos, uint32_t length,
                       uint32_t identification) {
    const uint32_t dont_fragment = 0x4000, ttl_and_protocol = 64 << 8 | PROTOCOL_UDP;
    uint32_t sum = (0x4500 | tos) + length + identification + dont_fragment + ttl_and_protocol;
    for (int at = 0; at < 4; at += 2)
        sum += read16(addresses->source_ip + at) + read16(addresses->destination_ip + at);
    write32(ip, (0x4500 | tos) << 16 | length);
    write32(ip + 4, identification << 16 | dont_fragment);
    write32(ip + 8, ttl_and_protocol << 16 | (~checksum_fold(sum) & 0xffff));
    memcpy(ip + 12, addresses->source_ip, 4);
    memcpy(ip + 16, addresses->destination_ip, 4);
}

struct datagram udp_build(struct flow *flow, const struct addresses *addresses, bool is_data, uint32_t path,
                          uint32_t stored, uint32_t zeros) {
    /* Hashed, since the switches' CRC is linear: neighbouring ports would not take paths independently. */
    uint32_t own = addresses->source_port;
    uint32_t port = path ? FIRST_PORT + scramble(own << 16 | path) % (65536 - FIRST_PORT) : own;
    uint32_t length = HEADERS_BYTES + stored + zeros;
    struct packet *packet = packet_new(&flow->hosts->network->own.pool, HEADERS_BYTES + stored, length);
    uint8_t *ip = packet->data + ETHERNET_BYTES, *udp = ip + IPV4_BYTES;
    memcpy(packet->data, addresses->destination_mac, 6);
    memcpy(packet->data + 6, addresses->source_mac, 6);
    write16(packet->data + 12, ETHERTYPE_IPV4);
    write_ipv4(ip, addresses, is_data ? DATA_TOS : CONTROL_TOS, length - ETHERNET_BYTES, path ? own : 0);
    write32(udp, port << 16 | flow->transport->udp_port);
    write32(udp + 4, (length - ETHERNET_BYTES - IPV4_BYTES) << 16);
    return (struct datagram){packet, HEADERS_BYTES, .end = length};
}

/* In the machine's byte order, which changes neither a sum of all ones nor its absence (RFC 1071). */
static inline uint64_t sum_of_words(const uint8_t *bytes, uint32_t count) {
    uint64_t sum = 0;
    uint32_t word, at = 0;
#pragma GCC unroll 5
    for (; at + 4 <= count; at += 4)
        sum += *(uint32_t *)memcpy(&word, bytes + at, 4);
    for (; at < count; at++)
        sum += bytes[at] << at % 2 * 8;
    return sum;
}

static inline bool is_all_ones(uint64_t sum) {
    return sum % 0xffff == 0;
}

enum reception udp_check(struct datagram *datagram, uint16_t port) {
    struct packet *packet = datagram->packet;
    if (!packet_has(packet, ETHERNET_BYTES))
        return DAMAGED;
    if (read16(packet->data + 12) != ETHERTYPE_IPV4)
        return FOREIGN;
    if (!packet_has(packet, ETHERNET_BYTES + IPV4_BYTES))
        return DAMAGED;
    uint32_t header = 4 * (packet->data[ETHERNET_BYTES] & 15), start = ETHERNET_BYTES + header;
    if (header < IPV4_BYTES || !packet_has(packet, start + UDP_BYTES))
        return DAMAGED;
    const uint8_t *ip = packet->data + ETHERNET_BYTES, *udp = ip + header;
    if (!is_all_ones(sum_of_words(ip, IPV4_BYTES) + sum_of_words(ip + IPV4_BYTES, header - IPV4_BYTES)))
        return BAD_CHECKSUM;
    if (ip[9] != PROTOCOL_UDP || read16(udp + 2) != port)
        return FOREIGN;
    if (ip[1] >> 3 == TRIMMED_DSCP >> 1) { /* its lengths may be those of the whole packet */
        *datagram = (struct datagram){packet, start + UDP_BYTES, packet->length, true, ip[1] >> 2 & 1};
        return ACCEPTED;
    }
    uint32_t total = read16(ip + 2), udp_bytes = read16(udp + 4);
    bool fragment = read16(ip + 6) & 0x3fff;
    if (ip[0] >> 4 != 4 || fragment || ETHERNET_BYTES + total > packet->length || header + udp_bytes > total)
        return DAMAGED;
    *datagram = (struct datagram){packet, start + UDP_BYTES, .end = start + udp_bytes};
    if (!read16(udp + 6))
        return ACCEPTED;
    /* What is not stored is zeros, and adds nothing. */
    uint32_t stored = earlier(udp_bytes, packet->stored - start);
    uint64_t sum = sum_of_words(ip + 12, 8) + ((PROTOCOL_UDP + udp_bytes) << 8) + sum_of_words(udp, stored);
    return is_all_ones(sum) ? ACCEPTED : BAD_CHECKSUM;
}

bool udp_is_for(const struct packet *packet, const struct addresses *own) {
    bool to_a_group = packet->data[0] & 1;
    return (to_a_group || !memcmp(packet->data, own->source_mac, 6)) &&
           !memcmp(packet->data + ETHERNET_BYTES + 16, own->source_ip, 4);
}

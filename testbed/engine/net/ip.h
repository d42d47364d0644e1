/* Ethernet, IPv4, UDP and TCP, as far as links and queues look into a frame. */
#ifndef TESTBED_IP_H
#define TESTBED_IP_H

#include "core/packet.h"

#define ETHERNET_BYTES 14
#define IPV4_BYTES 20
#define UDP_BYTES 8
#define TCP_BYTES 20
#define ETHERTYPE_IPV4 0x0800
#define ETHERTYPE_PAUSE 0x8808
#define PROTOCOL_TCP 6
#define PROTOCOL_UDP 17
#define ECN_BITS 3 /* neither is set in a packet that is not ECN-capable, and both in a marked one */

static inline uint32_t checksum_fold(uint32_t sum) {
    sum = (sum & 0xffff) + (sum >> 16);
    return (sum + (sum >> 16)) & 0xffff;
}

static inline bool ip_is_marked(const struct packet *packet) {
    return packet->stored >= ETHERNET_BYTES + 2 && read16(packet->data + 12) == ETHERTYPE_IPV4 &&
           (packet->data[ETHERNET_BYTES + 1] & ECN_BITS) == ECN_BITS;
}

/* Where the header of `protocol` starts, past any IPv4 options, with its first 20 bytes stored; or 0. */
static inline uint32_t ip_find(struct packet *packet, uint8_t protocol) {
    if (!packet_has(packet, ETHERNET_BYTES + IPV4_BYTES) || read16(packet->data + 12) != ETHERTYPE_IPV4)
        return 0;
    const uint8_t *ip = packet->data + ETHERNET_BYTES;
    uint32_t offset = ETHERNET_BYTES + 4 * (ip[0] & 15);
    bool fits = ip[9] == protocol && offset >= ETHERNET_BYTES + IPV4_BYTES;
    return fits && packet_has(packet, offset + TCP_BYTES) ? offset : 0;
}

/* The source port that names a UDP flow. A packet that takes another port has it as its identification. */
static inline uint32_t ip_flow_port(const struct packet *packet, uint32_t udp) {
    uint32_t identification = read16(packet->data + ETHERNET_BYTES + 4);
    return identification ? identification : read16(packet->data + udp);
}

/* As ip_find, for the data of a transport over UDP, which unlike its acknowledgements is ECN-capable. */
static inline uint32_t ip_find_udp_data(struct packet *packet) {
    uint32_t offset = ip_find(packet, PROTOCOL_UDP);
    return offset && packet->data[ETHERNET_BYTES + 1] & ECN_BITS ? offset : 0;
}

#endif

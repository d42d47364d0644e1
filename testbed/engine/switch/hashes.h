/* v1model's hash algorithms. The input is in words, from the top of the first, and is padded with zeros. */
#ifndef TESTBED_SWITCH_HASHES_H
#define TESTBED_SWITCH_HASHES_H

#include "bits.h"

/* A reflected CRC, eight bytes at a step: slices[n][b] is the remainder of byte b followed by n zero bytes.
 */
typedef uint32_t crc_slices[8][256];
static crc_slices crc16_slices, crc32_slices;

static void crc_prepare(crc_slices slices, uint32_t polynomial) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (uint32_t bit = 0; bit < 64; bit++) {
            remainder = remainder >> 1 ^ (remainder & 1 ? polynomial : 0);
            slices[bit / 8][byte] = remainder;
        }
    }
}

__attribute__((constructor)) static void crc_prepare_all(void) {
    crc_prepare(crc16_slices, 0xa001);
    crc_prepare(crc32_slices, 0xedb88320);
}

INLINE uint32_t crc_step(crc_slices slices, uint32_t remainder, uint64_t word, uint32_t bytes) {
    uint64_t mixed = __builtin_bswap64(word) ^ remainder;
    remainder = (uint32_t)shift_right(remainder, 8 * bytes);
#pragma GCC unroll 8
    for (uint32_t i = 0; i < bytes; i++)
        remainder ^= slices[bytes - 1 - i][mixed >> 8 * i & 0xff];
    return remainder;
}

INLINE uint32_t crc(crc_slices slices, uint32_t remainder, const uint64_t *words, uint32_t bytes) {
    for (uint32_t i = 0; i < bytes / 8; i++)
        remainder = crc_step(slices, remainder, words[i], 8);
    return bytes % 8 ? crc_step(slices, remainder, words[bytes / 8], bytes % 8) : remainder;
}

INLINE uint64_t hash_crc16(const uint64_t *words, uint32_t bytes) {
    return crc(crc16_slices, 0, words, bytes);
}

INLINE uint64_t hash_crc32(const uint64_t *words, uint32_t bytes) {
    return ~crc(crc32_slices, UINT32_MAX, words, bytes);
}

/* The Internet checksum (RFC 1071). */
INLINE uint64_t hash_csum16(const uint64_t *words, uint32_t bytes) {
    uint64_t sum = 0;
#pragma GCC unroll 4
    for (uint32_t i = 0; 8 * i < bytes; i++)
        sum += (words[i] >> 32) + (uint32_t)words[i];
    uint32_t half = (uint32_t)((sum + (sum << 32 | sum >> 32)) >> 32);
    return ~(half + (half << 16 | half >> 16)) >> 16;
}

INLINE uint64_t hash_xor16(const uint64_t *words, uint32_t bytes) {
    uint64_t sum = 0;
    for (uint32_t i = 0; 8 * i < bytes; i++)
        sum ^= words[i];
    sum ^= sum >> 32;
    return (sum ^ sum >> 16) & 0xffff;
}

/* Like BMv2's, it keeps the first eight bytes. */
INLINE uint64_t hash_identity(const uint64_t *words, uint32_t bytes) {
    return bytes ? words[0] >> (64 - 8 * least(bytes, 8)) : 0;
}

/* Adds up to 64 bits to an input that has `filled` bits so far, and returns the new count. */
INLINE uint32_t hash_append(uint64_t *words, uint32_t filled, uint64_t value, uint32_t bits) {
    uint64_t top = shift_left(value, 64 - bits);
    words[filled / 64] |= top >> filled % 64;
    if (filled % 64 + bits > 64)
        words[filled / 64 + 1] = top << (64 - filled % 64);
    return filled + bits;
}

OUT_OF_LINE uint32_t hash_append_bytes(uint64_t *words, uint32_t filled, const uint8_t *bytes,
                                       uint32_t count) {
    for (; count >= 8; count -= 8, bytes += 8)
        filled = hash_append(words, filled, load_big(bytes, 64), 64);
    while (count--)
        filled = hash_append(words, filled, *bytes++, 8);
    return filled;
}

#endif

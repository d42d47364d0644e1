/* Bit fields in network order, and arithmetic on words with no undefined cases.
 * Offsets and widths are nearly always constants, so that each of these folds to a few instructions. */
#ifndef TESTBED_SWITCH_BITS_H
#define TESTBED_SWITCH_BITS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the embedded switch needs a little-endian machine"
#endif

#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif
#define OUT_OF_LINE static __attribute__((noinline, unused))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

INLINE uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

INLINE uint64_t ones(uint32_t bits) {
    return bits >= 64 ? UINT64_MAX : (1ull << bits) - 1;
}

INLINE uint64_t shift_left(uint64_t value, uint64_t amount) {
    return amount >= 64 ? 0 : value << amount;
}

INLINE uint64_t shift_right(uint64_t value, uint64_t amount) {
    return amount >= 64 ? 0 : value >> amount;
}

INLINE uint64_t shift_right_signed(uint64_t value, uint64_t amount) {
    return (uint64_t)((int64_t)value >> least(amount, 63));
}

INLINE uint64_t sign_extend(uint64_t value, uint32_t bits) {
    return bits >= 64 ? value : shift_right_signed(value << (64 - bits), 64 - bits);
}

INLINE uint64_t clamp_signed(uint64_t value, uint64_t low, uint64_t high) {
    if ((int64_t)value < (int64_t)low)
        return low;
    return (int64_t)value > (int64_t)high ? high : value;
}

/* The size of the load that covers this many bits. It may reach up to three bytes past them. */
INLINE uint32_t covering_bits(uint32_t bits) {
    return bits <= 8 ? 8 : bits <= 16 ? 16 : bits <= 32 ? 32 : 64;
}

INLINE uint64_t load_big(const uint8_t *at, uint32_t bits) {
    uint16_t two;
    uint32_t four;
    uint64_t eight;
    if (bits == 8)
        return *at;
    if (bits == 16)
        return memcpy(&two, at, 2), __builtin_bswap16(two);
    if (bits == 32)
        return memcpy(&four, at, 4), __builtin_bswap32(four);
    return memcpy(&eight, at, 8), __builtin_bswap64(eight);
}

INLINE void store_big(uint8_t *at, uint32_t bits, uint64_t value) {
    uint16_t two = __builtin_bswap16((uint16_t)value);
    uint32_t four = __builtin_bswap32((uint32_t)value);
    uint64_t eight = __builtin_bswap64(value);
    if (bits == 8)
        *at = (uint8_t)value;
    else if (bits == 16)
        memcpy(at, &two, 2);
    else if (bits == 32)
        memcpy(at, &four, 4);
    else
        memcpy(at, &eight, 8);
}

/* Up to 64 bits, from `offset` bits after the top of bytes[0]. */
INLINE uint64_t get_bits(const uint8_t *bytes, uint32_t offset, uint32_t bits) {
    const uint8_t *at = bytes + offset / 8;
    uint32_t end = offset % 8 + bits;
    if (bits == 0)
        return 0;
    if (end > 64)
        return (load_big(at, 64) << (end - 64) | at[8] >> (72 - end)) & ones(bits);
    return load_big(at, covering_bits(end)) >> (covering_bits(end) - end) & ones(bits);
}

INLINE void set_bits(uint8_t *bytes, uint32_t offset, uint32_t bits, uint64_t value) {
    uint8_t *at = bytes + offset / 8;
    uint32_t end = offset % 8 + bits;
    if (bits == 0)
        return;
    if (end > 64) {
        at[8] = (uint8_t)((at[8] & ones(72 - end)) | value << (72 - end));
        value >>= end - 64;
        bits -= end - 64;
        end = 64;
    }
    uint32_t size = covering_bits(end);
    uint64_t mask = ones(bits) << (size - end);
    store_big(at, size, (load_big(at, size) & ~mask) | (value << (size - end) & mask));
}

OUT_OF_LINE void copy_bits(uint8_t *to, uint32_t to_offset, const uint8_t *from, uint32_t from_offset,
                           uint32_t bits) {
    for (uint32_t done = 0; done < bits; done += 8) {
        uint32_t now = (uint32_t)least(8, bits - done);
        set_bits(to, to_offset + done, now, get_bits(from, from_offset + done, now));
    }
}

#endif

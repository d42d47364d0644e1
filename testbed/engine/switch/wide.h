/* Two's-complement integers of WIDE_WORDS words, for the values that fit no machine word.
 * The translator chooses WIDE_WORDS so that a value that is compared, divided or shifted right is exact. */
#ifndef TESTBED_SWITCH_WIDE_H
#define TESTBED_SWITCH_WIDE_H

#include "bits.h"

typedef struct {
    uint64_t words[WIDE_WORDS]; /* the least significant first */
} wide;

static inline wide wide_from_words(const uint64_t *words, uint32_t count, bool is_signed) {
    wide result;
    uint64_t fill = is_signed ? shift_right_signed(words[count - 1], 63) : 0;
    for (uint32_t i = 0; i < WIDE_WORDS; i++)
        result.words[i] = i < count ? words[i] : fill;
    return result;
}

static inline wide wide_from_word(uint64_t value, bool is_signed) {
    return wide_from_words(&value, 1, is_signed);
}

/* Keeps the low `bits` bits, in as many words as they need. */
static inline void wide_to_words(uint64_t *words, uint32_t bits, wide value) {
    for (uint32_t i = 0; 64 * i < bits; i++)
        words[i] = value.words[i] & ones(bits - 64 * i);
}

static inline wide wide_get_bits(const uint8_t *bytes, uint32_t offset, uint32_t bits) {
    wide result = {{0}};
    uint32_t i = 0;
    for (; (offset + bits) % 8 == 0 && i < bits / 64; i++) /* whole words at whole bytes */
        result.words[i] = load_big(bytes + (offset + bits) / 8 - 8 * (i + 1), 64);
    for (; 64 * i < bits; i++) {
        uint32_t now = (uint32_t)least(64, bits - 64 * i);
        result.words[i] = get_bits(bytes, offset + bits - 64 * i - now, now);
    }
    return result;
}

static inline void wide_set_bits(uint8_t *bytes, uint32_t offset, uint32_t bits, wide value) {
    uint32_t i = 0;
    for (; (offset + bits) % 8 == 0 && i < bits / 64; i++)
        store_big(bytes + (offset + bits) / 8 - 8 * (i + 1), 64, value.words[i]);
    for (; 64 * i < bits; i++) {
        uint32_t now = (uint32_t)least(64, bits - 64 * i);
        set_bits(bytes, offset + bits - 64 * i - now, now, value.words[i]);
    }
}

static inline uint64_t wide_low(wide value) {
    return value.words[0];
}

static inline bool wide_is_negative(wide value) {
    return value.words[WIDE_WORDS - 1] >> 63;
}

/* The value if it fits a word, or else UINT64_MAX: for an index or the amount of a shift. */
static inline uint64_t wide_saturate(wide value) {
    for (uint32_t i = 1; i < WIDE_WORDS; i++)
        if (value.words[i])
            return UINT64_MAX;
    return value.words[0];
}

static inline int wide_compare(wide a, wide b) {
    if (wide_is_negative(a) != wide_is_negative(b))
        return wide_is_negative(a) ? -1 : 1;
    for (uint32_t i = WIDE_WORDS; i-- > 0;)
        if (a.words[i] != b.words[i])
            return a.words[i] < b.words[i] ? -1 : 1;
    return 0;
}

#define WIDE_BITWISE(name, op)                                                                               \
    static inline wide name(wide a, wide b) {                                                                \
        for (uint32_t i = 0; i < WIDE_WORDS; i++)                                                            \
            a.words[i] = a.words[i] op b.words[i];                                                           \
        return a;                                                                                            \
    }
WIDE_BITWISE(wide_and, &)
WIDE_BITWISE(wide_or, |)
WIDE_BITWISE(wide_xor, ^)

static inline wide wide_sum(wide a, wide b, bool subtract) {
    unsigned __int128 carry = subtract;
    for (uint32_t i = 0; i < WIDE_WORDS; i++) {
        carry += (unsigned __int128)a.words[i] + (subtract ? ~b.words[i] : b.words[i]);
        a.words[i] = (uint64_t)carry;
        carry >>= 64;
    }
    return a;
}

static inline wide wide_add(wide a, wide b) {
    return wide_sum(a, b, false);
}

static inline wide wide_subtract(wide a, wide b) {
    return wide_sum(a, b, true);
}

OUT_OF_LINE wide wide_multiply(wide a, wide b) {
    wide result = {{0}};
    for (uint32_t i = 0; i < WIDE_WORDS; i++) {
        unsigned __int128 carry = 0;
        for (uint32_t j = 0; i + j < WIDE_WORDS; j++) {
            carry += (unsigned __int128)a.words[i] * b.words[j] + result.words[i + j];
            result.words[i + j] = (uint64_t)carry;
            carry >>= 64;
        }
    }
    return result;
}

static inline wide wide_shift_left(wide value, uint64_t amount) {
    wide result = {{0}};
    for (uint64_t to = amount / 64, from = 0; to < WIDE_WORDS; to++, from++) {
        uint64_t below = from ? value.words[from - 1] : 0;
        result.words[to] = value.words[from] << amount % 64 | shift_right(below, 64 - amount % 64);
    }
    return result;
}

static inline wide wide_shift_right(wide value, uint64_t amount) {
    wide result;
    uint64_t fill = wide_is_negative(value) ? UINT64_MAX : 0;
    for (uint64_t to = 0, from = amount / 64; to < WIDE_WORDS; to++, from++) {
        uint64_t own = from < WIDE_WORDS ? value.words[from] : fill;
        uint64_t above = from + 1 < WIDE_WORDS ? value.words[from + 1] : fill;
        result.words[to] = own >> amount % 64 | shift_left(above, 64 - amount % 64);
    }
    return result;
}

static inline wide wide_sign_extend(wide value, uint32_t bits) {
    return wide_shift_right(wide_shift_left(value, 64 * WIDE_WORDS - bits), 64 * WIDE_WORDS - bits);
}

static inline wide wide_clamp(wide value, wide low, wide high) {
    return wide_compare(value, low) < 0 ? low : wide_compare(value, high) > 0 ? high : value;
}

/* For a >= 0 and b > 0, with a spare bit above b. */
OUT_OF_LINE wide wide_long_division(wide a, wide b, bool want_remainder) {
    wide quotient = {{0}}, remainder = {{0}};
    for (uint32_t bit = 64 * WIDE_WORDS; bit-- > 0;) {
        remainder = wide_add(remainder, remainder);
        remainder.words[0] |= a.words[bit / 64] >> bit % 64 & 1;
        if (wide_compare(remainder, b) >= 0) {
            remainder = wide_subtract(remainder, b);
            quotient.words[bit / 64] |= 1ull << bit % 64;
        }
    }
    return want_remainder ? remainder : quotient;
}

#endif

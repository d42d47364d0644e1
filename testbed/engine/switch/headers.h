/* What programs do to headers. It follows the program's struct phv and its HEADERS, whose last one, SPARE,
 * stands in for an element beyond the end of a stack. codegen/headers.py describes the storage. */
#ifndef TESTBED_SWITCH_HEADERS_H
#define TESTBED_SWITCH_HEADERS_H

INLINE uint8_t *header_bytes(struct phv *phv, uint32_t id) {
    return (uint8_t *)phv + HEADERS[id].offset;
}

INLINE uint32_t stack_element(struct phv *phv, const uint16_t *ids, uint64_t size, uint64_t index,
                              uint64_t *anomaly) {
    if (holds(index < size, anomaly))
        return ids[index];
    phv->valid[SPARE] = false;
    memset(header_bytes(phv, SPARE), 0, HEADERS[SPARE].stored_bytes);
    return SPARE;
}

/* A varbit field is stored as its length in bytes, then its bytes. For each new packet BMv2 empties it,
 * but keeps the number that a comparison reads. The length's top bit marks that state. */
enum { VARBIT_EMPTIED = 0x8000 };

INLINE void varbit_empty(uint8_t *varbit) {
    store_big(varbit, 16, load_big(varbit, 16) | VARBIT_EMPTIED);
}

INLINE uint32_t varbit_length(const uint8_t *varbit, uint32_t most) {
    uint64_t length = load_big(varbit, 16);
    return length & VARBIT_EMPTIED ? 0 : (uint32_t)least(length, most);
}

static inline wide varbit_value(const uint8_t *varbit, uint32_t most) {
    return wide_get_bits(varbit + 2, 0, 8 * (uint32_t)least(load_big(varbit, 16) % VARBIT_EMPTIED, most));
}

INLINE void varbit_assign(uint8_t *to, const uint8_t *from, uint32_t most) {
    uint32_t length = varbit_length(from, most);
    memmove(to + 2, from + 2, length);
    store_big(to, 16, length);
}

INLINE uint8_t *header_varbit(struct phv *phv, uint32_t id) {
    return header_bytes(phv, id) + HEADERS[id].varbit_offset;
}

INLINE uint32_t header_length(struct phv *phv, uint32_t id) {
    uint32_t most = HEADERS[id].varbit_bytes;
    return HEADERS[id].fixed_bytes + (most ? varbit_length(header_varbit(phv, id), most) : 0);
}

INLINE void header_validate(struct phv *phv, uint32_t id) {
    for (uint32_t other = HEADERS[id].next_in_union; other != id; other = HEADERS[other].next_in_union)
        phv->valid[other] = false;
    phv->valid[id] = true;
}

INLINE void header_add(struct phv *phv, uint32_t id) {
    if (phv->valid[id])
        return;
    memset(header_bytes(phv, id), 0, HEADERS[id].varbit_offset);
    if (HEADERS[id].varbit_bytes)
        memset(header_varbit(phv, id) + 2, 0, HEADERS[id].varbit_bytes);
    header_validate(phv, id);
    phv->head.length += header_length(phv, id);
}

INLINE void header_remove(struct phv *phv, uint32_t id) {
    if (phv->valid[id])
        phv->head.length -= header_length(phv, id);
    phv->valid[id] = false;
}

INLINE void header_assign(struct phv *phv, uint32_t to, uint32_t from) {
    if (!phv->valid[from]) {
        phv->valid[to] = false;
        return;
    }
    header_validate(phv, to);
    memmove(header_bytes(phv, to), header_bytes(phv, from),
            least(HEADERS[to].stored_bytes, HEADERS[from].stored_bytes));
}

/* `ids` lists the members of each element in turn. */
struct stack {
    uint32_t index;
    uint32_t size;
    uint32_t members;
    bool of_unions;
    const uint16_t *ids;
};

OUT_OF_LINE void stack_swap(struct phv *phv, const struct stack *stack, uint32_t first, uint32_t second) {
    for (uint32_t member = 0; member < stack->members; member++) {
        uint32_t a = stack->ids[first * stack->members + member],
                 b = stack->ids[second * stack->members + member];
        bool valid = phv->valid[a];
        phv->valid[a] = phv->valid[b];
        phv->valid[b] = valid;
        for (uint32_t i = 0; i < HEADERS[a].stored_bytes; i++) {
            uint8_t byte = header_bytes(phv, a)[i];
            header_bytes(phv, a)[i] = header_bytes(phv, b)[i];
            header_bytes(phv, b)[i] = byte;
        }
    }
}

/* BMv2 moves elements by swapping them, and does not invalidate the unions that it shifts in. */
OUT_OF_LINE void stack_push(struct phv *phv, const struct stack *stack, uint64_t amount) {
    uint32_t count = (uint32_t)least(amount, stack->size);
    phv->stack_counts[stack->index] = (uint16_t)least(stack->size, phv->stack_counts[stack->index] + count);
    for (uint32_t i = stack->size; i-- > count;)
        stack_swap(phv, stack, i, i - count);
    for (uint32_t i = 0; i < count && !stack->of_unions; i++)
        phv->valid[stack->ids[i]] = false;
}

OUT_OF_LINE void stack_pop(struct phv *phv, const struct stack *stack, uint64_t amount) {
    uint32_t count = (uint32_t)least(amount, stack->size);
    phv->stack_counts[stack->index] -= (uint16_t)least(phv->stack_counts[stack->index], count);
    for (uint32_t i = 0; i + count < stack->size; i++)
        stack_swap(phv, stack, i, i + count);
    for (uint32_t i = stack->size - count; i < stack->size && !stack->of_unions; i++)
        phv->valid[stack->ids[i]] = false;
}

OUT_OF_LINE void stack_assign(struct phv *phv, const struct stack *to, const struct stack *from) {
    phv->stack_counts[to->index] = phv->stack_counts[from->index];
    for (uint32_t i = 0; i < to->size * to->members; i++)
        header_assign(phv, to->ids[i], from->ids[i]);
}

OUT_OF_LINE bool store_more(struct packet *packet, uint32_t parsed, uint64_t bytes) {
    if (bytes > packet->length - parsed)
        return false;
    packet_store(packet, parsed + (uint32_t)bytes);
    return true;
}

/* Whether the frame has this many more bytes. If so, they are stored. */
INLINE bool parser_has(struct phv *phv, uint64_t bytes) {
    struct packet *packet = phv->head.packet;
    return !UNLIKELY(bytes > packet->stored - phv->head.parsed) ||
           store_more(packet, phv->head.parsed, bytes);
}

/* Copies the next bytes. Those past the end of the frame, where BMv2 reads other memory, are zero. */
INLINE const uint8_t *parser_peek(const struct phv *phv, uint8_t *zeros, uint32_t bytes) {
    const struct packet *packet = phv->head.packet;
    uint32_t left = packet->stored - phv->head.parsed;
    const uint8_t *next = packet->data + phv->head.parsed;
    return UNLIKELY(bytes > left) ? memcpy(zeros, next, left) : next;
}

/* These two return a parser error. */
INLINE uint32_t parser_advance(struct phv *phv, uint64_t bits) {
    if (bits % 8)
        return ERROR_ParserInvalidArgument;
    if (!parser_has(phv, bits / 8))
        return ERROR_PacketTooShort;
    phv->head.parsed += (uint32_t)(bits / 8);
    return ERROR_NoError;
}

INLINE uint32_t parser_extract(struct phv *phv, uint32_t id, uint64_t varbit_bits) {
    const struct header header = HEADERS[id];
    if (varbit_bits % 8)
        return ERROR_ParserInvalidArgument;
    if (!parser_has(phv, header.fixed_bytes + varbit_bits / 8))
        return ERROR_PacketTooShort;
    if (varbit_bits / 8 > header.varbit_bytes)
        return ERROR_HeaderTooShort;
    const uint8_t *from = phv->head.packet->data + phv->head.parsed;
    uint8_t *bytes = header_bytes(phv, id);
    phv->head.parsed += header.fixed_bytes + (uint32_t)(varbit_bits / 8);
    memcpy(bytes, from, header.fixed_bytes);
    memset(bytes + header.fixed_bytes, 0, header.varbit_offset - header.fixed_bytes);
    if (header.varbit_bytes) {
        uint32_t start = header.varbit_start_bits, bits = (uint32_t)varbit_bits;
        store_big(header_varbit(phv, id), 16, bits / 8);
        copy_bits(header_varbit(phv, id) + 2, 0, from, start, bits);
        copy_bits(bytes, start, from, start + bits, 8 * header.fixed_bytes - start);
    }
    header_validate(phv, id);
    return ERROR_NoError;
}

INLINE uint32_t emitted_length(struct phv *phv, uint32_t id) {
    return phv->valid[id] ? header_length(phv, id) : 0;
}

/* Replaces the parsed bytes with room for `bytes` of headers, and returns where that starts. */
INLINE uint8_t *deparser_room(struct phv *phv, uint32_t bytes) {
    struct packet *packet = phv->head.packet;
    uint32_t parsed = phv->head.parsed;
    if (bytes == parsed)
        return packet->data;
    if (UNLIKELY(bytes > parsed + (uint32_t)(packet->data - packet->buffer)))
        packet_grow(packet, bytes + PACKET_HEADROOM, packet->stored);
    packet->data = packet->data + parsed - bytes;
    packet->stored += bytes - parsed;
    packet->length += bytes - parsed;
    return packet->data;
}

INLINE uint8_t *deparser_emit(struct phv *phv, uint32_t id, uint8_t *to) {
    const struct header header = HEADERS[id];
    if (!phv->valid[id])
        return to;
    uint32_t length = header_length(phv, id);
    memcpy(to, header_bytes(phv, id), header.fixed_bytes);
    if (header.varbit_bytes) {
        uint32_t start = header.varbit_start_bits, bits = 8 * (length - header.fixed_bytes);
        copy_bits(to, start, header_varbit(phv, id) + 2, 0, bits);
        copy_bits(to, start + bits, header_bytes(phv, id), start, 8 * header.fixed_bytes - start);
    }
    return to + length;
}

#endif

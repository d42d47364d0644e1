/* The core library of P4-16, after appendix D of the language's specification. */
#ifndef _CORE_P4_
#define _CORE_P4_

// What a parser can report. A program adds its own with another `error { ... }`.
error {
    NoError, PacketTooShort, NoMatch, StackOutOfBounds, HeaderTooShort, ParserTimeout, ParserInvalidArgument
}

match_kind { exact, ternary, lpm }

// The packet as a parser sees it: bits, and a cursor.
extern packet_in {
    // Fills a header from the cursor on, and makes it valid.
    void extract<T>(out T hdr);
    // The same for a header with a varbit field, whose length the parser must give.
    void extract<T>(out T variableSizeHeader, in bit<32> variableFieldSizeInBits);
    // Reads, and leaves the cursor where it is.
    T lookahead<T>();
    void advance(in bit<32> sizeInBits);
    bit<32> length();
}

// The packet as a deparser builds it.
extern packet_out {
    // Appends a header if it is valid, or each valid header of a stack, a union or a struct.
    void emit<T>(in T hdr);
}

// In a parser: unless `check` holds, stop with this error.
extern void verify(in bool check, in error toSignal);

// Unless `check` holds, the program does not compile.
extern bool static_assert(bool check);
extern bool static_assert(bool check, string message);

@noWarn("unused") action NoAction() { }

#endif

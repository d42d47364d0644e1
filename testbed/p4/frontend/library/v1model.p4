/* The v1model architecture: what BMv2's simple_switch offers a program.
 *
 * Programs, controllers and the switch rely on these names and widths, so they are fixed.
 */
#ifndef _V1_MODEL_P4_
#define _V1_MODEL_P4_

#include <core.p4>

// From version 20200408 on, a port has a named type, and an array names the type of its index.
#ifndef V1MODEL_VERSION
#define V1MODEL_VERSION 20180101
#endif
const bit<32> __v1model_version = V1MODEL_VERSION;

#if V1MODEL_VERSION >= 20200408
typedef bit<9> PortId_t;
#define V1MODEL_INDEX_ I
#define V1MODEL_ARRAY_(name) name<I>
#define V1MODEL_ARRAY_OF_(name, T) name<T, I>
#else
#define V1MODEL_INDEX_ bit<32>
#define V1MODEL_ARRAY_(name) name
#define V1MODEL_ARRAY_OF_(name, T) name<T>
#endif

match_kind { range, optional, selector }

// An @alias is the name under which the switch looks for a field.
@metadata @name("standard_metadata")
struct standard_metadata_t {
    bit<9>  ingress_port;
    bit<9>  egress_spec;    // ingress sets it, to choose the port
    bit<9>  egress_port;    // egress reads it
    bit<32> instance_type;  // 0, unless the packet is a copy or comes round again
    bit<32> packet_length;  // bytes

    // For egress. Times are microseconds, and depths are packets.
    @alias("queueing_metadata.enq_timestamp") bit<32> enq_timestamp;
    @alias("queueing_metadata.enq_qdepth")    bit<19> enq_qdepth;
    @alias("queueing_metadata.deq_timedelta") bit<32> deq_timedelta;
    @alias("queueing_metadata.deq_qdepth")    bit<19> deq_qdepth;

    @alias("intrinsic_metadata.ingress_global_timestamp") bit<48> ingress_global_timestamp;
    @alias("intrinsic_metadata.egress_global_timestamp")  bit<48> egress_global_timestamp;
    @alias("intrinsic_metadata.mcast_grp")  bit<16> mcast_grp;   // 0 for unicast
    @alias("intrinsic_metadata.egress_rid") bit<16> egress_rid;  // tells a multicast's copies apart

    bit<1> checksum_error;
    error  parser_error;
    @alias("intrinsic_metadata.priority") bit<3> priority;  // picks the port's queue
}

/* The six blocks of a program, in the order in which a packet meets them. */

parser Parser<H, M>(packet_in b, out H parsedHdr, inout M meta, inout standard_metadata_t standard_metadata);
control VerifyChecksum<H, M>(inout H hdr, inout M meta);
control Ingress<H, M>(inout H hdr, inout M meta, inout standard_metadata_t standard_metadata);
control Egress<H, M>(inout H hdr, inout M meta, inout standard_metadata_t standard_metadata);
control ComputeChecksum<H, M>(inout H hdr, inout M meta);
control Deparser<H>(packet_out b, in H hdr);

package V1Switch<H, M>(Parser<H, M> p, VerifyChecksum<H, M> vr, Ingress<H, M> ig, Egress<H, M> eg,
                       ComputeChecksum<H, M> ck, Deparser<H> dep);

/* State that outlives a packet. A direct counter or meter has one cell for each entry of its table. */

enum CounterType { packets, bytes, packets_and_bytes }
enum MeterType { packets, bytes }

#define V1MODEL_METER_COLOR_GREEN  0
#define V1MODEL_METER_COLOR_YELLOW 1
#define V1MODEL_METER_COLOR_RED    2

extern V1MODEL_ARRAY_(counter) {
    counter(bit<32> size, CounterType type);
    void count(in V1MODEL_INDEX_ index);
}

extern direct_counter {
    direct_counter(CounterType type);
    void count();  // a hit is counted with or without this call
}

extern V1MODEL_ARRAY_(meter) {
    meter(bit<32> size, MeterType type);
    void execute_meter<T>(in V1MODEL_INDEX_ index, out T result);  // the result is a colour
}

extern direct_meter<T> {
    direct_meter(MeterType type);
    void read(out T result);
}

extern V1MODEL_ARRAY_OF_(register, T) {
    register(bit<32> size);
    void read(out T result, in V1MODEL_INDEX_ index);
    void write(in V1MODEL_INDEX_ index, in T value);
}

/* Hashes and checksums. `data` is a list of fields, in braces. */

enum HashAlgorithm { crc32, crc32_custom, crc16, crc16_custom, random, identity, csum16, xor16 }

// result = base + (the hash of data) % max
extern void hash<O, T, D, M>(out O result, in HashAlgorithm algo, in T base, in D data, in M max);
// Both bounds are included.
extern void random<T>(out T result, in T lo, in T hi);

// Only for the block VerifyChecksum. A mismatch sets checksum_error, and drops nothing.
extern void verify_checksum<T, O>(in bool condition, in T data, in O checksum, HashAlgorithm algo);
extern void verify_checksum_with_payload<T, O>(in bool condition, in T data, in O checksum, HashAlgorithm algo);
// Only for the block ComputeChecksum.
extern void update_checksum<T, O>(in bool condition, in T data, inout O checksum, HashAlgorithm algo);
extern void update_checksum_with_payload<T, O>(in bool condition, in T data, inout O checksum,
                                               HashAlgorithm algo);

/* For a table's `implementation`: entries share actions, and a selector picks one of a group by a hash. */

extern action_profile {
    action_profile(bit<32> size);
}

extern action_selector {
    action_selector(HashAlgorithm algorithm, bit<32> size, bit<32> outputWidth);
}

/* A packet's fate, which takes effect when ingress or egress ends.
 * A copy keeps the fields of your metadata that are marked @field_list(index).
 */

enum CloneType { I2E, E2E }

extern void mark_to_drop(inout standard_metadata_t standard_metadata);
extern void truncate(in bit<32> length);
extern void clone(in CloneType type, in bit<32> session);
extern void clone_preserving_field_list(in CloneType type, in bit<32> session, bit<8> index);
extern void resubmit_preserving_field_list(bit<8> index);
extern void recirculate_preserving_field_list(bit<8> index);
// Sends `data` to the controller.
extern void digest<T>(in bit<32> receiver, in T data);

/* Debugging. Each {} of a message takes one value of the list `data`. */

extern void assert(in bool check);
extern void assume(in bool check);
extern void log_msg(string msg);
extern void log_msg<T>(string msg, in T data);

/* Older forms, which BMv2 no longer runs. They are declared so that their use gets a clear error. */

@deprecated("Write mark_to_drop(standard_metadata).") extern void mark_to_drop();
@deprecated("Use resubmit_preserving_field_list.") extern void resubmit<T>(in T data);
@deprecated("Use recirculate_preserving_field_list.") extern void recirculate<T>(in T data);
@deprecated("Use clone_preserving_field_list.")
extern void clone3<T>(in CloneType type, in bit<32> session, in T data);
extern Checksum16 {
    Checksum16();
    @deprecated("Use verify_checksum and update_checksum.") bit<16> get<D>(in D data);
}

#undef V1MODEL_INDEX_
#undef V1MODEL_ARRAY_
#undef V1MODEL_ARRAY_OF_

#endif

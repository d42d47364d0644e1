/* The headers of training traffic: RoCEv2 (RDMA over UDP), UET or TCP, all over IPv4. */

typedef bit<9>  port_t;
typedef bit<19> depth_t;  // a queue's length, in packets

const port_t  DROP_PORT = 511;  // where mark_to_drop() sends a packet
const bit<32> PORTS     = 512;

const bit<16> ETHER_TYPE_IPV4 = 0x0800;
const bit<8>  PROTOCOL_TCP    = 6;
const bit<8>  PROTOCOL_UDP    = 17;
const bit<16> ROCE_PORT       = 4791;
const bit<16> UET_PORT        = 4793;
const bit<8>  LAST_DATA_OPCODE = 4;  // RoCE's data packets have opcodes up to this one

const bit<2> ECN_NOT_CAPABLE = 0;
const bit<2> ECN_CONGESTED   = 3;

header ethernet_t {
    bit<48> destination;
    bit<48> source;
    bit<16> ether_type;
}

header ipv4_t {
    bit<4>  version;
    bit<4>  header_words;
    bit<6>  dscp;
    bit<2>  ecn;
    bit<16> total_length;
    bit<16> identification;
    bit<3>  flags;
    bit<13> fragment_offset;
    bit<8>  ttl;
    bit<8>  protocol;
    bit<16> checksum;
    bit<32> source;
    bit<32> destination;
}

// TCP and UDP start alike.
header ports_t {
    bit<16> source;
    bit<16> destination;
}

// What follows the ports in TCP, as far as the flags.
header tcp_t {
    bit<32> sequence;
    bit<32> acknowledged;
    bit<4>  header_words;
    bit<12> flags;
}

// What follows the ports in UDP.
header udp_t {
    bit<16> length;
    bit<16> checksum;  // RoCE leaves it 0
}

// The testbed's UET frames have this before their BTH.
header uet_lead_t {
    bit<16> reserved;
    bit<64> wanted_bytes;  // all the credit that the flow has asked for
}

// RoCE's base transport header. The testbed's hosts use its reserved bits.
header bth_t {
    bit<8>  opcode;
    bit<8>  flags;
    bit<16> partition;  // the packet's path, with its bits inverted
    bit<8>  reserved;
    bit<24> queue_pair;
    bit<1>  ack_request;
    bit<3>  unused;
    bit<1>  selective;
    bit<1>  has_timestamp;
    bit<1>  has_user_header;
    bit<1>  has_telemetry;
    bit<24> sequence;
}

// In-band telemetry follows the BTH: a count, then a hop_t from each switch, newest first.
header telemetry_t {
    bit<8>  hop_count;
    bit<24> reserved;
}

header hop_t {
    bit<16> switch_id;
    bit<16> port;
    bit<32> timestamp_us;
    bit<32> tx_bytes;  // all that the port has sent; wraps around
    bit<32> queue_packets;
    bit<32> hop_latency_us;
    bit<32> rate_kbps;
}

const bit<8>  MAX_HOPS        = 8;
const bit<16> TELEMETRY_BYTES = 4;
const bit<16> HOP_BYTES       = 24;

header earlier_hops_t {
    varbit<1536> records;  // up to MAX_HOPS of them
}

#ifdef WITH_AGGREGATION
const bit<16> CHUNK_PORT = 4794;

// A piece of a collective's buffer: a host's contribution on its way up a tree, or the result coming down.
header chunk_t {
    bit<16> tree;
    bit<16> slot;
    bit<32> sequence;      // the chunk's number in its tree, from 1
    bit<1>  is_result;
    bit<1>  has_values;    // without them, a contribution adds nothing, and a result is only a receipt
    bit<1>  wants_values;  // in the result
    bit<1>  copy;          // which of the slot's two; it alternates
    bit<4>  reserved;
    bit<8>  blocks;        // of values, whether or not this packet has them
    bit<48> unused;
}

// 64 values of 32 bits. No sum carries into the next value, so one addition does for all.
typedef bit<2048> values_t;
header block_t {
    values_t values;
}
const bit<32> MAX_BLOCKS = 16;
#endif

// In the order of the wire.
struct headers_t {
    ethernet_t ethernet;
    ipv4_t     ipv4;
    ports_t    ports;
    tcp_t      tcp;
#if defined(WITH_TELEMETRY) || defined(USER_HEADER) || defined(WITH_AGGREGATION)
    udp_t       udp;
    uet_lead_t  uet_lead;
    bth_t       bth;  // valid in data packets only
    telemetry_t telemetry;
    hop_t       hop;  // the record that this switch adds
#endif
#ifdef USER_HEADER
    earlier_hops_t earlier_hops;
    USER_HEADER    user;
#endif
#ifdef WITH_AGGREGATION
    chunk_t             chunk;
    block_t[MAX_BLOCKS] blocks;
#endif
}

/* A microburst detector. Each switch keeps a log of its latest bursts: their port, start and peak.
 * A burst starts when THRESHOLD packets wait, and ends when fewer than half as many do.
 * microburst.py polls the log, and microburst.yaml runs the pair. Shorten the log, and bursts are missed.
 */

#define THRESHOLD 16
#define LOG_SIZE 64  // a power of two

struct metadata_t { }

#include <testbed.p4>

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bit<32> flow_hash;
        HashFlow.apply(hdr, flow_hash);
        Prioritise.apply(hdr, std);
        Route.apply(hdr, std, flow_hash);
        CountArrival.apply(std);
    }
}

control MyEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    register<bit<32>>(1) bursts;          // how many there have been
    register<bit<48>>(PORTS) started_us;  // the burst that each port is in, or 0
    register<depth_t>(PORTS) peak;

    register<port_t>(LOG_SIZE) log_port;
    register<bit<48>>(LOG_SIZE) log_start_us;
    register<depth_t>(LOG_SIZE) log_peak;

    apply {
        if (std.priority != CONTROL_PRIORITY) {
            bit<32> port = (bit<32>)std.egress_port;
            bit<48> start;
            depth_t most;
            started_us.read(start, port);
            peak.read(most, port);
            if (start == 0 && std.deq_qdepth >= THRESHOLD) {
                started_us.write(port, std.egress_global_timestamp);
                peak.write(port, std.deq_qdepth);
            } else if (start != 0 && std.deq_qdepth < THRESHOLD / 2) {
                bit<32> count;
                bursts.read(count, 0);
                bursts.write(0, count + 1);
                log_port.write(count & (LOG_SIZE - 1), std.egress_port);
                log_start_us.write(count & (LOG_SIZE - 1), start);
                log_peak.write(count & (LOG_SIZE - 1), most);
                started_us.write(port, 0);
            } else if (std.deq_qdepth > most) {
                peak.write(port, std.deq_qdepth);
            }
        }
        bool marked;
        MarkCongestion.apply(hdr, std, marked);
        CountDeparture.apply(std, marked);
    }
}

V1Switch(ParseHeaders(), VerifyNothing(), MyIngress(), MyEgress(),
         UpdateChecksum(), EmitHeaders()) main;

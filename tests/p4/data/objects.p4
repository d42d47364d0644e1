// One of each object that entries, controllers and telemetry can name. It switches on Ethernet fields.
#include <core.p4>
#include <v1model.p4>

const bit<9> CPU_PORT = 255;

@controller_header("packet_in") header to_cpu_t { bit<16> from_port; }
@controller_header("packet_out") header from_cpu_t { bit<16> to_port; }
header link_t { bit<48> destination; bit<48> source; bit<16> kind; }
struct headers_t { to_cpu_t to_cpu; from_cpu_t from_cpu; link_t link; }
struct nothing_t { }
struct sighting_t { bit<48> source; bit<9> port; }

parser Parse(packet_in packet, out headers_t hdr, inout nothing_t meta, inout standard_metadata_t std) {
    state start { transition select(std.ingress_port) { CPU_PORT: from_cpu; default: link; } }
    state from_cpu { packet.extract(hdr.from_cpu); transition link; }
    state link { packet.extract(hdr.link); transition accept; }
}

control In(inout headers_t hdr, inout nothing_t meta, inout standard_metadata_t std) {
    counter(8, CounterType.packets_and_bytes) arrivals;
    direct_counter(CounterType.packets) hits;
    register<bit<16>>(8) last_kind;
    meter(4, MeterType.packets) limit;
    direct_meter<bit<2>>(MeterType.packets) entry_limit;
    action_selector(HashAlgorithm.crc16, 16, 4) paths;
    bit<2> colour = 0;

    action drop() { mark_to_drop(std); }
    action forward(bit<9> port) { std.egress_spec = port; }
    action flood(bit<16> group) { std.mcast_grp = group; }
    action mirror(bit<32> session) { clone(CloneType.I2E, session); }
    action report() { digest<sighting_t>(1, { hdr.link.source, std.ingress_port }); }
    action punt() { std.egress_spec = CPU_PORT; hdr.to_cpu = { (bit<16>)std.ingress_port }; }
    action police() { entry_limit.read(colour); }

    table by_mac {
        key = { hdr.link.destination: exact; }
        actions = { forward; flood; drop; }
        default_action = drop();
        counters = hits;
        size = 64;
    }
    table acl {
        key = { hdr.link.kind: ternary; std.packet_length: range; std.ingress_port: optional; }
        actions = { forward; mirror; report; punt; drop; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 4;
    }
    table spread {
        key = { hdr.link.kind: exact; hdr.link.source: selector; }
        actions = { forward; NoAction; }
        implementation = paths;
    }
    table policed {
        key = { std.ingress_port: exact; }
        actions = { police; NoAction; }
        meters = entry_limit;
    }

    apply {
        if (hdr.from_cpu.isValid()) {
            std.egress_spec = (bit<9>)hdr.from_cpu.to_port;
            hdr.from_cpu.setInvalid();
            return;
        }
        arrivals.count((bit<32>)std.ingress_port & 7);
        last_kind.write((bit<32>)std.ingress_port & 7, hdr.link.kind);
        by_mac.apply();
        spread.apply();
        acl.apply();
        limit.execute_meter((bit<32>)std.ingress_port & 3, colour);
        policed.apply();
        if (colour == V1MODEL_METER_COLOR_RED) { drop(); }
    }
}

control Skip(inout headers_t hdr, inout nothing_t meta) { apply { } }
control Pass(inout headers_t hdr, inout nothing_t meta, inout standard_metadata_t std) { apply { } }
control Emit(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Skip(), In(), Pass(), Skip(), Emit()) main;

/* Lets ingress see the data queues, which v1model shows only to egress. Include it after <testbed.p4>.
 *
 *   queue_packets.read(depth, (bit<32>)port);             what waits at a port now
 *   next_ports.read(port, (bit<32>)(hops.first + n));     the nth port that FindNextHops gave
 *
 * Ingress adds each packet that it queues, and egress takes it off again.
 */
#ifndef TESTBED_QUEUES_P4
#define TESTBED_QUEUES_P4

@name(".testbed.queue_packets") register<depth_t>(PORTS) queue_packets;
@name(".testbed.queue_bytes") register<bit<32>>(PORTS) queue_bytes;

// The testbed fills this, for a program that applies FindNextHops in place of Route.
@name(".testbed.next_ports") register<port_t>(8192) next_ports;

const bit<32> LONGEST_FRAME_BYTES = 4672;

// For the end of ingress, when the packet's port and priority are known.
control NoteQueued(in standard_metadata_t std) {
    // One action, since BMv2 runs ingress and egress at the same time.
    action add() {
        bit<32> port = (bit<32>)std.egress_spec;
        depth_t packets;
        bit<32> bytes;
        queue_packets.read(packets, port);
        queue_packets.write(port, packets + 1);
        queue_bytes.read(bytes, port);
        queue_bytes.write(port, bytes + std.packet_length);
    }

    apply {
        if (std.priority != CONTROL_PRIORITY && std.egress_spec != DROP_PORT && std.mcast_grp == 0) {
            add();
        }
    }
}

// For the start of egress. What a full queue has dropped unseen is put right by the true depth.
control NoteDequeued(in standard_metadata_t std) {
    action remove() {
        bit<32> port = (bit<32>)std.egress_port;
        bit<32> bytes;
        queue_packets.write(port, std.deq_qdepth);
        queue_bytes.read(bytes, port);
        bytes = bytes |-| std.packet_length;
        // On BMv2, ingress may have added a few since that depth was taken.
        bit<32> most = ((bit<32>)std.deq_qdepth + 4) * LONGEST_FRAME_BYTES;
        queue_bytes.write(port, bytes - (bytes |-| most));
    }

    apply {
        if (std.priority != CONTROL_PRIORITY) {
            remove();
        }
    }
}

#endif

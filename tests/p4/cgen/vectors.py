"""Records what real BMv2 does with each program's packets, as STF files that CI replays without BMv2.

The JSON files are p4c's. After changing a program, run
testbed compile X.p4 --compiler p4c -o tests/p4/cgen/programs
and then python -m tests.p4.cgen.vectors
"""

import re
from pathlib import Path

from benchmarks.random_packets import random_test
from testbed.p4 import cgen
from testbed.stf import runner, script

FOLDER = Path(__file__).parent / "programs"
FEATURES = {"arithmetic": 40, "parsing": 150, "tables": 80, "externs": 50, "replication": 100}  # packets
PROGRAMS = {name: FOLDER / f"{name}.json" for name in (*FEATURES, "fabric")}

# A meter that never refills does not depend on the clock.
METERS = {
    "externs": ["meter_set_rates limit 1 0:300 0:900"],
    "tables": [
        "add by_exact value:0 has_extra:0 metered()",
        "meter_set_rates limit 0 0:10 0:25",
    ],
}

FABRIC_ENTRIES = """
add testbed.route destination:10.0.1.2/32 to_host(port:2, mac:02:00:0a:00:01:02)
add testbed.route destination:10.0.2.0/24 to_group(first:8, size:3, shift:0)
add testbed.route destination:10.0.0.0/8 to_group(first:16, size:2, shift:8)
add testbed.route destination:10.9.0.0/16 to_port(port:1)
add testbed.route destination:10.9.9.0/24 drop()
add testbed.next_hop slot:8 set_port(port:3)
add testbed.next_hop slot:9 set_port(port:4)
add testbed.next_hop slot:10 set_port(port:5)
add testbed.next_hop slot:16 set_port(port:6)
add testbed.next_hop slot:17 set_port(port:7)
"""


def fabric_frames():
    from scapy.contrib.roce import BTH
    from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP
    from scapy.layers.l2 import ARP, Ether

    def ip(destination, **fields):
        ethernet = Ether(src="02:00:0a:00:01:01", dst="02:00:00:00:00:fe")
        return ethernet / IP(src="10.0.1.1", dst=destination, **fields)

    roce = UDP(sport=49152, dport=4791) / BTH(opcode=4, dqpn=7, psn=1) / bytes(16)
    frames = [ip(to, tos=2) / roce for to in ("10.0.1.2", "10.9.1.1", "10.9.9.1", "192.0.2.1")]
    for port in range(49152, 49160):
        frames += [ip(to) / UDP(sport=port, dport=4791) / bytes(12) for to in ("10.0.2.1", "10.7.0.1")]
        frames.append(ip("10.0.2.1") / TCP(sport=port, dport=4791, flags="A") / b"data")
    frames += [
        ip("10.0.1.2") / TCP(flags="A", options=[("NOP", None)] * 4),  # a pure acknowledgement
        ip("10.0.1.2", tos=48 << 2) / roce,
        ip("10.0.1.2", tos=3) / roce,
        ip("10.0.1.2", ttl=2) / roce,
        ip("10.0.1.2", ttl=1) / roce,
        ip("10.0.1.2", chksum=1) / roce,
        ip("10.0.2.1") / ICMP(),
        ip("10.0.2.1", frag=100, proto=17) / bytes(16),
        ip("10.0.2.1", options=[IPOption_NOP()] * 4) / roce,
        Ether(src="02:00:0a:00:01:01", dst="ff:ff:ff:ff:ff:ff")
        / ARP(hwsrc="02:00:0a:00:01:01", psrc="10.0.1.1"),
    ]
    return [bytes(frame) for frame in frames] + [bytes(frames[0])[:length] for length in (10, 30, 36)]


def inputs(name):
    """The lines of a test that expects nothing yet."""
    program = cgen.load(PROGRAMS[name])
    if name != "fabric":
        return METERS.get(name, []) + [
            as_text(line.statement) for line in random_test(program, FEATURES[name])
        ]
    lines = FABRIC_ENTRIES.strip().split("\n")
    lines += [f"packet {1 + number % 2} {frame.hex()}" for number, frame in enumerate(fabric_frames())]
    cells = {name: range(0, 256, 32) if "depth" in name else range(8) for name in program.counters}
    return lines + [f"counter_read {name} {index}" for name in cells for index in cells[name]]


def as_text(statement):
    def call(action):
        return f"{action.action}({', '.join(map(':'.join, action.arguments))})"

    match statement:
        case script.Packet(port, frame):
            return f"packet {port} {frame.hex()}"
        case script.Add(table, priority, match, action):
            return f"add {table} {priority} {' '.join(map(':'.join, match))} {call(action)}"
        case script.SetDefault(table, action):
            return f"setdefault {table} {call(action)}"
    return " ".join(filter(None, [statement.verb, statement.name, *map(str, statement.numbers)]))


def on_bmv2(name, lines):
    return runner.run(PROGRAMS[name].read_bytes(), script.parse("\n".join(lines), "line"), "bmv2")


def record(name):
    lines = inputs(name)
    # BMv2's threads race, so different frames on one port come in no fixed order.
    racing = {e.place for e in on_bmv2(name, lines).exchanges if len(dict(e.sent)) < len(set(e.sent))}
    lines = [line for number, line in enumerate(lines, 1) if f"line:{number}" not in racing]
    result = on_bmv2(name, lines)
    recorded = {f"line:{number}": [line] for number, line in enumerate(lines, 1) if "_read " not in line}
    for exchange in result.exchanges:
        expected = [f"expect {port} {data.hex()} $" for port, data in exchange.sent]
        recorded[exchange.place] += expected or ["no_packet"]
    for warning in result.warnings:
        if "refused" in warning:
            del recorded[warning.partition(": ")[0]]
    for reading in result.readings:
        if found := re.fullmatch(r"(\S+): (\S+)\[(\d+)\] \D*(\d+) packets?\D*(\d+) bytes?", reading):
            place, counter, index, packets, size = found.groups()
            checks = (f"packets == {packets}", f"bytes == {size}")[: 1 if packets == "0" else 2]
            recorded[place] = [f"check_counter {counter}({index}) {check}" for check in checks]
    heading = "# Recorded from simple_switch_grpc by: python -m tests.p4.cgen.vectors"
    return "\n".join([heading, *(line for group in recorded.values() for line in group), ""])


if __name__ == "__main__":
    for program_name in PROGRAMS:
        (FOLDER / f"{program_name}.stf").write_text(record(program_name))

import itertools
import random
import socket
import struct
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed import topology
from testbed.p4runtime.client.routes import RouteTables, aggregate
from testbed.topology import names
from testbed.topology.neighbours import neighbours
from testbed.topology.routes import UDP, Routes, flow_hash


def frame(fabric, source, destination, source_port):
    addresses = b"".join(socket.inet_aton(fabric.host[name].ip) for name in (source, destination))
    ip = struct.pack("!BBHIBBH", 0x45, 2, 28, 0, 64, UDP, 0) + addresses
    return bytes(12) + b"\x08\x00" + ip + struct.pack("!4H", source_port, 4791, 8, 0)


def generated(tmp_path, text):
    (tmp_path / "t.yaml").write_text(text)
    return topology.load(str(tmp_path / "t.yaml"))


def assert_frames_take_the_planned_paths(running, planned, down=()):
    routes, draw = Routes(planned, down), random.Random(1)
    pairs = list(itertools.permutations(planned.host, 2))
    for source, destination in draw.sample(pairs, min(len(pairs), 300)):
        source_port = draw.randrange(49152, 65536)
        nodes, arrived = running.carry(source, frame(planned, source, destination, source_port))
        if not routes.connects(source, destination):
            assert nodes[-1] == destination  # by the link that is down
            continue
        hashed = flow_hash(planned.host[source].ip, planned.host[destination].ip, UDP, source_port, 4791)
        assert nodes == [port.peer for port in routes.path(source, destination, hashed)]
        assert arrived[:6].hex(":") == planned.host[destination].mac


@pytest.mark.parametrize(
    "text",
    [
        "{generator: fattree, k: 4}",
        "{generator: leafspine, leaves: 3, spines: 5, hosts_per_leaf: 2}",
        "{generator: leafspine, leaves: 6, spines: 3, hosts_per_leaf: 13}",  # enough for aggregated routes
    ],
)
@pytest.mark.parametrize("p4", ["fabric", "tutorial"])
def test_frames_take_the_planned_paths_before_during_and_after_a_fault(fabric_of, tmp_path, text, p4):
    fabric = generated(tmp_path, text)
    running, planned = fabric_of(fabric, p4), replace(fabric, single_path=p4 == "tutorial")
    trunks = [link for link in fabric.links if link.a in fabric.switch and link.b in fabric.switch]
    for down in (), (trunks[0], trunks[-1], fabric.uplink("h3").link), ():
        running.plane.reroute(down)
        assert_frames_take_the_planned_paths(running, planned, down)


def test_the_hash_does_not_polarise_a_fat_tree(fabric_of):
    fabric = topology.load("fattree")
    running = fabric_of(fabric)
    cores = Counter(running.carry("h1", frame(fabric, "h1", "h16", 49152 + n))[0][2] for n in range(400))
    assert len(cores) == 4 and min(cores.values()) > 70


def test_a_host_that_is_cut_off_keeps_its_route_so_that_the_fault_takes_its_packets(fabric_of):
    fabric = topology.load("leafspine")
    running = fabric_of(fabric)
    running.plane.reroute([*names.links(fabric, "leaf4-spine1"), *names.links(fabric, "leaf4-spine2")])
    assert running.carry("h1", frame(fabric, "h1", "h8", 50000))[0][-2:] == ["leaf4", "h8"]


def test_spraying_uses_every_path_and_flowlets_move_only_after_a_pause(fabric_of):
    fabric = topology.load("leafspine")
    data = frame(fabric, "h1", "h8", 50000)

    def spines(running, gap_us):
        return {running.carry("h1", data, 1000 * gap_us * step)[0][1] for step in range(1, 40)}

    assert len(spines(fabric_of(fabric, "spray"), 0)) == 2
    # Slowed 1,000 times, a real gap of 10 us is about 10 ms.
    assert len(spines(fabric_of(fabric, "flowlet", flowlet_gap=10e-6), 9_000)) == 1
    assert len(spines(fabric_of(fabric, "flowlet", flowlet_gap=10e-6), 11_000)) == 2


def test_a_fat_tree_needs_a_route_for_each_port_not_for_each_host(tmp_path):
    fabric = generated(tmp_path, "{generator: fattree, k: 8}")
    tables = RouteTables(fabric)
    assert max(len(tables.multipath(name)) for name in fabric.switch) <= 8


@given(st.dictionaries(st.integers(0, 2**32 - 1) | st.integers(0, 63), st.integers(0, 3), min_size=1))
def test_aggregated_prefixes_route_every_address_as_before(hops):
    table = aggregate(hops)
    assert len(table) <= len(hops)
    for address, hop in hops.items():
        matches = [(length, prefix) for prefix, length in table if (address ^ prefix) >> (32 - length) == 0]
        assert table[max(matches)[::-1]] == hop


def test_a_host_with_a_gateway_sends_other_subnets_frames_to_it():
    fabric = topology.load("leafspine")
    h1, h2, h3 = fabric.hosts[:3]
    assert neighbours(fabric, h1)[h3.ip] == h3.mac
    found = neighbours(fabric, replace(h1, prefix_length=24, gateway_ip="10.9.9.9", gateway_mac="gateway"))
    assert (found[h2.ip], found[h3.ip], found["10.9.9.9"]) == (h2.mac, "gateway", "gateway")

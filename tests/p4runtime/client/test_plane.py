"""One switch over gRPC. The same tests run on the embedded switch and on BMv2."""

import json
import socket
import struct
import time
from contextlib import ExitStack, closing
from unittest.mock import Mock

import pytest

from testbed import topology
from testbed.base.errors import RunError
from testbed.p4.entries import entities
from testbed.p4.finding import find_program
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions
from testbed.p4runtime.client import remote
from testbed.p4runtime.client.client import Client, NotPrimaryError
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.client.thresholds import Queues
from testbed.scaling import Scale
from testbed.topology import names
from testbed.topology.graph import Host, Link, Switch, Topology
from tests.engine.rig import wire_of
from tests.p4runtime.client.conftest import PROGRAMS
from tests.p4runtime.client.test_routes import frame
from tests.p4runtime.server.harness import DEVICE_ID, SWITCHES

HOSTS = tuple(Host(f"h{n}", f"10.0.0.{n}", f"02:00:00:00:00:0{n}", 1, f"h{n}") for n in (1, 2, 3))
LINKS = tuple(Link(f"h{n}", 0, "s1", n, 1e9, 0.0, 2**20) for n in (1, 2, 3))
STAR = Topology("star", HOSTS, (Switch("s1", DEVICE_ID, 0),), LINKS)
OBJECTS = str(PROGRAMS / "objects.p4")


def link_frame(destination, kind=0, source=9):
    return destination.to_bytes(6, "big") + source.to_bytes(6, "big") + struct.pack("!H", kind)


class Bench:
    def __init__(self, switch, stack, folder):
        self.switch, self._stack, self._folder = switch, stack, folder

    def connect(self):
        return self._stack.enter_context(closing(remote.connect("s1", self.switch.address, DEVICE_ID, 60)))

    def start(self, p4=None, entries=None, controller=None, **options):
        for name, text in {"entries": entries, "controller.py": controller}.items():
            (self._folder / name).write_text(text or "")
        options["entries"] = (str(self._folder / "entries"),)
        options["controller"] = controller and str(self._folder / "controller.py")
        programs = load_programs(ProgramOptions(p4=p4, **options), STAR)
        queues = Queues(dict.fromkeys(LINKS, wire_of(1e6)), Scale(1000, 1000))
        plane = ControlPlane(STAR, programs, {"s1": self.connect()}, queues, None)
        plane.set_up()
        return plane

    def ports(self, data, port=1):
        return sorted(out for out, _ in self.switch.exchange(port, data))


@pytest.fixture(params=SWITCHES)
def bench(request, tmp_path):
    with closing(request.param()) as switch, ExitStack() as stack:
        yield Bench(switch, stack, tmp_path)


def eventually(attempt):
    deadline = time.monotonic() + 30
    while not (result := attempt()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return result


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_ternary_lines_the_lower_number_wins(bench, order):
    lines = [
        "table_add acl forward 0x0800&&&0xff00 0->999 0&&&0 => 2 10",
        "table_add acl forward 0x0806&&&0xffff 0->999 0&&&0 => 3 20",
    ]
    bench.start(OBJECTS, "\n".join(lines[::order]))
    assert bench.ports(link_frame(1, 0x0806)) == [2]


def test_of_two_ternary_json_entries_the_higher_number_wins(bench):
    common = {"table": "acl", "match": {"hdr.link.kind": [1, 1]}, "action_name": "forward"}
    listed = [{**common, "action_params": {"port": port}, "priority": port} for port in (2, 3)]
    bench.start(OBJECTS, json.dumps({"table_entries": listed}))
    assert bench.ports(link_frame(1, 1)) == [3]


def test_a_command_file_sets_up_multicast_mirrors_groups_and_meters(bench):
    bench.start(
        OBJECTS,
        """
        table_set_default by_mac flood 1
        mc_mgrp_create 1
        mc_node_create 0 2 3
        mc_node_associate 1 0
        table_add by_mac forward 2 => 2
        table_add acl mirror 5&&&0xffff 0->999 0&&&0 => 7 0
        mirroring_add 7 1
        act_prof_create_member paths forward 1
        act_prof_create_member paths forward 3
        act_prof_create_group paths
        act_prof_add_member_to_group paths 0 0
        act_prof_add_member_to_group paths 1 0
        table_indirect_add spread 6 => 1
        table_indirect_add_with_group spread 7 => 0
        meter_array_set_rates limit 1:1000 1:1000
        meter_set_rates limit 2 0.000001:1 0.000001:1
        table_add policed police 3 =>
        meter_set_rates entry_limit 0 0.000001:1 0.000001:1
        """,
    )
    assert [bench.ports(link_frame(*each)) for each in ((1,), (2,), (2, 5), (2, 6))] == [
        [2, 3],
        [2],
        [1, 2],
        [3],
    ]
    assert {bench.ports(link_frame(2, 7, source))[0] for source in range(16)} == {1, 3}
    for policed in 2, 3:
        assert [] in [bench.ports(link_frame(2), policed) for _ in range(5)]


def test_another_controller_can_be_primary_with_id_1_while_telemetry_goes_on(bench):
    plane = bench.start()
    stray = frame(STAR, "h1", "h3", 1).replace(bytes([10, 0, 0, 3]), bytes([10, 0, 0, 9]))
    assert bench.ports(stray) == []
    user, info = bench.connect(), find_program("fabric").info
    route = entities.table_entry(info, info.tables.named("route"), ["10.0.0.9/32"], "to_port", [2])
    user.write([entities.update_of(route)])
    assert bench.ports(stray) == [2]
    totals = plane.decoder().decode(plane.poll(1.0, final=True)).totals
    assert (totals["s1", 1].rx_bytes, totals["s1", 1].program_drops, totals["s1", 2].tx_packets) == (84, 1, 1)
    with pytest.raises(RunError, match="mine:2: s1 refused an entry: ALREADY_EXISTS"):
        user.write(
            [entities.update_of(route, entities.Update.MODIFY), entities.update_of(route)],
            ["mine:1", "mine:2"],
        )


def test_counters_direct_counters_and_digests_become_records(bench):
    lines = "table_add by_mac forward 2 => 2\ntable_add acl report 5&&&0xffff 0->999 0&&&0 => 1"
    plane = bench.start(OBJECTS, lines, telemetry=("arrivals", "hits", "sighting_t"))
    bench.ports(link_frame(2), 3)
    decoder, records = plane.decoder(plane.poll(0.0)), []
    for kind in 0, 5:
        bench.ports(link_frame(2, kind), 3)

    def has_digest():
        records.extend(record[2:] for record in decoder.decode(plane.poll(1.0)).user)
        return len(records) >= 5

    assert eventually(has_digest)
    assert records == [
        ("counter", "In.arrivals", "3", "packets", 2),
        ("counter", "In.arrivals", "3", "bytes", 28),
        ("direct_counter", "In.hits", "00:00:00:00:00:02", "packets", 2),
        ("digest", "sighting_t", "1", "source", 9),
        ("digest", "sighting_t", "1", "port", 3),
    ]


LEARNING = """
def setup(topology, switches):
    s1 = switches["s1"]
    s1.multicast(1, topology.ports["s1"])
    s1.set_default("by_mac", "flood", {"group": 1})
    s1.add("acl", {"kind": (5, 0xFFFF)}, "report", priority=1)
    s1.add("acl", {"kind": (6, 0xFFFF)}, "punt", priority=1)
    s1.add("by_mac", [4], "drop")

def on_digest(switch, name, fields):
    switch.add("by_mac", [fields["source"]], "forward", [fields["port"]])

def on_packet(switch, frame, metadata):
    switch.modify("by_mac", [frame[:6]], "forward", [metadata["from_port"]])

def on_poll(time_s, switches):
    if time_s == 8:
        switches["s1"].delete("by_mac", [4])
        switches["s1"].set_default("by_mac", "forward", [3])
    if time_s == 9:
        switches["s1"].send(b"fourteen bytes", to_port=switches["s1"].counter("arrivals", 2)[0])
"""


def test_a_python_controller_sets_up_and_reacts(bench):
    plane = bench.start(OBJECTS, controller=LEARNING, telemetry=("sighting_t",))
    assert bench.ports(link_frame(8, 5), 3) == [1, 2, 3]
    assert eventually(lambda: plane.poll(0.0) and bench.ports(link_frame(9)) == [3])
    assert bench.ports(link_frame(4, 6), 2) == []
    assert eventually(lambda: plane.poll(0.0) and bench.ports(link_frame(4)) == [2])
    plane.poll(8)
    assert bench.ports(link_frame(4)) == [3]
    assert bench.switch.sent_after(lambda: plane.poll(9)) == [(1, b"fourteen bytes")]


def test_a_controllers_mistake_names_its_line(fabric_of, tmp_path):
    (tmp_path / "c.py").write_text(
        "def setup(topology, switches):\n    switches['s1'].add('by_max', [1], 'drop')"
    )
    with pytest.raises(RunError, match='c.py:2: the program has no table "by_max". Did you mean "by_mac"'):
        fabric_of(STAR, "objects", controller=str(tmp_path / "c.py"))


def test_a_controllers_own_routes_replace_the_generated_ones(fabric_of, tmp_path):
    code = "def setup(topology, switches):\n    switches['s1'].add('route', ['10.0.0.0/8'], 'to_port', [3])"
    (tmp_path / "c.py").write_text(code)
    running = fabric_of(STAR, controller=str(tmp_path / "c.py"))
    assert running.carry("h1", frame(STAR, "h1", "h2", 1))[0] == ["s1", "h3"]


def test_routes_that_cannot_be_repaired_are_named(fabric_of, tmp_path, monkeypatch):
    code = (
        "def setup(topology, switches):\n    switches['leaf1'].add('route', ['10.0.0.0/8'], 'to_port', [3])"
    )
    (tmp_path / "c.py").write_text(code)
    fabric = topology.load("leafspine")
    running = fabric_of(fabric, controller=str(tmp_path / "c.py"))
    monkeypatch.setattr(Client, "write", Mock(side_effect=NotPrimaryError("held")))
    running.plane.reroute(names.links(fabric, "leaf2-spine1"))
    assert list(map(str, running.plane.notes[:2])) == [
        "The routes of leaf1 were not repaired: they come from your entries or controller.",
        "The routes of leaf2 were not repaired: another controller holds it.",
    ]


def test_a_register_is_written_from_a_file_and_read_as_telemetry(fabric_of, tmp_path):
    (tmp_path / "e").write_text("register_write last_kind 7 77")
    running = fabric_of(STAR, "objects", entries=(str(tmp_path / "e"),), telemetry=("last_kind",))
    decoder = running.plane.decoder(running.plane.poll(0.0))
    running.carry("h2", link_frame(1, 5))
    changes = [decoder.decode(running.plane.poll(time_s)).user for time_s in (1.0, 2.0)]
    assert [[(each.key, each.value) for each in records] for records in changes] == [
        [("2", 5), ("7", 77)],
        [],
    ]


def test_a_switch_that_never_answers_is_an_error_not_an_exit():
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(RunError, match="s1 did not answer"):
        remote.connect("s1", f"127.0.0.1:{mute.getsockname()[1]}", 1, timeout_s=0.2)

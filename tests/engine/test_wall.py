"""Both wall-clock drivers, on veths in a private namespace."""

import functools
import socket
import subprocess
import threading
import time

import pytest

from testbed.engine.net.wall import SwitchDriver
from testbed.engine.transport.options import TransportOptions
from testbed.engine.transport.tuning import tune
from testbed.engine.transport.wall import RoceHost
from testbed.job import Flow
from testbed.live.fabric import linux, sandbox
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions
from testbed.p4runtime.client.local import LocalClient
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.client.thresholds import Queues
from testbed.p4runtime.server.fleet import Fleet
from testbed.p4runtime.server.local import LocalStub
from testbed.topology.neighbours import next_hop_mac
from tests.engine.rig import job_of, star, wire_of

pytestmark = pytest.mark.live

TOPOLOGY = star(2)
WIRES = dict.fromkeys(TOPOLOGY.links, wire_of(80e6, 0.005, 512))
SIZE = 500 * 4096


def cables(mtu_of_h2=4608):
    linux.set_network_sysctls({"ipv6/conf/default/disable_ipv6": 1})
    for host, mtu in ("h1", 4608), ("h2", mtu_of_h2):
        commands = f"link add {host} mtu {mtu} type veth peer name to-{host} mtu {mtu}\n"
        commands += f"link set {host} up\nlink set to-{host} up\n"
        subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
    fleet = Fleet(TOPOLOGY, WIRES, 1, lambda: 0)
    return fleet, SwitchDriver(fleet.network, {("h1", 0): "to-h1", ("h2", 0): "to-h2"})


def transfer(mtu_of_h2, limit_s, _outside):
    fleet, driver = cables(mtu_of_h2)
    driver.start()
    clients = {"s1": LocalClient("s1", LocalStub(fleet.devices["s1"]), 1)}
    programs = load_programs(ProgramOptions(), TOPOLOGY, "dcqcn")
    ControlPlane(TOPOLOGY, programs, clients, Queues(WIRES), fleet).set_up()
    flows = [Flow("h1", "h2", 50_000)]
    tuning = tune(TransportOptions(), TOPOLOGY, WIRES, job_of(flows), wall_clock=True)
    hosts = [RoceHost(name, {name: 80e6}, TOPOLOGY, flows, tuning, next_hop_mac) for name in ("h1", "h2")]
    start_s, delivered, done = time.monotonic(), [], threading.Event()

    def receive():
        while not done.is_set():
            delivered.extend(hosts[1].poll(time.monotonic() + 0.05))

    receiver = threading.Thread(target=receive)
    receiver.start()
    hosts[0].send(0, SIZE, 9, time.monotonic())
    acknowledged = hosts[0].poll(start_s + limit_s)
    done.set()
    receiver.join()
    result = {
        "notices": [(*notice[:3], notice.time_s - start_s) for notice in delivered + acknowledged],
        "bytes": hosts[1].flow_counts()[0].delivered_bytes,
        "sent": hosts[0].network.totals().ports["h1", 0].tx_packets,
        "received": fleet.network.totals().ports["s1", 1].rx_packets,
        "health": driver.health(),
    }
    driver.stop()
    fleet.close()
    for host in hosts:
        host.loop.close()
        host.network.close()
    return result


def overflow(_outside):
    fleet, driver = cables()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as sender:
        for _ in range(3000):
            sender.sendto(bytes(100), ("h1", 0))
    driver.start()
    deadline_s = time.monotonic() + 30
    while fleet.network.totals().program_drops["s1"] < 2048:
        assert time.monotonic() < deadline_s
        time.sleep(0.01)
    counts = fleet.network.totals().program_drops["s1"], driver.health().socket_drops
    driver.stop()
    fleet.close()
    return counts


def test_a_message_crosses_veths_and_a_switch_no_faster_than_the_links():
    result = sandbox.call(functools.partial(transfer, 4608, 30))
    delivered, acknowledged = result["notices"]
    assert (delivered[:3], acknowledged[:3], result["bytes"]) == ((True, 0, 9), (False, 0, 9), SIZE)
    assert delivered[3] > 500 * 4154 * 8 / 80e6 + 0.01
    assert acknowledged[3] > delivered[3] + 0.009
    assert result["sent"] >= result["received"] >= 500
    assert (result["health"].socket_drops, result["health"].oversize_drops) == (0, 0)


def test_frames_too_large_for_an_interface_are_counted():
    result = sandbox.call(functools.partial(transfer, 1500, 0.5))
    assert result["notices"] == []
    assert result["health"].oversize_drops > 0


def test_what_a_full_ring_loses_is_counted():
    assert sandbox.call(overflow) == (2048, 3000 - 2048)

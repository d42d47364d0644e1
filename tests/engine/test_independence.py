"""What happens at one switch does not depend on the events of another that it never hears from."""

from testbed.engine.transport.hosts import Hosts
from testbed.engine.transport.options import TransportOptions
from testbed.engine.transport.tuning import tune
from testbed.job import Flow
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions
from testbed.p4runtime.client.local import LocalClient
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.client.thresholds import Queues
from testbed.p4runtime.server.fleet import Fleet
from testbed.p4runtime.server.local import LocalStub
from testbed.topology.graph import Link, Switch, Topology
from tests.engine.rig import RATE_BPS, US, finish, job_of, star, wire_of

LINKS = [Link(f"h{n}", 0, f"s{(n + 2) // 3}", n, RATE_BPS, US, 2**20) for n in range(1, 7)]
TRUNK = Link("s1", 9, "s2", 9, RATE_BPS, US, 2**20)
TOPOLOGY = Topology("two stars", star(6).hosts, (Switch("s1", 1, 0), Switch("s2", 2, 0)), (*LINKS, TRUNK))
FLOWS = [Flow(f"h{a}", f"h{b}", 50_000) for a, b in ((2, 1), (3, 1), (5, 4), (6, 4))]


def seen_at_s1(busy_flows):
    """Two incasts, with random marks, random loss and each hop's timestamps."""
    wires = dict.fromkeys(TOPOLOGY.links, wire_of(buffer_packets=16))
    fleet = Fleet(TOPOLOGY, wires, 1, lambda: 0)
    clients = {name: LocalClient(name, LocalStub(each), each.id) for name, each in fleet.devices.items()}
    programs = load_programs(ProgramOptions(), TOPOLOGY, "hpcc")
    ControlPlane(TOPOLOGY, programs, clients, Queues(wires), fleet).set_up()
    tuning = tune(TransportOptions(), TOPOLOGY, wires, job_of(FLOWS))
    hosts = Hosts(fleet.network, TOPOLOGY, TOPOLOGY.host, FLOWS, tuning)
    for link in LINKS:
        fleet.network.set_link(link, loss=0.01)
    for flow in busy_flows:
        hosts.send(flow, 500 * 4096 + flow, time_s=0.003 * US * (flow > 1))
    notices = [notice for notice in finish(fleet.network, hosts) if notice.flow < 2]
    echoes = [echo for echo in hosts.take_echoes() if echo.flow < 2]
    port = fleet.network.totals().ports["s1", 1]
    fleet.close()
    return notices, echoes, port


def test_a_switch_has_its_own_clock_and_its_own_random_numbers():
    notices, echoes, port = alone = seen_at_s1([0, 1])
    assert len(notices) == 4 and echoes[-1].hops[0].time_s > 0 and port.ecn_marks > 0 and port.fault_drops > 0
    assert seen_at_s1([3, 2, 1, 0]) == alone

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from testbed import topology
from testbed.base.errors import InputError
from testbed.topology import names
from testbed.topology.graph import Storage
from testbed.topology.routes import UDP, Routes, flow_hash

LAB = Path(__file__).parent / "fixtures" / "lab.yaml"
SMALL = "generator: leafspine\nleaves: 2\nspines: 2\nhosts_per_leaf: 1\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "lab.yaml").write_bytes(text.encode())
        return topology.load(str(tmp_path / "lab.yaml"))

    return load


def test_leafspine_is_the_documented_fabric():
    fabric = topology.load("LeafSpine")
    assert [(host.name, host.gpus) for host in fabric.hosts] == [(f"h{n}", 8) for n in range(1, 9)]
    assert list(fabric.switch) == ["leaf1", "leaf2", "leaf3", "leaf4", "spine1", "spine2"]
    assert {(link.rate_bps, link.delay_s, link.buffer_bytes) for link in fabric.links} == {
        (400e9, 1e-6, 2**21)
    }
    assert [port.peer for port in fabric.ports["leaf2"].values()] == ["h3", "h4", "spine1", "spine2"]


@pytest.mark.parametrize("k", [2, 4, 8])
def test_a_fat_tree_has_the_textbook_counts(load, k):
    fabric = load(f"generator: fat-tree\nk: {k}")
    assert len({host.ip for host in fabric.hosts}) == k**3 // 4
    assert Counter(switch.tier for switch in fabric.switches) == {0: k * k // 2, 1: k * k // 2, 2: k * k // 4}
    assert {len(fabric.ports[switch]) for switch in fabric.switch} == {k}


def test_the_hash_reaches_every_core_between_two_pods():
    fabric = topology.load("fattree")
    a, b = fabric.host["h1"].ip, fabric.host["h16"].ip
    paths = [
        Routes(fabric).path("h1", "h16", flow_hash(a, b, UDP, port, 4791)) for port in range(50000, 50064)
    ]
    assert {path[3].node for path in paths} == {"core1", "core2", "core3", "core4"}


def test_routes_avoid_a_link_that_is_down():
    fabric = topology.load("leafspine")
    routes = Routes(fabric, names.links(fabric, "Spine1 - leaf4"))
    assert [port.peer for port in routes.next_hops("leaf1", "h8")] == ["spine2"]
    assert [port.peer for port in routes.next_hops("leaf1", "h3")] == ["spine1", "spine2"]


def test_on_rails_the_nth_gpu_of_every_server_shares_a_leaf():
    fabric = topology.load("rail")
    on_leaf3 = [host for host in fabric.hosts if fabric.uplink(host.name).peer == "leaf3"]
    assert [(host.name, host.server) for host in on_leaf3[:2]] == [("h3", "server1"), ("h11", "server2")]


def test_a_format_1_file_opens_whole():
    fabric = topology.load(str(LAB))
    assert [(h.name, h.gpus, h.server) for h in fabric.gpu_hosts] == [
        ("a1", 4, "rack-a"),
        ("a2", 4, "rack-a"),
        ("b1", 8, "b1"),
    ]
    assert (fabric.host["a1"].ip, fabric.host["a1"].mac) == ("10.9.0.1", "08:00:00:00:09:01")
    assert fabric.uplink("b1").peer_number == 7
    assert [(link.rate_bps, link.delay_s, link.buffer_bytes) for link in fabric.links[3:5]] == [
        (400e9, 2e-6, 2**20),
        (100e9, 5e-6, 4 * 2**20),
    ]
    assert fabric.host["nas"].storage == Storage(80e9, 40e9, 80e-6, 32, 512)
    assert (fabric.scale_up_bps, fabric.switch["top"].tier) == (900e9, 1)


def test_an_untidy_copy_is_the_same_topology(load):
    text = LAB.read_text().replace("100Gbit/s", '"100 Gbps"').replace("gpus_per_host", "GPUs-per-host")
    assert load("\ufeff" + text.replace("a1 - tor-a", "A1 TOR-A").replace("\n", "\r\n")) == topology.load(
        str(LAB)
    )


def test_a_link_beside_a_generator_amends_it(load):
    plain, amended = load(SMALL), load(SMALL + "links: [{between: spine1 - leaf2, rate: 100G}]")
    assert amended.links == tuple(
        replace(link, rate_bps=100e9) if link.name == "leaf2-spine1" else link for link in plain.links
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            SMALL + "links: [leaf1 - spin2]",
            'lab.yaml:5: link "leaf1 - spin2" names an unknown node "spin2". Did',
        ),
        (SMALL + "rat: 1G", 'lab.yaml:5: unknown key "rat". Did you mean "rate"'),
        (SMALL + "rate: -4G", 'lab.yaml:5: rate: "-4G" is negative'),
        (SMALL + "rate: 400", "with its unit"),
        (SMALL + "buffer: 100", "one packet"),
        (SMALL + "format: 2", "newer"),
        (SMALL + "switches: [lonely]", 'lab.yaml:5: the topology is disconnected: no path joins "lonely"'),
        (SMALL + f"links: [{'h1 - spine1, ' * 8}]", "over 8 links"),
        (SMALL + "links: [h1 - h2]", "two hosts"),
        (SMALL + "hosts: [h9]", "has no link"),
        (SMALL + "hosts: ['a;b']", "cannot name a node"),
        (SMALL + "hosts: {h1: {ip: 10.1.1.1}, h2: {ip: 10.1.1.1}}", "has the address 10.1.1.1"),
        (SMALL.replace("leaves: 2", "leaves: 600"), "ports 1 to 510"),
        (SMALL.replace("hosts_per_leaf: 1", "hosts_per_leaf: 40000"), "limit of 40,000 nodes"),
        ("generator: fattree\nk: 5", "even k"),
        ("generater: rail", 'Did you mean "generator"'),
        ("leaves: 4", 'needs "links", or a "generator"'),
    ],
)
def test_a_wrong_file_is_refused_with_its_place_and_a_way_out(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_default_storage_is_attached_once_and_said():
    fabric = topology.with_storage(topology.load("leafspine"))
    assert [fabric.uplink(host.name).peer for host in fabric.storage_hosts] == ["leaf4", "leaf2"]
    assert len({host.ip for host in fabric.hosts}) == 10
    assert "default nodes were attached" in str(fabric.notes[0])
    assert topology.with_storage(fabric) is fabric

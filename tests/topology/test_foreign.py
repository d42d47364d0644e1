import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings

from testbed import topology
from testbed.base.errors import InputError
from testbed.topology import simai
from testbed.topology.routes import Routes
from tests.damage import damaged

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_tutorial_topology_keeps_its_names_addresses_and_ports():
    fabric = topology.load(str(FIXTURES / "topology.json"))
    h2 = fabric.host["h2"]
    assert (h2.ip, h2.prefix_length, h2.mac, h2.gpus) == ("10.0.6.2", 24, "08:00:00:00:06:02", 1)
    assert (h2.gateway_ip, h2.gateway_mac) == ("10.0.6.99", "08:00:00:00:06:00")
    assert {number: port.peer for number, port in fabric.ports["s1"].items()} == {2: "s2", 4: "h1"}
    # The tutorials hand the text "3" to tc, for which it is microseconds.
    assert [(link.rate_bps, link.delay_s) for link in fabric.links] == [(5e6, 0), (5e6, 0), (0.5e6, 3e-6)]
    assert fabric.rates_are_emulated and fabric.switch["s2"].cpu_port == 255


def test_entries_are_found_from_the_folder_above_as_the_tutorials_name_them(tmp_path):
    (tmp_path / "pod topo").mkdir()
    text = (FIXTURES / "topology.json").read_text()
    file = tmp_path / "pod topo" / "any name.txt"
    file.write_text(text.replace('"s1": {}', '"s1": {"runtime_json": "pod topo/s1-runtime.json"}'))
    with pytest.raises(InputError, match="switches.s1.runtime_json: the file"):
        topology.load(str(file))
    (file.parent / "s1-runtime.json").write_text("{}")
    assert topology.load(str(file)).switch["s1"].entries == (str(file.parent / "s1-runtime.json"),)


@pytest.mark.parametrize(
    ("strategy", "ip", "mac", "gateway"),
    [
        ("l2", "10.0.0.7", "00:00:0a:00:00:07", None),
        ("mixed", "10.0.2.7", "00:00:0a:00:02:07", "10.0.2.254"),
        ("l3", "10.2.7.2", "00:00:0a:02:07:02", "10.2.7.1"),
    ],
)
def test_p4app_hosts_get_the_addresses_of_p4_utils(tmp_path, strategy, ip, mac, gateway):
    (tmp_path / "p4app.json").write_text((FIXTURES / "p4app.json").read_text().replace("mixed", strategy))
    host = topology.load(str(tmp_path)).host["h7"]
    assert (host.ip, host.mac, host.gateway_ip) == (ip, mac, gateway)


def test_p4app_links_keep_their_settings_and_are_numbered_in_name_order():
    fabric = topology.load(str(FIXTURES / "p4app.json"))
    assert [(link.name, link.b_port, link.rate_bps) for link in fabric.links] == [
        ("h1-s1", 1, 2e6),
        ("h7-s2", 1, 4e6),
        ("s1-s2", 2, 4e6),
    ]
    assert (fabric.links[2].delay_s, fabric.links[2].buffer_bytes) == (0.002, 20 * 4154)
    assert fabric.faults == ("loss:s1-s2:1%",)
    assert fabric.program == str(FIXTURES / "router.p4")


def test_a_simai_topology_has_a_host_for_each_gpu():
    fabric = topology.load(str(FIXTURES / "simai.txt"))
    assert [(host.server, fabric.uplink(host.name).peer) for host in fabric.hosts] == [
        ("server1", "s6"),
        ("server1", "s7"),
        ("server2", "s6"),
        ("server2", "s7"),
    ]
    assert (fabric.scale_up_bps, fabric.faults) == (2400e9, ("loss:s7-s8:0.001",))


def test_a_cut_simai_topology_is_refused(tmp_path):
    (tmp_path / "cut").write_text("\n".join((FIXTURES / "simai.txt").read_text().splitlines()[:-1]))
    with pytest.raises(InputError, match="counts 10 links, but 9 follow"):
        topology.load(str(tmp_path / "cut"))


@pytest.mark.parametrize("name", ["leafspine", "rail", "fattree"])
def test_an_export_to_simai_keeps_the_gpus_and_the_capacity(tmp_path, name):
    before = topology.load(name)
    simai.write(before, tmp_path / "exported")
    after = topology.load(str(tmp_path / "exported"))
    assert (after.gpus, len(after.switches)) == (before.gpus, len(before.switches))
    assert sum(link.rate_bps for link in after.links) == sum(link.rate_bps for link in before.links)
    assert len({host.server for host in after.hosts}) == len({host.server for host in before.hosts})


def test_published_simai_topologies_are_read(shared_data):
    fabrics = [topology.load(str(path)) for path in sorted((shared_data / "topo").iterdir())]
    assert [(fabric.gpus, len(fabric.switches)) for fabric in fabrics] == [(16, 16), (16, 72)]


@pytest.mark.parametrize("name", ["lab.yaml", "topology.json", "p4app.json", "simai.txt"])
def test_a_damaged_file_is_refused_or_is_a_connected_fabric(tmp_path, name):
    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(damaged((FIXTURES / name).read_text()))
    def check(text):
        (tmp_path / name).write_text(text)
        try:
            fabric = topology.load(str(tmp_path / name))
        except InputError as error:
            assert name in str(error)
        else:
            assert all(Routes(fabric).connects(fabric.hosts[0].name, host.name) for host in fabric.hosts)

    check()


def loaded(folder, name, **content):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(content))
    return topology.load(str(folder / name))


PAIR = {"hosts": {"h1": {}, "h2": {}}, "switches": {"s1": {}}, "links": [["h1", "s1"], ["h2", "s1"]]}


def test_keys_that_the_tutorials_ignore_are_accepted_with_a_note(tmp_path):
    more = {"switches": {"s1": {"runtime_jsn": "x", "priority_queues": 4}}, "topology": "pod", "_comment": ""}
    fabric = loaded(tmp_path, "topology.json", **PAIR | more)
    assert [note.rpartition(": ")[2] for note in map(str, fabric.notes[:-1])] == [
        'the key "topology" is ignored.',
        'the key "runtime_jsn" is ignored. Did you mean "runtime_json"?',
    ]


def test_a_tutorials_latency_is_milliseconds_as_a_number_and_tcs_as_text(tmp_path):
    links = [["h1", "s1", "250", 1, "spare"], ["h2", "s1", 2]]
    fabric = loaded(tmp_path, "topology.json", **PAIR | {"links": links})
    assert [link.delay_s for link in fabric.links] == [250e-6, 2e-3]


def test_a_folders_topology_is_the_one_that_its_makefile_names_or_the_only_one(tmp_path):
    loaded(tmp_path, "pod/topology.json", **PAIR)
    assert topology.load(str(tmp_path)).name == "pod"
    loaded(tmp_path, "triangle/topology.json", **PAIR)
    with pytest.raises(InputError, match="holds several topologies"):
        topology.load(str(tmp_path))
    (tmp_path / "Makefile").write_text("# TOPO = pod/topology.json\nTOPO = triangle/topology.json\n")
    assert topology.load(str(tmp_path)).name == "triangle"


def test_the_record_of_a_p4_utils_run_is_not_taken_for_the_topology(tmp_path):
    fabric = loaded(tmp_path, "p4app.json", topology=PAIR)
    with pytest.raises(InputError, match="Give its p4app.json"):
        loaded(tmp_path, "topology.json", multigraph=False, nodes=[], links=[])
    assert topology.load(str(tmp_path)) == fabric
    assert [(host.ip, host.prefix_length) for host in fabric.hosts] == [("10.0.0.1", 8), ("10.0.0.2", 8)]


LINE = {
    "hosts": {"h1": {}, "h2": {}},
    "switches": {"s5": {"cpu_port": True}, "s9": {}},
    "links": [["s9", "s5", {"sw_ip1": "20.0.0.1/24", "queue_length": 9}], ["h2", "s9"], ["h1", "s5"]],
}


def test_p4_utils_numbers_switches_in_turn_and_the_cpu_port_as_a_link(tmp_path):
    fabric = loaded(tmp_path, "p4app.json", p4_src="a.p4", topology=LINE | {"assignment_strategy": "mixed"})
    assert [host.ip for host in fabric.hosts] == ["10.0.1.1", "10.0.2.2"]
    # By name: h1-s5, then s5 to the CPU's bridge, then s9-s5.
    assert {number: port.peer for number, port in fabric.ports["s5"].items()} == {1: "h1", 3: "s9"}
    assert fabric.switch["s5"].cpu_port == 2
    given = LINE | {"assignment_strategy": "l3", "switches": {"s5": {}, "s9": {"device_id": 1}}}
    fabric = loaded(tmp_path, "p4app.json", topology=given)
    assert [host.ip for host in fabric.hosts] == ["10.2.1.2", "10.1.2.2"]
    assert {switch.name: switch.device_id for switch in fabric.switches} == {"s5": 2, "s9": 1}


def test_an_old_p4app_follows_the_old_rules(tmp_path):
    fabric = loaded(tmp_path, "p4app.json", program="a.p4", topology=LINE | {"default_queue_length": 20})
    assert [host.ip for host in fabric.hosts] == ["10.0.5.1", "10.0.9.2"]
    assert {number: port.peer for number, port in fabric.ports["s5"].items()} == {1: "s9", 2: "h1"}
    assert fabric.switch["s5"].cpu_port == 3
    assert [link.buffer_bytes // 4154 for link in fabric.links] == [9, 20, 20]


def test_what_a_p4app_asks_for_in_vain_gets_a_note(tmp_path):
    compiler = {"options": {"opts": "--std p4-16 -DBIG"}}
    given = PAIR | {"default": {"bw": 1, "jitter": "1ms", "auto_arp_tables": False}}
    flags, jitter = map(str, loaded(tmp_path, "p4app.json", compiler_module=compiler, topology=given).notes)
    assert "flags are not given to the compiler" in flags and '"jitter" is ignored' in jitter


def test_a_tutorials_devices_count_from_zero_in_mininets_order(tmp_path):
    links = [["h1", "s10-p1"], ["s10-p2", "s2-p2"], ["h2", "s2-p1"]]
    fabric = loaded(tmp_path, "topology.json", hosts=["h1", "h2"], switches=["s10", "s2"], links=links)
    assert {switch.name: switch.device_id for switch in fabric.switches} == {"s2": 0, "s10": 1}
    assert all(host.has_plain_interfaces for host in fabric.hosts)
    assert [switch.device_id for switch in topology.load("dumbbell").switches] == [1, 2]

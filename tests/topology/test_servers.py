from pathlib import Path

import pytest

from testbed import topology
from testbed.base.errors import InputError
from testbed.topology import servers
from testbed.topology.servers import Server

PAIR = "hosts: [h1, h2]\nswitches: {s1: {%s}}\nlinks: [h1 - s1, h2 - s1]\n"
FIRST = "h1: {login: node1, ip: 10.9.0.1}\n"


@pytest.fixture
def pair(tmp_path):
    def load(switch=""):
        (tmp_path / "pair.yaml").write_text(PAIR % switch)
        return topology.load(str(tmp_path / "pair.yaml"))

    return load


def test_servers_give_the_topology_their_addresses(pair):
    found = servers.read(str(Path(__file__).parent / "fixtures" / "servers.yaml"), pair())
    assert found["h2"] == Server("me@node2", "10.9.0.2", "ens1f0", "~/testbed/.venv/bin/python")
    assert [host.ip for host in servers.addressed(pair(), found).hosts] == ["10.9.0.1", "10.9.0.2"]


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ("", "h2 of pair has no server"),
        ("h22: {login: b, ip: 10.9.0.2}", ':2: pair has no host "h22". Did you mean "h2"'),
        ("H1: {login: b, ip: 10.9.0.2}", "given twice"),
        ("h2: {login: b, ip: 10.9.0.1}", 'has the address 10.9.0.1, as "h1" has'),
        ("h2: {login: b}", '"ip" is missing'),
        ("h2: {login: b, ip: node2}", "not an IPv4 address"),
        ("h2: {login: b, ip: 224.0.0.1}", "cannot be a host's address"),
        ("h2: {login: 'b; true', ip: 10.9.0.2}", "not a login"),
        ("h2: {login: -v, ip: 10.9.0.2}", "not a login"),
    ],
)
def test_a_wrong_file_is_refused_at_its_place(pair, tmp_path, second, reason):
    (tmp_path / "servers.yaml").write_text(FIRST + second)
    with pytest.raises(InputError, match=reason):
        servers.read(str(tmp_path / "servers.yaml"), pair())


def test_a_switch_may_have_an_address(pair):
    [switch] = pair("p4runtime: tor1, device_id: 0").switches
    assert (switch.p4runtime, switch.device_id, switch.id) == ("tor1:9559", 0, 1)
    with pytest.raises(InputError, match="not a host and a port"):
        pair("p4runtime: 'http://tor1:99999'")

import pickle
from dataclasses import replace

import pytest

from testbed import topology
from testbed.base.errors import InputError
from testbed.p4.options import Threshold, parse_threshold
from testbed.p4.paths import as_programmed
from testbed.p4.programs import Watched
from testbed.topology.routes import Routes

ROUTE = "table_add ipv4_lpm ipv4_forward 10.0.0.0/8 => 00:00:00:00:00:01 1\n"


def with_switch(name, **changes):
    fabric = topology.load("leafspine")
    switches = tuple(replace(each, **changes) if each.name == name else each for each in fabric.switches)
    return replace(fabric, switches=switches)


def test_the_default_follows_the_congestion_control(load):
    assert [load(cc=cc).distinct[0].name for cc in (None, "dcqcn", "hpcc")] == ["fabric", "fabric", "hpcc"]
    assert "HPCC needs in-band telemetry" in load("spray", cc="hpcc").notes[0].text


def test_a_switchs_own_program_wins_over_the_flag_and_the_flag_over_the_files(load):
    fabric = replace(with_switch("spine2", program="spray"), program="flowlet")
    for p4, usual in (None, "flowlet"), ("tutorial", "tutorial.p4"):
        programs = pickle.loads(pickle.dumps(load(p4, fabric)))
        assert [each.program.name for each in programs.switches.values()] == [usual] * 5 + ["spray"]


def test_routes_are_generated_only_where_the_files_bring_none(load, tmp_path):
    (tmp_path / "leaf1-commands.txt").write_text(ROUTE)
    (tmp_path / "leaf2-commands.txt").write_text("table_set_default ipv4_lpm drop")
    programs = load("tutorial", entries=(str(tmp_path),))
    assert [name for name, each in programs.switches.items() if not each.generate_routes] == ["leaf1"]


def test_a_tutorials_entries_give_way_to_a_program_with_our_includes(load, tmp_path):
    (tmp_path / "s1.txt").write_text(ROUTE)
    programs = load(None, with_switch("leaf1", entries=(str(tmp_path / "s1.txt"),)))
    assert programs.switches["leaf1"].generate_routes and "gets generated routes" in str(programs.notes[0])


def test_another_program_must_bring_entries_or_a_controller(load, tmp_path):
    with pytest.raises(InputError, match=r"(?s)objects.p4 would run on leaf1 with empty tables.*--entries"):
        load("objects")
    (tmp_path / "empty").write_text("")
    assert not load("objects", entries=(str(tmp_path / "empty"),)).switches["leaf1"].generate_routes


def test_a_table_too_small_for_the_fabric_is_refused(load):
    with pytest.raises(InputError, match="holds 100 entries, and .* has 128 hosts"):
        load("tutorial", topology.nonblocking(128, 1, 1e9))


def test_telemetry_is_found_by_short_name_on_the_switches_that_have_it(load):
    programs = load(None, with_switch("leaf1", program="flowlet"), telemetry=("path_choice, rx",))
    counter = Watched("counter", "testbed.rx")
    assert programs.switches["leaf1"].watched == (Watched("register", "MyIngress.path_choice"), counter)
    assert programs.switches["leaf2"].watched == (counter,)
    with pytest.raises(
        InputError, match='no counter, register or digest "ecn_mark". Did you mean "ecn_marks"'
    ):
        load(telemetry=("ecn_mark",))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def setup(topology, switches)\n", r"c.py:1: SyntaxError"),
        ("\nimport no_such_module\n", r"c.py:2: ModuleNotFoundError"),
        ("x = 1", r"has no function setup\(topology, switches\)"),
        ("def setup(topology): pass", r"setup must be a function of \(topology, switches\)"),
        ("async def setup(topology, switches): pass", "setup is async"),
        ("def setup(topology, switches): pass\ndef on_pol(time_s, switches): pass", 'mean "on_poll"'),
    ],
)
def test_a_broken_controller_is_refused_before_anything_starts(load, tmp_path, code, message):
    (tmp_path / "c.py").write_text(code)
    with pytest.raises(InputError, match=message):
        load(controller=str(tmp_path / "c.py"))


def test_thresholds_need_units_and_an_order(load):
    assert parse_threshold("25 %").share_of(4000) == parse_threshold("1kB").share_of(4000) == 0.25
    assert parse_threshold("0").share_of(4000) == 0
    with pytest.raises(InputError, match="needs a unit"):
        parse_threshold("20")
    with pytest.raises(InputError, match="--ecn-min is above --ecn-max"):
        load(ecn_min=Threshold(size_bytes=2**20), ecn_max=Threshold(0.4))


def test_single_paths_follow_the_users_entries_and_else_take_turns(load, tmp_path):
    fabric = topology.load("leafspine")
    up = next(port.number for port in fabric.ports["leaf1"].values() if port.peer == "spine2")
    (tmp_path / "leaf1.txt").write_text(f"table_add ipv4_lpm ipv4_forward 0.0.0.0/0 => 0 {up}")
    routes = Routes(as_programmed(fabric, load("tutorial", entries=(str(tmp_path),))))
    spines = {
        source: [routes.path(source, host, 0)[2].node for host in ("h7", "h8")] for source in ("h1", "h3")
    }
    assert spines == {"h1": ["spine2", "spine2"], "h3": ["spine1", "spine2"]}
    assert as_programmed(fabric, load()) is fabric


def test_a_setting_that_no_program_reads_gets_a_note(load):
    assert str(load(flowlet_gap=1e-5).notes[0]).startswith("warning: --flowlet-gap has no effect on fabric")
    assert load("flowlet", flowlet_gap=1e-5).notes == ()

"""Hosts with two links, and ports whose queues a user's commands limit."""

from pathlib import Path

import pytest

from testbed import topology
from testbed.base.errors import InputError
from testbed.topology import simai
from tests.plan.playing import planned

WIRE_BYTE = 4154 / 4096


def dual(hosts_per_leaf=2, planes=1):
    """Two pairs of leaves, with a link of 200 Gbit/s from each host to both leaves of its pair."""
    hosts = [f"h{n + 1}" for n in range(2 * hosts_per_leaf)]
    links = [f"{h} - {side}{n // hosts_per_leaf}" for n, h in enumerate(hosts) for side in "ab"]
    spine = {"a": "x", "b": "xy"[planes - 1]}
    links += [f"{{between: {side}{n} - {spine[side]}, rate: 20T}}" for side in "ab" for n in (0, 1)]
    switches = ", ".join(["a0, b0, a1, b1", *dict.fromkeys(spine.values())])
    lists = f"hosts: [{', '.join(hosts)}]\nswitches: [{switches}]\nlinks: [{', '.join(links)}]"
    Path("dual.yaml").write_text(f"rate: 200G\ngpus_per_host: 1\n{lists}")
    return "dual.yaml"


@pytest.mark.parametrize(("hosts_per_leaf", "p4"), [(2, "fabric"), (2, "tutorial"), (40, "fabric")])
def test_a_pairs_channels_fill_both_links_of_separate_planes(virtual, hosts_per_leaf, p4):
    program = Path(__file__).parents[1] / "p4" / "data" / "tutorial.json" if p4 == "tutorial" else p4
    run = virtual(topo=dual(hosts_per_leaf, planes=2), model="permutation", size="8MB", p4=program, cc="none")
    least_s = 8e6 * WIRE_BYTE * 8 / 400e9
    assert least_s < run.plan["predicted"]["ideal_iteration_s"] <= run.summary["predicted_iteration_s"]
    assert run.iteration_s == pytest.approx(run.summary["predicted_iteration_s"], rel=0.03)
    assert run.iteration_s < 1.1 * least_s and run.summary["paths_follow_ecmp"]
    links = run.table("links")
    assert links["ecmp_bytes"][links["node"] == "h1"].tolist() == [4_000_000] * 2


@pytest.mark.parametrize("planes", [1, 2])
@pytest.mark.parametrize("fault", ["down:h1-a0@30%", "down:b1@30%", "flap:h3-b1"])
def test_flows_move_to_the_other_link(virtual, planes, fault):
    run = virtual(topo=dual(planes=planes), model="allreduce", size="40MB", fault=fault)
    drops = run.summary["drops"]
    assert run.verdict == "faithful" and drops["program"] == 0 < drops["fault"]
    assert run.summary["faults"][0]["repaired_s"] and run.summary["faults"][0]["time_lost_s"] > 0


def test_storage_on_one_plane_is_reached_through_it(virtual):
    run = virtual(
        topo=dual(planes=2), model="allreduce", size="1MB", checkpoint="sync", checkpoint_size="4MB"
    )
    assert run.verdict == "faithful" and run.summary["storage"]["checkpoint"]["bytes"] == 4_000_000


def test_hosts_with_no_plane_in_common_are_refused(virtual):
    Path("t.yaml").write_text(
        "hosts: [h1, h2, h3]\nswitches: [a, b]\nlinks: [h1 - a, h2 - a, h2 - b, h3 - b]"
    )
    with pytest.raises(InputError, match="disconnected"):
        topology.load("t.yaml")


def test_both_links_survive_an_export_to_simai(virtual):
    simai.write(topology.load(dual(planes=2)), Path("fabric.txt"))
    assert (
        planned(topo="fabric.txt", model="permutation").ideal
        == planned(topo="dual.yaml", model="permutation").ideal
    )


@pytest.fixture
def limited(virtual):
    Path("pair.yaml").write_text("rate: 1G\nhosts: [h1, h2]\nswitches: [s1]\nlinks: [h1 - s1, h2 - s1]")

    def run(commands, **settings):
        Path("commands.txt").write_text(commands)
        return virtual(topo="pair.yaml", entries="commands.txt", model="incast", size=25 * 4096, **settings)

    return run


@pytest.mark.parametrize("commands", ["set_queue_rate 50", "set_queue_rate 9 1\nset_queue_rate 50 1 0"])
@pytest.mark.parametrize("slowdown", [1, 10])
def test_25_frames_at_50_a_second_take_half_a_second(limited, commands, slowdown):
    run = limited(commands, slowdown=slowdown, cc="none")
    assert run.iteration_s == pytest.approx(24 / 50, abs=0.001)
    assert run.summary["predicted_iteration_s"] == pytest.approx(25 / 50, abs=0.021)


@pytest.mark.parametrize("commands", ["set_queue_rate 50 1 3", "set_queue_rate 50\nset_queue_rate 0"])
def test_a_limit_on_another_queue_or_one_that_is_lifted_costs_nothing(limited, commands):
    assert limited(commands).iteration_s == pytest.approx(limited("").iteration_s, rel=0.01)


def test_a_queue_holds_as_many_packets_as_it_is_told_to(limited):
    run = limited("set_queue_rate 50 1\nset_queue_depth 8 1", cc="none")
    assert run.table("links")["queue_max"][0] == 7 and run.summary["drops"]["queue"] >= 25 - 9

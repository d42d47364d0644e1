import itertools
from dataclasses import replace

import pytest

from testbed import scaling, topology
from testbed.base.errors import InputError
from testbed.plan import planning
from testbed.scaling import Scale
from testbed.workload.options import WorkloadOptions
from tests.plan.playing import planned


@pytest.fixture(scope="module")
def large():
    return planned(topo="leafspine", model="allreduce", size="100GB")


def test_the_wall_clock_fills_the_budget_at_the_rate_that_the_machine_carries(large):
    scale = scaling.for_wall_clock(large.load, budget_s=40, hops_per_s=6000)
    assert 39 < scale.emulated_s(large.run_s) <= 40
    # Eight hosts at line rate; half of the ring's pairs cross one switch, and half cross three.
    assert scale.emulated_rate(8 * 400e9) / 8 / 4154 * 2 == pytest.approx(6000, rel=0.05)


def test_pinned_factors_are_kept(large):
    assert scaling.for_wall_clock(large.load, 40, 6000, scale=7, slowdown=9) == Scale(7, 9)
    assert scaling.for_wall_clock(large.load, 40, 6000, slowdown=4000).real_bytes(1) == pytest.approx(
        355, abs=1
    )
    assert scaling.for_virtual_clock(large.load, scale=1) == Scale(1, 1)


def test_a_small_job_runs_at_true_size():
    small = planned(topo="leafspine", model="incast", size="1MB")
    assert scaling.for_wall_clock(small.load, 40, 1e12).emulated_s(small.run_s) == pytest.approx(0.5, rel=0.1)
    assert (
        scaling.for_wall_clock(small.load, 40, 6000).real_bytes(1)
        == scaling.for_virtual_clock(small.load).real_bytes(1)
        == 1
    )


def test_virtual_time_is_true_size_up_to_400_million_packets_and_then_shrinks_no_more_than_it_must(large):
    assert scaling.for_virtual_clock(large.load) == Scale(1, 1)  # 342 million
    twice = planned(topo="leafspine", model="allreduce", size="100GB", iterations=2)
    assert scaling.for_virtual_clock(twice.load) == Scale(1.71, 1.71)


def test_a_buffer_changes_smoothly_from_its_real_bytes_to_its_packets(large):
    link = large.topology.links[0]
    packets = [Scale(1.01**n, 1).links(large.topology, 4154)[link].buffer_packets for n in range(500)]
    assert (packets[0], packets[69], packets[-1]) == (504, round(504 / 1.01**69), 504)
    assert max(abs(after / before - 1) for before, after in itertools.pairwise(packets)) < 0.02


def test_at_true_size_a_link_is_slower_and_longer_with_the_same_buffer(large):
    link = Scale(1, 1000).links(large.topology, 4154)[large.topology.links[0]]
    assert link == scaling.EmulatedLink(400e6, 1e-3, 2**21 // 4154, 2**21)


def test_emulated_rates_and_delays_stay_as_the_file_gives_them():
    fabric = topology.load("leafspine")
    links = tuple(replace(link, rate_bps=5e6, delay_s=0.002) for link in fabric.links)
    the_plan = planning.make(
        WorkloadOptions(model="gpt2"), replace(fabric, links=links, rates_are_emulated=True)
    )
    for scale in (
        scaling.for_wall_clock(the_plan.load, 40, 6000),
        scaling.for_virtual_clock(the_plan.load, 50),
    ):
        emulated = scale.links(the_plan.topology, 4154)[links[0]]
        assert scale.shrunk and (emulated.rate_bps, emulated.delay_s) == (5e6, 0.002)


@pytest.mark.parametrize("factors", [{"scale": 0.5}, {"scale": 1e30}, {"slowdown": 1e30}])
def test_factors_out_of_range_are_refused(large, factors):
    with pytest.raises(InputError, match="out of range"):
        scaling.for_virtual_clock(large.load, **factors)

import pytest

from testbed.plan.predict import fluid, prediction
from tests.plan.playing import planned, play

GOODPUT = 400e9 / 8 * 4096 / 4154  # bytes of RoCE payload a second


def test_a_ring_all_reduce_takes_its_bytes_over_the_link_rate():
    predicted = planned(topo="leafspine", model="allreduce", size="8GB").predicted
    assert predicted.iteration_s == pytest.approx(2 * 7 / 8 * 8e9 / GOODPUT, rel=1e-3)


def test_a_small_ring_all_reduce_takes_its_steps_times_the_latency():
    predicted = planned(model="allreduce", dp=8, size="8B").predicted
    assert predicted.iteration_s == pytest.approx((14 + 1) * 2e-6, rel=1e-2)


def test_an_incast_shares_the_victims_link():
    predicted = planned(topo="leafspine", model="incast", size="1GB").predicted
    assert predicted.iteration_s == pytest.approx(7e9 / GOODPUT, rel=1e-3)


def test_a_bottleneck_bounds_an_all_to_all():
    predicted = planned(topo="dumbbell", model="alltoall", size="8GB").predicted
    assert predicted.iteration_s == pytest.approx(16e9 / GOODPUT, rel=1e-3)


@pytest.mark.parametrize("transport", ["roce", "tcp"])
def test_hash_collisions_are_predicted_for_each_seed(transport):
    slowdowns = set()
    for seed in range(8):
        the_plan = planned(topo="fattree", model="permutation", size="1GB", seed=seed, transport=transport)
        assert the_plan.ideal.iteration_s == pytest.approx(1e9 / GOODPUT, rel=2e-3)
        assert the_plan.predicted.iteration_s == pytest.approx(play(the_plan).iteration_s(), rel=1e-3)
        slowdowns.add(round(the_plan.predicted.iteration_s / the_plan.ideal.iteration_s))
    assert {2, 3} <= slowdowns


def test_more_channels_even_out_the_collisions():
    one, many = (planned(topo="fattree", model="permutation", channels=count).predicted for count in (1, 64))
    assert many.iteration_s < 0.7 * one.iteration_s


@pytest.mark.parametrize("chunks", [1, 2])
def test_the_bubble_is_the_published_share_of_the_ideal_time(chunks):
    parts = planned(model="gpt3", tp=8, pp=4, dp=1, global_batch=8, chunks=chunks).predicted.breakdown_s
    assert parts["bubble"] / (parts["compute"] + parts["tp"]) == pytest.approx(3 / (8 * chunks), rel=0.12)


def test_the_parts_add_up_to_the_iteration():
    the_plan = planned(
        topo="oversubscribed", model="gpt2", checkpoint="sync", data_loading=True, iterations=3
    )
    for predicted in the_plan.predicted, the_plan.ideal:
        assert sum(predicted.breakdown_s.values()) == pytest.approx(predicted.iteration_s)


def test_scattering_a_job_over_an_oversubscribed_fabric_costs_data_parallel_time():
    packed, scattered = (
        planned(topo="oversubscribed", model="llama8b", tp=8, pp=2, dp=4, overlap=False, placement=rule).ideal
        for rule in ("packed", "scattered")
    )
    # All four senders under a leaf then share its 400 Gbit/s of uplinks.
    assert 2 < scattered.breakdown_s["dp"] / packed.breakdown_s["dp"] <= 4
    assert scattered.breakdown_s["compute"] == pytest.approx(packed.breakdown_s["compute"])


def test_flows_share_links_max_min_fairly():
    def flow(*links):
        return fluid.Demand(1.0, dict.fromkeys(links, 1.0), 1.0)

    speeds = fluid.fair_speeds({0: flow(1), 1: flow(1), 2: flow(1, 2), 3: flow(2)})
    assert speeds == pytest.approx({0: 1 / 3, 1: 1 / 3, 2: 1 / 3, 3: 2 / 3})


def test_a_slow_sender_keeps_its_rate_beside_a_fast_one():
    speeds = fluid.fair_speeds({0: fluid.Demand(1.0, {1: 0.1}, 0.1), 1: fluid.Demand(1.0, {1: 1.0}, 1.0)})
    assert speeds == pytest.approx({0: 1.0, 1: 0.9})


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"checkpoint": "sync", "checkpoint_every": 7, "restore": True},
        {"checkpoint": "async", "checkpoint_every": 2},
        {"checkpoint": "async", "checkpoint_every": 19, "data_loading": True},
    ],
)
def test_a_long_run_is_extrapolated_to_what_simulating_it_all_gives(storage, monkeypatch):
    settings = {"topo": "leafspine", "model": "gpt2", "iterations": 100, **storage}
    monkeypatch.setattr(prediction, "SIMULATED_NODES", 10**9)
    whole = planned(**settings).predicted
    monkeypatch.setattr(prediction, "SIMULATED_NODES", 1)
    assert planned(**settings).predicted.run_s == pytest.approx(whole.run_s, rel=0.02)

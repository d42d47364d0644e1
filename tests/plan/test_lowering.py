from collections import Counter

import pytest

from testbed.base.errors import InputError
from testbed.plan.lower import lowering
from testbed.plan.lower.lowering import lower
from testbed.scaling import Scale
from tests.plan.playing import planned, play


@pytest.fixture(scope="module")
def main_job():
    return planned(topo="leafspine", model="llama70b")


def pair_bytes(job):
    totals = Counter()
    for flow, size_bytes in zip(job.flows, job.flow_bytes, strict=True):
        totals[flow.source, flow.destination] += size_bytes
    return totals


def real_bytes(the_plan):
    return {(a, b): size for a, row in the_plan.traffic_matrix().items() for b, size in row.items()}


def test_at_true_size_every_real_byte_is_sent(main_job):
    assert pair_bytes(lower(main_job, Scale(1, 1))) == real_bytes(main_job)


def test_a_shrunk_job_keeps_the_traffic_matrix_and_the_flows(main_job):
    job, coarser = (lower(main_job, Scale(scale, 1)) for scale in (6000, 12000))
    expected = {pair: size / 6000 for pair, size in real_bytes(main_job).items()}
    assert pair_bytes(job) == pytest.approx(expected, abs=4)
    assert set(job.flows) == set(coarser.flows)
    assert len({(flow.source, flow.source_port) for flow in job.flows}) == len(job.flows)


def test_shrunk_gradients_travel_in_messages_of_about_sixty_packets(main_job):
    job = lower(main_job, Scale(6000, 30000))
    sizes = sorted(
        s.size_bytes for s in job.steps if s.size_bytes and job.activities[s.activity].category == "dp"
    )
    assert 60 <= sizes[len(sizes) // 2] / 4096 <= 120
    assert job.grain.holds and job.grain.short_share < 0.02


def test_a_job_shrunk_to_a_few_packets_fails_the_grain_check(main_job):
    grain = lower(main_job, Scale(1e7, 1e7)).grain
    assert not grain.holds and grain.short_share == 1


@pytest.mark.parametrize(
    "settings",
    [
        *({"topo": name} for name in ("leafspine", "oversubscribed", "fattree", "rail", "dumbbell")),
        {"topo": "oversubscribed", "model": "mixtral", "placement": "scattered"},
        {"topo": "leafspine", "model": "llama8b", "dp": 64, "zero": 3},
        {"topo": "leafspine", "model": "llama8b", "tp": 8, "cp": 4, "dp": 2},
        {"topo": "leafspine", "model": "gpt3", "tp": 16, "pp": 2, "dp": 2, "global_batch": 4},
        {"topo": "leafspine", "model": "broadcast"},
        *(
            {"topo": "leafspine", "model": "allreduce", "algorithm": name}
            for name in ("tree", "halving-doubling")
        ),
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_a_job_shrunk_for_bmv2_takes_the_predicted_time(settings):
    the_plan = planned(**settings)
    result = play(the_plan, packets=40_000)
    assert result.iteration_s() == pytest.approx(the_plan.predicted.iteration_s, rel=0.1)
    assert result.job.grain.holds


def test_the_real_time_does_not_depend_on_the_slowdown():
    the_plan = planned(topo="leafspine", model="gpt2")
    assert play(the_plan, 9000, slowdown=100).iteration_s() == pytest.approx(
        play(the_plan, 9000).iteration_s()
    )


def test_each_size_of_a_sweep_stays_an_activity_of_its_own():
    job = lower(planned(topo="leafspine", model="allreduce", size="1MiB..8MiB"), Scale(100, 100))
    assert [a.size_bytes >> 20 for a in job.activities if a.kind] == [1, 2, 4, 8]


def test_too_many_steps_are_merged_even_at_true_size_or_else_refused(monkeypatch):
    the_plan = planned(topo="fattree", model="allreduce", size="16MiB")
    monkeypatch.setattr(lowering, "USUAL_STEPS", 200)
    job = lower(the_plan, Scale(1, 1))
    assert len(job.steps) < 300 and "merged" in str(job.notes[0])
    assert pair_bytes(job) == real_bytes(the_plan)
    monkeypatch.setattr(lowering, "MOST_STEPS", 10)
    with pytest.raises(InputError, match="a run can hold 10"):
        lower(the_plan, Scale(1, 1))

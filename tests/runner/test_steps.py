import heapq
import itertools
import subprocess
import sys
from collections import Counter

import pytest

from testbed.job import Activity, Flow, Job, Step
from testbed.plan.lower.lowering import lower
from testbed.runner.steps import Runner
from testbed.scaling import Scale
from tests.plan.playing import planned

ACTIVITIES = (
    Activity("forward", "compute", "forward", ranks=(0,)),
    Activity("grads", "dp", "x", "all_reduce", (0, 1)),
)
FLOWS = Flow("a", "b", 1), Flow("b", "a", 1)


class Cluster:
    """Runners on one clock. A message takes a second for each byte, and its receipt half a second more."""

    def __init__(self, job, groups=None, byte_s=1.0, receipt_s=0.5, late_s=0.0, **hooks):
        self.job, self.now_s, self.records, self.cut = job, 0.0, [], False
        self.byte_s, self.receipt_s, self.late_s = byte_s, receipt_s, late_s
        self.events, self.order, self.free_s, self.runner_of = [], itertools.count(), Counter(), {}
        for hosts in groups or [job.hosts]:
            seat = Seat(self, hosts[0])
            self.runner_of |= dict.fromkeys(hosts, Runner(job, hosts, seat, **hooks))
        self.runners = list(dict.fromkeys(self.runner_of.values()))
        for runner in self.runners:
            self.at(0.0, runner.start)

    def at(self, time_s, call, *arguments):
        heapq.heappush(self.events, (time_s, next(self.order), call, arguments))

    def run(self):
        while self.events:
            time_s, _, call, arguments = heapq.heappop(self.events)
            self.now_s = max(self.now_s, time_s)
            call(*arguments)
        return self

    def times(self):
        return {(r.step, r.iteration, r.attempt): (r.start_s, r.end_s) for r in self.records}


class Seat:
    def __init__(self, cluster, host):
        self.cluster, self.host = cluster, host

    def now(self):
        return self.cluster.now_s

    def send(self, flow, size_bytes, token):
        c = self.cluster
        c.free_s[flow] = max(c.free_s[flow], c.now_s) + size_bytes * c.byte_s
        if not c.cut:
            c.at(c.free_s[flow], c.runner_of[c.job.flows[flow].destination].delivered, token)
            c.at(c.free_s[flow] + c.receipt_s, c.runner_of[self.host].acknowledged, token)

    def signal(self, host, token):
        self.cluster.at(self.now(), self.cluster.runner_of[host].signalled, token)

    def call_at(self, time_s, action):
        self.cluster.at(time_s + self.cluster.late_s, action)

    def record(self, record):
        self.cluster.records.append(record)


def job(*steps, iterations=1, **more):
    return Job(Scale(1, 1), iterations, FLOWS, ACTIVITIES, steps, placement={"": ("a", "b")}, **more)


PING_PONG = (
    Step("a", 0, after_previous=(3,), duration_s=10),
    Step("a", 1, (0,), flow=0, size_bytes=2),
    Step("b", 0, (1,), duration_s=4, fixed_s=1),
    Step("b", 1, (2,), flow=1, size_bytes=3),
)
APART = [["a"], ["b"]]


@pytest.mark.parametrize("groups", [None, APART])
def test_each_step_starts_when_those_before_it_have_really_finished(groups):
    cluster = Cluster(job(*PING_PONG, iterations=2), groups).run()
    assert [cluster.times()[step, 0, 0] for step in range(4)] == [(0, 10), (10, 12.5), (12, 16), (16, 19.5)]
    assert cluster.times()[3, 1, 0] == (35, 38.5)
    assert all(runner.done and runner.progress == 1 for runner in cluster.runners)
    assert sum(runner.sent_bytes for runner in cluster.runners) == cluster.job.planned_bytes == 10


def test_one_runner_for_each_host_keeps_the_times_of_one_for_all():
    settings = {"checkpoint": "async", "checkpoint_every": 2, "data_loading": True, "restore": True}
    the_plan = planned(topo="rail", model="gpt2", tp=4, pp=2, dp=4, iterations=5, **settings)
    lowered = lower(the_plan, Scale(3000, 3000))
    together, apart = (
        Cluster(lowered, groups, byte_s=1e-7, receipt_s=1e-6).run()
        for groups in (None, [[host] for host in lowered.hosts])
    )
    assert all(runner.done for runner in apart.runners)
    assert together.times().keys() == apart.times().keys() and len(apart.records) == len(apart.times())
    assert apart.now_s == pytest.approx(together.now_s, rel=1e-3)


def test_late_timers_do_not_add_up():
    chain = [Step("a", 0, (n - 1,) if n else (), duration_s=1) for n in range(100)]
    assert Cluster(job(*chain), late_s=0.25).run().now_s == 100.25


def test_a_slow_host_stretches_its_compute_from_that_moment_but_not_its_fixed_time():
    cluster = Cluster(job(*PING_PONG))
    for host in "ab":
        cluster.at(6, cluster.runners[0].set_slowness, host, 2)
    assert [cluster.run().times()[step, 0, 0] for step in (0, 2)] == [(0, 14), (16, 23)]


def test_exclusive_gaps_take_turns():
    drive = Step("b", 0, duration_s=2, fixed_s=2, exclusive=True)
    assert sorted(Cluster(job(drive, drive, drive)).run().times().values()) == [(0, 2), (2, 4), (4, 6)]


@pytest.mark.parametrize("groups", [None, APART])
def test_a_restart_restores_and_repeats_the_lost_work(groups):
    steps = (
        Step("a", 0, duration_s=5, when="restore"),
        Step("a", 0, (0,), (2, 3), duration_s=10),
        Step("a", 1, (1,), flow=0, size_bytes=2),
        Step("b", 0, (2,), duration_s=1, when="checkpoint"),
    )
    cluster = Cluster(job(*steps, iterations=4, checkpoint_every=2), groups)
    for skew_s, runner in enumerate(cluster.runners):
        cluster.at(36 + skew_s / 10, runner.restart, 2, 100)  # while iteration 2's message is on its way
    times = cluster.run().times()
    assert [key for key in times if key[0] in (0, 3)] == [(3, 1, 0), (0, 2, 1), (3, 3, 1)]
    assert times[1, 2, 0] == (25.5, 35.5) and times[1, 2, 1] == (141, 151)
    assert all(runner.done for runner in cluster.runners)
    assert sum(runner.sent_bytes for runner in cluster.runners) == 5 * 2


def test_a_watcher_hears_of_a_start_and_may_restart_at_once():
    heard = []

    def on_start(step, iteration):
        heard.append((step, iteration, cluster.now_s))
        if len(heard) == 1:
            cluster.runners[0].restart(0, 1)

    cluster = Cluster(job(*PING_PONG), watch=[1], on_start=on_start)
    assert cluster.run().runners[0].done and heard == [(1, 0, 10), (1, 0, 21)]


def test_a_stuck_job_names_the_rank_and_the_collective():
    cluster = Cluster(job(*PING_PONG), APART)
    cluster.cut = True
    blame = (
        'rank 0 on a has not finished "grads" (dp all_reduce) of iteration 1: its message to b is outstanding'
    )
    for runner in cluster.run().runners:
        assert not runner.done and not runner.computing and runner.stuck() == [blame]


def test_only_the_iterations_under_way_are_held():
    held = []
    cluster = Cluster(
        job(*PING_PONG, iterations=500),
        watch=[0],
        on_start=lambda *_: held.append(len(cluster.runners[0]._open)),
    )
    assert cluster.run().runners[0].done and len(held) == 500 and max(held) <= 2


def test_the_runner_and_the_options_load_without_numpy():
    code = "import sys, testbed.plan.options, testbed.runner.steps; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

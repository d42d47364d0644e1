import contextlib

import pytest
from hypothesis import given, settings

from testbed import topology
from testbed.base.errors import InputError
from testbed.job import Activity, Flow, Job, Step
from testbed.runner.faults.conductor import Conductor, watched_steps
from testbed.runner.faults.controls import LinkState
from testbed.runner.faults.resolve import resolve
from testbed.runner.faults.spec import FaultOptions, parse_fault
from testbed.scaling import Scale
from tests.damage import damaged

FABRIC = topology.load("leafspine")
JOB = Job(
    Scale(10, 100),  # so a real second is ten emulated ones
    iterations=3,
    flows=(Flow("h1", "h3", 50000), Flow("h1", "h3", 50001)),
    activities=(
        Activity("forward 1", "compute", "forward"),
        Activity("bucket 1", "dp", "gradients", "reduce_scatter"),
        Activity("checkpoint", "checkpoint", "checkpoint"),
    ),
    steps=(Step("h1", 0), Step("h1", 1), Step("h1", 1, flow=0), Step("h1", 1, flow=1), Step("h1", 2)),
    saved_step=4,
)


def faults(*texts, **options):
    return resolve(FaultOptions(tuple(map(parse_fault, texts)), **options), FABRIC, JOB, run_s=10.0)


class Fabric:
    """Notes what the conductor does, and when."""

    def __init__(self, *texts, **options):
        self.now_s, self.log, self.drops = 0.0, [], 0
        self.conductor = Conductor(faults(*texts, **options), FABRIC, JOB, self)

    def run_until(self, end_s):
        while self.conductor.next_s is not None and self.conductor.next_s <= end_s:
            self.now_s = self.conductor.next_s
            self.conductor.advance(self.now_s)
        return self.log

    def set_link(self, link, state):
        self.log.append((self.now_s, link.name, state))

    def reroute(self, down):
        self.log.append((self.now_s, "avoid", sorted(link.name for link in down)))

    def set_slowness(self, host, factor):
        self.log.append((self.now_s, host, factor))

    def tamper(self, link, flow, nth, action):
        self.log.append((self.now_s, action, flow, nth))

    def restart(self, team, iteration, delay_s):
        self.log.append(("restart", iteration, delay_s))
        return True

    def fault_drops(self, link):
        return self.drops


@pytest.mark.parametrize("when", ["40%..60%", "4s+2s", "40%-60%", "4000 ms until 6s", "4s for 20%"])
def test_a_link_goes_down_and_up_and_routes_follow_after_the_delay(when):
    assert Fabric(f"DOWN:spine1-Leaf1@{when}").run_until(100) == [
        (40, "leaf1-spine1", LinkState(up=False)),
        (42, "avoid", ["leaf1-spine1"]),
        (60, "leaf1-spine1", LinkState()),
        (62, "avoid", []),
    ]


def test_a_flap_faster_than_the_detection_is_never_repaired():
    log = Fabric("flap:leaf1-spine1:1%@0..3%").run_until(100)
    assert [(time_s, state.up) for time_s, _, state in log] == [
        (0, False), (0.5, True), (1, False), (1.5, True), (2, False), (2.5, True), (3, True),
    ]  # fmt: skip


def test_faults_on_one_link_combine_and_each_keeps_its_own_drops():
    fabric = Fabric(
        "loss:leaf1-spine1:50%", "rate:leaf1-spine1:100G", "down:leaf1-spine1@1s+1s", repair=False
    )
    for end_s, drops in ((5, 3), (15, 103), (25, 107)):
        fabric.run_until(end_s)
        fabric.drops = drops
    assert fabric.log[-1] == (20, "leaf1-spine1", LinkState(True, 0.25, 0.5))
    assert [record.drops for record in fabric.conductor.records()] == [7, 0, 100]


@pytest.mark.parametrize("when", ["iteration 2, during the gradient all-reduce", "iter2/gradients", "i2:dp"])
def test_a_phase_starts_with_its_first_message_in_that_iteration(when):
    assert watched_steps(faults(f"slow:h1:2@{when}"), JOB) == {2}
    fabric = Fabric(f"slow:h1:2@{when}")
    fabric.conductor.on_start(2, 0, 1.0)
    assert fabric.log == []
    fabric.conductor.on_start(2, 1, 7.0)
    assert fabric.log == [(0, "h1", 2.0)]


def test_a_failed_server_restarts_after_the_last_stored_checkpoint():
    fabric = Fabric("fail:h3:3s@50%")
    fabric.conductor.on_start(JOB.saved_step, 0, 30.0)
    assert fabric.run_until(100) == [("restart", 1, 30.0)]


def test_one_packet_of_a_chosen_flow():
    assert Fabric("mark:h1-h3/2:17").run_until(0) == [(0, "mark", 1, 17)]


def test_a_partition_is_named_and_a_missing_repair_is_not_one():
    cut, unrepaired = Fabric("down:spine1", "down:spine2"), Fabric("down:spine1", repair=False)
    cut.run_until(10), unrepaired.run_until(10)
    assert "partitioned by down:spine1, down:spine2: no path joins h1 to h3" in cut.conductor.diagnosis()
    assert "Another path exists" in unrepaired.conductor.diagnosis()


def test_a_fault_after_the_end_is_reported_as_not_happening():
    fabric = Fabric("down:spine1@200%")
    assert (fabric.run_until(100), fabric.conductor.records()) == ([], [])
    assert "did not happen" in str(fabric.conductor.notes()[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("los:leaf1-spine1:1%", 'Did you mean "loss"'),
        ("loss:leaf1-spine1", "needs a value"),
        ("loss:leaf1-spine1:5", "not a share"),
        ("down:leaf1-spin1", 'Did you mean "spine1"'),
        ("down:leaf1-leaf2", "no link between"),
        ("down:spine1@5", "needs a unit"),
        ("down:spine1@6s..2s", "ends before it starts"),
        ("down:spine1@iteration 4", "no iteration 4"),
        ("down:spine1@lunch", 'no phase "lunch"'),
        ("slow:leaf1:2", "is a switch"),
        ("slow:h8:2", "holds no rank"),
        ("drop:h3-h1:5", "no flow from h3 to h1"),
        ("flap:spine1:1ns", "over 1,000 times"),
        ("rate:spine1:800G", "0.1% to 100%"),
    ],
)
def test_a_wrong_fault_is_refused_before_the_run(text, message):
    with pytest.raises(InputError, match=message):
        faults(text)


@settings(max_examples=200)
@given(damaged("flap:leaf1-spine1:5%@10%..3s") | damaged("drop:h1-h3/2:5@iteration 2 dp"))
def test_any_text_is_refused_or_runs(text):
    with contextlib.suppress(InputError):
        fabric = Fabric(text)
        times = [entry[0] for entry in fabric.run_until(100)]
        assert times == sorted(times)

"""Links, queues and counters under plain UDP. Rates have loose bounds, and counts none."""

from functools import partial
from pathlib import Path

import pytest

from testbed import topology
from testbed.live.fabric import sandbox
from testbed.live.fabric.switches import Blueprint
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions
from testbed.p4runtime.client.thresholds import Queues
from testbed.runfolder.records import Drops
from testbed.scaling import Scale
from tests.engine.rig import wire_of
from tests.live import scenarios
from tests.live.scenarios import Stream

pytestmark = pytest.mark.live

FRAME_BYTES, PACKETS_PER_S, QUEUE_PACKETS = 1514, 200, 20
RATE_BPS = 8 * FRAME_BYTES * PACKETS_PER_S
INCAST = [Stream(f"h{n}", "h1", 150, FRAME_BYTES) for n in (2, 3, 4, 5)]
BYSTANDER = Stream("h6", "h7", 150, FRAME_BYTES)
BOTH_WAYS = [Stream("h1", "h2", 120, 1400), Stream("h2", "h1", 120, 1400)]
SMALL = Stream("h3", "h4", 800, 200)


def play(switch, shape, frame_bytes, **named):
    star = topology.load(str(Path(__file__).parent / "data" / "star.yaml"))
    programs = load_programs(ProgramOptions(), star, "dcqcn")
    blueprint = Blueprint(
        star, programs, Queues(dict.fromkeys(star.links, shape), Scale(1000, 1000), frame_bytes)
    )
    return sandbox.call(partial(scenarios.play, blueprint, switch, named))


@pytest.fixture(scope="module")
def seen(switch):
    return play(
        switch,
        wire_of(RATE_BPS, 0.0, QUEUE_PACKETS, FRAME_BYTES),
        FRAME_BYTES,
        idle=[],
        trickle=[Stream("h1", "h2", 10, FRAME_BYTES, gap_s=10 / PACKETS_PER_S)],
        incast=[*INCAST, BYSTANDER],
        sizes=[*BOTH_WAYS, SMALL],
    )


def test_an_idle_fabric_counts_nothing(seen):
    assert {sample[3:9] for sample in seen["idle"].samples} == {(0,) * 6}
    assert seen["idle"].outcome.measurements["host_tx_packets"] == 0


def test_a_tenth_of_the_rate_builds_no_queue(seen):
    assert seen["trickle"].last(2).tx_packets == 10
    assert seen["trickle"].deepest(2) <= 2
    assert seen["trickle"].outcome.ecn_marks == 0


def test_an_incasts_drops_and_marks_are_the_victims_and_match_the_hosts_counts(seen):
    incast = seen["incast"]
    lost = sum(stream.count - len(incast.arrivals_s[stream]) for stream in INCAST)
    assert lost > 200
    assert (incast.last(1).drops, incast.outcome.drops) == (lost, Drops(queue=lost))
    assert incast.outcome.ecn_marks == incast.outcome.measurements["host_marked_packets"]
    assert incast.last(1).ecn_marks > 50
    assert [incast.last(port)[7:9] for port in range(2, 7)] == [(0, 0)] * 5


def test_a_full_queue_holds_its_size_and_no_more(seen):
    assert QUEUE_PACKETS / 2 < seen["incast"].deepest(1) <= QUEUE_PACKETS
    # With a backlog anywhere else, packets would go on arriving for up to four times as long.
    last_s = max(
        seen["incast"].arrivals_s[stream][-1] for stream in INCAST if seen["incast"].arrivals_s[stream]
    )
    assert last_s < seen["incast"].arrivals_s[BYSTANDER][-1] + 0.8


def test_a_bystander_keeps_its_packets_and_its_rate(seen):
    assert len(seen["incast"].arrivals_s[BYSTANDER]) == BYSTANDER.count
    assert seen["incast"].rate_bps(BYSTANDER) == pytest.approx(RATE_BPS, rel=0.3)


def test_the_bit_rate_holds_for_any_packet_size_or_the_notes_say_that_it_does_not(seen, switch):
    sizes = seen["sizes"]
    for stream in BOTH_WAYS:
        assert sizes.rate_bps(stream) == pytest.approx(RATE_BPS, rel=0.3)
    if switch == "bmv2":
        assert any("packets a second" in note.text for note in sizes.outcome.notes)
    else:
        assert sizes.rate_bps(SMALL) == pytest.approx(RATE_BPS, rel=0.3)


def test_link_delay_is_said_to_be_missing_where_it_is(seen, switch):
    assert any("were not applied" in note.text for note in seen["idle"].outcome.notes) == (switch == "bmv2")


def test_a_long_delay_is_applied_and_loses_nothing(switch):
    stream = Stream("h1", "h2", 20, FRAME_BYTES)
    delayed = play(switch, wire_of(RATE_BPS, 0.1, 64), FRAME_BYTES, delayed=[stream])["delayed"]
    assert 0.2 < delayed.arrivals_s[stream][0] < 0.5
    assert (len(delayed.arrivals_s[stream]), delayed.outcome.drops) == (20, Drops())
    assert not any("delay" in note.text for note in delayed.outcome.notes)


@pytest.mark.parametrize("mtu", [1500, 9000])
def test_every_packet_of_a_burst_arrives_or_has_an_owner(switch, mtu):
    stream = Stream("h1", "h2", 2000, mtu + 14)
    burst = play(switch, wire_of(10e9, 0.0, 64), mtu + 14, burst=[stream])["burst"]
    drops, arrived = burst.outcome.drops, burst.outcome.measurements["host_rx_packets"]
    assert arrived + drops.queue + drops.emulator == stream.count
    assert (drops.program, drops.fault, burst.last(2).drops) == (0, 0, drops.queue)
    assert any("emulator itself" in each.reason for each in burst.outcome.findings) == (drops.emulator > 0)

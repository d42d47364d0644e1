"""A user's telemetry against the truth."""

import math
import struct
from pathlib import Path

import numpy as np
import pytest

import testbed
from testbed.base.errors import InputError, RunError
from testbed.report import pages

EXAMPLES = Path(__file__).parents[2] / "examples"
SKETCH, DETECTOR = EXAMPLES / "count_min.yaml", EXAMPLES / "microburst.yaml"
EVEN = "10000 0\n20000 1\n"
EXACT = """
def estimate(switch, flow):
    host = int(flow.source_ip.split(".")[2]) * 4 + int(flow.source_ip.split(".")[3])
    return switch.counter("seen", host * 2**14 + flow.source_port % 2**14)[1]
"""


@pytest.fixture
def written(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def edited(written):
    def edit(name, *changes):
        text = (EXAMPLES / name).read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        return written(name, text)

    return edit


def test_the_truth_is_what_a_capture_shows_under_the_users_routing_and_loss(virtual):
    run = virtual(model="permutation", size="256KiB", p4="spray", fault="loss:h1-leaf1:3%", pcap="all")
    flows, seen = run.table("flows"), {}
    for path in (run.folder / "pcap").glob("leaf*-spine1.pcap"):
        data, at = path.read_bytes(), 24
        while at < len(data):
            stored, length = struct.unpack_from("=II", data, at + 8)
            frame, at = data[at + 16 : at + 16 + stored], at + 16 + stored
            if frame[15] & 3 and frame[22] == 63:  # data, on its way up
                key = ".".join(map(str, frame[26:30])), int.from_bytes(frame[34:36], "big")
                seen.setdefault(key, []).append(length)
    truth = run.table("truth")
    own = {name: column[truth["switch"] == "spine1"] for name, column in truth.items()}
    keys = zip(flows["source_ip"][own["flow"]], flows["source_port"][own["flow"]].tolist(), strict=True)
    found = dict(zip(keys, zip(own["packets"], own["bytes"], strict=True), strict=True))
    assert found == {key: (len(lengths), sum(lengths)) for key, lengths in seen.items()}
    assert len(found) > 4 and run.summary["retransmits"]


def test_a_switch_s_own_feedback_is_no_part_of_a_flow(virtual):
    run = virtual(EXAMPLES / "switch_feedback.yaml")
    truth, flows = run.table("truth"), run.table("flows")
    assert flows["congestion_signals"].any() and (truth["packets"] <= flows["packets"][truth["flow"]]).all()


def test_an_exact_counter_scores_no_error(virtual, edited, written):
    index = (
        "((hdr.ipv4.source >> 8 & 7) * 4 + (hdr.ipv4.source & 3)) << 14 | (bit<32>)hdr.ports.source & 0x3fff"
    )
    counter = "bit<32> flow_hash;", "bit<32> flow_hash; counter(1 << 19, CounterType.bytes) seen;"
    program = edited("count_min.p4", counter, ("add(0, 0x9e3779b1);", f"seen.count({index});"))
    run = virtual(
        SKETCH, p4=program, estimator=written("exact.py", EXACT), duration="2ms", fault="loss:spine1:0.1%"
    )
    score = run.summary["estimates"]
    assert (score["mean_relative_error"], score["precision"], score["recall"]) == (0, 1, 1)
    assert score["count"] == len(run.table("truth")["flow"]) > 300


def test_the_sketch_never_underestimates_and_its_error_falls_with_its_width(virtual, edited, written):
    """Cormode and Muthukrishnan's theorem 1; and a row's mean excess is the others' bytes over the width."""
    errors = []
    for width in 16, 64, 256:
        program = edited("count_min.p4", ("WIDTH 256", f"WIDTH {width}"))
        run = virtual(SKETCH, p4=program, sizes=written("even.txt", EVEN), duration="1ms")
        rows = run.table("estimates")
        own = rows["switch"] == "spine1"
        excess, total = (rows["estimate_bytes"] - rows["bytes"])[own], rows["bytes"][own].sum()
        assert run.summary["estimates"]["too_low"] == 0
        assert np.mean(excess > math.e / width * total) <= math.exp(-3)
        # The least of three cells of n flows each lies 0.85 standard deviations below their mean.
        flows_a_cell = own.sum() / width
        assert excess.mean() == pytest.approx(total / width * (1 - 0.86 / flows_a_cell**0.5), rel=0.05)
        errors.append(run.summary["estimates"]["mean_relative_error"])
    assert errors[0] > 4 * errors[1] > 16 * errors[2]


@pytest.mark.parametrize(
    "bug",
    [("(bit<64>)std.packet_length", "1"), ("add(2, 0xc2b2ae35)", "add(2, 0xc2b2ae37)")],
    ids=["counts packets", "another hash"],
)
def test_a_sketch_with_a_bug_scores_badly(virtual, edited, bug):
    good, bad = (
        virtual(SKETCH, p4=edited("count_min.p4", *changes), duration="1ms") for changes in ((), (bug,))
    )
    assert (
        good.summary["estimates"]["recall"] == 1 and good.summary["estimates"]["median_relative_error"] == 0
    )
    assert (
        bad.summary["estimates"]["recall"] < 0.3 and bad.summary["estimates"]["median_relative_error"] > 0.9
    )


def test_final_values_are_one_call_away(virtual):
    run = virtual(SKETCH, duration="1ms", telemetry="rx")
    truth = run.table("truth")
    assert (
        run.final("sketch")["leaf2"].reshape(3, -1).sum(1).tolist()
        == [truth["bytes"][truth["switch"] == "leaf2"].sum()] * 3
    )
    ports = run.table("ports")
    assert run.final("rx")["leaf1"]["bytes"][1] == ports["rx_bytes"][ports["peer"] == "h1"].max()
    with pytest.raises(InputError, match='Did you mean "sketch"'):
        run.final("skech")


def test_an_address_is_shown_as_one(virtual, edited):
    change = "bytes + (bit<64>)std.packet_length", "(bit<64>)hdr.ipv4.source"
    run = virtual(model="incast", size="4KiB", dp=2, p4=edited("count_min.p4", change), telemetry="sketch")
    assert set(run.table("telemetry")["address"]) == {"10.0.1.2"}
    assert ">10.0.1.2<" in pages.write(run.folder).read_text()


def test_the_detector_misses_no_burst_until_it_is_too_coarse(virtual, edited):
    good = virtual(DETECTOR, duration="2ms")
    bursts = good.table("microbursts")
    assert good.summary["microbursts"] == {
        "threshold_packets": 16,
        "count": len(bursts["port"]),
        "missed": 0,
        "false_reports": 0,
    }
    assert sorted(good.table("queue_reports")["queue_packets"]) == sorted(bursts["peak_packets"])
    coarse = virtual(DETECTOR, duration="2ms", p4=edited("microburst.p4", ("THRESHOLD 16", "THRESHOLD 64")))
    rows = coarse.table("microbursts")
    assert coarse.summary["microbursts"]["missed"] > 20
    assert (
        not rows["reported"][rows["peak_packets"] < 64].any()
        and rows["reported"][rows["peak_packets"] >= 64].all()
    )


def test_reports_of_bursts_that_never_were_are_counted(virtual, written):
    noisy = written("noisy.py", "def queues(switch, time_s):\n    return [(1, 0, 99)]\n")
    assert virtual(model="incast", size="4KiB", estimator=noisy).summary["microbursts"]["false_reports"] == 6


def test_in_band_records_miss_the_bursts_between_acks(virtual):
    job = {"model": "flows", "load": "60%", "duration": "1ms", "cc": "hpcc", "burst": 4}
    every, few = (virtual(**job, cc_param=f"ack_every={n}").summary["microbursts"] for n in (1, 16))
    assert (
        every["missed"] == every["false_reports"] == few["false_reports"] == 0 < few["missed"] < few["count"]
    )


def test_an_estimator_that_is_the_controller_keeps_its_state(virtual, written):
    text = "polls = []\ndef setup(topology, switches): pass\ndef on_poll(time_s, switches): polls.append(1)\n"
    both = written(
        "both.py",
        text + "def estimate(switch, flow): return len(polls) if switch.name == 'leaf1' else None\n",
    )
    run = virtual(model="incast", size="64KiB", estimator=both, controller=both)
    assert np.nanmin(run.table("estimates")["estimate_bytes"]) > 100
    assert (run.summary["estimates"]["count"], run.summary["estimates"]["unanswered"]) == (7, 12)
    with pytest.raises(InputError, match="--controller too"):
        virtual(estimator=both)


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("def estimates(switch, flow): pass", InputError, 'Did you mean "estimate"'),
        ("def estimate(flow): pass", InputError, "a function of .switch, flow."),
        ("def estimate(switch, flow):\n    return flow.size_bytes", RunError, "e.py:2: AttributeError"),
        ("def estimate(switch, flow): return '5'", RunError, "must give bytes"),
        ("def queues(switch, time_s): return [(1, 5, 20)]", RunError, "timestamps are in µs"),
    ],
)
def test_a_bad_estimator_is_explained(written, tmp_path, text, kind, message):
    with pytest.raises(kind, match=message):
        testbed.run(
            clock="virtual", model="incast", size="4KiB", estimator=written("e.py", text), out=tmp_path / "o"
        )


def test_the_sketch_follows_a_sprayed_flow(virtual):
    score = virtual(SKETCH, transport="uet", sizes="hadoop", duration="100us").summary["estimates"]
    assert score["too_low"] == 0 and score["recall"] == 1


def test_an_estimator_with_no_answer_is_said_to_have_none(virtual, written):
    run = virtual(SKETCH, duration="100us", estimator=written("none.py", "def estimate(s, f):\n    pass\n"))
    assert run.summary["estimates"] == {"count": 0, "unanswered": len(run.table("truth")["flow"])}


def test_the_program_that_hpcc_is_advised_to_use_writes_telemetry(virtual):
    job = {"model": "incast", "size": "64KiB", "cc": "hpcc"}
    (advice,) = virtual(**job, p4="fabric").summary["verdict"]["advice"]
    assert virtual(**job, p4=advice.partition("--p4 ")[2].split()[0]).verdict == "faithful"

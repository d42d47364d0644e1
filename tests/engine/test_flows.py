"""Flows that open and close during a run, and packets of another size."""

import ctypes
import os

import pytest

import testbed
from testbed.job import Flow
from tests.engine.rig import NS, US, Pair, back_to_back, finish, is_data


def heap_bytes():
    """What malloc has handed out, under the sanitizer or under glibc."""
    process = ctypes.CDLL(None)
    if "TESTBED_SANITIZE" in os.environ:
        process["__sanitizer_get_current_allocated_bytes"].restype = ctypes.c_size_t
        return process["__sanitizer_get_current_allocated_bytes"]()
    if not hasattr(process, "mallinfo2"):
        pytest.skip("needs glibc's mallinfo2")

    class Info(ctypes.Structure):
        _fields_ = [("figures", ctypes.c_size_t * 10)]

    process.mallinfo2.restype = Info
    figures = process.mallinfo2().figures
    return figures[4] + figures[7]  # hblkhd and uordblks


@pytest.mark.parametrize(("cc", "recovery"), [("dcqcn", "go-back-n"), ("hpcc", "selective")])
def test_memory_does_not_grow_with_the_flows_that_have_closed(cc, recovery):
    network, hosts = back_to_back(flows=1, cc=cc, recovery=recovery)

    def churn(numbers):
        for first in numbers[::50]:
            batch = range(first, first + 50)
            for number in batch:
                hosts.open(number, Flow("h1", "h2", 50_000))
                hosts.send(number, 2 * 4096)
            finish(network, hosts, network.now_s + 300 * US)  # half are done, and the rest wait their turn
            delivered = [hosts.close(number).delivered_bytes for number in batch]
            assert set(delivered) == {4096, 2 * 4096}
        return heap_bytes()

    before = churn(range(1, 1001))
    assert churn(range(1001, 6001)) - before < 20_000  # a flow takes some 500 bytes, and a pointer 8


def test_the_frames_and_timers_of_a_closed_flow_do_no_harm():
    pair = Pair(flows=2)
    pair.transport.send(0, 4096)
    data = pair.run(10 * US)[0].frame
    pair.network.inject("s1", 2, data)
    (ack,) = pair.run(20 * US)
    assert pair.transport.close(0).delivered_bytes == 4096

    pair.transport.open(2, Flow("h1", "h2", 50_000))
    pair.network.inject("s1", 2, data)
    pair.network.inject("s1", 1, ack.frame)
    assert pair.run(10 * pair.tuning.timeout) == []
    counts = pair.transport.counts()
    assert (counts.late, counts.refused, counts.progress) == (2, 0, 0)

    pair.transport.send(2, 5000, tag=7)
    pair.forward(1)
    assert {flow: each.delivered_bytes for flow, each in pair.transport.flow_counts().items()} == {
        1: 0,
        2: 5000,
    }


@pytest.mark.parametrize("closed", range(3))
def test_the_others_go_on_when_a_flow_closes_in_the_middle_of_a_message(closed):
    network, hosts = back_to_back(flows=3, cc="none")
    for flow in range(3):
        hosts.send(flow, 100 * 4096)
    finish(network, hosts, 100 * US)
    sent = hosts.close(closed).packets
    ends_s = [notice.time_s for notice in finish(network, hosts) if notice.delivered]
    assert ends_s == pytest.approx([(200 + sent) * 4154 * NS] * 2, rel=0.01)
    assert network.under_way == 0


def test_a_number_is_for_one_open_flow():
    _, hosts = back_to_back()
    with pytest.raises(ValueError, match="number 0"):
        hosts.open(0, Flow("h1", "h2", 50_001))
    hosts.close(0)
    with pytest.raises(KeyError):
        hosts.send(0, 1)


@pytest.mark.parametrize("recovery", ["go-back-n", "selective"])
def test_a_message_is_cut_to_the_jobs_packet_size(recovery):
    pair = Pair(mtu=1024, recovery=recovery)
    pair.transport.send(0, 3 * 1024 + 100)
    pair.forward(1)
    lengths = [len(output.frame) for output in pair.frames if is_data(output.frame)]
    assert lengths == [1024 + 58] * 3 + [100 + 58]
    assert pair.counts().delivered_bytes == 3 * 1024 + 100


@pytest.mark.parametrize("transport", ["roce", "uet"])
@pytest.mark.parametrize("size_bytes", [0, 1, 7, 8, 9, 255, 256, 257, 512])
def test_a_payload_is_at_most_the_mtu_and_brings_its_tag(transport, size_bytes):
    pair = Pair(mtu=256, transport=transport)
    pair.transport.send(0, size_bytes, tag=2**64 - 2)
    pair.forward(1)
    assert max(len(output.frame) for output in pair.frames) <= pair.tuning.frame_bytes
    assert (pair.notices[0].tag, pair.counts().delivered_bytes) == (2**64 - 2, size_bytes)


@pytest.mark.parametrize("cc", ["none", "hpcc"])
def test_a_whole_run_follows_one_packet_size(cc, tmp_path):
    run = testbed.run(
        clock="virtual", model="incast", dp=3, size="1MiB", cc=cc, mtu=1024, out=tmp_path / "run"
    )
    assert run.table("flows")["packets"].tolist() == [1024, 1024]
    ideal_s = 2 * 1024 * (1024 + 58) * 8 / 400e9
    assert run.summary["predicted_iteration_s"] == pytest.approx(ideal_s, rel=0.06)
    assert ideal_s < run.summary["iteration_s"] < 1.5 * ideal_s

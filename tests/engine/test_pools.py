"""Shared buffers and PFC, with the expected values from the threshold formula."""

from contextlib import ExitStack, closing

import pytest
from scapy.utils import rdpcap

from testbed.base.errors import InputError
from testbed.experiment.prepare import prepare
from testbed.experiment.settings import Settings
from testbed.job import Flow
from testbed.virtual.fabric import Fabric

STAR = "generator: leafspine\nleaves: 1\nspines: 0\nhosts_per_leaf: {}\n"
FRAME_BYTES = 4154


@pytest.fixture
def build(tmp_path):
    """A fabric with these flows, each sending at line rate."""
    with ExitStack() as stack:

        def build(text, pairs, size_bytes=10**9, **settings):
            (tmp_path / "fabric.yaml").write_text(f"format: 1\n{text}")
            given = {"model": "incast", "dp": 2, "cc": "none", "pfc": True, **settings}
            setup = prepare(Settings.of(topo=tmp_path / "fabric.yaml", clock="virtual", **given), tmp_path)
            fabric = stack.enter_context(closing(Fabric(setup)))
            fabric.plane.set_up()
            fabric.link = setup.topology.links[1]
            for number, (source, destination) in enumerate(pairs, 1):
                fabric.transport.open(number, Flow(f"h{source}", f"h{destination}", 50_000 + number))
                fabric.transport.send(number, size_bytes)
            return fabric

        yield build


def run(fabric, until_s):
    while not fabric.network.run(until_s):
        fabric.transport.take_notices()
    return fabric.network.totals().ports


def queue_bytes(fabric, port, start_s=1e-3):
    """The mean of a port's queue, once it has settled."""
    before, after = run(fabric, start_s)["leaf1", port], run(fabric, 2 * start_s)["leaf1", port]
    return FRAME_BYTES * (after.depth_sum - before.depth_sum) / (after.served - before.served)


@pytest.mark.parametrize("senders", [2, 4, 16])
def test_congested_ingress_queues_settle_at_the_threshold(build, senders):
    fabric = build(STAR.format(17) + "shared_buffer: 32MiB", [(n + 2, 1) for n in range(senders)])
    pool_bytes = 2**25 - 17 * (150_000 + 4096)
    settled_bytes = 4096 + pool_bytes / 8 / (1 + senders / 8)
    # A link's round trip holds 100 kB, by which a queue swings about its threshold.
    assert queue_bytes(fabric, 1) / senders == pytest.approx(settled_bytes, abs=100_000)


@pytest.mark.parametrize(("alpha", "queues"), [(1, 1), (1, 2), (0.25, 2)])
def test_lossy_egress_queues_settle_at_the_threshold(build, alpha, queues):
    pairs = [(3 + 2 * queue + n, 1 + queue) for queue in range(queues) for n in (0, 1)]
    fabric = build(STAR.format(6) + f"shared_buffer: 8MB\nalpha: {alpha}", pairs, pfc=False)
    ports = run(fabric, 1e-3)
    assert ports["leaf1", 1].queue_drops > 0 == ports["leaf1", 3].pauses
    fabric.network.read_ports(new_period=True)
    deepest = run(fabric, 2e-3)["leaf1", 1].depth_max
    assert deepest * FRAME_BYTES == pytest.approx(alpha * 8e6 / (1 + queues * alpha), rel=0.02)


@pytest.mark.parametrize(
    ("senders", "links", "settings"),
    [
        (7, "", {}),
        (32, "rate: 10Gbit/s\ndelay: 0us\n", {"mtu": 256}),
        (32, "delay: 5us\n", {"transport": "uet"}),
        (128, "rate: 100Gbit/s\n", {"cc": "dcqcn"}),
    ],
)
def test_an_incast_drops_nothing(build, senders, links, settings):
    text = STAR.format(senders + 1) + links + ("buffer: 1MB" if "5us" in links else "buffer: 200kB")
    fabric = build(text, [(n + 2, 1) for n in range(senders)], 10**6, **settings)
    ports, flows = run(fabric, 0.1).values(), fabric.transport.flow_counts().values()
    assert sum(flow.delivered_bytes for flow in flows) == senders * 10**6
    assert sum(port.pauses for port in ports) > 0
    assert sum(port.queue_drops for port in ports) == sum(flow.retransmits for flow in flows) == 0


def test_a_sender_is_paused_for_the_time_that_is_not_its_share(build, tmp_path):
    fabric = build(STAR.format(5), [(n, 1) for n in (2, 3, 4, 5)])
    fabric.network.capture(fabric.link, tmp_path / "h2.pcap")
    before, after = run(fabric, 0.2e-3)["leaf1", 2], run(fabric, 1.2e-3)["leaf1", 2]
    assert (after.pause_time - before.pause_time) / 1e9 == pytest.approx(0.75, abs=0.02)
    fabric.network.flush_captures()
    pauses = [bytes(frame) for frame in rdpcap(str(tmp_path / "h2.pcap")) if frame.type == 0x8808]
    assert len(pauses) == after.pause_frames
    assert [frame[14:20].hex() for frame in pauses[:2]] == ["0101007fffff", "0101007f0000"]


@pytest.mark.parametrize("pfc", [True, False])
def test_pauses_slow_a_victim_that_shares_no_full_link(build, pfc):
    """h1 to h4 are on leaf1. The link between the leaves has room for all, and h5's has not."""
    text = "generator: leafspine\nleaves: 2\nspines: 1\nhosts_per_leaf: 4\nrate: 100Gbit/s"
    fabric = build(text + "\nuplink_rate: 400Gbit/s", [(1, 6), (2, 5), (7, 5), (8, 5)], pfc=pfc)
    before, after = run(fabric, 2e-3)["leaf2", 2], run(fabric, 6e-3)["leaf2", 2]
    share = 8 * (after.tx_bytes - before.tx_bytes) / 4e-3 / 100e9
    assert share < 0.7 if pfc else share > 0.99


RING = "hosts: [h1, h2, h3, h4, h5]\nswitches: [s1, s2, s3, s4, s5]\nlinks:\n" + "".join(
    f"  - h{n} - s{n}\n  - s{n} - s{n % 5 + 1}\n" for n in range(1, 6)
)


def test_flows_round_a_ring_deadlock_and_the_cycle_is_found(build):
    fabric = build(RING, [(n, (n + 1) % 5 + 1) for n in range(1, 6)])
    assert fabric.network.pause_cycle() == []
    assert run(fabric, 1e-3)["s1", 2].tx_bytes == run(fabric, 2e-3)["s1", 2].tx_bytes
    cycle = fabric.network.pause_cycle()
    assert len(cycle) == 6 and "".join(cycle) in "s1s2s3s4s5" * 2


def test_a_buffer_that_cannot_hold_its_headroom_is_refused(build):
    with pytest.raises(
        InputError, match="leaf1 has 500 kB of buffer, and the headroom of its 4 ports .* 616 kB"
    ):
        build(STAR.format(4) + "shared_buffer: 500kB", [])

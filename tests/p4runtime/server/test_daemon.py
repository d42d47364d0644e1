import struct
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from testbed.base.errors import RunError
from testbed.live.fabric import daemon
from testbed.live.fabric.children import start_python
from testbed.live.fabric.sidechannel import Config, SideChannel
from testbed.topology.graph import Link, Switch, Topology
from tests.p4runtime.server.harness import CPU_PORT, DEVICE_ID, ENTITIES, controlling, frame

LINK = Link("s1", 1, "s2", 2, rate_bps=1e9, delay_s=0.0, buffer_bytes=10**6)
FIRST = Switch("s1", DEVICE_ID, 0, cpu_port=CPU_PORT)
PAIR = Topology("pair", (), (FIRST, replace(FIRST, name="s2")), (LINK,))
WIRE = SimpleNamespace(rate_bps=1e9, delay_s=0.0, buffer_bytes=400_000)


def test_a_controller_and_the_side_channel_reach_two_linked_switches(tmp_path):
    child, connection = start_python(
        "the daemon", partial(daemon.serve, Config(PAIR, {LINK: WIRE}, {})), tmp_path / "log"
    )
    with closing(child):
        side = SideChannel(connection)
        assert all(address.startswith("127.0.0.1:") for address in side.addresses.values())
        first, second = (SimpleNamespace(address=side.addresses[name]) for name in ("s1", "s2"))
        with controlling(first) as sender, controlling(second) as receiver:
            for controller in sender, receiver:
                controller.load(ENTITIES)
            out, back = sender.become_primary(), receiver.become_primary()

            def send(*frames):
                for data in frames:
                    out.send(packet={"payload": data, "metadata": [{"metadata_id": 1, "value": b"\1"}]})

            side.call("capture", LINK, tmp_path / "link.pcap")
            side.call("write_register", "s2", "In.last_a", 0, 5)
            send(frame(14, a=77, b=1), frame(8, a=300), frame(13))
            packet = back.receive().packet
            assert (packet.payload, packet.metadata[0].value) == (frame(13), b"\2")
            assert side.call("read_register", "s2", "In.last_a") == [5, 77, 0, 0]
            assert [str(note).split(",")[0] for note in side.call("anomalies")] == ["warning: on s2"]
            with pytest.raises(RunError, match="nothing"):
                side.call("read_register", "s2", "nothing")

            side.call("set_link", LINK, False, 1.0, 0.0)
            send(frame(13))
            while (totals := side.call("stats").totals).fault_drops(LINK) == 0:
                pass
            assert (totals.ports["s1", 1].tx_packets, totals.ports["s2", 2].rx_packets) == (4, 3)
        side.call("close")
        with pytest.raises(RunError, match="has ended"):
            side.call("stats")
    first_record = (tmp_path / "link.pcap").read_bytes()[24:48]
    assert struct.unpack("=8xII8s", first_record) == (8, 8, frame(14, a=77, b=1))

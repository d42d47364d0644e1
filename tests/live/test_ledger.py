"""h1 sends 100 frames to h2 through one switch, and they are lost in one place or another."""

from testbed.live.fabric.switches import WireCounts
from testbed.live.ledger import Counts, Ledger
from testbed.p4runtime.client.ports import PortTotals
from testbed.runfolder.records import Drops
from testbed.topology.graph import Host, Link, Switch, Topology

IN, OUT = Link("h1", 0, "s1", 1, 1e6, 0, 1), Link("h2", 0, "s1", 2, 1e6, 0, 1)
HOSTS = tuple(Host(f"h{n}", f"10.0.0.{n}", f"02:00:00:00:00:0{n}", 1, f"h{n}") for n in (1, 2))
TOPOLOGY = Topology("line", HOSTS, (Switch("s1", 1, 0),), (IN, OUT))


def books(arrived, left, received, program=None, known_queue_drops=None, faults=0, **others):
    """`program` is what its counters say: received, dropped by itself, dropped by the queue, and sent."""
    ports = {
        ("h1", 0): WireCounts(0, 0, 100, 0),
        ("s1", 1): WireCounts(arrived, 0, 0, 0, None if known_queue_drops is None else 0),
        ("s1", 2): WireCounts(0, 0, left, 0, known_queue_drops),
        ("h2", 0): WireCounts(received, 0, 0, 0),
    }
    counted = {}
    if program:
        seen, dropped, overflowed, sent = program
        counted["s1", 1] = PortTotals(seen, 0, 0, 0, 0, dropped, 0, 0, 0)
        counted["s1", 2] = PortTotals(0, 0, sent, 0, overflowed, 0, 0, 0, 0)
    return Ledger(TOPOLOGY, Counts(ports, {IN: faults}, **others), counted)


def levels(ledger):
    return [finding.level for finding in ledger.findings()]


def test_faults_the_program_and_the_queue_each_own_their_drops():
    ledger = books(95, 85, 85, program=(95, 3, 7, 85), faults=5)
    assert ledger.drops == Drops(queue=7, program=3, fault=5, emulator=0)
    assert (ledger.packet_hops, levels(ledger)) == (85, [])


def test_a_frame_that_a_link_or_a_socket_loses_is_the_emulators_and_is_counted_once():
    ledger = books(99, 97, 97, program=(97, 0, 0, 97), switch_socket_drops=2)
    assert (ledger.drops, levels(ledger)) == (Drops(emulator=3), ["invalid"])


def test_a_link_that_delivers_more_than_it_was_given_breaks_conservation():
    assert levels(books(100, 100, 101, program=(100, 0, 0, 100))) == ["invalid"]


def test_frames_that_outgrow_the_mtu_are_the_programs_on_both_switches():
    on_bmv2 = books(100, 90, 90, program=(100, 0, 0, 100))
    embedded = books(100, 100, 90, program=(100, 0, 0, 100), known_queue_drops=0, oversize_drops=10)
    for ledger in on_bmv2, embedded:
        assert (ledger.drops, levels(ledger)) == (Drops(program=10), [])
        assert "10 frames outgrew the links' MTU" in str(ledger.notes()[0])


def test_without_counters_the_embedded_switch_still_tells_queue_from_program():
    ledger = books(100, 90, 90, known_queue_drops=4)
    assert (ledger.drops, levels(ledger)) == (Drops(queue=4, program=6), [])


def test_without_counters_bmv2_cannot_and_says_so():
    ledger = books(100, 90, 90)
    assert (ledger.drops, levels(ledger)) == (Drops(queue=10), ["degraded"])
    assert books(100, 90, 90, switch_socket_drops=10).drops == Drops(emulator=10)

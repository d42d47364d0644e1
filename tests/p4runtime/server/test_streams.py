from p4.v1 import p4runtime_pb2 as pb

from tests.p4runtime.server.harness import DELETE, ENTITIES, ID, INSERT, MODIFY, entry, exact, fails, frame

ROUTE = (INSERT, entry("by_exact", exact(1), port=1))


def digest(**config):
    return pb.Entity(digest_entry={"digest_id": ID["learned_t"], "config": config})


def samples(message):
    return [tuple(member.bitstring for member in data.struct.members) for data in message.digest.data]


def test_the_highest_election_id_is_primary_and_the_next_takes_over(p4):
    first, second, third = p4.stream(), p4.stream(), p4.stream()
    assert first.bid(5) == (True, 5)
    assert second.bid(3) == (False, 5)
    assert third.bid(9) == (True, 9)
    assert first.standing() == second.standing() == (False, 9)
    third.close()
    assert (first.standing(), second.standing()) == ((True, 5), (False, 5))
    assert second.bid(6) == (True, 6)
    assert first.standing() == (False, 6)


def test_only_the_primary_writes_and_anyone_reads(p4):
    p4.stream().bid(5)
    p4.stream().bid(3)
    for election_id in {"low": 3}, {"low": 5, "high": 1}, None:
        with fails("PERMISSION_DENIED"):
            p4.batch(ROUTE, election_id=election_id)
    with fails("PERMISSION_DENIED"):
        p4.load(ENTITIES)
    assert p4.batch(ROUTE, election_id={"low": 5}) == ["OK"]
    assert p4.read(entry("by_exact")) == [ROUTE[1]]


def test_with_no_stream_a_write_must_carry_no_election_id(p4):
    stream = p4.stream()
    stream.bid(5)
    stream.close()
    with fails("PERMISSION_DENIED"):
        p4.batch(ROUTE, election_id={"low": 5})
    assert p4.batch(ROUTE) == ["OK"]
    assert p4.stream().bid(1) == (True, 1)


def test_roles_share_one_election(p4):
    assert p4.stream().bid(5, role={"name": "routes"}) == (True, 5)
    assert p4.stream().bid(3, role={"name": "telemetry"}) == (False, 5)
    assert p4.batch(ROUTE, election_id={"low": 5}, role="routes") == ["OK"]


def test_bad_bids_end_the_stream(bare):
    first = bare.stream()
    first.bid(1)
    with fails("INVALID_ARGUMENT"):
        bare.stream().bid(1)
    with fails("FAILED_PRECONDITION"):
        first.bid(1, device_id=99)


def test_a_switch_takes_sixteen_controllers(bare):
    for election_id in range(100, 84, -1):
        bare.stream().bid(election_id)
    with fails("RESOURCE_EXHAUSTED"):
        bare.stream().bid(1)


def test_packet_in_carries_the_header_as_metadata(p4):
    stream = p4.become_primary()
    assert p4.ports(frame(13, a=77), port=300) == []
    metadata = [{"metadata_id": 1, "value": b"\x01\x2c"}, {"metadata_id": 2, "value": b"\5"}]
    assert stream.receive().packet == pb.PacketIn(payload=frame(13, a=77), metadata=metadata)


def test_packet_out_goes_where_its_metadata_says_and_a_bad_one_is_dropped(p4):
    stream = p4.become_primary()

    def send():
        stream.send(packet={"payload": b"unknown", "metadata": [{"metadata_id": 9, "value": b"\3"}]})
        stream.send(packet={"payload": b"too wide", "metadata": [{"metadata_id": 1, "value": b"\2\0"}]})
        stream.send(packet={"payload": b"hello", "metadata": [{"metadata_id": 1, "value": b"\3"}]})

    assert p4.switch.sent_after(send) == [(3, b"hello")]


def test_a_digest_is_not_repeated_until_it_is_acknowledged(p4):
    stream = p4.become_primary()
    p4.write(INSERT, digest(max_list_size=1, ack_timeout_ns=10**12))
    p4.ports(frame(12, a=1), port=4)
    first = stream.receive()
    assert (first.digest.digest_id, first.digest.list_id, samples(first)) == (
        ID["learned_t"],
        1,
        [(b"\1", b"\4")],
    )
    p4.ports(frame(12, a=1), port=4)
    p4.ports(frame(12, a=2), port=4)
    assert samples(stream.receive()) == [(b"\2", b"\4")]
    stream.send(digest_ack={"digest_id": ID["learned_t"], "list_id": 1})
    assert stream.bid(2) == (True, 2)  # the answer shows that the acknowledgement before it has arrived
    p4.ports(frame(12, a=1), port=4)
    assert samples(stream.receive()) == [(b"\1", b"\4")]


def test_digests_wait_for_a_full_list_or_the_timeout(p4):
    stream = p4.become_primary()
    p4.write(INSERT, digest(max_list_size=2, max_timeout_ns=10**12, ack_timeout_ns=10**12))
    for a in 1, 2:
        p4.ports(frame(12, a))
    assert samples(stream.receive()) == [(b"\1", b"\1"), (b"\2", b"\1")]
    p4.write(MODIFY, digest(max_list_size=2, max_timeout_ns=10**8, ack_timeout_ns=10**8))
    for _ in range(2):  # the second time, the acknowledgement has timed out
        p4.ports(frame(12, 3))
        p4.switch.wait(0.3)
        assert samples(stream.receive()) == [(b"\3", b"\1")]
        p4.switch.wait(0.5)


def test_a_digests_configuration_is_written_and_read(p4):
    config = digest(max_list_size=3)
    assert p4.batch((MODIFY, config), (INSERT, config), (INSERT, config)) == [
        "NOT_FOUND",
        "OK",
        "ALREADY_EXISTS",
    ]
    assert p4.read(digest()) == [config]
    p4.write(DELETE, config)
    with fails("NOT_FOUND"):
        p4.read(digest())
    with fails("UNIMPLEMENTED"):
        p4.read(pb.Entity(digest_entry={}))

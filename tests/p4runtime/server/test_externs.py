from p4.v1 import p4runtime_pb2 as pb

from tests.p4runtime.server.harness import DELETE, ID, INSERT, MODIFY, fails, frame


def counter(index=None, packets=0, size=0, name="seen"):
    where = None if index is None else {"index": index}
    data = {"packet_count": packets, "byte_count": size}
    return pb.Entity(counter_entry={"counter_id": ID[name], "index": where, "data": data})


def meter(index=None, config=None):
    where = None if index is None else {"index": index}
    return pb.Entity(meter_entry={"meter_id": ID["limits"], "index": where, "config": config})


def replicas(pairs):
    return [{"egress_port": port, "instance": instance} for port, instance in pairs]


def multicast(group_id, *pairs):
    group = {"multicast_group_id": group_id, "replicas": replicas(pairs)}
    return pb.Entity(packet_replication_engine_entry={"multicast_group_entry": group})


def clone(session_id, *pairs, **fields):
    session = {"session_id": session_id, "replicas": replicas(pairs), **fields}
    return pb.Entity(packet_replication_engine_entry={"clone_session_entry": session})


def test_counters_are_read_by_cell_by_array_and_all_at_once(p4):
    for index in 0, 200, 200:
        p4.ports(frame(8, a=index) + bytes(92))
    p4.write(MODIFY, counter(299, 2**40, 2**62))
    assert p4.read(counter(200), counter(1), counter(0, name="packets_only"), counter(0)) == [
        counter(200, 2, 200),
        counter(1),
        counter(0, 3, 300, "packets_only"),
        counter(0, 1, 100),
    ]
    cells = {0: (1, 100), 200: (2, 200), 299: (2**40, 2**62)}
    assert p4.read(counter()) == [counter(index, *cells.get(index, ())) for index in range(300)]
    assert len(p4.read(pb.Entity(counter_entry={}))) == 302


def test_a_write_sets_only_the_counters_own_unit_and_delete_clears_both(p4):
    p4.ports(frame(8))
    p4.write(MODIFY, counter(0, 5, 500, "packets_only"))
    p4.write(DELETE, counter(0))
    assert p4.read(counter(0, name="packets_only"), counter(0)) == [
        counter(0, 5, 8, "packets_only"),
        counter(0),
    ]


def test_bad_cells_are_refused(p4):
    cases = [
        (INSERT, counter(0), "INVALID_ARGUMENT"),
        (MODIFY, counter(-1), "INVALID_ARGUMENT"),
        (MODIFY, counter(), "UNIMPLEMENTED"),
        (MODIFY, counter(300), p4.code("OUT_OF_RANGE")),
        (MODIFY, counter(0, name="limits"), "INVALID_ARGUMENT"),
        (DELETE, meter(0), "INVALID_ARGUMENT"),
        (MODIFY, meter(), "UNIMPLEMENTED"),
        (MODIFY, meter(4), p4.code("OUT_OF_RANGE")),
        (MODIFY, meter(0, {"cir": -2}), "INVALID_ARGUMENT"),
        (MODIFY, meter(0, {"pburst": 2**32}), "UNIMPLEMENTED"),
        (MODIFY, meter(0, {"cir": 2, "cburst": 1, "pir": 1, "pburst": 1}), p4.code("INVALID_ARGUMENT")),
    ]
    assert p4.batch(*(case[:2] for case in cases)) == [case[2] for case in cases]
    with fails(p4.code("OUT_OF_RANGE")):
        p4.read(counter(299), counter(300))
    with fails("INVALID_ARGUMENT"):
        p4.read(counter(-1))


def test_a_meter_colours_packets_until_it_is_reset(p4):
    config = {"cir": 0, "cburst": 2, "pir": 0, "pburst": 3}
    rated = meter(2, {"cir": 1_000_000, "cburst": 10, "pir": 2_000_000, "pburst": 20})
    p4.write(MODIFY, meter(1, config), rated)
    assert [p4.switch.exchange(1, frame(9, a=1))[0][1][-1] for _ in range(4)] == [0, 0, 1, 2]
    assert p4.read(meter()) == [meter(0), meter(1, config), rated, meter(3)]
    p4.write(MODIFY, meter(1))
    assert p4.read(meter(1)) == [meter(1)]
    assert p4.switch.exchange(1, frame(9, a=1))[0][1][-1] == 0


def test_registers_and_value_sets_are_not_served(p4):
    for entity in pb.Entity(register_entry={"register_id": ID["last_a"]}), pb.Entity(value_set_entry={}):
        assert p4.attempt(MODIFY, entity) == "UNIMPLEMENTED"
        with fails("UNIMPLEMENTED"):
            p4.read(entity)


def test_a_multicast_group_sends_a_copy_for_each_replica(p4):
    p4.write(INSERT, multicast(4, (2, 9), (3, 1), (2, 1)))
    sent = sorted(p4.switch.exchange(1, frame(10, b=4)))
    assert sent == [(2, frame(10, b=4, c=1)), (2, frame(10, b=4, c=9)), (3, frame(10, b=4, c=1))]
    assert p4.read(multicast(0)) == p4.read(multicast(4)) == [multicast(4, (2, 1), (3, 1), (2, 9))]
    p4.write(MODIFY, multicast(4, (5, 0)))
    assert p4.ports(frame(10, b=4)) == [5]
    p4.write(DELETE, multicast(4))
    assert p4.ports(frame(10, b=4)) == []
    with fails("NOT_FOUND"):
        p4.read(multicast(4))


def test_a_clone_session_adds_copies(p4):
    p4.write(INSERT, clone(6, (2, 0), (3, 0)))
    assert p4.ports(frame(11, a=6)) == [0, 2, 3]
    assert p4.read(clone(0)) == [clone(6, (2, 0), (3, 0))]
    assert p4.read(multicast(0)) == []
    p4.write(DELETE, clone(6))
    assert p4.ports(frame(11, a=6)) == [0]


def test_bad_groups_and_sessions_are_refused(p4):
    p4.write(INSERT, multicast(1), clone(1))
    cases = [
        (INSERT, multicast(1), "ALREADY_EXISTS"),
        (MODIFY, multicast(2), "NOT_FOUND"),
        (INSERT, multicast(0), "INVALID_ARGUMENT"),
        (INSERT, multicast(2**15), "OUT_OF_RANGE"),
        (INSERT, multicast(2, (1, 1), (1, 1)), "INVALID_ARGUMENT"),
        (INSERT, clone(1), "ALREADY_EXISTS"),
        (DELETE, clone(2), "NOT_FOUND"),
        (INSERT, clone(0), "INVALID_ARGUMENT"),
        (INSERT, clone(2**15), "INVALID_ARGUMENT"),
        (INSERT, clone(2, class_of_service=1), "UNIMPLEMENTED"),
        (INSERT, clone(2, packet_length_bytes=64), p4.code("UNIMPLEMENTED")),
    ]
    assert p4.batch(*(case[:2] for case in cases)) == [case[2] for case in cases]

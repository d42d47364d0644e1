import pytest
from p4.v1 import p4runtime_pb2 as pb

from tests.p4runtime.server.harness import DELETE, ID, INSERT, MODIFY, call, entry, exact, fails, frame, short


def prefix(value, length):
    return {"field_id": 1, "lpm": {"value": short(value), "prefix_len": length}}


def ternary(value, mask):
    return {"field_id": 1, "ternary": {"value": short(value), "mask": short(mask)}}


def between(low, high):
    return {"field_id": 2, "range": {"low": short(low), "high": short(high)}}


def default(table, **fields):
    return entry(table, is_default_action=True, **fields)


def test_an_entry_forwards_until_it_is_modified_and_then_deleted(p4):
    p4.write(INSERT, entry("by_exact", exact(5), port=2))
    assert [p4.ports(frame(1, b=b)) for b in (5, 6)] == [[2], []]
    p4.write(MODIFY, entry("by_exact", exact(5), action={"action": call("rewrite", 300, 9)}))
    assert p4.switch.exchange(1, frame(1, b=5)) == [(300, frame(1, b=9))]
    p4.write(DELETE, entry("by_exact", exact(5)))
    assert p4.ports(frame(1, b=5)) == []


def test_the_longest_prefix_wins_and_a_missing_field_matches_anything(p4):
    routes = [entry("by_prefix", port=1), entry("by_prefix", prefix(0x0A000000, 8), port=2)]
    routes.append(entry("by_prefix", prefix(0x0A010000, 16), port=3))
    p4.write(INSERT, *routes)
    assert [p4.ports(frame(2, a)) for a in (0x0B000001, 0x0A020001, 0x0A010001)] == [[1], [2], [3]]
    assert p4.read(entry("by_prefix")) == routes


def test_the_highest_priority_wins(p4):
    rules = [
        entry("by_priority", ternary(0x10, 0xF0), priority=10, port=1),
        entry("by_priority", between(300, 400), priority=20, port=2),
        entry("by_priority", {"field_id": 3, "optional": {"value": b"\7"}}, priority=30, port=3),
        entry("by_priority", ternary(0x10, 0xF0), priority=5, port=4),
    ]
    p4.write(INSERT, *rules)
    probes = [frame(3, 0x1F), frame(3, 0x1F, 400), frame(3, 0x1F, 300, 7), frame(3, 0x2F, 401)]
    assert [p4.ports(probe) for probe in probes] == [[1], [2], [3], []]
    assert p4.read(entry("by_priority")) == rules
    assert p4.read(entry("by_priority", ternary(0x10, 0xF0), priority=5)) == rules[3:]


def test_a_read_gives_canonical_bytes_and_the_controllers_metadata(p4):
    padded = {"field_id": 1, "exact": {"value": b"\0\0\0\5"}}
    p4.write(INSERT, entry("by_exact", padded, port=2, metadata=b"mine", controller_metadata=9))
    assert p4.read(entry("by_exact", exact(5))) == [
        entry("by_exact", exact(5), port=2, metadata=b"mine", controller_metadata=9)
    ]
    assert p4.read(entry("by_exact", exact(6))) == []


def test_a_wildcard_reads_every_table_with_its_constant_entries(p4):
    p4.write(INSERT, entry("by_exact", exact(5), port=2))
    assert p4.read(pb.Entity(table_entry={})) == [
        entry("by_exact", exact(5), port=2),
        entry("constant", ternary(0x100, 0xFF00), priority=2**31 - 2, port=1),
        entry("constant", priority=2**31 - 3, port=2),
    ]


def test_the_default_entry_changes_and_resets(p4):
    original = default("by_exact", action={"action": call("drop")})
    assert p4.read(default("by_exact")) == [original]
    p4.write(MODIFY, default("by_exact", port=4, metadata=b"mine"))
    assert p4.ports(frame(1)) == [4]
    assert p4.read(default("by_exact")) == [default("by_exact", port=4, metadata=b"mine")]
    p4.write(MODIFY, default("by_exact"))
    assert p4.ports(frame(1)) == []
    assert p4.read(default("by_exact")) == [original]


def test_a_batch_reports_each_update_and_goes_on_after_an_error(p4):
    first, second = entry("by_exact", exact(1), port=1), entry("by_exact", exact(2), port=2)
    codes = p4.batch((INSERT, first), (INSERT, first), (DELETE, second), (MODIFY, second), (INSERT, second))
    assert codes == ["OK", "ALREADY_EXISTS", "NOT_FOUND", "NOT_FOUND", "OK"]
    assert p4.read(entry("by_exact")) == [first, second]


def test_malformed_entries_are_invalid_and_change_nothing(p4):
    forward = {"action": call("forward", 1)}
    bad = {
        "unknown table": pb.Entity(table_entry={"table_id": ID["forward"], "action": forward}),
        "no action": entry("by_exact", exact(1)),
        "no exact field": entry("by_exact", port=1),
        "field twice": entry("by_priority", ternary(1, 1), ternary(1, 1), priority=1, port=1),
        "unknown field": entry("by_prefix", {**prefix(0, 8), "field_id": 9}, port=1),
        "wrong kind": entry("by_exact", prefix(0, 8), port=1),
        "wide key": entry("by_exact", exact(2**16), port=1),
        "wide argument": entry("by_exact", exact(1), port=512),
        "missing argument": entry("by_exact", exact(1), action={"action": call("rewrite", 1)}),
        "foreign action": entry("by_prefix", action={"action": call("rewrite", 1, 1)}),
        "member without a profile": entry("by_exact", exact(1), action={"action_profile_member_id": 1}),
        "action with a profile": entry("by_member", exact(1), port=1),
        "needless priority": entry("by_exact", exact(1), priority=1, port=1),
        "no priority": entry("by_priority", ternary(1, 1), port=1),
        "empty prefix": entry("by_prefix", prefix(0, 0), port=1),
        "long prefix": entry("by_prefix", prefix(0, 33), port=1),
        "bits after the prefix": entry("by_prefix", prefix(0x0A000101, 24), port=1),
        "empty mask": entry("by_priority", ternary(0, 0), priority=1, port=1),
        "bits outside the mask": entry("by_priority", ternary(3, 1), priority=1, port=1),
        "backward range": entry("by_priority", between(2, 1), priority=1, port=1),
        "range of all its bytes": entry("by_priority", between(0, 255), priority=1, port=1),
        "inserted default": default("by_exact", port=1),
        "no counter": entry("by_prefix", port=1, counter_data={}),
        "no meter": entry("by_prefix", port=1, meter_config={}),
        "no timeout": entry("by_prefix", port=1, idle_timeout_ns=5),
        "negative timeout": entry("ageing", exact(1), port=1, idle_timeout_ns=-5),
        "read-only field": entry("ageing", exact(1), port=1, time_since_last_hit={}),
    }
    before = p4.read(pb.Entity(table_entry={}))
    codes = p4.batch(*((INSERT, entity) for entity in bad.values()))
    assert dict(zip(bad, codes, strict=True)) == dict.fromkeys(bad, "INVALID_ARGUMENT")
    assert p4.attempt(pb.Update.UNSPECIFIED, entry("by_exact", exact(1), port=1)) == "INVALID_ARGUMENT"
    assert p4.read(pb.Entity(table_entry={})) == before


def test_what_the_program_fixes_cannot_be_written(p4):
    assert p4.batch(
        (MODIFY, default("by_prefix", port=1)),
        (MODIFY, default("by_exact", action={"action": call("rewrite", 1, 1)})),
        (INSERT, entry("by_exact", exact(1), action={"action": call("drop")})),
        (INSERT, entry("constant", ternary(1, 1), priority=1, port=1)),
        (MODIFY, default("by_member", action={"action_profile_member_id": 1})),
    ) == [*["PERMISSION_DENIED"] * 3, p4.code("PERMISSION_DENIED"), "INVALID_ARGUMENT"]


def test_a_full_table_refuses_another_entry(p4):
    codes = p4.batch(*((INSERT, entry("by_exact", exact(key), port=1)) for key in range(5)))
    assert codes == [*["OK"] * 4, p4.code("RESOURCE_EXHAUSTED")]


@pytest.mark.parametrize("atomicity", [pb.WriteRequest.ROLLBACK_ON_ERROR, pb.WriteRequest.DATAPLANE_ATOMIC])
def test_atomic_batches_are_not_implemented(p4, atomicity):
    with fails("UNIMPLEMENTED"):
        p4.batch((INSERT, entry("by_exact", exact(1), port=1)), atomicity=atomicity)


def test_a_direct_counter_counts_its_entrys_hits(p4):
    key = entry("by_exact", exact(5)).table_entry

    def counter(packets, size):
        data = {"packet_count": packets, "byte_count": size}
        return pb.Entity(direct_counter_entry={"table_entry": key, "data": data})

    p4.write(
        INSERT, entry("by_exact", exact(5), port=2, counter_data={"packet_count": 10, "byte_count": 100})
    )
    p4.ports(frame(1, b=5))
    p4.write(MODIFY, entry("by_exact", exact(5), port=3))
    assert p4.read(counter(0, 0)) == [counter(11, 108)]
    assert p4.read(entry("by_exact", counter_data={}))[0].table_entry.counter_data.packet_count == 11
    assert not p4.read(entry("by_exact"))[0].table_entry.HasField("counter_data")
    p4.write(MODIFY, counter(1, 2))
    whole_table = pb.Entity(direct_counter_entry={"table_entry": {"table_id": ID["by_exact"]}})
    assert p4.read(whole_table) == [counter(1, 2)]
    p4.write(DELETE, entry("by_exact", exact(5)))
    assert p4.attempt(MODIFY, counter(1, 2)) == "INVALID_ARGUMENT"
    with fails("UNIMPLEMENTED"):
        p4.read(pb.Entity(direct_counter_entry={"table_entry": {}}))


def test_a_direct_meter_colours_its_entrys_packets(p4):
    config = {"cir": 0, "cburst": 1, "pir": 0, "pburst": 2}
    key = entry("by_exact", exact(5)).table_entry
    p4.write(INSERT, entry("by_exact", exact(5), action={"action": call("metered", 2)}, meter_config=config))
    assert [p4.switch.exchange(1, frame(1, b=5))[0][1][-1] for _ in range(3)] == [0, 1, 2]
    unset = pb.Entity(direct_meter_entry={"table_entry": key})
    assert p4.read(unset) == [pb.Entity(direct_meter_entry={"table_entry": key, "config": config})]
    assert p4.read(entry("by_exact", meter_config={}))[0].table_entry.meter_config == pb.MeterConfig(**config)
    p4.write(MODIFY, unset)
    assert p4.read(unset) == [unset]
    assert p4.switch.exchange(1, frame(1, b=5))[0][1][-1] == 0


def test_an_idle_entry_is_reported_and_a_lasting_one_is_not(p4):
    stream = p4.become_primary()
    brief = {"idle_timeout_ns": 500_000_000, "controller_metadata": 3}
    p4.write(INSERT, entry("ageing", exact(1), port=1, **brief))
    p4.write(INSERT, entry("ageing", exact(2), port=1, idle_timeout_ns=10**12))
    p4.switch.wait(1.1)
    idle = stream.receive().idle_timeout_notification
    assert list(idle.table_entry) == [entry("ageing", exact(1), **brief).table_entry]

    def idle_ns():
        return p4.read(entry("ageing", exact(2), time_since_last_hit={}))[
            0
        ].table_entry.time_since_last_hit.elapsed_ns

    if p4.switch.name == "bmv2":  # it answers with the time that is left
        return
    before = idle_ns()
    p4.ports(frame(5, b=2))
    assert idle_ns() < 10**9 < before

"""The binding, and what recorded packets cannot show: time, chance, reloading, and programs' mistakes."""

import random
from collections import Counter

import pytest

from testbed.engine.switch import Count, P4Switch, Rate, Refused, Replica, SentDigest
from testbed.p4 import cgen
from testbed.p4.ir.entries import Call, Entry, Exact, Group, Lpm, Member, Range, Ternary
from testbed.stf import script
from tests.p4.cgen.vectors import FOLDER


@pytest.fixture
def start():
    switches = []

    def make(name, **options):
        switches.append(P4Switch(cgen.load(FOLDER / f"{name}.json"), **options))
        return switches[-1]

    yield make
    for switch in switches:
        counts = switch.counts()
        assert counts["received"] + counts["copies"] == counts["transmitted"] + counts["dropped"]
        switch.close()


def keys(a=0, b=0, c=0, wide=0):
    """A frame for tables.p4."""
    return (a << 92 | b << 80 | c << 72 | wide).to_bytes(12, "big") + bytes(4)


def externs(a=0, b=0, wide=0, c=0):
    """A frame of 100 bytes for externs.p4."""
    return (a << 93 | b << 80 | wide << 8 | c).to_bytes(12, "big") + bytes(88)


def output(switch, frame, **options):
    ((_, sent),) = switch.process(0, frame, **options)
    return sent


def refusal(call, *arguments):
    with pytest.raises(Refused) as caught:
        call(*arguments)
    return caught.value.code


@pytest.mark.parametrize("name", ["parsing", "externs", "replication"])
def test_zeros_that_are_not_stored_behave_like_stored_ones(start, name):
    whole, elided = start(name), start(name)
    lines = script.read(FOLDER / f"{name}.stf")
    for number, frame in enumerate(
        x.statement.frame for x in lines if isinstance(x.statement, script.Packet)
    ):
        head, zeros = frame[: number % 14], number % 5 * 300
        for switch in whole, elided:
            switch.set_mirror(1, port=3)
        assert elided.process(1, head, zeros=zeros) == whole.process(1, head + bytes(zeros))


def test_lookups_agree_with_a_plain_search_as_entries_come_and_go(start):
    switch, draw = start("tables"), random.Random(1)
    ternary, lpm = switch.table("MyIngress.by_ternary"), switch.table("MyIngress.by_lpm")

    def bits():
        return draw.getrandbits(3) << 69 | draw.getrandbits(2)

    for step in range(400):
        value, length = draw.randrange(1, 256), draw.randint(4, 16)
        additions = {
            ternary: ((Ternary(bits(), bits()), Ternary(0, 0)), "set_ternary", draw.randint(-3, 3)),
            lpm: ((Lpm(draw.getrandbits(12), length), Exact(0)), "set_lpm", 0),
        }
        for table, (key, action, priority) in additions.items():
            if table.find(key, priority) is None:
                table.add(Entry(key, Call(f"MyIngress.{action}", (value,)), priority))
            if step % 3 == 2 or step > 300:
                table.delete(draw.choice(list(table.entries())))
        wide, b = bits(), draw.getrandbits(12)
        by_priority = [
            (entry.priority, handle, entry.target.arguments[0])
            for handle, entry in ternary.entries().items()
            if (wide ^ entry.key[0].value) & entry.key[0].mask == 0
        ]
        by_length = [  # BMv2 counts the prefix of these 12 bits from the top of 16
            (entry.key[0].prefix_length, entry.target.arguments[0])
            for entry in lpm.entries().values()
            if (b ^ entry.key[0].value) >> 16 - entry.key[0].prefix_length == 0
        ]
        sent = output(switch, keys(b=b, wide=wide))
        assert (sent[1], sent[2]) == (max(by_length, default=[0])[-1], min(by_priority, default=[0])[-1])


def test_a_selector_picks_members_by_the_hash_of_its_keys(start):
    switch = start("tables")
    profile, table = switch.profile("selector"), switch.table("MyIngress.by_selector")
    members = [profile.add_member(Call("MyIngress.set_shared", (value,))) for value in (10, 11, 12)]
    group = profile.add_group()
    table.add(Entry((Exact(1),), Group(group)))
    assert output(switch, keys(a=1))[5] == 0  # an empty group does nothing
    profile.set_group(group, members)
    # CRC-16/ARC of the 20 bits 0x000 0x10, 0x000 0x20 and 0x000 0x30, each padded to three bytes.
    for c, crc in (0x10, 0x9001), (0x20, 0x6001), (0x30, 0xF000):
        assert output(switch, keys(a=1, c=c))[5] == 10 + crc % 3
    table.set_default(Member(members[2]))
    profile.modify_member(members[2], Call("MyIngress.set_shared", (99,)))
    assert output(switch, keys(a=2))[5] == 99
    assert refusal(profile.delete_member, members[0]) == "MBR_STILL_USED"
    assert refusal(profile.delete_group, group) == "GRP_STILL_USED"


def test_an_entry_keeps_its_counter_and_its_last_hit_when_modified(start):
    switch = start("tables")
    table = switch.table("MyIngress.by_exact")
    handle = table.add(Entry((Exact(0), Exact(0)), Call("MyIngress.set_exact", (1,))))
    assert table.last_hit_ns(handle) is None
    output(switch, keys(), now_ns=0)
    assert table.last_hit_ns(handle) == 0
    table.modify(handle, Call("MyIngress.set_exact", (2,)))
    assert output(switch, keys(), now_ns=70)[0] == 2
    assert (table.count(handle), table.last_hit_ns(handle)) == (Count(2, 32), 70)


def test_what_would_corrupt_a_switch_is_refused(start):
    switch = start("tables")
    table, fixed = switch.table("MyIngress.by_exact"), switch.table("MyIngress.by_constants")
    key, call = (Exact(1), Exact(1)), Call("MyIngress.set_exact", (1,))
    table.add(Entry(key, call))
    for entry, code in [
        (Entry(key, call), "DUPLICATE_ENTRY"),
        (Entry((Exact(0x11), Exact(1)), call), "DUPLICATE_ENTRY"),  # the program masks this key
        (Entry((Exact(256), Exact(1)), call), "BAD_MATCH_KEY"),
        (Entry((Exact(-1), Exact(1)), call), "BAD_MATCH_KEY"),
        (Entry((Range(1, 2), Exact(1)), call), "BAD_MATCH_KEY"),
        (Entry(key[:1], call), "BAD_MATCH_KEY"),
        (Entry(key, Call("MyIngress.set_lpm", (1,))), "INVALID_ACTION_NAME"),
        (Entry(key, Call("MyIngress.set_exact", (256,))), "BAD_ACTION_DATA"),
        (Entry(key, Call("MyIngress.set_exact", (1, 1))), "BAD_ACTION_DATA"),
        (Entry(key, Member(0)), "WRONG_TABLE_TYPE"),
    ]:
        assert refusal(table.add, entry) == code
    assert refusal(table.delete, 5) == "INVALID_HANDLE"
    assert refusal(fixed.delete, 0) == "IMMUTABLE_TABLE_ENTRIES"
    assert refusal(fixed.set_default, Call("MyIngress.set_fixed", (1,))) == "DEFAULT_ENTRY_IS_CONST"
    switch.load(cgen.load(FOLDER / "externs.json"))
    assert refusal(table.delete, 0) == "NO_PROGRAM"
    assert refusal(switch.register("MyIngress.totals").write, 4, 0) == "INVALID_INDEX"
    assert refusal(switch.counter("MyIngress.by_a").read, 7, 2) == "INVALID_INDEX"
    assert refusal(switch.meter("MyIngress.limit").set_rates, 0, [Rate(2, 1), Rate(1, 1)]) == "INVALID_RATES"
    assert refusal(switch.set_mirror, 1, [Replica(2**16)]) == "INVALID_INDEX"


def test_a_meter_colours_a_steady_stream_by_its_two_rates(start):
    switch = start("externs")
    switch.meter("MyIngress.limit").set_rates(0, [Rate(20_000, 100), Rate(50_000, 100)])
    colours = Counter(output(switch, externs(), now_ns=ms * 10**6)[25] >> 1 for ms in range(0, 1000))
    assert colours[2] == 500  # 100,000 bytes a second meet a peak rate of half that
    assert 166 <= colours[0] <= 200


def test_random_numbers_cover_their_range_and_repeat_with_the_seed(start):
    def draws(seed):
        switch = start("externs", seed=seed)
        return [output(switch, externs(a=7, b=7, c=10))[28] for _ in range(400)]

    assert draws(1) == draws(1) != draws(2)
    assert sorted(Counter(draws(1))) == [10, 11, 12, 13]
    assert min(Counter(draws(1)).values()) > 70


def test_digests_wait_until_taken(start):
    switch = start("externs")
    output(switch, externs(a=5, b=9, wide=2**71 + 1), now_ns=123)
    output(switch, externs(a=4))
    assert switch.take_digests() == [SentDigest("seen_t", (9, 2**71 + 1), 123)]
    assert switch.take_digests() == []


def test_a_value_set_steers_the_parser(start):
    switch, frame = start("parsing"), bytes([0x64, 1, 2, 3])
    assert output(switch, frame)[4:] == frame
    switch.set_value_set("Parse.skipped_kinds", [6, 7])
    assert output(switch, frame)[4:] == bytes([0x64, 3])
    switch.set_value_set("Parse.skipped_kinds", [7])
    assert output(switch, frame)[4:] == frame


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (1, "endless loop", "a loop does not end"),
        (2, "bad index", "register MyIngress.cells, which has 4 cells"),
        (3, "bad index", "register MyIngress.cells"),
        (4, "bad index", "counter MyIngress.counts"),
        (5, "bad index", "meter MyIngress.meters"),
        (6, "bad index", "stack"),
        (7, "assertion", "does not hold"),
        *((mistake, "endless loop", "without end") for mistake in (8, 9, 10, 11)),
    ],
)
def test_a_mistake_is_counted_and_the_switch_goes_on(start, mistake, kind, words):
    switch = start("mistakes")
    switch.set_mirror(1, port=1)
    switch.set_multicast_group(1, [Replica(1), Replica(2), Replica(3)])
    switch.process(0, bytes([mistake, 200]))
    (anomaly,) = switch.anomalies()
    assert anomaly.kind == kind and words in str(anomaly)
    assert mistake == 1 or anomaly.place.startswith("mistakes.p4:")
    if 2 <= mistake <= 7:
        line = (FOLDER / "mistakes.p4").read_text().split("\n")[int(anomaly.place.split(":")[1]) - 1]
        assert line.strip().startswith(f"{mistake}: {{") and anomaly.count == 1
    assert switch.process(0, b"\0\0") == [(0, b"\0\0")]


def test_a_trace_tells_one_packets_story(start):
    switch = start("tables", trace=True)
    switch.table("MyIngress.by_lpm").add(Entry((Lpm(0x100, 8), Exact(1)), Call("MyIngress.leave", (1,))))
    switch.process(4, keys(a=1, b=0x123, c=7))
    assert [(event.kind, event.text) for event in switch.take_trace() if event.kind not in ("do", "set")] == [
        ("stage", "ingress, from port 4"),
        ("state", "start"),
        ("extract", "keys: a=1 b=291 c=7 wide=0"),
        ("miss", "MyIngress.by_exact: value=0 has_extra=0"),
        ("action", "NoAction"),
        ("hit", "MyIngress.by_lpm: b=256/8 a=1"),
        ("action", "MyIngress.leave: when=1"),
        ("fate", "queued for port 0"),
        ("stage", "egress, to port 0"),
        ("emit", "results"),
        ("emit", "keys"),
        ("fate", "sent on port 0"),
    ]


def test_log_messages_are_in_the_trace(start):
    switch = start("mistakes", trace=True)
    switch.process(0, bytes([12, 3]))
    assert [event.text for event in switch.take_trace() if event.kind == "log"] == ["index 3 of 4"]

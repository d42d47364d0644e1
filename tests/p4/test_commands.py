import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed.base.errors import InputError
from testbed.p4.entries.commands import read_commands
from testbed.p4.entries.entry_set import EntrySet, QueueSetting

SCRIPT = """\
table_clear by_mac
table_set_default by_mac flood 1
table_add by_mac forward 00:00:00:00:00:02 => 2
table_add acl forward 0x0800&&&0xff00 0->100 1&&&0x1ff => 3 10
table_add policed police 1 =>
act_prof_create_member paths forward 3
act_prof_create_group paths
act_prof_add_member_to_group paths 0 0
table_indirect_add spread 1 => 0
table_indirect_add_with_group spread 2 => 0
mc_mgrp_create 1
mirroring_add_mc 6 1
mc_node_create 7 3 2
mc_node_associate 1 0
mirroring_add 5 4
meter_set_rates limit 1 0.001:10 0.002:20
meter_array_set_rates limit 0.001:10 0.002:20
meter_set_rates entry_limit 0 0.001:10 0.002:20
register_write last_kind 7 0xffff
set_queue_rate 100
table_modify by_mac flood 0 => 1
mc_node_update 0 3 2 | 1
table_dump by_mac
"""


def test_what_entries_refer_to_is_written_before_them(read):
    kinds = [entity.WhichOneof("entity").split("_")[0] for entity in read(SCRIPT)]
    assert kinds == ["action", *["packet"] * 3, "action", *["table"] * 6, *["meter"] * 5, "direct"]


def test_a_mirror_follows_the_nodes_of_its_group(read):
    group, mirror = (entity.packet_replication_engine_entry for entity in read(SCRIPT)[1:3])
    for entry in group.multicast_group_entry, mirror.clone_session_entry:
        assert [(each.egress_port, each.instance) for each in entry.replicas] == [(2, 7), (3, 7)]


def test_meter_rates_are_per_microsecond(read):
    config = read("meter_set_rates limit 1 0.001:10 0.002:20")[0].meter_entry.config
    assert (config.cir, config.cburst, config.pir, config.pburst) == (1000, 10, 2000, 20)


def test_windows_line_ends_comments_and_spacing_change_nothing(read):
    untidy = "\ufeff# mine\r\n\r\n" + SCRIPT.replace(" => ", "=>").replace(" ", " \t").replace(
        "\n", " // x\r\n"
    )
    assert read(untidy) == read(SCRIPT)


def test_host_bits_in_a_prefix_are_ignored_as_the_cli_does_with_a_note(load, read, tmp_path):
    line = "table_add ipv4_lpm drop {} =>"
    assert read(line.format("10.0.1.1/24"), "tutorial") == read(line.format("10.0.1.0/24"), "tutorial")
    assert not read(line.format("0.0.0.0/0"), "tutorial")[0].table_entry.match
    (tmp_path / "e").write_text(line.format("10.0.1.1/24"))
    (note,) = map(str, load("tutorial", entries=(str(tmp_path / "e"),)).notes)
    assert "e:1: match field hdr.ipv4.dstAddr: 10.0.1.1/24" in note


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("table_add acl drop 1&&&1 0->9 0&&&0 =>", "In.acl needs a priority"),
        ("table_add acl forward 1&&&1 0->9 0&&&0 => 3", r"parameters \(port\), but 0 values"),
        ("table_add acl drop 1 0->9 0&&&0 => 1", "match field hdr.link.kind: .* a value and a mask"),
        ("table_add acl drop 1&&&1 9->0 0&&&0 => 1", "starts after its end"),
        ("table_add acl NoAction 1&&&1 0->9 0&&&0 => 1", "@defaultonly"),
        ("table_add nothing drop 1 =>", 'no table "nothing"'),
        ("table_add spread forward 1 => 1", "takes members"),
        ("table_indirect_add spread 1 => 0", "no member with the handle 0"),
        ("table_ad by_mac drop 1 =>", 'Did you mean "table_add"'),
        ("table_delete by_mac 1", "no entry with the handle 1. There are: 0."),
        ("table_indirect_create_group by_mac", "has no action profile"),
        ("table_set_timeout by_mac 0 5", "has no timeouts"),
        ("table_indirect_set_default spread 0", "P4Runtime cannot set the default"),
        ("pvs_add ports 1", "cannot fill a value set"),
        ("shell ls", "runs no programs"),
        ("set_queue_rate 50 2 8", "at most 7"),
        ("mirroring_add 0 1", "session 0 is out of range"),
        ("mc_node_associate 1 0", "Put mc_mgrp_create 1 first"),
        ("mirroring_add 1", "expected SESSION PORT"),
        ("register_write last_kind 8 1", "at most 7"),
    ],
)
def test_errors_name_the_line(read, line, message):
    with pytest.raises(InputError, match=f"s1:2: .*{message}"):
        read(f"table_add by_mac drop 1 =>\n{line}")


def test_a_table_cannot_be_overfilled(read):
    with pytest.raises(InputError, match="s1:5: .*In.acl is full at 4 entries"):
        read("".join(f"table_add acl drop 1&&&1 0->9 0&&&0 => {priority}\n" for priority in range(5)))


@settings(max_examples=80)
@given(st.data())
def test_any_damaged_line_is_read_or_refused(read, data):
    lines = [line.split() for line in SCRIPT.splitlines()]
    words = data.draw(st.sampled_from(lines))
    position = data.draw(st.integers(0, len(words) - 1))
    others = st.sampled_from([*SCRIPT.split(), "-1", "1e99", "9" * 30, "²"]) | st.text(max_size=4)
    words[position : position + 1] = data.draw(st.lists(others, max_size=2))
    with contextlib.suppress(InputError):
        assert len(read("\n".join(map(" ".join, lines)))) >= 10


MEMBERS = "act_prof_create_member paths forward 1\nact_prof_create_member paths forward 2\n"
GROUP = MEMBERS + "act_prof_create_group paths\nact_prof_add_member_to_group paths 0 0\n"
ENTRIES = "table_add by_mac forward 1 => 1\ntable_add by_mac forward 2 => 2\n"
NODE = "mc_mgrp_create 1\nmc_node_create 7 2 3\nmc_node_associate 1 0\n"


@pytest.mark.parametrize(
    ("script", "same"),
    [
        (GROUP.replace("act_prof", "table_indirect").replace("paths", "spread"), GROUP),
        (ENTRIES + "table_modify by_mac forward 1 => 9", ENTRIES.replace("=> 2", "=> 9")),
        (ENTRIES + "table_modify by_mac forward 1 9", ENTRIES.replace("=> 2", "=> 9")),
        (ENTRIES + "table_delete by_mac 0", "table_add by_mac forward 2 => 2"),
        # BMv2 gives a deleted entry's slot to the next one, with its version in the top byte.
        (
            ENTRIES + "table_delete by_mac 0\ntable_add by_mac drop 3 =>\ntable_delete by_mac 16777216",
            "table_add by_mac forward 2 => 2",
        ),
        (ENTRIES + "table_clear by_mac\ntable_add by_mac drop 3 =>\ntable_delete by_mac 0", ""),
        (ENTRIES + "table_add by_mac drop 1 =>\ntable_set_default acl drop", ENTRIES),
        ("table_set_default by_mac flood 1\ntable_reset_default by_mac", ""),
        (ENTRIES + "EOF\ntable_clear by_mac", ENTRIES),
        (ENTRIES + GROUP + NODE + "counter_write arrivals 1 2 3\nreset_state", ""),
        (MEMBERS + "act_prof_modify_member paths forward 1 => 5", MEMBERS.replace("2", "5")),
        (MEMBERS + "act_prof_delete_member paths 0\n" + MEMBERS.split("\n")[0], MEMBERS),
        (GROUP + "act_prof_delete_group paths 0", MEMBERS),
        (
            GROUP + "act_prof_add_member_to_group paths 1 0\nact_prof_remove_member_from_group paths 1 0",
            GROUP,
        ),
        (MEMBERS + "table_indirect_add spread 1 => 1\ntable_indirect_delete spread 0", MEMBERS),
        (NODE + "mc_node_update 0 4", NODE.replace("2 3", "4")),
        (NODE + "mc_node_dissociate 1 0", "mc_mgrp_create 1"),
        (NODE + "mc_node_destroy 0\nmc_node_create 7 4\nmc_node_associate 1 0", NODE.replace("2 3", "4")),
        (NODE + "mc_mgrp_destroy 1", ""),
        ("mirroring_add_mc 5 1\n" + NODE, NODE + "mirroring_add_mc 5 1"),
        # Of four ports, BMv2 takes the one at 0xff modulo 4.
        (NODE.replace("2 3", "2 | 0") + "mc_set_lag_membership 0 4 5 6 9", NODE.replace("2 3", "2 9")),
        ("mirroring_add 5 1\nmirroring_add 5 2\nmirroring_add 6 1\nmirroring_delete 6", "mirroring_add 5 2"),
        (ENTRIES + "counter_write hits 1 2 3\ncounter_reset hits", ENTRIES),
        ("counter_write arrivals 1 2 3\ncounter_reset arrivals", ""),
        ("table_add policed police 1 =>\nmeter_set_rates entry_limit 0 1:1 1:1\ntable_delete policed 0", ""),
        ("table_add acl drop 0&&&0 0->9 1&&&0xffff => 1", "table_add acl drop 0&&&0 0->9 1&&&511 => 1"),
    ],
)
def test_a_script_leaves_what_its_shortest_form_does(read, script, same):
    assert read(script) == read(same)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (ENTRIES + "table_delete by_mac 0\ntable_add by_mac drop 3 =>\ntable_delete by_mac 0", "1, 16777216"),
        (GROUP + "act_prof_delete_member paths 0", "still in the group of .*s1:3"),
        (GROUP + "table_indirect_add_with_group spread 1 => 0\nact_prof_delete_group paths 0", "still uses"),
        (NODE + "mc_mgrp_create 2\nmc_node_associate 2 0", "in group 1 already"),
    ],
)
def test_a_stale_handle_or_an_object_in_use_is_refused(read, script, message):
    with pytest.raises(InputError, match=message):
        read(script)


def test_counters_start_at_the_written_values(read):
    *_, indexed, direct = read(ENTRIES + "counter_write hits 1 2 300\ncounter_write arrivals 5 4 600")
    assert (indexed.counter_entry.index.index, indexed.counter_entry.data.byte_count) == (5, 600)
    entry = direct.direct_counter_entry
    assert (entry.table_entry.match[0].exact.value, entry.data.packet_count) == (b"\x02", 2)


def test_queue_settings_keep_their_order_and_a_reset_undoes_a_registers_writes(load, tmp_path):
    path, found = tmp_path / "c", EntrySet(load("objects", entries=("/dev/null",)).distinct[0].info)
    path.write_text(
        "set_queue_rate 50\nset_queue_depth 8 2\nset_queue_rate 0 3 7\n"
        "register_write last_kind 1 1\nregister_reset last_kind\nregister_write last_kind 2 9\n"
    )
    read_commands(path, found)
    assert found.queue_settings == [
        QueueSetting(None, None, 50, None, f"{path}:1"),
        QueueSetting(2, None, None, 8, f"{path}:2"),
        QueueSetting(3, 7, 0, None, f"{path}:3"),
    ]
    assert [(write.index, write.value) for write in found.register_writes] == [(2, 9)]


def test_prose_among_commands_is_skipped_with_a_warning_and_prose_alone_is_refused(load, read, tmp_path):
    (tmp_path / "e").write_text(ENTRIES + "Add your entries here")
    (note,) = map(str, load("objects", entries=(str(tmp_path / "e"),)).notes)
    assert note.startswith("warning: ") and 'e:3: "Add your entries here" is not a command' in note
    with pytest.raises(InputError, match="s1:1: .* the file has none"):
        read("Add your entries here")

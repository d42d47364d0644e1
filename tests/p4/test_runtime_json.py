import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.base.errors import InputError


def route(prefix=("10.0.1.0", 24), **changes):
    entry = {
        "table": "MyIngress.ipv4_lpm",
        "match": {"hdr.ipv4.dstAddr": prefix},
        "action_name": "MyIngress.ipv4_forward",
        "action_params": {"dstAddr": "08:00:00:00:01:11", "port": 300},
    }
    return {**entry, **changes}


def test_a_tutorial_entry_becomes_canonical_bytes(read):
    file = {"target": "bmv2", "p4info": "build/x", "bmv2_json": "build/y", "table_entries": [route()]}
    entry = read(file, "tutorial")[0].table_entry
    assert (entry.match[0].lpm.value, entry.match[0].lpm.prefix_len) == (b"\x0a\x00\x01\x00", 24)
    assert [param.value for param in entry.action.action.params] == [b"\x08\0\0\0\x01\x11", b"\x01\x2c"]


@pytest.mark.parametrize(
    "variant",
    [
        route("10.0.1.0/24"),
        route([0x0A000100, "24"]),
        route(table="ipv4_lpm", action_name="ipv4_forward", _comment="hello", priority=0),
        route(action_params={"port": ["0x12c"], "dstAddr": "08-00-00-00-01-11"}, default_action=False),
    ],
)
def test_other_spellings_give_the_same_entry(read, variant):
    assert read({"table_entries": [variant]}, "tutorial") == read({"table_entries": [route()]}, "tutorial")


def test_a_prefix_of_length_zero_is_left_out(read):
    entry = read({"table_entries": [route(["0.0.0.0", 0])]}, "tutorial")[0].table_entry
    assert not entry.match and not entry.is_default_action


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (route(["10.0.1.1", 24]), r"match field hdr.ipv4.dstAddr: .*Write 10.0.1.0/24 or 10.0.1.1/32"),
        (route(["10.0.1.0", 33]), "hdr.ipv4.dstAddr: the prefix length"),
        (route("10.0.1.0"), "hdr.ipv4.dstAddr: .* is not a prefix and its length"),
        (route(["10.0.1.256", 32]), "hdr.ipv4.dstAddr: .* is not a number or an IPv4"),
        (route(table="ipv4_lmp"), 'has no table "ipv4_lmp". Did you mean "ipv4_lpm"'),
        (route(action_name="forwards"), 'ipv4_lpm has no action "forwards"'),
        (route(action_params={"dstAddr": 1}), 'the parameter "port" .* is missing'),
        (route(action_params={"dstAddr": 1, "port": 512}), "parameter port: .* does not fit in 9 bits"),
        (route(action_params={"dstAddr": "10.0.0.1", "port": 1}), "address of 32 bits, but 48"),
        (route(priority=5), 'has a "priority", but'),
        (route(default_action=True), 'cannot have a "match"'),
        (route(action_name="drop", action_params={}), r"has the same match as .*table_entries\[0\]"),
    ],
)
def test_errors_name_the_file_the_entry_and_the_field(read, entry, message):
    with pytest.raises(InputError, match=rf"s1: table_entries\[1\]: .*{message}"):
        read({"table_entries": [route(), entry]}, "tutorial")


def test_a_ternary_entry_needs_a_priority_and_keeps_it(read):
    entry = {"table": "acl", "match": {"hdr.link.kind": [0x0800, 0xFF00]}, "action_name": "drop"}
    with pytest.raises(InputError, match=r'table_entries\[0\]: needs a "priority".*ternary.*hdr.link.kind'):
        read({"table_entries": [entry]})
    assert read({"table_entries": [{**entry, "priority": 7}]})[0].table_entry.priority == 7


def test_multicast_groups_and_clone_sessions(read):
    replicas = [{"egress_port": 2, "instance": 1}, {"egress_port": 3, "instance": 1}]
    group, session = (
        entity.packet_replication_engine_entry
        for entity in read(
            {
                "multicast_group_entries": [{"multicast_group_id": 4, "replicas": replicas}],
                "clone_session_entries": [{"clone_session_id": 9, "replicas": replicas[:1]}],
            }
        )
    )
    assert [(each.egress_port, each.instance) for each in group.multicast_group_entry.replicas] == [
        (2, 1),
        (3, 1),
    ]
    assert (group.multicast_group_entry.multicast_group_id, session.clone_session_entry.session_id) == (4, 9)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["port", "dstAddr"]), inner),
    max_leaves=5,
)


@given(st.sampled_from([*route(), "priority", "default_action", "inside"]), anything)
def test_any_value_is_read_or_refused(read, key, value):
    with contextlib.suppress(InputError):
        entities = read(
            {"table_entries": [route(value) if key == "inside" else {**route(), key: value}]}, "tutorial"
        )
        assert len(entities) == 1


def test_keys_that_the_tutorials_ignore_are_accepted_with_one_note_each(load, read, tmp_path):
    plain = {"table_entries": [route(), route(["10.0.9.0", 24])]}
    more = {"author": "me", "table_entries": [each | {"prio": 1} for each in plain["table_entries"]]}
    assert read(more, "tutorial") == read(plain, "tutorial")
    (tmp_path / "e").write_text(json.dumps(more))
    author, prio = map(str, load("tutorial", entries=(str(tmp_path / "e"),)).notes)
    assert author.endswith('e: the key "author" is ignored.')
    assert prio.endswith('table_entries[0]: the key "prio" is ignored. Did you mean "priority"?')


def test_a_file_with_none_of_the_keys_is_refused(read):
    with pytest.raises(InputError, match='unknown key "hosts"'):
        read({"hosts": {}})

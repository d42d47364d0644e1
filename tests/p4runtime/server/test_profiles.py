from p4.v1 import p4runtime_pb2 as pb

from tests.p4runtime.server.harness import DELETE, ID, INSERT, MODIFY, call, entry, exact, frame


def member(member_id, port=None, profile="paths"):
    action = None if port is None else call("forward", port)
    return pb.Entity(
        action_profile_member={"action_profile_id": ID[profile], "member_id": member_id, "action": action}
    )


def group(group_id, *weights, **fields):
    members = [{"member_id": member_id, "weight": weight} for member_id, weight in weights]
    return pb.Entity(
        action_profile_group={
            "action_profile_id": ID["paths"],
            "group_id": group_id,
            "members": members,
            **fields,
        }
    )


def to_group(group_id):
    return entry("by_group", exact(0), action={"action_profile_group_id": group_id})


def one_shot(key, *weights):
    actions = [{"action": call("forward", port), "weight": weight} for port, weight in weights]
    return entry(
        "by_group", exact(key), action={"action_profile_action_set": {"action_profile_actions": actions}}
    )


def picks(p4, count):
    """The port for each hash from 0; the selector's hash is the identity."""
    return [p4.ports(frame(7, a=value))[0] for value in range(count)]


def test_entries_share_a_member(p4):
    entries = [entry("by_member", exact(key), action={"action_profile_member_id": 9}) for key in (1, 2)]
    p4.write(INSERT, member(9, 3, "plain"), *entries)
    p4.write(MODIFY, member(9, 4, "plain"))
    assert [p4.ports(frame(6, b=key)) for key in (1, 2)] == [[4], [4]]
    assert p4.read(entry("by_member")) == entries
    assert p4.read(pb.Entity(action_profile_member={})) == [member(9, 4, "plain")]
    assert p4.attempt(DELETE, member(9, profile="plain")) == p4.code("FAILED_PRECONDITION")
    p4.write(DELETE, *entries, member(9, profile="plain"))
    assert p4.read(member(9, profile="plain")) == []


def test_a_group_picks_by_weight_in_the_order_that_copies_were_made(p4):
    p4.write(
        INSERT, member(30, 3), member(10, 1), member(20, 2), group(1, (20, 2), (10, 1), (30, 2)), to_group(1)
    )
    assert picks(p4, 6) == [3, 1, 2, 2, 3, 3]
    assert p4.read(group(0)) == [group(1, (10, 1), (20, 2), (30, 2))]
    assert p4.read(entry("by_group")) == [to_group(1)]
    p4.write(MODIFY, group(1, (10, 1), (30, 2)))
    p4.write(DELETE, member(20))
    p4.write(INSERT, member(40, 4))
    p4.write(MODIFY, group(1, (10, 2), (30, 2), (40, 1)), member(30, 5))
    assert picks(p4, 5) == [5, 1, 4, 1, 5]


def test_bad_members_and_groups_are_refused(p4):
    p4.write(INSERT, member(1, 1), group(1, (1, 1), max_size=4), to_group(1), group(2))
    foreign = member(2)
    foreign.action_profile_member.action.action_id = ID["drop"]
    cases = [
        (INSERT, member(1, 1), "ALREADY_EXISTS"),
        (MODIFY, member(2, 1), "NOT_FOUND"),
        (INSERT, foreign, "INVALID_ARGUMENT"),
        (INSERT, group(1), "ALREADY_EXISTS"),
        (DELETE, group(9), "NOT_FOUND"),
        (MODIFY, group(1, (7, 1)), "NOT_FOUND"),
        (MODIFY, group(1, (1, 0)), "INVALID_ARGUMENT"),
        (MODIFY, group(1, (1, 1), (1, 1)), "INVALID_ARGUMENT"),
        (MODIFY, group(1, (1, 5)), "RESOURCE_EXHAUSTED"),
        (MODIFY, group(1, (1, 1), max_size=5), "INVALID_ARGUMENT"),
        (INSERT, group(3, max_size=9), "INVALID_ARGUMENT"),
        (MODIFY, to_group(8), "INVALID_ARGUMENT"),
        (DELETE, group(1), p4.code("FAILED_PRECONDITION")),
        (DELETE, member(1), p4.code("FAILED_PRECONDITION")),
        (INSERT, one_shot(5, (1, 1)), "INVALID_ARGUMENT"),
        (MODIFY, to_group(2), p4.code("INVALID_ARGUMENT")),
    ]
    assert p4.batch(*(case[:2] for case in cases)) == [case[2] for case in cases]
    assert picks(p4, 2) == [1, 1]


def test_a_one_shot_entry_owns_its_members(p4):
    p4.write(INSERT, one_shot(0, (1, 1), (2, 2)))
    assert picks(p4, 4) == [1, 2, 2, 1]
    assert p4.batch(
        (INSERT, one_shot(0, (1, 1))),
        (INSERT, one_shot(1)),
        (INSERT, one_shot(1, (1, 0))),
        (INSERT, one_shot(1, (1, 9))),
        (INSERT, member(1, 1)),
        (MODIFY, one_shot(0, (3, 1), (4, 1))),
    ) == [
        "ALREADY_EXISTS",
        "UNIMPLEMENTED",
        "INVALID_ARGUMENT",
        "RESOURCE_EXHAUSTED",
        "INVALID_ARGUMENT",
        "OK",
    ]
    assert picks(p4, 3) == [3, 4, 3]
    assert p4.read(entry("by_group")) == [one_shot(0, (3, 1), (4, 1))]
    p4.write(DELETE, entry("by_group", exact(0)))
    p4.write(INSERT, member(1, 1))

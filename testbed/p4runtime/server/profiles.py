"""Action profiles and selectors, by members and groups or in one shot (specification, section 9.2).

A weight of n is n copies of a member, and a hash picks among a group's copies in the order of their
handles. Copies are made and freed in BMv2's order, so that both switches pick the same one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.engine.switch import P4Switch
from testbed.p4.ir.entries import Call, Group, Member, Target
from testbed.p4runtime.server.status import Code, StatusError, check_presence, invalid
from testbed.p4runtime.server.values import Actions

MAX_GROUP_WEIGHT = 65_536


@dataclass
class _Member:
    call: Call
    copies: list[int]  # handles; a table entry that names the member uses the first


@dataclass(frozen=True)
class _Group:
    handle: int
    message: pb.ActionProfileGroup
    weights: dict[int, int]  # by member id


@dataclass(frozen=True)
class _OneShot:
    copies: list[int]
    message: pb.ActionProfileActionSet


class ActionProfile:
    """One action profile of a loaded program."""

    def __init__(
        self, profile: p4info.ActionProfile, allowed: set[int], actions: Actions, switch: P4Switch
    ) -> None:
        self._id = profile.preamble.id
        self._name = profile.preamble.name
        self._max_weight = profile.max_group_size
        self._allowed = allowed
        self._actions = actions
        self._switch = switch
        self._members: dict[int, _Member] = {}
        self._member_ids: dict[int, int] = {}  # by the first copy's handle
        self._groups: dict[int, _Group] = {}
        self._group_ids: dict[int, int] = {}
        self._one_shots: dict[int, _OneShot] = {}  # by group handle

    def write_member(self, update_type: int, message: pb.ActionProfileMember) -> None:
        """Insert, modify or delete a member."""
        self._check_style(one_shot=False)
        profile = self._switch.profile(self._name)
        member_id = message.member_id
        call = None if update_type == pb.Update.DELETE else self._call(message.action)
        check_presence(update_type, member_id in self._members, f"member {member_id}")
        if call is None:
            handle = self._members[member_id].copies[0]
            profile.delete_member(handle)
            del self._members[member_id], self._member_ids[handle]
        elif update_type == pb.Update.INSERT:
            handle = profile.add_member(call)
            self._members[member_id] = _Member(call, [handle])
            self._member_ids[handle] = member_id
        else:
            self._members[member_id].call = call
            for handle in self._members[member_id].copies:
                profile.modify_member(handle, call)

    def write_group(self, update_type: int, message: pb.ActionProfileGroup) -> None:
        """Insert, modify or delete a group."""
        self._check_style(one_shot=False)
        old = self._groups.get(message.group_id)
        check_presence(update_type, old is not None, f"group {message.group_id}")
        if old and update_type == pb.Update.DELETE:
            self._switch.profile(self._name).delete_group(old.handle)
            del self._groups[message.group_id], self._group_ids[old.handle]
        else:
            self._set_group(message, old)
        if old:
            self._free_spare_copies(list(old.weights))

    def read_members(self, member_id: int) -> Iterator[pb.Entity]:
        """One member, or with 0 all."""
        self._check_style(one_shot=False)
        for found, member in self._members.items():
            if member_id in (0, found):
                entity = pb.Entity()
                entity.action_profile_member.action_profile_id = self._id
                entity.action_profile_member.member_id = found
                self._actions.encode(member.call, entity.action_profile_member.action)
                yield entity

    def read_groups(self, group_id: int) -> Iterator[pb.Entity]:
        """One group, or with 0 all."""
        self._check_style(one_shot=False)
        for found, group in self._groups.items():
            if group_id in (0, found):
                yield pb.Entity(action_profile_group=group.message)

    def members_and_groups(self) -> list[pb.Entity]:
        """All of both, members first. One-shot sets belong to their table entries."""
        return [] if self._one_shots else [*self.read_members(0), *self.read_groups(0)]

    def acquire(self, action: pb.TableAction) -> Target:
        """What a table entry is to point at. Give it to `release` when the entry no longer does."""
        kind = action.WhichOneof("type")
        if kind == "action_profile_action_set":
            return self._add_one_shot(action.action_profile_action_set)
        self._check_style(one_shot=False)
        if kind == "action_profile_member_id" and action.action_profile_member_id in self._members:
            return Member(self._members[action.action_profile_member_id].copies[0])
        if kind == "action_profile_group_id" and action.action_profile_group_id in self._groups:
            group = self._groups[action.action_profile_group_id]
            if not group.weights:
                raise invalid(f"group {action.action_profile_group_id} has no members yet")
            return Group(group.handle)
        raise invalid(f"the entry needs an existing member or group of {self._name}, or a set of actions")

    def release(self, target: Target) -> None:
        """Free what `acquire` made for a one-shot entry."""
        if isinstance(target, Group) and target.handle in self._one_shots:
            profile = self._switch.profile(self._name)
            profile.delete_group(target.handle)
            for handle in self._one_shots.pop(target.handle).copies:
                profile.delete_member(handle)

    def encode(self, target: Member | Group, action: pb.TableAction) -> None:
        """Fill in a table entry's action."""
        if isinstance(target, Member):
            action.action_profile_member_id = self._member_ids.get(target.handle, 0)
        elif target.handle in self._one_shots:
            action.action_profile_action_set.CopyFrom(self._one_shots[target.handle].message)
        else:
            action.action_profile_group_id = self._group_ids.get(target.handle, 0)

    def _check_style(self, one_shot: bool) -> None:
        if (self._members or self._groups) if one_shot else self._one_shots:
            raise invalid(f"{self._name} cannot mix one-shot action sets with members and groups")

    def _call(self, action: pb.Action) -> Call:
        call = self._actions.decode(action)
        if action.action_id not in self._allowed:
            raise invalid(f"{call.action} is not an action of {self._name}")
        return call

    def _check_weights(self, weights: Sequence[int], max_size: int = 0) -> None:
        if any(weight <= 0 for weight in weights):
            raise invalid("each member of a group needs a weight above 0")
        limit = min(max_size or self._max_weight or MAX_GROUP_WEIGHT, MAX_GROUP_WEIGHT)
        if sum(weights) > limit:
            raise StatusError(
                Code.RESOURCE_EXHAUSTED, f"the weights of the group add up to more than {limit}"
            )

    def _set_group(self, message: pb.ActionProfileGroup, old: _Group | None) -> None:
        max_size = old.message.max_size if old else message.max_size
        if message.max_size not in (0, max_size):
            raise invalid("a group's max_size cannot change")
        if max_size < 0 or 0 < self._max_weight < max_size:
            raise invalid(
                f"a group's max_size cannot be negative, or above the max_group_size of {self._name}"
            )
        self._check_weights([member.weight for member in message.members], max_size)
        members = sorted(message.members, key=lambda member: member.member_id)
        weights = {member.member_id: member.weight for member in members}
        if missing := weights.keys() - self._members.keys():
            raise StatusError(Code.NOT_FOUND, f"member {min(missing)} does not exist")
        if len(weights) != len(members):
            raise invalid("the group has a member twice; give it a weight instead")
        profile = self._switch.profile(self._name)
        handle = old.handle if old else profile.add_group()
        copies: list[int] = []
        for member_id, weight in weights.items():
            member = self._members[member_id]
            member.copies += [profile.add_member(member.call) for _ in range(weight - len(member.copies))]
            copies += member.copies[:weight]
        profile.set_group(handle, sorted(copies))
        kept = pb.ActionProfileGroup(
            action_profile_id=self._id, group_id=message.group_id, members=members, max_size=max_size
        )
        self._groups[message.group_id] = _Group(handle, kept, weights)
        self._group_ids[handle] = message.group_id

    def _free_spare_copies(self, member_ids: Sequence[int]) -> None:
        for member_id in member_ids:
            copies = self._members[member_id].copies
            if len(copies) > 1:
                needed = max((group.weights.get(member_id, 1) for group in self._groups.values()), default=1)
                while len(copies) > needed:
                    self._switch.profile(self._name).delete_member(copies.pop())

    def _add_one_shot(self, message: pb.ActionProfileActionSet) -> Group:
        self._check_style(one_shot=True)
        if not message.action_profile_actions:
            raise StatusError(Code.UNIMPLEMENTED, "a set of actions cannot be empty")
        weighted = [(self._call(item.action), item.weight) for item in message.action_profile_actions]
        self._check_weights([weight for _, weight in weighted])
        kept = pb.ActionProfileActionSet()
        kept.CopyFrom(message)
        for item, (call, _) in zip(kept.action_profile_actions, weighted, strict=True):
            item.ClearField("action")
            self._actions.encode(call, item.action)
        profile = self._switch.profile(self._name)
        handle = profile.add_group()
        copies = [profile.add_member(call) for call, weight in weighted for _ in range(weight)]
        profile.set_group(handle, sorted(copies))
        self._one_shots[handle] = _OneShot(copies, kept)
        return Group(handle)

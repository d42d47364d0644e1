"""Hosts as members of trees: opening their flows, and saying why a sum is wrong or never comes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.base.errors import RunError
from testbed.engine.core import binding
from testbed.engine.core.binding import CData
from testbed.engine.core.build import ffi
from testbed.job import Tree

_LEAST_ADDER_BITS = 4
_TRIES_THAT_TELL = 4

Values = NDArray[Any]


def group_of(tree: Tree) -> tuple[str, str]:
    """The multicast MAC and IP address that a tree's members send to."""
    high, low = divmod(tree.number, 256)
    return f"01:00:5e:00:{high:02x}:{low:02x}", f"239.0.{high}.{low}"


class Member:
    """The flow of the host at one place of a tree."""

    def __init__(self, hosts: CData, tree: Tree, place: int, out: CData, port_index: int) -> None:
        self._core, self.tree, self.host = binding.core(), tree, tree.hosts[place]
        member = ffi().new("struct member *")
        member.sends_zeros = tree.sends_zeros
        member.tree, member.kind = tree.number, getattr(self._core, tree.kind.upper())
        member.place, member.members = place, len(tree.hosts)
        member.slots, member.values, member.seed = tree.slots, tree.values, tree.seed
        self.flow = self._core.member_open(hosts, tree.flows[place], out, member, port_index)
        self._state = self._core.member_state(self.flow)

    def _chunk(self, sequence: int) -> str:
        tree = self.tree
        iteration, turn = self._collective(sequence)
        what = f'"{tree.collectives[turn]}" ({tree.kind}) of iteration {iteration + 1}'
        return f"chunk {sequence:,} of {what}, in slot {(sequence - 1) % tree.slots} of tree {tree.number}"

    def _collective(self, sequence: int) -> tuple[int, int]:
        """The iteration and the turn of a chunk of this message, or of the one before or after."""
        state = self._state
        is_over = not any(slot.sequence for slot in state.slots[0 : self.tree.slots])
        message = state.messages - is_over + (sequence >= state.end) - (sequence < state.first)
        return divmod(max(message, 0), len(self.tree.collectives))

    def _given(self, sequence: int) -> Values:
        """A row for each member."""
        values = np.zeros((len(self.tree.hosts), self._core.MAX_VALUES), np.uint32)
        for place, row in enumerate(values):
            self._core.member_values(self.flow, place, sequence, ffi().from_buffer("uint32_t[]", row))
        return values[:, : self._state.wrong_count].astype(np.int64)

    def wrong_sum(self) -> RunError:
        """The error for the first wrong result that the host got."""
        sequence, count = self._state.wrong_sequence, self._state.wrong_count
        got, given = np.array(list(self._state.wrong_values[0:count]), np.int64), self._given(sequence)
        opening, wrong = f"a wrong sum reached {self.host}: {self._chunk(sequence)}.", got != given.sum(0)
        if not wrong.any():
            return RunError(
                f"{opening} It has {count:,} values, and not as many as were sent. See has_values and blocks."
            )
        at = int(wrong.argmax())
        values = f"Value {at} should be {given[:, at].sum():,}, and is {got[at]:,}."
        causes = itertools.chain(
            _narrow(got, given), self._miscounted(got, given), self._mixed(got, sequence)
        )
        return RunError(
            f"{opening} {values}\n{next(causes, f'{wrong.sum():,} of its {count:,} values are wrong.')}"
        )

    def _miscounted(self, got: Values, given: Values) -> Iterator[str]:
        parts = {f"{host}'s contribution": [place] for place, host in enumerate(self.tree.hosts)}
        parts |= {f"{branch.switch}'s partial sum": list(branch.below) for branch in self.tree.branches[1:]}
        for name, places in parts.items():
            part = given[places].sum(0)
            if (got == given.sum(0) - part).all():
                yield f"It lacks {name}. The result left before all had contributed, or that one was cleared."
            for times in range(1, _TRIES_THAT_TELL):
                if (got == (given.sum(0) + times * part) % 2**32).all():
                    yield (
                        f"It has {name} {times + 1} times. Hosts repeat a chunk whose result is late, so a "
                        "switch must remember who has contributed."
                    )

    def _mixed(self, got: Values, sequence: int) -> Iterator[str]:
        """Each chunk's values follow a pattern of their own, so a fit tells how many of each went in."""
        slots = self.tree.slots
        chunks = [each for each in range(sequence - 2 * slots, sequence + 2 * slots + 1, slots) if each > 0]
        patterns = np.array([*(self._given(each).max(0) for each in chunks), np.ones(len(got))]).T
        counts = np.rint(np.linalg.lstsq(patterns, got, rcond=None)[0][:-1]).astype(np.int64)
        if np.ptp((got - patterns[:, :-1].astype(np.int64) @ counts) % 2**32):
            return
        found = dict(zip(chunks, counts.tolist(), strict=True))
        own, due = found.pop(sequence), np.count_nonzero(self._given(sequence).any(1))
        if others := " and ".join(f"{each:,}" for each, count in found.items() if count):
            yield (
                f"It has values of chunk {others}, which has the same slot. The slot was reused "
                "too early, or was not cleared."
            )
        elif own != due:
            advice = (
                "A switch must remember who has contributed." if own > due else "It left before all were in."
            )
            yield f"It is the sum of {own:,} contributions, where there are {due:,}. {advice}"

    def unanswered(self) -> dict[int, int]:
        """How often it has sent each chunk that it has long been waiting for."""
        slots = self._state.slots[0 : self.tree.slots]
        return {
            slot.sequence: slot.tries for slot in slots if slot.sequence and slot.tries >= _TRIES_THAT_TELL
        }

    def has_result(self, sequence: int) -> bool:
        """Whether a chunk's result has come."""
        return (
            sequence < self._state.end
            and not 0 < self._state.slots[(sequence - 1) % self.tree.slots].sequence <= sequence
        )

    def why_stuck(self, others: list[Member]) -> str:
        """A sentence on its oldest chunk without a result, by what has become of it at the other members."""
        sequence, tries = min(self.unanswered().items())
        opening = f"{self.host} has sent {self._chunk(sequence)} {tries:,} times, and has no result."
        if answered := [other.host for other in others if other.has_result(sequence)]:
            return (
                f"{opening} {answered[0]} has it. A switch must keep a sum, and answer repeats, until "
                "every host has sent the slot's next chunk: this slot may have been reused too early."
                + " A leaf must send its sum up again for a repeat."
                * (len(self.tree.branches) > 1)
            )
        if len(others) < len(self.tree.hosts):  # on the wall clock, a host knows only of itself
            return f"{opening} A run with --clock virtual tells whether the other hosts have it."
        return (
            f"{opening} No host has one. The tree's root is {self.tree.branches[0].switch}. A result must "
            "keep its chunk's slot, copy and blocks, and its UDP checksum of 0."
            + " A leaf must pass it on to its children."
            * (len(self.tree.branches) > 1)
        )


def _narrow(got: Values, given: Values) -> Iterator[str]:
    differing = int(np.bitwise_or.reduce(got ^ given.sum(0)))
    if (bits := (differing & -differing).bit_length() - 1) >= _LEAST_ADDER_BITS:
        yield f"Only the low {bits} bits of each value are right. An adder or a register is too narrow."

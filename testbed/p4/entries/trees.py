"""The entries and multicast groups that give a program its trees. See include/testbed/trees.p4."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from testbed.base.errors import InputError
from testbed.base.notes import warning
from testbed.job import Branch, Tree
from testbed.p4 import contract
from testbed.p4.entries.entities import Update, multicast_group, table_entry, update_of
from testbed.p4.p4info import Message
from testbed.p4.programs import Entry, Program, Programs

_ABSORBING_GROUP = 0x4000  # a tree's own is this plus its number


def with_trees(programs: Programs, trees: Sequence[Tree]) -> Programs:
    """The same programs, with each switch's part in the trees among its entries."""
    parts: dict[str, list[tuple[Tree, Branch]]] = {}
    for tree in trees:
        for branch in tree.branches:
            parts.setdefault(branch.switch, []).append((tree, branch))
    switches, notes = dict(programs.switches), list(programs.notes)
    for name, own in parts.items():
        given = switches[name]
        if contract.TREE in given.program.info.tables.by_name:
            entries = (
                Entry(f"the trees of {name}", each.SerializeToString())
                for each in _updates(given.program, own)
            )
            switches[name] = replace(given, entries=(*entries, *given.entries))
        elif given.entries or programs.controller:
            notes.append(
                warning(f"{given.program.name} does not apply FindTree, so its trees are yours to set up.")
            )
        else:
            raise InputError(
                f"{given.program.name} does not apply FindTree, so {name} could not add up. Start from: "
                "testbed new NAME --template aggregate"
            )
    return replace(programs, switches=switches, notes=tuple(dict.fromkeys(notes)))


def _updates(program: Program, parts: Sequence[tuple[Tree, Branch]]) -> Iterator[Message]:
    table = program.info.tables.by_name[contract.TREE]
    tree, branch = parts[-1]
    if (needed := branch.first_slot + tree.slots) > table.size:
        raise InputError(
            f"the trees of {branch.switch} need {needed:,} slots, and {program.name} has {table.size:,}. "
            "Use fewer --slots or --channels, or #define POOL_SLOTS in a copy of the program."
        )
    yield Update(type=Update.INSERT, entity=multicast_group(_ABSORBING_GROUP, ()))
    for tree, branch in parts:
        group, children = _ABSORBING_GROUP + tree.number, sum(1 << port for port in branch.children)
        yield Update(
            type=Update.INSERT, entity=multicast_group(group, [(port, 0) for port in branch.children])
        )
        params = children, branch.parent, group, branch.first_slot
        yield update_of(table_entry(program.info, table, [tree.number], "set_tree", params))

"""Nodes and links as users name them, in any letter case."""

from __future__ import annotations

import re
from collections.abc import Callable

from testbed.base.errors import InputError, quote, suggest
from testbed.topology.graph import Link, Topology


def split_ends(text: str, is_node: Callable[[str], bool]) -> list[str]:
    """The ends of `a-b`, `a - b` or `a b`. Names may hold dashes too, so known names decide."""
    text = text.replace("\N{EN DASH}", "-").replace("\N{EM DASH}", "-").strip()
    if " " in text:
        return [word for word in re.split(r"\s*-+\s+|\s+-+\s*|\s+", text) if word]
    splits = [[text[:i], text[i + 1 :]] for i, character in enumerate(text[:80]) if character == "-"]
    return max(splits, key=lambda ends: sum(map(is_node, ends)), default=[text])


def node(topology: Topology, text: str) -> str:
    """The host or switch that `text` names."""
    for name in topology.ports:
        if name.lower() == text.strip().lower():
            return name
    raise InputError(f"{topology.name} has no node {quote(text)}.{suggest(text, topology.ports)}")


def links(topology: Topology, text: str) -> tuple[Link, ...]:
    """The links between the two nodes that `text` names, in either order."""
    known = {name.lower() for name in topology.ports}
    ends = split_ends(text, lambda end: end.lower() in known)
    if len(ends) != 2:
        raise InputError(f'{quote(text)} is not a link. Name both ends, as in "{topology.links[-1].name}".')
    a, b = (node(topology, end) for end in ends)
    found = tuple(port.link for port in topology.ports[a].values() if port.peer == b)
    if not found:
        hint = suggest("", (f"{a}-{port.peer}" for port in topology.ports[a].values()))
        raise InputError(f"{topology.name} has no link between {a} and {b}.{hint}")
    return found

"""The host files of Open MPI, MPICH and DeepSpeed, Open MPI's rank files, and our YAML list of hosts."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from testbed.base import reading, units
from testbed.base.errors import InputError, quote, suggest
from testbed.base.reading import Node
from testbed.workload.options import MAX_RANKS

_COMMENT = re.compile(r"(?:#|//)[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_HOST = re.compile(r"(?P<excluded>\^)?(?:[\w.-]+@)?(?P<name>\w[^:=@]*)(?::(?P<slots>[^:]+))?")
_RANK = re.compile(r"rank\s+(\S+?)=(\S+)")
_SLOTS = ("slots", "count", "cpu")
_MOST_SLOTS = tuple(name for key in _SLOTS for name in (f"max_{key}", f"{key}_max"))
# How to log in, and where on a host to bind.
_IGNORED = (
    *("username", "user_name", "user", "port", "ifhn", "binding"),
    *("boards", "sockets", "sockets_per_board", "cores", "cores_per_socket"),
)
_count = units.integer(0)


@dataclass(frozen=True)
class Mention:
    """A name in the file."""

    place: str
    name: str  # in lower case, as in `known`
    slots: int | None = None
    most_slots: int | None = None
    excluded: bool = False


def read(path: Path, known: Collection[str]) -> list[Mention]:
    """The file's hosts in rank order. Each is one of the `known` names, which are in lower case."""
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), reading.read_text(path))
    lines = [
        Node(line, f"{path}:{number}") for number, line in enumerate(text.split("\n"), 1) if line.strip()
    ]
    if lines and re.match(r"[-\[{]|\w+:(\s|$)", lines[0].text()):
        root = reading.read_yaml(path)
        if root.is_mapping:
            fields = root.fields(("format", "hosts"))
            fields.check_format(1)
            root = fields["hosts"]
        lines = root.items()
    mentions: list[Mention] = []
    ranked: dict[int, Mention] = {}
    for line in lines:
        words = " ".join(line.text().replace(",", " ").split()).replace(" =", "=").replace("= ", "=")
        if rank := _RANK.match(words):
            number = Node(rank[1], line.place, key="rank").parse(_count)
            if number in ranked:
                line.fail(f"rank {number} is given twice. Keep one.")
            ranked[number] = replace(_host(rank[2], line, known), slots=1)
        elif words:
            mentions += _mentions(words.split(), line, known)
        if len(mentions) + len(ranked) > MAX_RANKS:
            line.fail(f"the file names more than the limit of {MAX_RANKS:,} ranks.")
    if missing := set(range(len(ranked))) - ranked.keys():
        raise InputError(f"has no line for rank {min(missing)}. Add one.", path)
    return [ranked[number] for number in range(len(ranked))] + mentions


def _mentions(words: list[str], line: Node, known: Collection[str]) -> Iterator[Mention]:
    """A host and its settings; or several, as in a list for `--host`."""
    host = _host(words[0], line, known)
    for word in words[1:]:
        key, is_setting, value = word.lower().replace("-", "_").partition("=")
        if is_setting and key in (*_SLOTS, *_MOST_SLOTS):
            count = Node(value, line.place, key=key).parse(_count)
            host = replace(host, slots=count) if key in _SLOTS else replace(host, most_slots=count)
        elif is_setting:
            if key not in _IGNORED and host.slots is None:  # DeepSpeed reads nothing after the slots
                line.fail(f"unknown key {quote(key)}.{suggest(key, ('slots', 'max_slots'))}")
        elif _name(word, known) or not (word.isdecimal() or host.slots is not None):
            yield host
            host = _host(word, line, known)
    yield host


def _name(word: str, known: Collection[str]) -> str | None:
    """Open MPI knows a host by its short name too."""
    match = _HOST.fullmatch(word.lower())
    names = (match["name"], match["name"].partition(".")[0]) if match else ()
    return next((name for name in names if name in known), None)


def _host(word: str, line: Node, known: Collection[str]) -> Mention:
    match = _HOST.fullmatch(word)
    if word.startswith("+"):
        line.fail(f"{quote(word)} counts from a scheduler's allocation, and there is none. Name the host.")
    if not match:
        line.fail(f'{quote(line.text())} is not a host, such as "h1" or "h1 slots=8".')
    name = _name(word, known)
    if name is None:
        line.fail(f"{quote(match['name'])} is not a host with GPUs.{suggest(match['name'], known)}")
    slots = Node(match["slots"], line.place, key="slots").parse(_count) if match["slots"] else None
    return Mention(line.place, name, slots, excluded=bool(match["excluded"]))

"""Keys of another tool's file that mean nothing to us. They are accepted, as that tool accepts them."""

from __future__ import annotations

from collections.abc import Collection

from testbed.base.errors import quote, suggest
from testbed.base.notes import Note
from testbed.base.reading import Fields, Node

_COMMENTS = ("comment", "comments", "description", "//", "#")
_MOST_NOTES = 20


def fields(node: Node, used: Collection[str], notes: list[Note], harmless: Collection[str] = ()) -> Fields:
    """The `used` keys of a mapping. Any other that is not `harmless` may be a slip, so it gets one note."""
    fields = node.fields(used, ignore_others=True)
    for key, _ in node.pairs() if len(fields.found) < len(node.pairs()) else ():
        name = key.text()
        is_known = Node([(key, key)], key.place, True).fields((*used, *harmless), ignore_others=True).found
        if not is_known and name.strip("_").lower() not in _COMMENTS:
            hint = suggest(name, used)
            what = f"the key {quote(name)} is ignored.{hint if hint.endswith('?') else ''}"
            if len(notes) < _MOST_NOTES and not any(note.text == what for note in notes):
                notes.append(Note(what, key.place))
    return fields

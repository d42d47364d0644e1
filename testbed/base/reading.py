"""Users' text, YAML and JSON files, read once and alike: encodings, limits, and the place of each value."""

from __future__ import annotations

import codecs
import itertools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import rapidjson
import yaml

from testbed.base import inputs, units
from testbed.base.errors import InputError, quote, suggest

T = TypeVar("T")
D = TypeVar("D")

MAX_FILE_BYTES = 64 * 2**20
MAX_YAML_BYTES = 8 * 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 1_000_000  # with aliases expanded
MAX_JSON_VALUES = 2_000_000

_PIECE_BYTES = 2**20
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_FIRST_SIGN = re.compile(r"(?://|#).*|/\*[\s\S]*?(?:\*/|\Z)|(\S)")
_STRING_OR_HASH = re.compile(r'("(?:[^"\\\n]|\\.)*"?)|#')


def read_bytes(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> bytes:
    """A file's content, or an error that says why not. This is where a run's inputs are recorded."""
    record = inputs.active()
    too_large = InputError(f"is larger than the limit of {limit_bytes // 2**20} MiB.", path)
    data = record.recall(path) if record else None
    try:
        if data is None:
            with path.open("rb") as file:
                if os.fstat(file.fileno()).st_size > limit_bytes:
                    raise too_large
                # In pieces, since one read takes as much memory as it asks for.
                pieces = iter(lambda: file.read(_PIECE_BYTES), b"")
                data = b"".join(itertools.islice(pieces, limit_bytes // _PIECE_BYTES + 1))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', error)}.", path) from None
    if len(data) > limit_bytes:
        raise too_large
    inputs.keep(path, data)
    return data


def decode(data: bytes) -> str:
    """Text from UTF-8 or Windows-1252, or from what a byte-order mark names."""
    from bs4 import UnicodeDammit  # 0.08 s, in each of a run's helper processes, which read no text

    if data in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ""  # UnicodeDammit takes an empty result for a failure
    # The first that fits counts. Latin-1 fits all bytes, so no other code page is ever guessed.
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""


def read_text(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> str:
    """A text file with Unix line ends and plain spaces."""
    text = decode(read_bytes(path, limit_bytes))
    if "\0" in text:
        raise InputError("is not a text file.", path)
    if re.match(r"\s*```", text):
        raise InputError("begins with a Markdown code fence. Remove the lines with ```.", path)
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


def looks_like_json(text: str, openers: str = "{") -> bool:
    """Whether a text opens as JSON does, after any comments."""
    return next((token[1] in openers for token in _FIRST_SIGN.finditer(text) if token[1]), False)


class _JsonDecoder(rapidjson.Decoder):
    """Sees each object as a list of pairs, in which a repeated key shows."""

    def start_object(self) -> list[tuple[str, Any]]:
        return []

    def end_object(self, pairs: Any) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result and result[key] != value:
                raise KeyError(key)
            result[key] = value
        return result


def read_json(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> Any:
    """A JSON file as plain data. A repeated key is an error; comments and trailing commas are not."""
    text = read_text(path, limit_bytes).rstrip()
    if not text:
        raise InputError("is empty.", path)
    if "#" in text:  # users' files have such comments too, and RapidJSON knows only C's
        text = _STRING_OR_HASH.sub(lambda match: match[1] or "//", text)
    data = text.encode()
    try:
        return _JsonDecoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(data)
    except KeyError as error:
        raise InputError(f"the key {quote(error.args[0])} is given twice. Keep one.", path) from None
    except rapidjson.JSONDecodeError as error:
        offset, _, problem = str(error).removeprefix("Parse error at offset ").partition(": ")
        line, rest = data[: int(offset)].count(b"\n") + 1, data[int(offset) :].decode(errors="replace")
        hint = "" if rest else " The file seems cut short."
        if rest.startswith(tuple("'“”")):
            hint = ' Write quotes as plain double ones: ".'
        raise InputError(f"is not valid JSON: {problem}{hint}", f"{path}:{line}") from None
    except (RecursionError, ValueError):
        raise InputError("nests too deeply, or holds too long a number.", path) from None


@dataclass(frozen=True)
class Node:
    """A value from a file, with its place. Scalars stay text until a parser gives them a type."""

    value: str | list[Node] | list[tuple[Node, Node]] | None
    place: str  # "lab.yaml:14", or "topology.json: links[3]"
    is_mapping: bool = False
    key: str = ""

    def fail(self, message: str) -> NoReturn:
        """Refuse this value."""
        raise InputError(message, self.place)

    def _expected(self, what: str) -> NoReturn:
        found = quote(self.value) if isinstance(self.value, str) else "a list"
        found = "nothing" if self.value is None else "keys with values" if self.is_mapping else found
        self.fail(f"{self.key + ': ' if self.key else ''}expected {what}, but found {found}.")

    @property
    def is_list(self) -> bool:
        """Whether this is a sequence."""
        return isinstance(self.value, list) and not self.is_mapping

    def text(self) -> str:
        """A scalar, as written."""
        if not isinstance(self.value, str):
            self._expected("one value")
        return self.value.strip()

    def parse(self, parser: Callable[[str], T]) -> T:
        """A scalar through one of the parsers in `units`."""
        text = self.text()
        try:
            return parser(text)
        except InputError as error:
            self.fail(f"{self.key}: {error}" if self.key else str(error))

    def items(self) -> list[Node]:
        """The items of a list; an empty value is an empty list."""
        if self.value is not None and not self.is_list:
            self._expected("a list")
        return [item for item in self.value or () if isinstance(item, Node)]

    def pairs(self) -> list[tuple[Node, Node]]:
        """The keys and values of a mapping whose keys are the user's own names."""
        if self.value is not None and not self.is_mapping:
            self._expected("keys with values")
        return [pair for pair in self.value or () if isinstance(pair, tuple)]

    def fields(self, known: Iterable[str], *, ignore_others: bool = False) -> Fields:
        """A mapping with keys from `known`, in any letter case, with `-`, `_` and space alike."""
        names = {_plain_key(name): name for name in known}
        found: dict[str, Node] = {}
        for key, value in self.pairs():
            name = names.get(_plain_key(key.text()))
            if name is None and not ignore_others:
                key.fail(f"unknown key {quote(key.value)}.{suggest(key.text(), names.values())}")
            if name in found:
                key.fail(f"the key {quote(key.value)} is given twice. Keep one.")
            if name is not None and value.value is not None:
                found[name] = value
        return Fields(self, found)


@dataclass(frozen=True)
class Fields:
    """The checked keys of a mapping. A key with an empty value counts as absent."""

    node: Node
    found: dict[str, Node]

    def __contains__(self, key: str) -> bool:
        return key in self.found

    def __getitem__(self, key: str) -> Node:
        if key not in self.found:
            self.node.fail(f'the key "{key}" is missing.')
        return self.found[key]

    def get(self, key: str, parser: Callable[[str], T], default: D) -> T | D:
        """An optional scalar."""
        return self.found[key].parse(parser) if key in self.found else default

    def check_format(self, newest: int) -> int:
        """The file's format version. A file without one is of format 1."""
        version = self.get("format", units.integer(), 1)
        if version > newest:
            self["format"].fail(f"format {version} is newer than this testbed reads ({newest}). Upgrade it.")
        return version


def _plain_key(key: str) -> str:
    return key.lower().replace("-", "_").replace(" ", "_")


def _check_count(data: Any, source: str) -> None:
    values = [data]
    for value in values:
        if isinstance(value, dict | list | tuple):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > MAX_JSON_VALUES:
            raise InputError(f"holds more than the limit of {MAX_JSON_VALUES:,} values.", source)


def wrap(data: Any, source: str, where: str = "", key: str = "", depth: int = 0) -> Node:
    """Plain data, such as JSON's, as nodes whose place is their path of keys."""
    if not depth:
        _check_count(data, source)
    place = f"{source}: {where}" if where else source
    if depth > MAX_YAML_DEPTH:
        raise InputError(f"nests deeper than the limit of {MAX_YAML_DEPTH} levels.", source)
    if isinstance(data, dict):
        pairs = [
            (Node(str(name), place), wrap(value, source, f"{where}.{name}".lstrip("."), "", depth + 1))
            for name, value in data.items()
        ]
        return Node(pairs, place, True, key)
    if isinstance(data, list | tuple):
        items = [wrap(item, source, f"{where}[{i}]", "", depth + 1) for i, item in enumerate(data)]
        return Node(items, place, False, key)
    return Node(None if data is None else str(data), place, False, key)


def read_yaml(path: Path) -> Node:
    """A YAML file of one document, with the line of each value."""
    text = read_text(path, MAX_YAML_BYTES)
    if path.suffix.lower() == ".json" and looks_like_json(text):  # YAML lacks its comments
        return wrap(read_json(path), str(path))
    try:
        _check_extent(text, path)
        root = yaml.compose(text, Loader=_LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        tabs = " Indent with spaces, not tabs." if "\t" in "".join(text.split("\n")[line - 1 : line]) else ""
        problem = " ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"is not valid YAML: {problem}.{tabs}", f"{path}:{line}") from None
    except yaml.YAMLError as error:
        raise InputError(f"is not valid YAML: {str(error).splitlines()[0]}.", path) from None
    if root is None:
        raise InputError("is empty.", path)
    return _YamlTree(path).convert(root, "", 0)


def _check_extent(text: str, path: Path) -> None:
    """Refuse too much before any of it is built, and before the composer, which recurses in C, meets it."""
    depth = values = 0
    for event in yaml.parse(text, Loader=_LOADER):
        values += isinstance(event, yaml.NodeEvent)
        if values > MAX_YAML_VALUES:
            raise InputError(f"holds more than the limit of {MAX_YAML_VALUES:,} values.", path)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_YAML_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"nests deeper than the limit of {MAX_YAML_DEPTH} levels.", f"{path}:{line}")


class _YamlTree:
    """Turns PyYAML's nodes into ours. An alias shares its node, and counts at its expanded size."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._values = 0
        self._done: dict[tuple[int, str], tuple[Node, int]] = {}

    def convert(self, node: yaml.Node, key: str, depth: int) -> Node:
        place = f"{self._path}:{node.start_mark.line + 1}"
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"aliases nest deeper than the limit of {MAX_YAML_DEPTH} levels.", place)
        if (id(node), key) in self._done:
            result, size = self._done[id(node), key]
            self._values += size
        else:
            before = self._values
            result = self._build(node, place, key, depth)
            self._values += 1
            self._done[id(node), key] = result, self._values - before
        if self._values > MAX_YAML_VALUES:
            raise InputError(f"with its aliases the file holds over {MAX_YAML_VALUES:,} values.", place)
        return result

    def _build(self, node: yaml.Node, place: str, key: str, depth: int) -> Node:
        if isinstance(node, yaml.ScalarNode):
            return Node(None if node.tag.endswith(":null") else node.value, place, False, key)
        if isinstance(node, yaml.SequenceNode):
            return Node([self.convert(item, key, depth + 1) for item in node.value], place, False, key)
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for raw_name, raw_value in node.value:
            name = self.convert(raw_name, "", depth + 1)
            value = self.convert(raw_value, name.text(), depth + 1)
            if raw_name.tag.endswith(":merge"):
                for base in reversed(value.items() if value.is_list else [value]):
                    merged.update((pair[0].text(), pair) for pair in base.pairs())
            elif name.text() in own:
                name.fail(f"the key {quote(name.value)} is given twice. Keep one.")
            else:
                own[name.text()] = name, value
        return Node(list({**merged, **own}.values()), place, True, key)

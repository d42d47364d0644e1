"""Splits a listing into tokens, and settles by looking ahead what the grammar cannot.

Those are: whether `<` opens type arguments, whether `(` opens a cast, and whether a word such as `key`
or `state` is a keyword here or a name.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from testbed.p4.frontend.spans import CompileError, Listing, Span

_BASE_TYPES = {"bit", "int", "varbit", "bool", "string", "void", "error", "match_kind", "tuple"}
_TAKE_WIDTHS = {"bit", "int", "varbit"}
_TAKE_TYPES = {"tuple", "value_set"}
_DECLARE_TYPES = {"header", "header_union", "struct", "parser", "control", "package", "extern"}
KEYWORDS = {
    *_BASE_TYPES,
    *_DECLARE_TYPES,
    *("abstract", "action", "break", "const", "continue", "default", "else", "enum", "exit", "false", "for"),
    *("if", "in", "inout", "out", "return", "select", "switch", "table", "this", "transition", "true"),
    *("typedef", "value_set", "_"),
}
_STARTS_OPERAND = {"NAME", "NUMBER", "QUOTED", "PREFIX", "(", "{", "{#}", "true", "false", "error"}
_IN_TYPES = {"NAME", "_OPEN", "[", ",", "_", *_BASE_TYPES}
_CLOSERS = {"(": ")", "[": "]", "_OPEN": "_CLOSE"}
_MAX_TYPE_TOKENS = 500
_TOKEN = re.compile(
    r"""(?P<SKIP>  \s*\n\#.* | \A\#.* | \s+ )
      | (?P<NAME>   [A-Za-z_]\w* )
      | (?P<NUMBER> \d\w* )
      | (?P<QUOTED> "(?:\\.|[^"\\])*" )
      | (?P<UPDATE> (?:\|[-+]\||<<|>>|[-+*/%&|^])= )
      | (?P<MARK>   \{\#\} | \.\.\. | \+: )
      | (?P<BINARY> &&& | && | \|[-+]\| | \|\| | \+\+ | \.\. | << | [<>=!]= | [<>*/%&|^] )
      | (?P<SIGN>   [-+] )
      | (?P<PREFIX> [!~] )
      | (?P<SINGLE> [][(){};:,.?=@] )
      | (?P<STRAY>  . )""",
    re.VERBOSE | re.ASCII,
)


@dataclass(slots=True)
class Token:
    """Its kind is a terminal of the grammar: a name in capitals, or else its own text."""

    kind: str
    text: str
    at: Span
    body: tuple[Token, ...] = ()  # an annotation's, with its brackets


def tokenize(listing: Listing) -> list[Token]:
    """The tokens, of which the last is END."""
    tokens = []
    for match in _TOKEN.finditer(listing.text):
        kind, text = match.lastgroup or "", match[0]
        if kind != "SKIP":
            at = Span(listing, *match.span())
            tokens.append(Token(text if kind in ("MARK", "SINGLE") or text in KEYWORDS else kind, text, at))
    end = tokens[-1].at if tokens else Span(listing, len(listing.text), len(listing.text))
    return classified([*_with_annotations_folded(tokens), Token("END", "", end)])


def _with_annotations_folded(tokens: list[Token]) -> list[Token]:
    """An annotation's body may be any tokens, so the whole becomes one."""
    folded, position = [], 0
    while position < len(tokens):
        token, end = tokens[position], position + 1
        if token.kind == "@" and end < len(tokens) and tokens[end].text.isidentifier():
            name, end = tokens[end].text, end + 1
            if name == "pragma":  # the older form, which runs to the end of its line
                while end < len(tokens) and tokens[end].at.place == token.at.place:
                    end += 1
                token = Token("ANNOTATION", name, token.at)
            else:
                if end < len(tokens) and tokens[end].kind in _CLOSERS:
                    end = _after_brackets(tokens, end, len(tokens))
                    if not end:
                        raise CompileError(token.at, f"the brackets of @{name} are never closed.")
                body = tuple(tokens[position + 2 : end])
                token = Token("ANNOTATION", name, token.at.through(tokens[end - 1].at), body)
        folded.append(token)
        position = end
    return folded


def _after_brackets(tokens: list[Token], start: int, limit: int = _MAX_TYPE_TOKENS) -> int:
    """The position after the bracket that closes the one at `start`, or 0."""
    opener, depth = tokens[start].kind, 0
    for position in range(start, min(len(tokens), start + limit)):
        depth += (tokens[position].kind == opener) - (tokens[position].kind == _CLOSERS[opener])
        if depth == 0:
            return position + 1
    return 0


def classified(tokens: list[Token]) -> list[Token]:
    """Gives the ambiguous tokens their kinds. The list must end with END."""
    types = _type_names(tokens)
    for position in reversed(range(len(tokens))):  # inner brackets first
        if tokens[position].text == "<":
            _mark_angles(tokens, position, types)
    result: list[Token] = []
    depth, table_depth = 0, None
    for position, token in enumerate(tokens):
        depth += (token.kind == "{") - (token.kind == "}")
        if token.kind == "table":
            table_depth = depth
        elif token.kind == "}" and depth == table_depth:
            table_depth = None
        elif token.kind == "(" and _opens_cast(tokens, position, types):
            token.kind = "_CAST"
        elif token.kind == "NAME" and _is_keyword(tokens, position, depth, table_depth):
            token.kind = token.text
        elif token.text == ">" and result and _is_shift(result[-1], token):
            token = Token("BINARY", ">>", result.pop().at.through(token.at))
        result.append(token)
    return result


def _is_shift(first: Token, second: Token) -> bool:
    """`>>` is read as two tokens, since it may close two lists of types."""
    return first.kind == second.kind == "BINARY" and first.text == ">" and first.at.end == second.at.start


def _type_names(tokens: list[Token]) -> set[str]:
    """The names that the program declares as types, in any scope."""
    names, waiting_for = set(), None
    for previous, token in zip(tokens, tokens[1:], strict=False):
        if previous.kind in _DECLARE_TYPES and token.kind == "NAME":
            names.add(token.text)
        elif previous.kind == "enum":
            waiting_for = "{"
        elif previous.kind == "typedef" or (previous.text == "type" and token.kind in {"NAME", *_BASE_TYPES}):
            waiting_for = ";"
        elif token.kind == waiting_for:
            names.add(previous.text)
            waiting_for = None
    return names


def _mark_angles(tokens: list[Token], start: int, types: set[str]) -> None:
    """Marks a `<` and its `>`, if they hold a width or types."""
    owner, position = tokens[start - 1], start + 1
    is_type = owner.kind in _TAKE_WIDTHS or owner.kind in _TAKE_TYPES or owner.text in types
    if not is_type and owner.kind != "NAME":
        return
    while tokens[position].text != ">":
        kind = tokens[position].kind
        if owner.kind in _TAKE_WIDTHS:
            fits = kind not in (";", "END")
        else:
            fits = kind in _IN_TYPES or (kind == "." and tokens[position - 1].kind != "NAME")
        is_type |= kind in _BASE_TYPES
        position = _after_brackets(tokens, position) if kind in _CLOSERS else position + 1
        if not fits or not start < position < start + _MAX_TYPE_TOKENS:
            return
    if is_type or tokens[position + 1].kind == "(":
        tokens[start].kind, tokens[position].kind = "_OPEN", "_CLOSE"


def _opens_cast(tokens: list[Token], start: int, types: set[str]) -> bool:
    if tokens[start - 1].kind in ("NAME", "_OPEN", "_CLOSE", "if", "for", "switch", "select"):
        return False
    position = start + 1 + (tokens[start + 1].kind == ".")
    first = tokens[position]
    if first.kind != "NAME" and first.kind not in _BASE_TYPES:
        return False
    is_type = first.kind != "NAME" or first.text in types
    position += 1
    if tokens[position].kind == "_OPEN":
        position = _after_brackets(tokens, position)
    if is_type and tokens[position].kind == "[":
        position, is_type = _after_brackets(tokens, position), False
    if tokens[position].kind != ")":
        return False
    after = tokens[position + 1].kind
    return after in _STARTS_OPERAND or (is_type and after in ("SIGN", "."))


def _is_keyword(tokens: list[Token], position: int, depth: int, table_depth: int | None) -> bool:
    word, following = tokens[position].text, [token.kind for token in tokens[position + 1 : position + 3]]
    if tokens[position - 1].kind not in ("{", "}", ";", "const", "ANNOTATION", "END"):
        return False
    match word:
        case "apply":
            return following[0] in ("{", "ANNOTATION")
        case "state":
            return following == ["NAME", "{"]
        case "type":
            return depth == 0
        case "key" | "actions" | "entries":
            return table_depth == depth - 1
    return word == "priority" and table_depth == depth - 2 and following[0] == "="

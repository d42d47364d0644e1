"""Tokens become a syntax tree, by grammar.lark."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import lark

from testbed.base import locations
from testbed.base.errors import quote, suggest
from testbed.p4.frontend.spans import CompileError, Listing, Span, unsupported
from testbed.p4.frontend.syntax import nodes
from testbed.p4.frontend.syntax.lexer import KEYWORDS, Token, classified, tokenize

# Loosest first. Unlike C's, P4's bitwise operators bind tighter than its comparisons.
_LEVELS = ("&&& ..", "||", "&&", "== !=", "< > <= >=", "|", "^", "&", "<< >>", "++ + - |+| |-|", "* / %")
_PRECEDENCE = {operator: level for level, text in enumerate(_LEVELS) for operator in text.split()}
_NUMBER = re.compile(r"(?:(\d{1,9})([ws]))?(?:0([xXoObBdD]))?(\w{1,4000})")
_BASES = {"x": 16, "o": 8, "b": 2, "d": 10}


def parse(listing: Listing) -> tuple[nodes.Node, ...]:
    """A program's declarations."""
    return _parse(tokenize(listing))


def parse_annotation(annotation: Token) -> tuple[nodes.Argument, ...]:
    """An annotation's body, as a list of expressions."""
    body = [replace(token) for token in annotation.body[1:-1]]
    body, at = body[:-1] if body and body[-1].kind == "," else body, annotation.at
    return (
        _parse(classified([Token("_ANNOTATION_BODY", "", at), *body, Token("END", "", at)])) if body else ()
    )


@functools.cache
def _grammar() -> tuple[lark.Lark, dict[str, str]]:
    """The parser, and lark's names for the terminals that the grammar spells out."""
    parser = lark.Lark(
        Path(__file__).with_name("grammar.lark").read_text("utf-8"),
        parser="lalr",
        lexer="basic",
        propagate_positions=True,
        cache=str(locations.cache("p4") / "grammar"),
    )
    return parser, {terminal.pattern.value: terminal.name for terminal in parser.terminals}


def _parse(tokens: list[Token]) -> Any:
    grammar, terminals = _grammar()
    terminals = {**terminals, "END": "$END"}
    parser = grammar.parse_interactive()
    for position, token in enumerate(tokens):
        kind = terminals.get(token.kind, token.kind)
        try:
            # For lark, a position is a token's number.
            tree = parser.feed_token(lark.Token(kind, token.text, position, 0, 0, 0, 0, position))
        except lark.UnexpectedToken:
            spelled = {name: text for text, name in terminals.items()}
            raise _syntax_error(tokens, position, {spelled.get(n, n) for n in parser.accepts()}) from None
    return _build(tree, tokens)


def _build(tree: Any, tokens: list[Token]) -> Any:
    if tree is None:
        return None
    if isinstance(tree, lark.Token):
        return tokens[tree.start_pos or 0] if tree.type == "ANNOTATION" else str(tree)
    children = [_build(child, tokens) for child in tree.children]
    match tree.data:
        case "list":
            return tuple(children)
        case "word":
            return children[0]
        case "present":
            return bool(children)
    at = tokens[tree.meta.start_pos].at.through(tokens[tree.meta.end_pos].at)
    if tree.data == "for_in":
        raise CompileError(
            at, "BMv2 does not support for-in loops. Write for (bit<8> i = 0; i < n; i = i + 1)."
        )
    last = tree.children[-1] if tree.data == "conditional" else None
    if isinstance(last, lark.Tree) and last.data == "conditional" and last.meta.end_pos == tree.meta.end_pos:
        raise CompileError(at, "p4c groups a chain of ?: from the left. Write a ? x : (b ? y : z).")
    return (_BUILDERS.get(tree.data) or getattr(nodes, tree.data.title().replace("_", "")))(at, *children)


def _number(at: Span, text: str) -> nodes.Number:
    match = _NUMBER.fullmatch(text)
    try:
        if not match or (match[3] and match[4][1:2].isalpha() and match[3] not in "xX"):
            raise ValueError
        value = int(match[4].replace("_", ""), _BASES[(match[3] or "d").lower()])
    except ValueError:
        raise CompileError(at, f"{quote(text)} is not a number. Write it like 10, 0x0a or 8w10.") from None
    return nodes.Number(at, value, int(match[1]) if match[1] else None, match[2] == "s")


def _operation(_: Span, *parts: Any) -> nodes.Node:
    operands, operators = [parts[0]], list[str]()

    def reduce(level: int) -> None:
        while operators and _PRECEDENCE[operators[-1]] >= level:
            right, left = operands.pop(), operands.pop()
            operands.append(
                nodes.Binary(_with_brackets(left.at.through(right.at)), operators.pop(), left, right)
            )

    for operator, operand in zip(parts[1::2], parts[2::2], strict=True):
        reduce(_PRECEDENCE[operator])
        operators.append(operator)
        operands.append(operand)
    reduce(0)
    return operands[0]


def _with_brackets(at: Span) -> Span:
    """An operand's span lacks the brackets around it, and an operation's must not."""
    text = at.listing.text
    start, end, depth = at.start, at.end, 0
    for bracket in re.findall("[()]", text[start:end]):
        depth += 1 if bracket == "(" else -1
        if depth < 0:
            start, depth = max(text.rfind("(", 0, start), 0), 0
    for _ in range(depth):
        end = text.find(")", end) + 1 or end
    return Span(at.listing, start, end)


def _annotated(at: Span, first: Token, others: nodes.Annotations, item: nodes.Node) -> nodes.Node:
    if not isinstance(item, nodes.Annotated):
        raise CompileError(
            first.at, "an annotation cannot stand here. Put it before a declaration or a block."
        )
    return replace(item, annotations=(first, *others))


_BUILDERS: dict[str, Callable[..., nodes.Node]] = {
    "number": _number,
    "operation": _operation,
    "annotated": _annotated,
    "string": lambda at, text: nodes.String(at, text[1:-1]),
    "global_name": lambda at, name: nodes.Name(at, name.text, is_global=True),
    "named_argument": lambda at, name, value: nodes.Argument(at, value, name),
    "braces": lambda at, *items: nodes.Braces(at, items),
    "keysets": lambda at, *items: nodes.Keysets(at, items),
    "update": lambda at, target, operator, value: nodes.Assignment(at, target, value, operator[:-1]),
    "plain_enum": lambda at, name, members: nodes.Enum(at, None, name, members),
    "constructor": lambda at, name, parameters: nodes.Prototype(at, None, name, (), parameters),
}


def _syntax_error(tokens: list[Token], position: int, expected: set[str]) -> CompileError:
    token, previous = tokens[position], tokens[max(position - 1, 0)]
    found = "the end of the program" if token.kind == "END" else quote(token.text)
    if token.kind == "STRAY":
        hint = "Close the string." if token.text == '"' else "Remove it."
        return CompileError(token.at, f"the character {found} cannot stand here. {hint}")
    if token.kind in ("abstract", "this"):
        return unsupported(token.at, "abstract methods", "No extern of v1model has them.")
    if token.kind == "END" and "}" in expected:
        return CompileError(_unclosed_brace(tokens), 'this "{" is never closed. Add a "}".')
    is_statement = position and previous.kind not in ("{", "}", ";", "ANNOTATION")
    if (
        ";" in expected
        and is_statement
        and (token.at.place != previous.at.place or token.kind in ("}", "END"))
    ):
        return CompileError(previous.at, f'a ";" is missing after {quote(previous.text)}.')
    if token.kind in KEYWORDS and "NAME" in expected and "NUMBER" not in expected and "if" not in expected:
        return CompileError(token.at, f"{found} is a keyword, and cannot be a name. Choose another.")
    if token.kind == "=" and {")", "BINARY"} <= expected:
        return CompileError(token.at, '"=" cannot stand in an expression. Did you mean "=="?')
    first = next((n + 1 for n in range(position - 1, -1, -1) if tokens[n].kind in ("{", "}", ";")), 0)
    for word in tokens[first : min(first + 2, position + 1)]:
        hint = suggest(word.text, sorted(KEYWORDS | {"apply", "state", "key", "actions", "entries"}))
        meant = hint.split('"')[1] if hint.endswith("?") else ""
        is_near = (
            len(meant) > 3 and abs(len(meant) - len(word.text)) < 2 and meant[0] == word.text[:1].lower()
        )
        if word.kind == "NAME" and meant != word.text and is_near:
            return CompileError(word.at, f"cannot make sense of what follows {quote(word.text)}.{hint}")
    return CompileError(token.at, f"expected {_described(expected)}, and found {found}.")


def _unclosed_brace(tokens: list[Token]) -> Span:
    opened = [tokens[-1]]
    for token in tokens:
        if token.kind == "{":
            opened.append(token)
        elif token.kind == "}":
            opened.pop()
    return opened[-1].at


def _described(expected: set[str]) -> str:
    for sign, what in (("if", "a declaration or a statement"), ("NUMBER", "a value"), ("bool", "a type")):
        if sign in expected:
            return what
    marks = [quote(mark) for mark in (";", ")", "]", "}", ",", ":", "=", "{") if mark in expected]
    others = (("NAME", "a name"), ("BINARY", "an operator"), ("_CLOSE", '">"'))
    named = [*marks, *(what for kind, what in others if kind in expected)]
    return " or ".join(named or sorted(quote(kind.replace("_OPEN", "<")) for kind in expected))

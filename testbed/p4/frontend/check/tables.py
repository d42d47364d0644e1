"""Checks a table: its keys, its actions, its entries and its other properties."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from testbed.base.errors import quote, suggest
from testbed.p4.frontend.check import calls, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.annotations import read_annotations
from testbed.p4.frontend.check.conversions import coerce, described, plain
from testbed.p4.frontend.check.expressions import constant, expression, given_arguments
from testbed.p4.frontend.check.scope import Scope
from testbed.p4.frontend.check.statements import keysets
from testbed.p4.frontend.check.tree import ActionCall, Expression
from testbed.p4.frontend.spans import CompileError, Span
from testbed.p4.frontend.syntax import nodes

_WORDS = {nodes.KeysProperty: "key", nodes.ActionsProperty: "actions", nodes.EntriesProperty: "entries"}
_USERS = {"key": ("entries",), "actions": ("entries", "default_action")}
_EXTERNS = {
    "implementation": ("action_profile", "action_selector"),
    "counters": ("direct_counter",),
    "meters": ("direct_meter",),
}
_FLAGS = ("support_timeout", "largest_priority_wins")
_MAX_PRIORITY = 2**31 - 1


def table(node: nodes.Table, scope: Scope) -> tree.Table:
    written: dict[str, nodes.Node] = {}
    for each in node.properties:
        name = each.name.text if isinstance(each, nodes.Property) else _WORDS[type(each)]
        if name in written:
            raise CompileError(each.at, f"the table has two properties named {name}. Remove one.")
        if any(user in written for user in _USERS.get(name, ())):
            raise CompileError(each.at, f"{name} must come before the properties that use it. Move it up.")
        written[name] = each
    key_list, action_list, entry_list, default_action = (
        written.pop(name, None) for name in ("key", "actions", "entries", "default_action")
    )
    if not isinstance(action_list, nodes.ActionsProperty):
        raise CompileError(node.name.at, "this table has no actions. Add actions = { ... }.")
    keys = (
        tuple(_key(each, scope) for each in key_list.keys) if isinstance(key_list, nodes.KeysProperty) else ()
    )
    actions = _actions(action_list, scope)
    if isinstance(default_action, nodes.Property):
        default = _use(default_action.value, actions, "tableonly", scope)
    else:
        default = _no_action(node.name.at, scope)
        actions += [default] * all(each.action.name != "NoAction" for each in actions)
    properties = {
        name: _property(each, scope) for name, each in written.items() if isinstance(each, nodes.Property)
    }
    entries, entries_are_const = None, False
    if isinstance(entry_list, nodes.EntriesProperty):
        entries, entries_are_const = (
            _entries(entry_list, keys, actions, properties, scope),
            entry_list.is_const,
        )
    return tree.Table(
        node.name.text,
        node.name.at,
        read_annotations(node.annotations, scope),
        keys,
        tuple(actions),
        default,
        isinstance(default_action, nodes.Property) and default_action.is_const,
        entries,
        entries_are_const,
        properties,
    )


def _key(node: nodes.Key, scope: Scope) -> tree.Key:
    value, notes = expression(node.value, scope), read_annotations(node.annotations, scope)
    if not ty.representation(value.type):
        raise CompileError(value.at, f"{described(value)}, and a key must be a scalar with a width.")
    kind = scope.find(node.match_kind, "match kind")
    if not isinstance(kind, tree.Text) or kind.type != ty.MATCH_KIND:
        raise CompileError(node.match_kind.at, "this is not a match kind. Use exact, lpm, ternary or range.")
    name = notes.string("name") or _key_name(value)
    if name is None:
        raise CompileError(
            value.at, 'the control plane needs a name for this key. Add @name("...") after its kind.'
        )
    return tree.Key(value, name, kind.value, notes)


def _key_name(value: Expression) -> str | None:
    """The name that p4c gives a key."""
    match value:
        case tree.Reference():
            return value.variable.name
        case tree.Literal():
            digits = value.at.text.lower().partition("0x")[2]
            return f"{value.value:#x}" if digits.isalnum() else str(value.value)
        case tree.Part(base=tree.Expression(type=ty.Composite(fields=fields))):
            name = fields[value.position].control_plane_name
            if name.startswith("."):
                return name[1:]
            form = "{}." + name.replace("{", "{{").replace("}", "}}")
        case tree.Part():
            form = f"{{}}[{value.position}]"
        case tree.Index():
            form = "{}[{}]"
        case tree.Slice(low=tree.Literal(value=low)):
            form = f"{{}}[{low + ty.bits_of(value.type).width - 1}:{low}]"
        case tree.IsValid():
            form = "{}.$valid$"
        case tree.Binary(operator="&"):
            form = "{} & {}"
        case _:
            return None
    names = [_key_name(child) for child in value.children if isinstance(child, Expression)]
    return None if None in names else form.format(*names)


def _called_action(node: nodes.Node, scope: Scope) -> tuple[tree.Action, list[calls.Given]]:
    name, arguments = (node.callee, node.arguments) if isinstance(node, nodes.Call) else (node, ())
    action = scope.find(name, "action") if isinstance(name, nodes.Name) else None
    if not isinstance(action, tree.Action):
        raise CompileError(name.at, f"{quote(name.at.text)} is not an action.")
    return action, given_arguments(arguments, scope)


def _actions(node: nodes.ActionsProperty, scope: Scope) -> list[ActionCall]:
    listed: list[ActionCall] = []
    for reference in node.actions:
        at, notes = reference.action.at, read_annotations(reference.annotations, scope)
        action, given = _called_action(reference.action, scope)
        if any(each.action.name == action.name for each in listed):
            raise CompileError(at, f"the action {action.name} is listed twice.")
        if notes.get("tableonly") and notes.get("defaultonly"):
            raise CompileError(at, "an action cannot be both @tableonly and @defaultonly.")
        pairs = calls.paired(at, action, given, [each for each in action.parameters if each.direction])
        for parameter, value in pairs.items():
            if not parameter.direction:
                raise CompileError(
                    value.at, f"the table's entries give {quote(parameter.name)}. Leave it out here."
                )
            if any(isinstance(each, tree.TableApply) for each in tree.walk(value)):
                raise CompileError(value.at, "a table cannot be applied in an action's argument.")
        listed.append(ActionCall(action, calls.bind(at, action, pairs)[0], notes, at))
    return listed


def _no_action(at: Span, scope: Scope) -> ActionCall:
    action, _ = _called_action(nodes.Name(at, "NoAction"), scope)
    if action.parameters:
        raise CompileError(action.at, "NoAction is a table's default action, so it cannot have parameters.")
    return ActionCall(action, (), ty.Annotations([ty.Annotation("defaultonly", "@defaultonly", at)]), at)


def _use(node: nodes.Node, actions: Sequence[ActionCall], barred: str, scope: Scope) -> ActionCall:
    """A default action, or an entry's."""
    action, given = _called_action(node, scope)
    listed = next((each for each in actions if each.action is action), None)
    if listed is None:
        raise CompileError(node.at, f"{action.name} is not among the table's actions. Add it to them.")
    if listed.annotations.get(barred):
        raise CompileError(node.at, f"{action.name} is marked @{barred}, so it cannot be used here.")
    arguments, _ = calls.bind(node.at, action, calls.paired(node.at, action, given))
    for argument in arguments:
        if argument.parameter.direction and argument not in listed.arguments:
            raise CompileError(
                argument.at, "this argument must be the same as in the table's list of actions."
            )
        if not argument.parameter.direction and not tree.is_compile_time(argument.value):
            raise CompileError(argument.at, "an action's argument in a table must be a constant.")
    data = sorted(
        (a for a in arguments if not a.parameter.direction),
        key=lambda a: action.parameters.index(a.parameter),
    )
    return ActionCall(action, tuple(data), ty.Annotations(), node.at)


def _property(node: nodes.Property, scope: Scope) -> tree.Property:
    name, notes = node.name.text, read_annotations(node.annotations, scope)
    known = (*_WORDS.values(), "default_action", "size", *_EXTERNS, *_FLAGS, "priority_delta")
    hint = suggest(name, known)
    if name not in known and (hint.endswith("?") and isinstance(node.value, nodes.Braces | nodes.Call)):
        raise CompileError(node.name.at, f"a table has no property {quote(name)}.{hint}")
    value = expression(node.value, scope)
    if name in _FLAGS:
        value = coerce(value, ty.BOOL)
    elif name in ("size", "priority_delta"):
        value = plain(value)
        if not isinstance(value.type, ty.Bits) and value.type != ty.INTEGER:
            raise CompileError(value.at, f"{described(value)}, and {name} must be a number.")
    elif name in _EXTERNS:
        if not isinstance(value.type, tree.ObjectType) or value.type.name not in _EXTERNS[name]:
            raise CompileError(
                value.at, f"{described(value)}, and {name} must be {' or '.join(_EXTERNS[name])}."
            )
        if isinstance(value, tree.Construction) and not notes.get("name"):
            raise CompileError(
                node.at, f'the control plane needs a name for this. Put @name("...") before {name}.'
            )
    if name in known and not tree.is_compile_time(value):
        raise CompileError(value.at, f"a table's {name} must be a constant.")
    return tree.Property(value, notes)


def _entries(
    node: nodes.EntriesProperty,
    keys: Sequence[tree.Key],
    actions: Sequence[ActionCall],
    properties: dict[str, tree.Property],
    scope: Scope,
) -> tuple[tree.Entry, ...]:
    if node.entries and not keys:
        raise CompileError(node.at, "a table without a key cannot have entries. Use default_action.")
    entries = []
    for entry in node.entries:
        sets = keysets(entry.keyset, [key.value.type for key in keys], scope)
        if not sets and len(keys) > 1:
            raise CompileError(entry.keyset.at, f"there are {len(keys)} keys. Give a _ for each.")
        call = replace(
            _use(entry.action, actions, "defaultonly", scope),
            annotations=read_annotations(entry.annotations, scope),
        )
        entries.append(tree.Entry(sets or (expression(entry.keyset, scope),), call, entry.at))
    first = next((entry.priority for entry in node.entries if entry.priority), None)
    if first is None:
        return tuple(entries)
    if node.is_const:
        raise CompileError(
            first.at, "const entries cannot have priorities. Put them in order, the winner first."
        )
    if all(key.match_kind in ("exact", "lpm") for key in keys):
        raise CompileError(first.at, "entries with only exact and lpm keys cannot have priorities.")
    ranks = _ranks(node.entries, properties, scope)
    return tuple(entries[position] for position in sorted(range(len(entries)), key=ranks.__getitem__))


def _ranks(entries: Sequence[nodes.Entry], properties: dict[str, tree.Property], scope: Scope) -> list[int]:
    """The lowest wins. An entry without a priority comes one step after the one before it."""

    def setting(name: str) -> int:
        value = properties[name].value if name in properties else None
        return value.value if isinstance(value, tree.Literal) else 1

    sign, ranks = -1 if setting("largest_priority_wins") else 1, list[int]()
    for entry in entries:
        if entry.priority:
            ranks.append(sign * constant(entry.priority, scope, "a priority", 0, _MAX_PRIORITY))
        elif ranks:
            ranks.append(ranks[-1] + setting("priority_delta"))
        else:
            raise CompileError(entry.at, "the first entry must have a priority, since a later one has.")
        if sign * (ranks[-1] + setting("priority_delta")) < 0:
            raise CompileError(entry.at, "the priorities fall below 0 after this entry. Start higher.")
    return ranks

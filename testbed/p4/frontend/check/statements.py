"""Checks statements, with the variables and constants that are declared among them."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from testbed.base.errors import quote, suggest
from testbed.p4.frontend.check import operators, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.annotations import read_annotations
from testbed.p4.frontend.check.calls import require_writable
from testbed.p4.frontend.check.conversions import assigned, coerce, described, plain
from testbed.p4.frontend.check.expressions import applied_table, data_type, expression, type_of
from testbed.p4.frontend.check.scope import Scope
from testbed.p4.frontend.check.tree import Body, Expression
from testbed.p4.frontend.spans import CompileError
from testbed.p4.frontend.syntax import nodes

_IN_CONTROL = "in a control, before its apply block"
_HOMES = {
    nodes.Action: "at the top level or " + _IN_CONTROL,
    nodes.Table: _IN_CONTROL,
    nodes.Apply: "last in a control",
    nodes.State: "in a parser",
    nodes.ValueSet: "in a parser, before its states",
    nodes.Transition: "last in a parser's state",
    nodes.Select: "last in a parser's state",
    nodes.Variable: "in a parser, a control, an action or a function",
}


def misplaced(node: nodes.Node) -> CompileError:
    """The error for a declaration or a statement that cannot stand where it does."""
    is_declaration = hasattr(node, "name") or hasattr(node, "names")
    home = "at the top level" if is_declaration else "in an apply block, a state, an action or a function"
    hint = "Move it, or check the braces before it."
    return CompileError(node.at, f"this belongs {_HOMES.get(type(node), home)}. {hint}")


def body(items: Iterable[nodes.Node], scope: Scope) -> Body:
    """Nested blocks are flattened, since no variable is known by its name any more."""
    return tuple(checked for item in items for checked in statement(item, scope))


def statement(node: nodes.Node, scope: Scope) -> Body:
    at = node.at
    match node:
        case nodes.Empty():
            return ()
        case nodes.Block():
            read_annotations(node.annotations, scope)
            return body(node.items, scope.inner())
        case nodes.Constant():
            declare_constant(node, scope)
            return ()
        case nodes.Variable(type=nodes.Call()):
            raise CompileError(at, f"an instance cannot be declared among statements. Move it {_IN_CONTROL}.")
        case nodes.Variable():
            return (declare_variable(node, scope),)
        case nodes.Assignment():
            return (_assignment(node, scope),)
        case nodes.Evaluation():
            call = applied_table(node.call, scope) or expression(node.call, scope)
            if not isinstance(node.call, nodes.Call) or isinstance(call, tree.Construction):
                raise CompileError(at, "this does nothing. A statement must assign, or call with ().")
            return (tree.Evaluate(at, call),)
        case nodes.If():
            condition = coerce(expression(node.condition, scope), ty.BOOL)
            return (tree.If(at, condition, _branch(node.if_true, scope), _branch(node.if_false, scope)),)
        case nodes.Switch() | nodes.For() | nodes.Return() | nodes.Jump() if scope.place == "parser":
            raise CompileError(at, "a parser has no switch, loop, return or exit. Use transition.")
        case nodes.Switch():
            return (_switch(node, scope),)
        case nodes.For():
            return _loop(node, scope.inner())
        case nodes.Return():
            return (_return(node, scope),)
        case nodes.Jump(word="exit") if scope.place == "function":
            raise CompileError(at, "exit cannot be used in a function. Return, and exit in the caller.")
        case nodes.Jump(word="break" | "continue") if not scope.in_loop:
            raise CompileError(at, f"{node.word} can be used only in a for loop. A switch needs none.")
        case nodes.Jump():
            return (tree.Jump(at, node.word),)
    raise misplaced(node)


def _branch(node: nodes.Node | None, scope: Scope) -> Body:
    if isinstance(node, nodes.Variable | nodes.Constant):
        raise CompileError(node.at, "a declaration here needs braces around it.")
    return statement(node, scope) if node else ()


def declare_constant(node: nodes.Constant, scope: Scope) -> None:
    type_ = type_of(node.type, scope)
    value = assigned(expression(node.value, scope), type_)
    if not tree.is_compile_time(value) or isinstance(type_, tree.ObjectType) or type_ == ty.DONT_CARE:
        raise CompileError(value.at, "a constant's value must be known when compiling. Remove the const.")
    read_annotations(node.annotations, scope)
    scope.declare(node.name, value)


def declare_variable(node: nodes.Variable, scope: Scope) -> tree.Declare:
    type_ = data_type(node.type, scope, "a variable")
    value = assigned(expression(node.value, scope), type_) if node.value else None
    variable = tree.Variable(node.name.text, node.name.at, read_annotations(node.annotations, scope), type_)
    scope.declare(node.name, variable)
    return tree.Declare(node.at, variable, value)


def _assignment(node: nodes.Assignment, scope: Scope) -> tree.Assign:
    target, value = expression(node.target, scope), expression(node.value, scope)
    require_writable(target, "be assigned to")
    if not node.operator:
        return tree.Assign(node.at, target, assigned(value, target.type))
    result = coerce(operators.binary(node.at, node.operator, target, value), target.type)
    assert isinstance(result, tree.Binary)
    return tree.Assign(node.at, target, result.right, node.operator)


def _loop(node: nodes.For, scope: Scope) -> Body:
    start = body(node.start, scope)
    condition = coerce(expression(node.condition, scope), ty.BOOL)
    step = tuple(checked for each in node.step for checked in _branch(each, scope))
    return (*start, tree.Loop(node.at, condition, _branch(node.body, scope.inner(in_loop=True)), step))


def _return(node: nodes.Return, scope: Scope) -> tree.Return:
    if (node.value is None) != (scope.returns == ty.VOID):
        problem = "returns no value" if node.value else f"must return a {scope.returns}"
        raise CompileError(node.at, f"this {scope.place} {problem}.")
    return tree.Return(node.at, coerce(expression(node.value, scope), scope.returns) if node.value else None)


def always_returns(statements: Body) -> bool:
    def returns(node: tree.Node) -> bool:
        match node:
            case tree.If(condition=tree.Literal(value=value)):
                return always_returns(node.if_true if value else node.if_false)
            case tree.If():
                return always_returns(node.if_true) and always_returns(node.if_false)
            case tree.Switch(cases=(*_, tree.Case(labels=()))):
                return all(always_returns(case.body) for case in node.cases)
        return isinstance(node, tree.Return)

    return any(map(returns, statements))


def _switch(node: nodes.Switch, scope: Scope) -> tree.Switch:
    if scope.place == "action":
        raise CompileError(node.at, "BMv2 does not support switch in an action. Use if and else.")
    applied = None
    if isinstance(node.subject, nodes.Member) and node.subject.name.text == "action_run":
        applied = applied_table(node.subject.base, scope)
    subject = applied or expression(node.subject, scope)
    if not applied and not isinstance(subject.type, ty.Bits | ty.Enum) and subject.type != ty.INTEGER:
        raise CompileError(
            subject.at, f"{described(subject)}, and a switch needs a number or an enum. Use if."
        )
    cases, seen, first = [], list[Expression | tree.Action](), 0
    for case in node.cases:
        is_default = isinstance(case.label, nodes.Special) and case.label.word == "default"
        if is_default and case is not node.cases[-1]:
            raise CompileError(
                case.label.at, "default must be the last label of a switch, and the only default."
            )
        if not is_default:
            label = (
                _action_label(case.label, applied.table, scope)
                if applied
                else _label(case.label, subject, scope)
            )
            if label in seen:
                raise CompileError(case.label.at, f"the label {case.label.at.text} is given twice.")
            seen.append(label)
        if case.body:  # a label without one falls through
            cases.append(
                tree.Case(case.at, () if is_default else tuple(seen[first:]), statement(case.body, scope))
            )
            first = len(seen)
    return tree.Switch(node.at, subject, tuple(cases))


def _action_label(node: nodes.Node, table: tree.Table, scope: Scope) -> tree.Action:
    actions = {each.action.name: each.action for each in table.actions}
    if not isinstance(node, nodes.Name) or node.text not in actions:
        hint = suggest(node.at.text, actions)
        raise CompileError(
            node.at, f"{quote(node.at.text)} is not an action of the table {table.name}.{hint}"
        )
    return actions[node.text]


def _label(node: nodes.Node, subject: Expression, scope: Scope) -> Expression:
    label = expression(node, scope)
    if label.type in (ty.SET, ty.DONT_CARE):
        raise CompileError(node.at, "a switch takes only single values and default. Use if, or a table.")
    return operators.keyset(label, subject.type)


def transition(node: nodes.Transition | nodes.Select, scope: Scope, states: Collection[str]) -> tree.Select:
    def state(name: nodes.Name) -> str:
        if name.text not in states:
            raise CompileError(name.at, f"there is no state {quote(name.text)}.{suggest(name.text, states)}")
        return name.text

    if isinstance(node, nodes.Transition):
        return tree.Select(node.at, (), (tree.SelectCase(node.at, (), state(node.state)),))
    keys = list(map(plain, _flattened(expression(key, scope) for key in node.keys)))
    for key in keys:
        if not isinstance(key.type, ty.Bits | ty.Enum) and key.type != ty.BOOL:
            raise CompileError(key.at, f"{described(key)}, and select needs bits, a bool or an enum.")
    cases = (
        tree.SelectCase(case.at, keysets(case.keyset, [key.type for key in keys], scope), state(case.state))
        for case in node.cases
    )
    return tree.Select(node.at, tuple(keys), tuple(cases))


def _flattened(values: Iterable[Expression]) -> list[Expression]:
    nested = (_flattened(each.items) if isinstance(each, tree.Aggregate) else [each] for each in values)
    return [value for items in nested for value in items]


def keysets(node: nodes.Node, keys: list[ty.Type], scope: Scope) -> tuple[Expression, ...]:
    """What one case or one entry matches. A lone `_` gives no sets."""
    written = node.items if isinstance(node, nodes.Keysets) else (node,)
    sets = _flattened(expression(each, scope) for each in written)
    match sets:
        case [tree.Expression(type=ty.DONT_CARE)]:
            return ()
        case [tree.Expression(type=tree.ValueSetType(element=element))]:
            if list(map(ty.representation, ty.leaves(element))) != list(map(ty.representation, keys)):
                raise CompileError(node.at, f"this set holds {element}, which is not the type of the select.")
            return tuple(sets)
    if len(sets) != len(keys):
        raise CompileError(node.at, f"this needs one value for each key: {len(keys)}, not {len(sets)}.")
    return tuple(map(operators.keyset, sets, keys))

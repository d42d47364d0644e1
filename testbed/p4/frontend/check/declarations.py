"""Checks a program's declarations, in the order in which they are written."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from testbed.base.errors import quote
from testbed.p4.frontend.check import fold, statements, tables, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.annotations import read_annotations
from testbed.p4.frontend.check.conversions import coerce
from testbed.p4.frontend.check.expressions import construction, data_type, expression, require_small, type_of
from testbed.p4.frontend.check.scope import Functions, Scope, TypeName
from testbed.p4.frontend.spans import CompileError, Span, unsupported
from testbed.p4.frontend.syntax import nodes

_COMPOSITES = {"struct": ty.Struct, "header": ty.Header, "header_union": ty.Union}
_VERSIONS = (20180101, 20200408)


def check(program: Sequence[nodes.Node], end: Span) -> tree.Program:
    scope, instances = Scope(), []
    for node in program:
        if isinstance(node, nodes.Variable) and isinstance(node.type, nodes.Call):
            instances.append(_instance(node, node.type, scope))
        else:
            _top_level(node, scope)
    version = scope.names.get("__v1model_version")
    if isinstance(version, tree.Literal) and not _VERSIONS[0] <= version.value <= _VERSIONS[1]:
        raise CompileError(version.at, f"v1model has no such version. Use {_VERSIONS[0]} or {_VERSIONS[1]}.")
    main = next((each for each in instances if each.variable.name == "main"), None)
    if main is None:
        raise CompileError(end, "the program has no main. End it with V1Switch(...) main;")
    symbols = scope.names.values()
    types = (each.type for each in symbols if isinstance(each, TypeName) and not each.parameters)
    return tree.Program(
        tuple(each for each in instances if each is not main),
        main,
        tuple(dict.fromkeys(type_ for type_ in types if isinstance(type_, ty.Named))),
        tuple(scope.errors),
        tuple(each for each in symbols if isinstance(each, tree.Action)),
    )


def _top_level(node: nodes.Node, scope: Scope) -> None:
    match node:
        case nodes.Empty():
            pass
        case nodes.Constant():
            statements.declare_constant(node, scope)
        case nodes.NewType():
            base = type_of(node.type, scope)
            if not isinstance(base, ty.Bits | ty.NewType) and base != ty.BOOL:
                raise CompileError(
                    node.type.at, "type can be applied only to bit<>, int<> and bool. Use typedef."
                )
            notes = read_annotations(node.annotations, scope)
            scope.declare(node.name, TypeName(ty.NewType(node.name.text, base, annotations=notes)))
        case nodes.Typedef():
            named = node.type
            if isinstance(named, nodes.Composite | nodes.Enum):
                _top_level(named, scope)
                named = named.name
            scope.declare(node.name, TypeName(type_of(named, scope)))
        case nodes.Composite():
            _composite(node, scope)
        case nodes.Enum():
            _enum(node, scope)
        case nodes.Errors():
            _require_distinct(node.names, scope.errors)
            scope.errors += [name.text for name in node.names]
        case nodes.MatchKinds():
            for name in node.names:
                scope.declare(name, tree.Text(name.at, ty.MATCH_KIND, name.text))
        case nodes.Action():
            _action(node, scope)
        case nodes.Prototype():
            _function(node, scope)
        case nodes.Extern():
            _extern(node, scope)
        case nodes.ParserOrControl():
            _block(node, scope)
        case nodes.BlockType():
            _block_type(node, scope)
        case _:
            raise statements.misplaced(node)


def _require_distinct(names: Iterable[nodes.Name], taken: Iterable[str] = ()) -> None:
    seen = set(taken)
    for name in names:
        if name.text in seen:
            raise CompileError(name.at, f"{quote(name.text)} is declared twice. Rename one.")
        seen.add(name.text)


def _type_parameters(names: Sequence[nodes.Name], scope: Scope) -> tuple[ty.TypeVariable, ...]:
    variables = tuple(ty.TypeVariable(name.text, name.at.start) for name in names)
    for name, variable in zip(names, variables, strict=True):
        scope.declare(name, TypeName(variable))
    return variables


def _composite(node: nodes.Composite, scope: Scope) -> None:
    inner = scope.inner()
    variables = _type_parameters(node.type_parameters, inner)
    _require_distinct(each.name for each in node.fields)
    fields = tuple(
        ty.Field(
            each.name.text,
            data_type(each.type, inner, "a field"),
            each.at,
            read_annotations(each.annotations, scope),
        )
        for each in node.fields
    )
    for field in fields:
        is_generic = isinstance(field.type, ty.TypeVariable)
        if node.word == "header_union" and not is_generic and not isinstance(field.type, ty.Header):
            raise CompileError(field.at, f"a union holds only headers, and this is {field.type}.")
        if node.word == "header" and not isinstance(field.type, ty.Varbit) and not _fits_a_header(field.type):
            raise CompileError(field.at, f"a header cannot hold the type {field.type}. Put it in a struct.")
    if node.word == "header" and sum(isinstance(field.type, ty.Varbit) for field in fields) > 1:
        raise CompileError(node.name.at, "a header can have only one varbit field. Split it.")
    notes = read_annotations(node.annotations, scope)
    type_ = _COMPOSITES[node.word](node.name.text, variables, fields, annotations=notes)
    require_small(type_, node.name.at)
    scope.declare(node.name, TypeName(type_, variables))


def _fits_a_header(type_: ty.Type) -> bool:
    if isinstance(type_, ty.Struct):
        return all(map(_fits_a_header, type_.parts))
    return ty.is_serializable(type_) or isinstance(type_, ty.TypeVariable)


def _enum(node: nodes.Enum, scope: Scope) -> None:
    underlying = type_of(node.underlying, scope) if node.underlying else None
    if underlying and not isinstance(underlying, ty.Bits):
        raise CompileError(node.at, "an enum's underlying type must be bit<> or int<>.")
    _require_distinct(member.name for member in node.members)
    members, inner = dict[str, int](), scope.inner()
    for member in node.members:
        if bool(member.value) != bool(underlying):
            raise CompileError(
                member.at, "an enum has a type and values, as in enum bit<8> E { A = 1 }, or neither."
            )
        members[member.name.text] = len(members)
        if member.value and isinstance(underlying, ty.Bits):
            written = expression(member.value, inner)
            value = coerce(written, underlying)
            if not isinstance(value, tree.Literal) or not isinstance(written, tree.Literal):
                raise CompileError(member.at, "a member's value must be a constant.")
            if value.value != written.value:
                raise CompileError(
                    member.at, f"{written.value} does not fit in {underlying}. Widen the enum."
                )
            members[member.name.text] = value.value
            inner.declare(member.name, value)
    notes = read_annotations(node.annotations, scope)
    bits = underlying if isinstance(underlying, ty.Bits) else None
    scope.declare(node.name, TypeName(ty.Enum(node.name.text, members, bits, annotations=notes)))


def _parameters(
    written: Sequence[nodes.Parameter], scope: Scope, *, of_constructor: bool = False
) -> tuple[tree.Variable, ...]:
    parameters = []
    for node in written:
        type_ = type_of(node.type, scope)
        is_object = isinstance(type_, tree.ObjectType)
        if node.direction and (of_constructor or is_object or type_ in (ty.INTEGER, ty.STRING)):
            whose = "a constructor's parameter" if of_constructor else f"a parameter of the type {type_}"
            raise CompileError(node.at, f"{whose} cannot have a direction. Remove {node.direction}.")
        if type_ in (ty.VOID, ty.DONT_CARE) or (
            isinstance(type_, tree.ObjectType)
            and (
                isinstance(type_.interface, tree.Block)
                or (type_.interface.kind != "extern" and not of_constructor)
            )
        ):
            raise CompileError(node.type.at, f"a parameter cannot have the type {type_}.")
        default = coerce(expression(node.default, scope), type_) if node.default else None
        variable = tree.Variable(
            node.name.text,
            node.name.at,
            read_annotations(node.annotations, scope),
            type_,
            node.direction,
            True,
            default,
        )
        if default and (variable.is_written or not tree.is_compile_time(default)):
            raise CompileError(
                default.at, "a default must be a constant, and an out parameter can have none."
            )
        if variable.annotations.get("optional") and (default or scope.place != "top level"):
            raise CompileError(node.at, "@optional is for an extern's parameters that have no default.")
        parameters.append(variable)
    for node, variable in zip(written, parameters, strict=True):
        scope.declare(node.name, variable)
    return tuple(parameters)


def _header(node: Any, scope: Scope) -> tuple[str, Span, ty.Annotations]:
    """The three things that every declaration starts with."""
    return node.name.text, node.name.at, read_annotations(node.annotations, scope)


def _action(node: nodes.Action, scope: Scope) -> tree.Action:
    inner = scope.inner(place="action")
    parameters = _parameters(node.parameters, inner)
    for position, parameter in enumerate(parameters):
        if isinstance(parameter.type, tree.ObjectType) or parameter.type in (ty.INTEGER, ty.STRING):
            raise CompileError(
                parameter.at, f"an action's parameter cannot have the type {parameter.type}. Use bit<>."
            )
        if parameter.direction and position and not parameters[position - 1].direction:
            raise CompileError(parameter.at, "parameters with a direction must come before those without.")
    body = statements.statement(node.body, inner)
    action = tree.Action(*_header(node, scope), (), parameters, ty.VOID, body, scope.parent is None)
    scope.declare(node.name, action)
    return action


def _prototype(node: nodes.Prototype, scope: Scope) -> tree.Signature:
    inner = scope.inner()
    variables = _type_parameters(node.type_parameters, inner)
    returns = type_of(node.returns, inner) if node.returns else ty.VOID
    parameters = _parameters(node.parameters, inner, of_constructor=node.returns is None)
    return tree.Signature(*_header(node, scope), variables, parameters, returns)


def _add_overload(overloads: list[tree.Signature], new: tree.Signature) -> None:
    def key(signature: tree.Signature) -> tuple[str, set[str]]:
        return signature.name, {each.name for each in signature.parameters}

    if key(new) in map(key, overloads):
        raise CompileError(new.at, f"{quote(new.name)} is declared twice. Rename one.")
    overloads.append(new)


def _function(node: nodes.Prototype, scope: Scope) -> None:
    signature = _prototype(node, scope)
    functions = scope.names.get(node.name.text)
    is_new = not isinstance(functions, Functions)
    functions = functions if isinstance(functions, Functions) else Functions()
    if isinstance(node, nodes.Function):
        variables = signature.type_parameters
        specialized = functools.cache(functools.partial(_routine, node, scope))
        signature = specialized(variables)
        if variables:
            signature = _prototype(node, scope)
            functions.makers[signature] = lambda bindings: specialized(tuple(bindings[v] for v in variables))
    _add_overload(functions.overloads, signature)
    if is_new:
        scope.declare(node.name, functions)


def _routine(node: nodes.Function, scope: Scope, type_arguments: Sequence[ty.Type]) -> tree.Routine:
    inner = scope.inner(place="function")
    for name, type_ in zip(node.type_parameters, type_arguments, strict=True):
        inner.declare(name, TypeName(type_))
    inner.returns = type_of(node.returns, inner) if node.returns else ty.VOID
    if isinstance(inner.returns, tree.ObjectType) or inner.returns in (ty.INTEGER, ty.STRING, ty.DONT_CARE):
        raise unsupported(
            node.name.at, f"a function that returns {inner.returns}", "Return a type with a width."
        )
    parameters = _parameters(node.parameters, inner)
    body = statements.statement(node.body, inner)
    if inner.returns != ty.VOID and not statements.always_returns(body):
        raise CompileError(node.name.at, "this function can end without returning a value. Add a return.")
    return tree.Routine(*_header(node, scope), (), parameters, inner.returns, body)


def _declare_interface(name: nodes.Name, interface: tree.Interface, scope: Scope) -> None:
    variables = interface.type_parameters
    scope.declare(name, TypeName(tree.ObjectType(name.text, variables, interface), variables))


def _extern(node: nodes.Extern, scope: Scope) -> None:
    name, *written = (
        (node.name.base, *node.name.arguments) if isinstance(node.name, nodes.Specialized) else (node.name,)
    )
    names = [each for each in written if isinstance(each, nodes.Name)]
    if not isinstance(name, nodes.Name) or len(names) < len(written):
        raise CompileError(node.name.at, "an extern needs a plain name.")
    inner = scope.inner()
    variables = _type_parameters(names, inner)
    interface = tree.Interface(
        name.text, name.at, read_annotations(node.annotations, scope), "extern", variables
    )
    _declare_interface(name, interface, scope)
    for method in node.methods:
        if (method.returns is None) != (method.name.text == name.text):
            raise CompileError(
                method.name.at, "a constructor has its extern's name, and only it has no return type."
            )
        signature = _prototype(method, inner)
        if method.returns is None:
            signature.type_parameters = variables
        _add_overload(interface.methods if method.returns else interface.constructors, signature)


def _block_type(node: nodes.BlockType, scope: Scope) -> None:
    inner, kind = scope.inner(), node.word
    name, at, notes = _header(node, scope)
    variables = _type_parameters(node.type_parameters, inner)
    parameters = _parameters(node.parameters, inner, of_constructor=kind == "package")
    interface = tree.Interface(name, at, notes, kind, variables)
    if kind == "package":
        interface.constructors.append(tree.Signature(name, at, notes, variables, parameters, ty.VOID))
    else:
        interface.methods.append(tree.Signature("apply", at, notes, (), parameters, ty.VOID))
    _declare_interface(node.name, interface, scope)


def _instance(node: nodes.Variable, call: nodes.Call, scope: Scope) -> tree.Declare:
    value = construction(call, scope)
    kind = value.type.interface.kind
    if node.value:
        raise CompileError(node.value.at, "an instance takes no initial value.")
    if kind != "extern" and scope.place != ("top level" if kind == "package" else kind):
        home = "at the top level" if kind == "package" else f"in a {kind}, or in the arguments of main"
        raise CompileError(node.at, f"a {kind} can be instantiated only {home}.")
    variable = tree.Variable(*_header(node, scope), value.type)
    scope.declare(node.name, variable)
    return tree.Declare(node.at, variable, value)


def _value_set(node: nodes.ValueSet, scope: Scope) -> tree.Declare:
    element, size = data_type(node.type, scope, "a value set's element"), expression(node.size, scope)
    parts = element.parts if isinstance(element, ty.Struct) else [element]
    if not all(
        isinstance(part, ty.Bits) or isinstance(element, ty.Enum) and element.underlying for part in parts
    ):
        raise CompileError(
            node.type.at, "a value set holds bit<>, an enum of bit<>, or a struct of bit<> fields."
        )
    if not tree.is_compile_time(size) or not (isinstance(size.type, ty.Bits) or size.type == ty.INTEGER):
        raise CompileError(size.at, "a value set's size must be a constant number.")
    variable = tree.Variable(*_header(node, scope), tree.ValueSetType(element))
    scope.declare(node.name, variable)
    return tree.Declare(node.at, variable, fold.cast(size.at, ty.INTEGER, size))


def _block(node: nodes.ParserOrControl, scope: Scope) -> None:
    kind = node.word
    if kind == "package":
        raise CompileError(node.name.at, 'a package has no body. End it with ";".')
    if node.type_parameters:
        raise unsupported(node.type_parameters[0].at, f"a generic {kind} with a body", "Name the types.")
    name, at, notes = _header(node, scope)
    block = tree.Block(name, at, notes, kind, ())
    outer = scope.inner(place=kind, block=block)
    block.methods.append(tree.Signature("apply", at, notes, (), _parameters(node.parameters, outer), ty.VOID))
    parameters = _parameters(node.constructor_parameters or (), outer, of_constructor=True)
    block.constructors.append(tree.Signature(name, at, notes, (), parameters, ty.VOID))
    inner, last = outer.inner(holds_locals=True), nodes.State if kind == "parser" else nodes.Apply
    count = next((n for n, item in enumerate(node.items) if isinstance(item, last)), len(node.items))
    for item in node.items[:count]:
        _local(item, block, inner)
    match node.items[count:]:
        case states if kind == "parser":
            _states(states, block, inner)
        case [nodes.Apply(body=body)]:
            block.body += statements.statement(body, inner)
        case [_, extra, *_]:
            raise CompileError(
                extra.at, "nothing can follow a control's apply block. Move this, or check the braces."
            )
        case _:
            raise CompileError(at, f"the control {name} has no apply block. End it with apply {{ }}.")
    _declare_interface(node.name, block, scope)


def _local(node: nodes.Node, block: tree.Block, scope: Scope) -> None:
    match node:
        case nodes.Variable(type=nodes.Call() as call):
            block.instances.append(_instance(node, call, scope))
        case nodes.Variable() | nodes.Constant():
            block.body += statements.statement(node, scope)
        case nodes.ValueSet() if block.kind == "parser":
            block.instances.append(_value_set(node, scope))
        case nodes.Action() if block.kind == "control":
            block.actions.append(_action(node, scope))
        case nodes.Table() if block.kind == "control":
            block.tables.append(tables.table(node, scope))
            scope.declare(node.name, block.tables[-1])
        case nodes.Empty():
            raise CompileError(node.at, 'a ";" cannot stand here. Remove it.')
        case _:
            raise statements.misplaced(node)


def _states(items: Sequence[nodes.Node], block: tree.Block, scope: Scope) -> None:
    written = []
    for node in items:
        if not isinstance(node, nodes.State):
            raise CompileError(
                node.at, "only states can follow a parser's first state. Move this, or check the braces."
            )
        if node.name.text in ("accept", "reject"):
            raise CompileError(node.name.at, f"the state {node.name.text} is built in. Remove it.")
        block.states[node.name.text] = tree.State(*_header(node, scope), ())
        scope.declare(node.name, block.states[node.name.text])
        written.append(node)
    if "start" not in block.states:
        raise CompileError(block.at, f"the parser {block.name} has no state named start. Add one.")
    names, after = [*block.states, "accept", "reject"], {}
    for node in written:
        inner, body = scope.inner(), list(node.items)
        last = body[-1] if body else None
        if isinstance(last, nodes.Transition | nodes.Select):
            body.pop()
        else:
            last = nodes.Transition(node.name.at, nodes.Name(node.name.at, "reject"))
        checked, select = statements.body(body, inner), statements.transition(last, inner, names)
        block.states[node.name.text].body = (*checked, select)
        after[node.name.text] = [case.state for case in select.cases] or ["reject"]
    reached = ["start"]
    for name in reached:
        reached += [state for state in dict.fromkeys(after.get(name, ())) if state not in reached]
    if "accept" not in reached and "reject" not in reached:
        raise CompileError(
            block.at, f"the parser {block.name} never reaches accept or reject. Add a way out."
        )

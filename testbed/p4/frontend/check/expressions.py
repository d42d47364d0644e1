"""Resolves the names in expressions and in types, and gives each expression its type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from testbed.base.errors import quote, suggest
from testbed.p4.frontend.check import calls, conversions, fold, operators, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.calls import Given
from testbed.p4.frontend.check.conversions import described
from testbed.p4.frontend.check.scope import Functions, Scope, TypeName
from testbed.p4.frontend.check.tree import Expression, ObjectType
from testbed.p4.frontend.spans import CompileError, Span
from testbed.p4.frontend.syntax import nodes

_MAX_WIDTH = 2**15
_MAX_ELEMENTS, _MAX_FIELDS = 4096, 50_000
_SIZE_METHODS = ("minSizeInBits", "minSizeInBytes", "maxSizeInBits", "maxSizeInBytes")
_PLACEHOLDERS = {"default": ty.DONT_CARE, "...": ty.DOTS, "{#}": ty.INVALID}


def type_of(node: nodes.Node, scope: Scope) -> ty.Type:
    """The type that a node names."""
    type_ = _unbounded_type(node, scope)
    if not isinstance(node, nodes.Name):
        require_small(type_, node.at)
    return type_


def require_small(type_: ty.Type, at: Span) -> None:
    """Types that nest can double in size with each line."""
    waiting = [type_]
    for each in waiting:
        waiting += each.parts
        if len(waiting) > _MAX_FIELDS:
            raise CompileError(at, f"this type holds over {_MAX_FIELDS:,} fields. Make it smaller.")


def _unbounded_type(node: nodes.Node, scope: Scope) -> ty.Type:
    match node:
        case nodes.BaseType(word=word):
            return ty.Bits(1) if word == "bit" else ty.Base(word)
        case nodes.SizedType(word=word):
            width = constant(node.width, scope, "a width", int(word == "int"), _MAX_WIDTH)
            return ty.Varbit(width) if word == "varbit" else ty.Bits(width, word == "int")
        case nodes.TupleType():
            return ty.Tuple(tuple(data_type(each, scope, "a tuple's element") for each in node.elements))
        case nodes.Index():
            element = data_type(node.base, scope, "an array's element")
            return ty.Array(element, constant(node.index, scope, "an array's size", 0, _MAX_ELEMENTS))
        case nodes.Name() | nodes.Specialized(base=nodes.Name()):
            found, arguments = _generic(node, scope)
            if len(arguments) != len(found.parameters):
                count = len(found.parameters)
                raise CompileError(node.at, f"{found.type} takes {count} types in <>, not {len(arguments)}.")
            return found.type.substituted(dict(zip(found.parameters, arguments, strict=True)))
    raise CompileError(node.at, f'{quote(node.at.text)} is not a type. Is a ";" missing?')


def data_type(node: nodes.Node, scope: Scope, role: str) -> ty.Type:
    """A type whose values can be stored."""
    type_ = type_of(node, scope)
    if isinstance(type_, ObjectType) or type_ in (
        ty.INTEGER,
        ty.STRING,
        ty.VOID,
        ty.DONT_CARE,
        ty.MATCH_KIND,
    ):
        hint = " Give it a width, as in int<32> or bit<32>." if type_ == ty.INTEGER else ""
        if isinstance(type_, ObjectType):
            hint = f" An instance is declared with arguments, as in {type_}(...) name;"
        raise CompileError(node.at, f"{role} cannot have the type {type_}.{hint}")
    return type_


def _generic(node: nodes.Node, scope: Scope) -> tuple[TypeName, list[ty.Type]]:
    name, arguments = _without_type_arguments(node, scope)
    if not isinstance(name, nodes.Name):
        raise CompileError(node.at, f"{quote(node.at.text)} is not a type that can be instantiated.")
    return scope.find_type(name), arguments


def _without_type_arguments(node: nodes.Node, scope: Scope) -> tuple[nodes.Node, list[ty.Type]]:
    if isinstance(node, nodes.Specialized):
        return node.base, [type_of(each, scope) for each in node.arguments]
    return node, []


def constant(node: nodes.Node, scope: Scope, what: str, least: int, most: int) -> int:
    """A number that must be known here and now."""
    value = conversions.plain(expression(node, scope))
    if not isinstance(value, tree.Literal) or not (
        isinstance(value.type, ty.Bits) or value.type == ty.INTEGER
    ):
        raise CompileError(node.at, f"{what} must be a constant number.")
    if not least <= value.value <= most:
        raise CompileError(node.at, f"{what} must be from {least} to {most:,}, and this is {value.value}.")
    return value.value


def expression(node: nodes.Node, scope: Scope) -> Expression:
    at = node.at
    match node:
        case nodes.Name():
            return _name(node, scope)
        case nodes.Member():
            return _member(node, scope)
        case nodes.Number(width=None):
            return fold.integer(at, node.value)
        case nodes.Number(width=int(width)):
            if not node.signed <= width <= _MAX_WIDTH:
                raise CompileError(at, f"a number cannot have {width} bits.")
            return fold.cast(at, ty.Bits(width, node.signed), fold.integer(at, node.value))
        case nodes.String():
            return tree.Text(at, ty.STRING, node.text)
        case nodes.Special(word="true" | "false"):
            return tree.Literal(at, ty.BOOL, int(node.word == "true"))
        case nodes.Special():
            return tree.Placeholder(at, _PLACEHOLDERS[node.word])
        case nodes.BaseType(word="_"):
            return tree.Placeholder(at, ty.DONT_CARE)
        case nodes.Unary():
            return operators.unary(at, node.operator, expression(node.operand, scope))
        case nodes.Binary():
            return operators.binary(
                at, node.operator, expression(node.left, scope), expression(node.right, scope)
            )
        case nodes.Conditional():
            parts = (expression(each, scope) for each in (node.condition, node.if_true, node.if_false))
            return operators.conditional(at, *parts)
        case nodes.Cast():
            return conversions.cast(at, type_of(node.type, scope), expression(node.operand, scope))
        case nodes.Index():
            return operators.index(at, expression(node.base, scope), expression(node.index, scope))
        case nodes.Slice():
            high, low = (
                constant(end, scope, "a slice's bound", 0, _MAX_WIDTH) for end in (node.high, node.low)
            )
            return operators.slice_(at, expression(node.base, scope), fold.integer(at, low), high - low + 1)
        case nodes.SliceFrom():
            size = constant(node.width, scope, "a slice's width", 1, _MAX_WIDTH)
            return operators.slice_(at, expression(node.base, scope), expression(node.low, scope), size)
        case nodes.Braces():
            return _braces(node, scope)
        case nodes.Call():
            return _call(node, scope)
        case nodes.Keysets():
            raise CompileError(at, "a list of values is written in braces: { a, b }.")
    raise CompileError(at, f"{quote(at.text)} is a type, and a value is needed here.")


def _name(node: nodes.Name, scope: Scope) -> Expression:
    match scope.find(node):
        case tree.Variable() as variable:
            return tree.Reference(node.at, variable.type, variable)
        case tree.Expression() as value:
            return replace(value, at=node.at)
        case TypeName():
            problem = "is a type, and a value is needed here."
        case tree.Table():
            problem = f"is a table. Did you mean {node.text}.apply()?"
        case tree.State():
            problem = f"is a state. Did you mean transition {node.text}?"
        case _:
            problem = f"can only be called. Did you mean {node.text}()?"
    raise CompileError(node.at, f"{quote(node.text)} {problem}")


def _braces(node: nodes.Braces, scope: Scope) -> Expression:
    items = tuple(expression(item.value, scope) for item in node.items)
    for item in items:
        if item.type == ty.VOID or (item.type == ty.DOTS and item is not items[-1]):
            raise CompileError(item.at, f"{quote(item.at.text)} cannot stand here in a list.")
    if not any(item.name for item in node.items):
        return tree.Aggregate(node.at, ty.Tuple(tuple(item.type for item in items)), items)
    fields: dict[str, ty.Field] = {}
    for written, item in zip(node.items, items, strict=True):
        name = written.name.text if written.name else "..."
        if not written.name and item.type != ty.DOTS:
            raise CompileError(item.at, "name all of the fields, or none.")
        if name in fields:
            raise CompileError(written.at, f"the field {quote(name)} is given twice.")
        fields[name] = ty.Field(name, item.type, written.at)
    return tree.Aggregate(node.at, ty.Struct("", (), tuple(fields.values())), items)


def _named_type(node: nodes.Node, scope: Scope) -> ty.Type | None:
    """The type, if that is what stands before a dot."""
    is_type = isinstance(node, nodes.Name) and isinstance(scope.get(node), TypeName)
    return type_of(node, scope) if is_type or isinstance(node, nodes.BaseType | nodes.SizedType) else None


def applied_table(node: nodes.Node, scope: Scope) -> tree.TableApply | None:
    """If the node is `table.apply()`."""
    match node:
        case nodes.Call(callee=nodes.Member(base=nodes.Name() as name, name=method)):
            table = scope.get(name)
            if not isinstance(table, tree.Table):
                return None
            if method.text != "apply" or node.arguments:
                raise CompileError(node.at, f"a table can only be applied. Write {name.text}.apply().")
            if scope.place != "control":
                raise CompileError(
                    node.at, "a table cannot be applied in an action. Do it in the apply block."
                )
            return tree.TableApply(node.at, ty.BOOL, table)
    return None


def _member(node: nodes.Member, scope: Scope) -> Expression:
    at, name = node.at, node.name.text

    def missing(owner: object, what: str, known: Sequence[str], methods: Sequence[str] = ()) -> CompileError:
        hint = f" Did you mean {name}()?" if name in methods else suggest(name, known)
        return CompileError(node.name.at, f"{owner} has no {what} {quote(name)}.{hint}")

    if type_ := _named_type(node.base, scope):
        codes = {error: code for code, error in enumerate(scope.errors)} if type_ == ty.ERROR else {}
        members = type_.members if isinstance(type_, ty.Enum) else codes
        if not members:
            raise CompileError(node.base.at, f"{type_} is a type, and a value is needed here.")
        if name not in members:
            raise missing(type_, "member", list(members))
        return tree.Literal(at, type_, members[name])
    if applied := applied_table(node.base, scope):
        if name == "action_run":
            raise CompileError(at, "action_run can be used only as the subject of a switch.")
        if name not in ("hit", "miss"):
            raise missing("a table's result", "field", ("hit", "miss", "action_run"))
        return applied if name == "hit" else fold.unary(at, "!", applied)
    base = expression(node.base, scope)
    owner = f"{base.at.text}, of the type {base.type},"
    if isinstance(base.type, ty.Composite):
        if name not in base.type.positions:
            raise missing(owner, "field", list(base.type.positions), _methods_of(base.type))
        return fold.part(at, base, base.type.positions[name])
    if not isinstance(base.type, ty.Array) or not base.type.is_stack:
        raise missing(owner, "field", (), _methods_of(base.type))
    if name == "size":
        return tree.Literal(at, ty.Bits(32), base.type.size)
    if name not in ("next", "last", "lastIndex"):
        raise missing(owner, "field", ("next", "last", "lastIndex", "size"), _methods_of(base.type))
    if scope.place != "parser":
        raise CompileError(at, f"a stack's {name} can be used only in a parser. Use an index here.")
    return tree.StackCursor(at, ty.Bits(32) if name == "lastIndex" else base.type.element, base, name)


def _methods_of(type_: ty.Type) -> list[str]:
    match type_:
        case ObjectType():
            return [method.name for method in type_.interface.methods]
        case ty.Header():
            return ["isValid", "setValid", "setInvalid"]
        case ty.Union():
            return ["isValid"]
        case ty.Array(is_stack=True):
            return ["push_front", "pop_front"]
    return []


def given_arguments(arguments: Sequence[nodes.Argument], scope: Scope) -> list[Given]:
    return [Given(each.name, expression(each.value, scope)) for each in arguments]


def _call(node: nodes.Call, scope: Scope) -> Expression:
    if applied_table(node, scope):
        raise CompileError(node.at, "a table's result is not a value. Did you mean its .hit or .miss?")
    callee, type_arguments = _without_type_arguments(node.callee, scope)
    if isinstance(callee, nodes.Member):
        return _method_call(node, callee, type_arguments, scope)
    symbol = scope.find(callee) if isinstance(callee, nodes.Name) else None
    if isinstance(symbol, TypeName):
        return construction(node, scope)
    given = given_arguments(node.arguments, scope)
    if isinstance(symbol, tree.Action):
        if scope.place not in ("control", "action"):
            raise CompileError(node.at, f"an action cannot be called in a {scope.place}. Make it a function.")
        if any(isinstance(each, tree.TableApply) for each in tree.walk(*(value for _, value in given))):
            raise CompileError(node.at, "a table cannot be applied in an action's argument. Apply it first.")
        symbol = Functions([symbol])
    if not isinstance(symbol, Functions):
        hint = (
            f" Did you mean {callee.at.text}.apply()?"
            if isinstance(symbol, tree.Table | tree.Variable)
            else ""
        )
        raise CompileError(callee.at, f"{quote(callee.at.text)} is not an action or a function.{hint}")
    signature = calls.choose(node.at, symbol.overloads, given)
    arguments, bindings = calls.bind(
        node.at, signature, calls.paired(node.at, signature, given), type_arguments
    )
    if signature.name == "static_assert" and not isinstance(signature, tree.Routine):
        return _static_assert(node.at, [each.value for each in arguments])
    returns = signature.returns.substituted(bindings)
    if signature in symbol.makers:
        generic, signature = signature, symbol.makers[signature](bindings)
        renamed = dict(zip(generic.parameters, signature.parameters, strict=True))
        arguments = tuple(replace(each, parameter=renamed[each.parameter]) for each in arguments)
    return _checked(tree.Call(node.at, returns, signature, None, arguments), scope)


def _checked(call: tree.Call, scope: Scope) -> tree.Call:
    if not isinstance(call.callee, tree.Routine):
        calls.check_library_call(call, scope.place == "parser")
    return call


def _static_assert(at: Span, values: list[Expression]) -> Expression:
    if not any(isinstance(value, tree.Literal) and value.value for value in values):
        reasons = "".join(f": {value.value}" for value in values if isinstance(value, tree.Text))
        raise CompileError(at, f"this static_assert fails{reasons}.")
    return tree.Literal(at, ty.BOOL, 1)


def _method_call(node: nodes.Call, callee: nodes.Member, types: list[ty.Type], scope: Scope) -> Expression:
    at, name, owner = node.at, callee.name.text, _named_type(callee.base, scope)
    if name in _SIZE_METHODS and not node.arguments:
        owner = owner or expression(callee.base, scope).type
        bits = ty.size_in_bits(owner, most=name.startswith("max"))
        if bits is None:
            raise CompileError(at, f"{owner} has no size on the wire.")
        return fold.integer(at, bits if name.endswith("Bits") else (bits + 7) // 8)
    receiver = _direct_instance(callee.base, owner, scope) if owner else expression(callee.base, scope)
    given = given_arguments(node.arguments, scope)
    if name not in _methods_of(receiver.type):
        hint = suggest(name, _methods_of(receiver.type))
        raise CompileError(callee.name.at, f"{described(receiver)}, which has no method {quote(name)}.{hint}")
    if not isinstance(receiver.type, ObjectType):
        return _header_call(at, name, receiver, given, scope)
    interface = receiver.type.interface
    if interface.kind not in ("extern", scope.place):
        raise CompileError(at, f"a {interface.kind} cannot be applied here, in the {scope.place}.")
    method = calls.choose(at, [each for each in interface.methods if each.name == name], given)
    arguments, bindings = calls.bind(
        at, method, calls.paired(at, method, given), types, receiver.type.bindings
    )
    return _checked(tree.Call(at, method.returns.substituted(bindings), method, receiver, arguments), scope)


def _direct_instance(node: nodes.Node, type_: ty.Type, scope: Scope) -> Expression:
    """Applying a block's type declares an instance, which is named after the type."""
    if not isinstance(type_, ObjectType) or not isinstance(type_.interface, tree.Block) or not scope.block:
        raise CompileError(node.at, f"{type_} is a type. Declare an instance of it, and use that.")
    variable = tree.Variable(type_.name, node.at, ty.Annotations(), type_)
    value = construction(nodes.Call(node.at, node, ()), scope)
    scope.block.instances.append(tree.Declare(node.at, variable, value))
    return tree.Reference(node.at, type_, variable)


def _header_call(at: Span, name: str, receiver: Expression, given: list[Given], scope: Scope) -> Expression:
    count = tree.Variable("count", at, ty.Annotations(), ty.INTEGER, is_parameter=True)
    is_stack = isinstance(receiver.type, ty.Array)
    method = tree.Signature(name, at, ty.Annotations(), (), (count,) if is_stack else (), ty.VOID)
    pairs = calls.paired(at, method, given)
    if name == "isValid":
        return tree.IsValid(at, ty.BOOL, receiver)
    calls.require_writable(receiver, f"be changed by {name}")
    if is_stack and scope.place == "parser":
        raise CompileError(at, f"{name} cannot be used in a parser. Do it in ingress.")
    return tree.HeaderCall(at, ty.VOID, method, receiver, calls.bind(at, method, pairs)[0])


def construction(node: nodes.Call, scope: Scope) -> tree.Construction:
    """A call of a constructor."""
    found, type_arguments = _generic(node.callee, scope)
    type_ = found.type
    if not isinstance(type_, ObjectType) or not type_.interface.constructors:
        hint = f" A cast is written ({type_})x." if ty.is_serializable(type_) else ""
        raise CompileError(node.at, f"{type_} has no constructor.{hint}")
    if scope.place in ("action", "function"):
        raise CompileError(
            node.at, f"nothing can be instantiated in the {scope.place}. Do it in the control."
        )
    given = given_arguments(node.arguments, scope)
    constructor = calls.choose(node.at, type_.interface.constructors, given)
    if not found.parameters and not type_arguments:  # a typedef may have given them
        type_arguments = list(type_.arguments)
    pairs = calls.paired(node.at, constructor, given)
    arguments, bindings = calls.bind(node.at, constructor, pairs, type_arguments)
    types = tuple(variable.substituted(bindings) for variable in type_.interface.type_parameters)
    return tree.Construction(node.at, replace(type_, arguments=types), arguments)

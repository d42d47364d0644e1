"""Matches a call's arguments to parameters, and infers its type arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from testbed.base.errors import quote, suggest
from testbed.p4.frontend.check import conversions, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.conversions import described
from testbed.p4.frontend.check.tree import Expression, Signature, Variable
from testbed.p4.frontend.spans import CompileError, Span
from testbed.p4.frontend.syntax import nodes


class Given(NamedTuple):
    """An argument as it was written."""

    name: nodes.Name | None
    value: Expression


def spelled(signature: Signature) -> str:
    return f"{signature.name}({', '.join(each.name for each in signature.parameters)})"


def _is_needed(parameter: Variable) -> bool:
    return parameter.default is None and not parameter.annotations.get("optional")


def choose(at: Span, overloads: Sequence[Signature], given: Sequence[Given]) -> Signature:
    """Overloads differ in the number or the names of their parameters."""
    if len(overloads) == 1:
        return overloads[0]
    names = {each.name.text for each in given if each.name}
    fitting = [
        each
        for each in overloads
        if sum(map(_is_needed, each.parameters)) <= len(given) <= len(each.parameters)
        and names <= {parameter.name for parameter in each.parameters}
    ]
    if len(fitting) != 1:
        forms = " or ".join(spelled(each) for each in overloads if not each.annotations.get("deprecated"))
        raise CompileError(
            at, f"these arguments fit {'several forms' if fitting else 'no form'}. Write {forms}."
        )
    return fitting[0]


def paired(
    at: Span, signature: Signature, given: Sequence[Given], needed: Sequence[Variable] | None = None
) -> dict[Variable, Expression]:
    """Each argument by its parameter, in the order written, and then the defaults of the `needed`."""
    parameters, pairs = {each.name: each for each in signature.parameters}, {}
    if len(given) > len(parameters):
        raise CompileError(at, f"there are too many arguments for {spelled(signature)}.")
    for parameter, (name, value) in zip(signature.parameters, given, strict=False):
        if bool(name) != bool(given[0].name):
            raise CompileError(value.at, "name all of a call's arguments, or none.")
        if name and name.text not in parameters:
            hint = suggest(name.text, parameters)
            raise CompileError(name.at, f"{signature.name} has no parameter {quote(name.text)}.{hint}")
        if name and (parameter := parameters[name.text]) in pairs:
            raise CompileError(name.at, f"the argument {quote(name.text)} is given twice.")
        pairs[parameter] = value
    for parameter in signature.parameters if needed is None else needed:
        if parameter not in pairs and parameter.default is not None:
            pairs[parameter] = parameter.default
        elif parameter not in pairs and _is_needed(parameter):
            raise CompileError(at, f"{spelled(signature)} needs an argument for {quote(parameter.name)}.")
    return pairs


def bind(
    at: Span,
    signature: Signature,
    pairs: dict[Variable, Expression],
    type_arguments: Sequence[ty.Type] = (),
    outer: ty.Bindings | None = None,
) -> tuple[tuple[tree.Argument, ...], ty.Bindings]:
    """The checked arguments, and the type of each type parameter. `outer` has those of a method's object."""
    bindings: dict[ty.TypeVariable, ty.Type | None] = dict.fromkeys(signature.type_parameters)
    if type_arguments and len(type_arguments) != len(bindings):
        raise CompileError(
            at, f"{signature.name} takes {len(bindings)} types in <>, not {len(type_arguments)}."
        )
    for variable, type_ in zip(signature.type_parameters, type_arguments, strict=False):
        bindings[variable] = None if type_ == ty.DONT_CARE else type_
    for parameter, value in pairs.items():
        conversions.infer(parameter.type, value.type, bindings)
    for parameter, value in pairs.items():
        if isinstance(parameter.type, ty.TypeVariable) and bindings.get(parameter.type, ty.VOID) is None:
            hint = "Give it in <>." if value.type == ty.DONT_CARE else "Give each number a width, as in 32w1."
            raise CompileError(value.at, f"the type of {quote(value.at.text)} cannot be inferred. {hint}")
    bindings.update(outer or {})
    arguments = tuple(
        _argument(signature, parameter, parameter.type.substituted(bindings), value)
        for parameter, value in pairs.items()
    )
    if unknown := [variable for variable, type_ in bindings.items() if type_ is None]:
        raise CompileError(
            at, f"the type {unknown[0]} of {signature.name} cannot be inferred. Give it in <>."
        )
    return arguments, bindings


def _argument(signature: Signature, parameter: Variable, type_: ty.Type, value: Expression) -> tree.Argument:
    role = (
        f"the {parameter.direction or 'directionless'} parameter {quote(parameter.name)} of {signature.name}"
    )
    if not parameter.is_written:
        if mismatch := conversions.block_mismatch(value, type_):
            raise mismatch
        value = conversions.coerce(value, type_)
        if (
            not parameter.direction
            and not isinstance(signature, tree.Action)
            and not tree.is_compile_time(value)
        ):
            raise CompileError(value.at, f"{role} needs a constant.")
    elif value.type != ty.DONT_CARE or parameter.direction != "out":
        require_writable(value, f"be passed to {role}")
        if value.type != type_:
            raise CompileError(
                value.at, f"{described(value)}, and {role} is {type_}. Pass a variable of that type."
            )
    return tree.Argument(value.at, parameter, type_, value)


def require_writable(value: Expression, use: str) -> None:
    """`use` completes "it cannot"."""
    if tree.is_writable(value):
        return
    root = next((node.variable for node in tree.walk(value) if isinstance(node, tree.Reference)), None)
    hint = "Use a variable or a field."
    if root and root.is_parameter and not root.is_written and not isinstance(value, tree.Binary | tree.Cast):
        hint = f"Make the parameter {quote(root.name)} inout, or copy it to a variable."
    raise CompileError(value.at, f"{quote(value.at.text)} is read-only, so it cannot {use}. {hint}")


def check_library_call(call: tree.Call, in_parser: bool) -> None:
    """What core.p4 demands, beyond what its types can say."""
    owner = call.receiver.type if call.receiver else None
    values = {each.parameter.name: each for each in call.arguments}
    match str(owner or ""), call.callee.name:
        case "", "verify" if not in_parser:
            raise CompileError(call.at, "verify can be called only in a parser. Use an if here.")
        case "packet_in", "extract":
            header = values.get("hdr") or values.get("variableSizeHeader") or call.arguments[0]
            if not isinstance(header.type, ty.Header):
                hint = " Extract its next." if isinstance(header.type, ty.Array) else ""
                raise CompileError(header.at, f"extract needs a header, and this is {header.type}.{hint}")
            has_varbit = any(isinstance(leaf, ty.Varbit) for leaf in ty.leaves(header.type))
            if has_varbit != (len(values) == 2):
                way = "a varbit field, so extract needs its" if has_varbit else "no varbit field, so give no"
                raise CompileError(call.at, f"{header.type} has {way} length in bits.")
        case "packet_in", "lookahead":
            if not all(map(ty.is_serializable, ty.leaves(call.type))) or isinstance(call.type, ty.Union):
                raise CompileError(
                    call.at, f"lookahead needs a type of fixed width, and {call.type} has none."
                )
        case "packet_out", "emit" if not _is_emitted(call.arguments[0].type):
            value = call.arguments[0].value
            raise CompileError(
                value.at, f"{described(value)}, and emit takes only headers, or a group of them."
            )


def _is_emitted(type_: ty.Type) -> bool:
    return isinstance(type_, ty.Header) or (ty.has_parts(type_) and all(map(_is_emitted, type_.parts)))

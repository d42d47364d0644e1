"""Lowers statements, and inlines each call of a function, an action, a control or a parser."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from testbed.p4.frontend.check import fold, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression, Variable
from testbed.p4.frontend.lower import arithmetic, flat, matches, tables
from testbed.p4.frontend.lower.externs import PARSER, Externs, Object
from testbed.p4.frontend.lower.flat import Block
from testbed.p4.frontend.lower.flow import Flow
from testbed.p4.frontend.lower.frames import BlockReference, CopyOut, EarlyRead, Frame
from testbed.p4.frontend.lower.storage import Storage, is_plain_field
from testbed.p4.frontend.lower.values import Evaluator
from testbed.p4.frontend.spans import CompileError, Span, unsupported


@dataclass(frozen=True)
class _Context:
    """What the statements at hand refer to, and where their jumps lead."""

    frame: Frame
    copies: tuple[CopyOut, ...] = ()  # out of the open calls, for an exit to make
    after: Block | None = None  # a return
    result: Expression | None = None
    loop: tuple[Block, Block] | None = None  # break, continue
    in_action: bool = False


class Inliner(Evaluator):
    def __init__(self, flow: Flow, storage: Storage) -> None:
        super().__init__(flow, storage)
        self.externs = Externs(flow, storage)
        self.instances: list[flat.Instance] = []
        self.blocks: list[tree.Block] = []
        self._top = Frame("", None, storage)
        self._context = _Context(self._top)

    @contextmanager
    def _within(self, context: _Context) -> Iterator[None]:
        outer, self._context = self._context, context
        yield
        self._context = outer

    @property
    def in_parser(self) -> bool:
        return self.externs.stage == PARSER

    def lookup(self, variable: Variable) -> Expression:
        value = self._context.frame.values.get(variable) or self._top.values.get(variable)
        if value is None:
            raise unsupported(variable.at, f"using {variable.name} before its block is applied")
        return value

    # Instances

    def declare_instance(self, node: tree.Declare) -> None:
        variable, frame = node.variable, self._context.frame
        name = variable.control_plane_name(frame.name)
        assert node.value
        if isinstance(node.value, tree.Construction):
            frame.values[variable] = self.construct(node.value, name, variable.annotations)
        else:
            size = {"size": arithmetic.number(self.value(node.value))}
            self.instances.append(flat.Instance(name, variable.type, size, variable.annotations, node.at))
            frame.values[variable] = Object(node.at, variable.type, self.instances[-1])

    def construct(self, node: tree.Construction, name: str, annotations: ty.Annotations) -> Expression:
        values = {each.parameter: self.value(each.value) for each in node.arguments}
        block = node.type.interface
        if not isinstance(block, tree.Block):
            numbers = {
                key.name: value.value for key, value in values.items() if isinstance(value, tree.Literal)
            }
            self.instances.append(flat.Instance(name, node.type, numbers, annotations, node.at))
            return Object(node.at, node.type, self.instances[-1])
        self.flow.spend(node.at, 10)
        frame = Frame(name, block, self.storage, values)
        self.blocks.append(block)
        with self._within(_Context(frame)):
            used = {
                each.variable for each in tree.walk(*_all_code(block)) if isinstance(each, tree.Reference)
            }
            for inner in block.instances:
                type_ = inner.variable.type
                if inner.variable in used or (
                    isinstance(type_, tree.ObjectType) and type_.interface.kind == "extern"
                ):
                    self.declare_instance(inner)
        return BlockReference(node.at, node.type, frame)

    # Calls

    def call(self, node: tree.Call | tree.Construction) -> Expression:
        if isinstance(node, tree.Construction):
            return self.construct(
                node, f"{self._context.frame.name}.{node.type.name}".lstrip("."), ty.Annotations()
            )
        receiver = self.value(node.receiver) if node.receiver else None
        values, result = self._arguments(node.arguments), None
        if isinstance(node, tree.HeaderCall):
            self._header_call(node, receiver, list(values.values()))
        elif isinstance(receiver, BlockReference):
            # The receiver may be known by a control's or a parser's type, which has parameters of its own.
            own = dict(zip(node.callee.parameters, receiver.frame.parameters, strict=True))
            self.apply(node.at, receiver.frame, {own[each]: value for each, value in values.items()})
        elif isinstance(node.callee, tree.Action) and not self._context.in_action:
            with self._action(node.callee, ()) as action:
                self._inline(node.at, node.callee, values)
            self._run(
                flat.Table(f"tbl_{action.name.replace('.', '_')}", None, [action], flat.ActionCall(action)),
                node.at,
            )
        elif isinstance(node.callee, tree.Routine):
            result = self._inline(node.at, node.callee, values)
        else:
            if any(isinstance(value, EarlyRead) for value in values.values()):
                raise unsupported(node.at, "a call in the arguments that follow an extern's inout argument")
            result = self.externs.call(
                node, receiver, [values[p] for p in node.callee.parameters if p in values]
            )
        return result or tree.Placeholder(node.at, ty.VOID)

    def _arguments(self, arguments: Sequence[tree.Argument]) -> dict[Variable, Expression]:
        """Each one's value, or its storage if it is copied out. A later argument may change an inout one."""
        values = {}
        for position, argument in enumerate(arguments):
            parameter, value = argument.parameter, self.value(argument.value)
            if value.type == ty.DONT_CARE:
                value = self.storage.allocate(value.at, argument.type)
            elif parameter.direction != "out" and any(
                later.has_effects for later in arguments[position + 1 :]
            ):
                early = self.storage.snapshot(value)
                value = EarlyRead(value.at, value.type, value, early) if parameter.is_written else early
            values[parameter] = value
        return values

    def _header_call(self, node: tree.Call, header: Expression | None, values: list[Expression]) -> None:
        ops = {
            "setValid": "add_header",
            "setInvalid": "remove_header",
            "push_front": "push",
            "pop_front": "pop",
        }
        if any(arithmetic.number(count) < 0 for count in values):
            raise CompileError(node.at, f"{node.callee.name} needs a count that is not negative.")
        if header and not isinstance(header, tree.Aggregate):
            self.flow.add(node.at, ops[node.callee.name], header, *values)

    @contextmanager
    def _calling(
        self, at: Span, frame: Frame, copies: tuple[CopyOut, ...], result: Expression | None
    ) -> Iterator[Block]:
        after = Block()
        context = _Context(frame, copies + self._context.copies, after, result, None, self._context.in_action)
        with self._within(context):
            yield after
        self.flow.enter(after)
        for target, place in copies:
            self.storage.assign(at, target, place)

    def _inline(
        self, at: Span, routine: tree.Routine, values: dict[Variable, Expression]
    ) -> Expression | None:
        frame = self._context.frame
        copies = frame.copy_in(at, values, routine)
        result = self.storage.allocate(at, routine.returns) if routine.returns != ty.VOID else None
        with self._calling(at, frame, copies, result):
            self.statements(routine.body)
        return result

    @contextmanager
    def _action(self, action: tree.Action, data: tuple[Variable, ...]) -> Iterator[flat.Action]:
        """Around the code of one of BMv2's actions."""
        name = action.control_plane_name("" if action.is_global else self._context.frame.name)
        with self.flow.apart() as blocks, self._within(replace(self._context, in_action=True)):
            yield flat.Action(name, action, data, blocks)

    def apply(
        self, at: Span, frame: Frame, values: dict[Variable, Expression], *, is_top: bool = False
    ) -> None:
        """Inlines a parser or a control."""
        assert frame.block
        frame.values.update(values)
        copies = () if is_top else frame.copy_in(at, values)
        with self._calling(at, frame, copies, None) as after:
            self.statements(frame.block.body)
            prefix = "" if is_top else frame.name.partition(".")[2] + "."
            starts = {
                name: Block(state=(prefix + name, state.at)) for name, state in frame.block.states.items()
            }
            if starts:
                self.flow.goto(starts["start"])
            for name, state in frame.block.states.items():
                self.flow.current, (*body, select) = starts[name], state.body
                self.statements(body)
                assert isinstance(select, tree.Select)
                self._select(select, {**starts, "accept": after, "reject": None})

    # Tables

    def table(self, declaration: tree.Table) -> flat.Table:
        frame = self._context.frame
        arguments = [frame.values[each] for each in frame.parameters]
        keys = self.values([key.value for key in declaration.keys])
        if declaration not in frame.tables:
            actions = [self._listed_action(each) for each in declaration.actions]
            externs = {}
            for name in ("implementation", "counters", "meters"):
                match declaration.properties.get(name):
                    case tree.Property(value=tree.Construction() as node, annotations=notes):
                        externs[name] = self.construct(node, notes.string("name").removeprefix("."), notes)
                    case tree.Property(value=value):
                        externs[name] = self.value(value)
            name = declaration.control_plane_name(frame.name)
            frame.tables[declaration] = (
                tables.table(name, declaration, keys, actions, externs, self),
                arguments,
            )
        table, first_arguments = frame.tables[declaration]
        if arguments != first_arguments:
            way_out = "Make an instance of the control for each use."
            raise CompileError(
                declaration.at, f"BMv2 cannot apply this table to two sets of arguments. {way_out}"
            )
        for key, value in zip(table.keys, keys, strict=True):
            if key.mask is None and (not is_plain_field(value) or value != key.value):
                self.storage.assign(value.at, key.value, value)
        return table

    def _listed_action(self, listed: tree.ActionCall) -> flat.Action:
        """Its arguments are evaluated when it runs."""
        data = tuple(each for each in listed.action.parameters if not each.direction)
        with self._action(listed.action, data) as action:
            values = self._arguments(listed.arguments)
            self._inline(
                listed.at,
                listed.action,
                values | {p: flat.ActionData(p.at, p.type, n) for n, p in enumerate(data)},
            )
        return action

    def _run(self, table: flat.Table, at: Span) -> None:
        after = Block()
        self.flow.finish(flat.Apply(table, False, at), *[after] * (len(table.actions) + 1))
        self.flow.current = after

    # Statements

    def statements(self, body: Sequence[tree.Node]) -> None:
        for node in body:
            self._statement(node)

    def _statement(self, node: tree.Node) -> None:
        at, context = node.at, self._context
        self.flow.spend(at)
        match node:
            case tree.Declare(variable=variable):
                value = self.value(node.value) if node.value else None
                place = context.frame.values[variable] = context.frame.place(variable)
                if value:
                    self.storage.assign(at, place, value)
                else:
                    self.storage.invalidate(at, place)
            case tree.Assign(operator=None):
                self.storage.assign(at, self.value(node.target), self.value(node.value))
            case tree.Assign(operator=str(operator)):
                # As in p4c, the target is read after any call on the right.
                target, value = self.value(node.target), self.value(node.value)
                self.storage.assign(at, target, arithmetic.binary(at, target.type, operator, target, value))
            case tree.Evaluate(call=tree.TableApply(table=table)):
                self._run(self.table(table), at)
            case tree.Evaluate():
                self.value(node.call)
            case tree.If(condition=tree.Literal(value=truth)):
                self.statements(node.if_true if truth else node.if_false)
            case tree.If():
                arms = Block(), Block()
                self.branch(node.condition, *arms)
                self._arms(arms, (node.if_true, node.if_false), Block())
            case tree.Switch():
                self._switch(node)
            case tree.Loop():
                self._loop(node)
            case tree.Return():
                if node.value and context.result:
                    self.storage.assign(at, context.result, self.value(node.value))
                self.flow.goto(context.after)
            case tree.Jump(word="exit"):
                for target, place in context.copies:
                    self.storage.assign(at, target, place)
                if context.in_action:
                    self.flow.add(at, "exit")
                self.flow.goto(None)
            case tree.Jump() if context.loop:
                self.flow.goto(context.loop[node.word == "continue"])

    def _arms(self, starts: Sequence[Block], bodies: Sequence[tree.Body], after: Block) -> None:
        for start, body in zip(starts, bodies, strict=True):
            with self.flow.arm(start, after):
                self.statements(body)
        self.flow.current = after

    def _switch(self, node: tree.Switch) -> None:
        starts, after = [Block() for _ in node.cases], Block()
        default = starts[-1] if starts and not node.cases[-1].labels else after
        targets = [
            (label, start) for case, start in zip(node.cases, starts, strict=True) for label in case.labels
        ]
        if isinstance(node.subject, tree.TableApply):
            table, by_action = self.table(node.subject.table), dict(targets)
            successors = (by_action.get(each.declaration, default) for each in table.actions)
            self.flow.finish(flat.Apply(table, False, node.subject.at), *successors, after)
        else:
            subject = self.value(node.subject)
            for label, start in targets:
                assert isinstance(label, Expression)
                otherwise = Block()
                self.jump_on(
                    label.at,
                    fold.binary(label.at, ty.BOOL, "==", subject, self.value(label)),
                    start,
                    otherwise,
                )
                self.flow.current = otherwise
            self.flow.goto(default)
        self._arms(starts, [case.body for case in node.cases], after)

    def _loop(self, node: tree.Loop) -> None:
        test, body, step, after = Block(), Block(), Block(), Block()
        self.flow.enter(test)
        self.branch(node.condition, body, after)
        with self.flow.arm(body, step), self._within(replace(self._context, loop=(after, step))):
            self.statements(node.body)
        self.statements(node.step)
        self.flow.goto(test)
        self.flow.current = after

    def _select(self, node: tree.Select, states: dict[str, Block | None]) -> None:
        keys = [key if _is_selectable(key) else self.storage.copy(key) for key in self.values(node.keys)]
        cases: list[flat.Instance | tuple[tuple[int, int], ...]] = []
        successors: list[Block | None] = []
        for case in node.cases:
            sets = self.values(case.sets)
            if sets and isinstance(sets[0], Object):
                cases.append(sets[0].instance)
            else:
                choices = [
                    matches.masks(each, ty.bits_of(key.type)) for each, key in zip(sets, keys, strict=False)
                ]
                self.flow.spend(case.at, math.prod(map(len, choices)))
                cases += itertools.product(*choices)
            successors += [states[case.state]] * (len(cases) - len(successors))
            if cases and isinstance(cases[-1], tuple) and not any(mask for _, mask in cases[-1]):
                break
        if len(cases) == 1 and cases[0] == ():
            self.flow.goto(successors[0])
        else:
            self.flow.finish(flat.Select(tuple(keys), tuple(cases), node.at), *successors)


def _is_selectable(key: Expression) -> bool:
    return is_plain_field(key) or (isinstance(key, flat.Field) and isinstance(key.header, flat.Cursor))


def _all_code(block: tree.Block) -> list[tree.Node]:
    return [*block.instances, *block.body, *(node for state in block.states.values() for node in state.body)]

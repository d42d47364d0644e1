"""Builds a graph of basic blocks, and tidies it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from testbed.p4.frontend.lower.flat import Apply, Block, Branch, Goto, Operand, Primitive, Select
from testbed.p4.frontend.spans import CompileError, Span

_MAX_STEPS = 200_000


class Flow:
    """Where the next primitive goes."""

    def __init__(self) -> None:
        self.current = Block()
        self._steps = 0

    def spend(self, at: Span, steps: int = 1) -> None:
        """Inlining can double a program's size with each line."""
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise CompileError(at, "the program is too large, once its calls are inlined. Make it smaller.")

    def add(self, at: Span, op: str, *operands: Operand) -> None:
        self.spend(at)
        self.current.primitives.append(Primitive(op, operands, at))

    def finish(self, end: Goto | Branch | Apply | Select, *successors: Block | None) -> None:
        """Ends the block. What follows is unreachable until `current` is set."""
        self.current.end, self.current.successors = end, list(successors)
        self.current = Block()

    def goto(self, block: Block | None) -> None:
        self.finish(Goto(), block)

    def enter(self, block: Block) -> None:
        """Goes on in this block."""
        self.goto(block)
        self.current = block

    @contextmanager
    def arm(self, start: Block, after: Block) -> Iterator[None]:
        """Around the code of one arm of a choice."""
        self.current = start
        yield
        self.enter(after)

    @contextmanager
    def apart(self) -> Iterator[list[Block]]:
        """Around code with a graph of its own, which the list holds afterwards."""
        outer, entry, blocks = self.current, Block(), list[Block]()
        self.current = entry
        yield blocks
        self.current = outer
        blocks += _simplified(entry)


def _in_order(entry: Block) -> list[Block]:
    """The reachable blocks, each before its successors except in loops."""
    seen, finished = {entry}, []
    path = [(entry, reversed(entry.successors))]
    while path:
        block = next((each for each in path[-1][1] if each and each not in seen), None)
        if block:
            seen.add(block)
            path.append((block, reversed(block.successors)))
        else:
            finished.append(path.pop()[0])
    return finished[::-1]


def _simplified(entry: Block) -> list[Block]:
    """Without empty blocks, and with each straight run as one."""

    def destination(block: Block | None) -> Block | None:
        passed = set()
        while (
            block and isinstance(block.end, Goto) and not (block.primitives or block.state or block in passed)
        ):
            passed.add(block)
            block = block.successors[0]
        return block

    for block in reversed(_in_order(entry)):
        block.successors = list(map(destination, block.successors))
        if isinstance(block.end, Branch) and block.successors[0] is block.successors[1]:
            block.end, block.successors = Goto(), block.successors[:1]
    entry = destination(entry) or Block()
    blocks = _in_order(entry)
    arrivals = Counter([entry, *(successor for block in blocks for successor in block.successors)])
    for block in blocks:
        while isinstance(block.end, Goto) and (after := block.successors[0]) and arrivals[after] == 1:
            if after.state and block.state:
                break
            block.primitives += after.primitives
            block.end, block.successors, block.state = after.end, after.successors, block.state or after.state
            after.end, after.successors = Goto(), [None]
    return _in_order(entry)

"""Telling that two operands hold the same thing though they name different registers."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable
from functools import cached_property

from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.model import Address, Operand, Register, Vector

_DEPTH = 10

Identify = Callable[[int, Operand], int]  # an operand, just before an instruction


def items(operand: Operand) -> tuple[Operand, ...]:
    """A vector's items, or a scalar alone."""
    return operand.items if isinstance(operand, Vector) else (operand,)


def registers(operand: Operand) -> tuple[Register, ...]:
    return tuple([item for item in items(operand) if isinstance(item, Register)])


class Numbering:
    """Equal numbers for operands computed alike from the same values, to a bounded depth.

    Loads from one address count as equal until the next barrier or store. That is good enough to
    recognise a fragment that is loaded twice, and is no proof: nothing may be rewritten on it.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[tuple[RegisterValue, int], int] = {}

    def exact(self, index: int, operand: Operand) -> int:
        """Equal only for the same registers holding the same values."""
        before = self._flow.reaching.before
        held = [before(index, item) for item in items(operand) if isinstance(item, Register)]
        return (
            self._intern(tuple(held))
            if len(held) == len(items(operand))
            else self.number(index, operand)
        )

    def number(self, index: int, operand: Operand, depth: int = _DEPTH) -> int:
        key: Hashable
        if isinstance(operand, Register):
            return self._of_value(self._flow.reaching.before(index, operand), depth)
        if isinstance(operand, Vector):
            key = tuple(self.number(index, item, depth) for item in operand.items)
        elif isinstance(operand, Address) and not operand.rest:
            base = operand.base
            known = self.number(index, base, depth) if isinstance(base, Register) else base
            key = ("address", known, operand.offset)
        else:
            key = operand if isinstance(operand, Hashable) else (index, id(operand))
        return self._intern(key)

    def _intern(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _of_value(self, value: RegisterValue, depth: int) -> int:
        if (value, depth) not in self._known:
            source = self._flow.reaching.original(value)
            if isinstance(source, RegisterValue):
                self._known[value, depth] = self._intern(self._key(source, depth))
            else:
                self._known[value, depth] = self.number(0, source)
        return self._known[value, depth]

    def _key(self, value: RegisterValue, depth: int) -> Hashable:
        instruction = value.instruction
        if instruction is None or instruction.guard is not None or depth == 0:
            return value
        index = instruction.index
        _, writes, operation = self._flow.effects[index]
        if operation.loads and not operation.stores:
            epoch = bisect_left(self._memory_changes, index)
        elif operation.pure and not operation.reads_carry and not operation.accumulates:
            epoch = 0
        else:
            return value
        sources = instruction.operands[instruction.results :]
        numbers = [self.number(index, source, depth - 1) for source in sources]
        return (instruction.opcode.text, writes.index(value.register), epoch, *numbers)

    @cached_property
    def _memory_changes(self) -> list[int]:
        return [
            index
            for index, (_, _, operation) in enumerate(self._flow.effects)
            if operation.stores or operation.sync in ("barrier", "cluster", "mbarrier")
        ]

"""What a predicate says about the integers that it compares."""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice.analysis.cfg import Block, Cfg
from ptxsplice.analysis.reaching import Reaching, RegisterValue
from ptxsplice.ir.model import Instruction, Not, Operand, Register
from ptxsplice.isa import integers
from ptxsplice.isa.expressions import constant

_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


class Comparison(NamedTuple):
    """`left relation right`, as they are just before the `setp` with index `at`."""

    at: int
    left: Operand
    relation: str
    right: Operand
    bits: int
    signed: bool

    def when(self, holds: bool) -> Comparison:
        return self if holds else self._replace(relation=_OPPOSITE[self.relation])

    def mirrored(self) -> Comparison:
        return self._replace(left=self.right, relation=_MIRRORED[self.relation], right=self.left)

    def holds(self, left: int, right: int) -> bool:
        """For these contents of its two sides."""
        a, b = constant(left, self.bits), constant(right, self.bits)
        return integers.compare(a, self.relation, b, self.signed) == constant(1, 1)


def comparison(predicate: RegisterValue) -> Comparison | None:
    """What a predicate's truth means, if a plain integer `setp` wrote it."""
    test = predicate.instruction
    if test is None or test.guard or not isinstance(test.operands[0], Register):
        return None
    operation = test.operation
    if operation.name != "setp" or operation.combine or not (told := integers.relation(operation)):
        return None
    _, left, right = test.operands
    return Comparison(test.index, left, told[0], right, operation.type.bits, told[1])


def truth(reaching: Reaching, index: int, predicate: Operand) -> bool | None:
    """A predicate that is a literal, or a test of two literals; else None."""
    if isinstance(predicate, Not):
        known = truth(reaching, index, predicate.register)
        return None if known is None else not known
    if (literal := reaching.literal(index, predicate)) is not None:
        return literal != 0
    origin = reaching.origin(index, predicate)
    test = comparison(origin) if isinstance(origin, RegisterValue) else None
    if test is None:
        return None
    a, b = (reaching.literal(test.at, side) for side in (test.left, test.right))
    return None if a is None or b is None else test.holds(a, b)


def guard_on_edge(cfg: Cfg, source: Block, target: Block) -> tuple[Instruction, bool] | None:
    """The guarded instruction that decides an edge, and its predicate's value along that edge."""
    last = cfg.last(source)
    if last is None or last.guard is None or len(source.successors) != 2:
        return None
    if last.opcode.name == "brx":
        return None
    taken = target is not cfg.block_at[source.stop]
    return last, taken != last.negated

"""An operand as one exact expression, through the integer instructions that computed it."""

from __future__ import annotations

from ptxsplice.analysis.reaching import Reaching, RegisterValue
from ptxsplice.ir.meaning import meaning, source
from ptxsplice.ir.model import Address, Register
from ptxsplice.isa.expressions import Expression, Leaf, apply, constant, substitute

_DEEPEST = 100  # instructions; a value further back stays a leaf


class Expansions:
    """A leaf's source is a Special, a Variable, or a value that no one integer instruction gives.

    A variable stands for its address in whichever space is asked for: `cvta` changes nothing.
    """

    def __init__(self, reaching: Reaching) -> None:
        self._reaching = reaching
        self._known: dict[RegisterValue, Expression] = {}

    def address(self, index: int, address: Address) -> Expression:
        """Where an instruction's address operand points."""
        base = address.base
        if base is None:
            return constant(address.offset, 64)
        start = Leaf(base, base.bits if isinstance(base, Register) else 64)
        return apply("add", self._at(index, start, 0), address.offset)

    def _at(self, index: int, local: Expression, depth: int) -> Expression:
        def expanded(leaf: Leaf) -> Expression:
            if not isinstance(leaf.source, Register):
                return leaf
            value = self._reaching.before(index, leaf.source)
            if value not in self._known:
                self._known[value] = self._of_value(value, depth + 1)
            return self._known[value]

        return substitute(local, expanded)

    def _of_value(self, value: RegisterValue, depth: int) -> Expression:
        writer, local = value.instruction, None
        if writer is not None and writer.guard is None and depth <= _DEEPEST:
            if writer.operation.name == "cvta":
                local = source(writer.operands[1], writer.operation.type)
            else:
                local = meaning(writer).get(value.register)
        if writer is None or local is None:
            return Leaf(value, value.register.bits)
        return self._at(writer.index, local, depth)

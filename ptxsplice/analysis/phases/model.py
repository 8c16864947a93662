"""Phases and their chains."""

from __future__ import annotations

from dataclasses import dataclass

from ptxsplice.analysis.numbering import registers
from ptxsplice.ir.model import Instruction, Register
from ptxsplice.isa.matrix import MatrixOp, matrix_op


def op_of(mma: Instruction) -> MatrixOp:
    op = matrix_op(mma.opcode.text)
    assert op is not None
    return op


@dataclass(frozen=True, eq=False, slots=True)
class Chain:
    """The mma that accumulate one tile of a phase's result."""

    mma: tuple[Instruction, ...]  # in program order; every mma is in exactly one chain
    # One pass, a k-step each: with the start that a fork shares, less untaken alternatives.
    steps: tuple[Instruction, ...]
    # Where the final D is when the phase ends: copies of it, if the phase reuses its registers.
    survivors: tuple[Register, ...]
    carried: tuple[Instruction, ...]  # the mma whose C is this chain's result of the previous pass
    row: int | None = None  # in tiles, counted as they first appear; None without a full grid
    column: int | None = None

    @property
    def final(self) -> Instruction:
        return self.steps[-1]

    @property
    def registers(self) -> tuple[Register, ...]:
        """The final mma's D."""
        return registers(self.final.operands[0])


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Phase:
    """One GEMM. No mma of another phase lies between its first and its last in the text."""

    name: str
    mma: tuple[Instruction, ...]  # in the order of the text
    chains: tuple[Chain, ...]  # in the order that they start
    # One warp's GEMM (a warpgroup's for wgmma) in one pass; None without a full grid.
    m: int | None
    n: int | None
    k: int | None

    @property
    def first(self) -> Instruction:
        return self.mma[0]

    @property
    def last(self) -> Instruction:
        return self.mma[-1]

    @property
    def first_line(self) -> int:
        return self.first.line

    @property
    def last_line(self) -> int:
        return self.last.last_line

    @property
    def op(self) -> MatrixOp:
        """The instruction that gives the result its type and layout."""
        return op_of(self.chains[0].final)

    @property
    def accumulators(self) -> tuple[Register, ...]:
        return tuple(register for chain in self.chains for register in chain.survivors)

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.mma)} mma, lines {self.first_line}..{self.last_line}>"

"""Which mma of a phase are probed, and for which tile.

A map names each mma by its number among the function's own, so it stays true after a cut.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ptxsplice.analysis.cfg import Block, Cfg
from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.phases import Phase, op_of
from ptxsplice.dump.layout import Tile
from ptxsplice.ir.model import Function, Instruction
from ptxsplice.isa.matrix import matrix_op


class ChainMap(NamedTuple):
    row: int | None  # in tiles; None without a full grid
    column: int | None
    steps: Sequence[int]  # by k; then any alternatives to them
    starts: Sequence[int]  # the mma that may begin a pass
    ends: Sequence[int]  # the mma that may end one, the chain's final last


class PhaseMap(NamedTuple):
    name: str
    first: int  # the number of its first mma
    opcodes: Sequence[str]  # of each mma
    chains: Sequence[ChainMap]

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + len(self.opcodes))

    def taps(self, operand: str) -> dict[Tile, Sequence[int]]:
        """Each tile of operand a, b, c or d, in the order of the words, with its mma."""
        found: dict[tuple[int, int], tuple[Tile, Sequence[int]]] = {}
        top = left = 0
        for chain in self.chains:
            result = self._tile(chain.ends[-1], 0, 0).fragment("d")
            if chain.row is not None and chain.column is not None:
                top, left = chain.row * result.rows, chain.column * result.columns
            for place, numbers in self._places(chain, operand, top, left):
                found.setdefault(place, (self._tile(numbers[-1], *place), numbers))
            if chain.row is None:  # with no grid, chains are stacked: B beside B, others beneath
                top, left = top + result.rows, left + result.columns * (operand == "b")
        return dict(found.values())

    def _tile(self, number: int, row: int, column: int) -> Tile:
        return Tile(self.opcodes[number - self.first], row, column)

    def _places(
        self, chain: ChainMap, operand: str, top: int, left: int
    ) -> list[tuple[tuple[int, int], Sequence[int]]]:
        if operand in "cd":
            return [((top, left), chain.ends if operand == "d" else chain.starts)]
        places: list[tuple[tuple[int, int], Sequence[int]]] = []
        depth = 0
        for number in chain.steps:
            op = matrix_op(self.opcodes[number - self.first])
            assert op is not None
            places.append(((top, depth) if operand == "a" else (depth, left), [number]))
            depth += op.k // 2 if op.sparse and operand == "a" else op.k
        return places


def map_phases(function: Function, phases: Sequence[Phase]) -> list[PhaseMap]:
    """`phases` are all of the function's, in order."""
    passes = _Passes(flow(function).cfg)
    number = {mma: index for index, mma in enumerate(m for phase in phases for m in phase.mma)}
    maps = []
    for phase in phases:
        chains = []
        for chain in phase.chains:
            steps = list(dict.fromkeys((*chain.steps, *chain.mma)))
            ends = [*(mma for mma in passes.ends(chain.mma) if mma is not chain.final), chain.final]
            starts = [b for a, b in zip(chain.mma, chain.mma[1:], strict=False) if a in ends]
            lists = ([number[mma] for mma in each] for each in (steps, steps[:1] + starts, ends))
            chains.append(ChainMap(chain.row, chain.column, *lists))
        opcodes = [mma.opcode.text for mma in phase.mma]
        maps.append(PhaseMap(phase.name, number[phase.first], opcodes, chains))
    return maps


def may_be_skipped(mma: Instruction) -> bool:
    """Whether a guard can leave D without the sum so far. In place, D is that either way."""
    return mma.guard is not None and mma.operands[0] != mma.operands[op_of(mma).c]


class _Passes:
    """A chain may run through an unrolled loop and its remainder. Each ends a pass of its own."""

    def __init__(self, cfg: Cfg) -> None:
        self._cfg = cfg
        self._known: dict[tuple[Block, frozenset[Block]], bool] = {}

    def ends(self, chain: Sequence[Instruction]) -> list[Instruction]:
        """The mma after which a loop may go round, or the function end, with no later one."""
        ends: list[Instruction] = []
        later: frozenset[Block] = frozenset()
        for mma in reversed(chain):
            block = self._cfg.block_at[mma.index]
            if block not in later:
                if (block, later) not in self._known:
                    self._known[block, later] = self._escapes(block, later)
                if self._known[block, later]:
                    ends.append(mma)
                if not may_be_skipped(mma):
                    later |= {block}
        return ends[::-1]

    def _escapes(self, start: Block, stops: frozenset[Block]) -> bool:
        if not stops:  # nothing is in the way, so do not walk the rest of the function
            return True
        cfg = self._cfg
        heads = {entry for loop in cfg.loops_around(start) for entry in loop.entries}
        work, seen = [start], {start, *stops}
        for block in work:
            last = cfg.last(block)
            for successor in block.successors:
                trapped = last is not None and last.opcode.name == "trap"
                if successor in heads or (successor is cfg.exit and not trapped):
                    return True
                if successor not in seen:
                    seen.add(successor)
                    work.append(successor)
        return False

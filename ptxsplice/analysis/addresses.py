"""Where memory instructions go: as a readable sum, and as proven bounds within a variable."""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice.analysis import intervals as iv
from ptxsplice.analysis.affine import Affine, Forms, Term
from ptxsplice.analysis.cfg import Cfg, Loop
from ptxsplice.analysis.conditions import Comparison, comparison, guard_on_edge
from ptxsplice.analysis.intervals import Interval
from ptxsplice.analysis.ranges import Ranges
from ptxsplice.analysis.reaching import Reaching, RegisterValue
from ptxsplice.analysis.shape import BlockShape
from ptxsplice.ir.model import Address, Function, Instruction, Register, Variable
from ptxsplice.isa.matrix import wmma_transfer

_ELEMENTWISE = frozenset({"ld", "ldu", "st", "atom", "red"})


class Access(NamedTuple):
    """One way in which an instruction touches memory."""

    space: str  # generic only where the address does not show which space it is
    writes: bool
    address: Affine | None  # None behind a descriptor, a handle or a call
    # Where it is proven: every thread stays within these bytes of this variable.
    variable: Variable | None = None
    extent: range | None = None


class Addresses:
    def __init__(self, function: Function, cfg: Cfg, reaching: Reaching, shape: BlockShape) -> None:
        self._cfg, self._reaching = cfg, reaching
        self.forms = Forms(function, cfg, reaching, shape)
        self.ranges = Ranges(cfg, reaching, shape)
        self._passes: dict[Loop, tuple[int, bool] | None] = {}
        self._accesses: dict[tuple[int, bool], list[Access]] = {}

    def accesses(self, index: int, bound: bool = True) -> list[Access]:
        """All that an instruction reads and writes in memory; without `bound`, with no extents."""
        if (index, bound) not in self._accesses:
            self._accesses[index, bound] = self._find(index, bound)
        return self._accesses[index, bound]

    def _find(self, index: int, bound: bool) -> list[Access]:
        instruction = self._cfg.instructions[index]
        row = instruction.operation
        touched = [(space, False) for space in row.loads] + [(space, True) for space in row.stores]
        if not touched:
            return []
        operands = [o for o in instruction.operands if isinstance(o, Address)]
        size = self._size(instruction) if bound else None
        if row.name == "cp.async" and len(operands) == 2:
            pairs = zip(touched, operands[::-1], strict=True)
            return [self._access(index, operand, size, *how) for how, operand in pairs]
        one_place = len(operands) == len({space for space, _ in touched}) == 1
        if one_place and not operands[0].rest and row.flow is None:
            return [self._access(index, operands[0], size, *how) for how in touched]
        return [Access(space, writes, None) for space, writes in touched]

    def _access(
        self, index: int, operand: Address, size: int | None, space: str, writes: bool
    ) -> Access:
        form = self.forms.at(index, operand)
        base = form.base if form else None
        if space == "generic" and isinstance(base, Variable):
            space = base.space
        if form is None or size is None or space in ("global", "generic"):
            return Access(space, writes, form)
        summed = form.bounds(self._of_term)  # how a pointer that steps with a loop gets any
        found = [i for i in (self._direct(index, operand), summed) if i and i.base]
        found = [
            i for i in found if i.base is found[0].base and -(1 << 31) < i.low <= i.high < 1 << 31
        ]
        if not found:
            return Access(space, writes, form)
        low, high = max(i.low for i in found), min(i.high for i in found)
        return Access(space, writes, form, found[0].base, range(low, high + size))

    def _direct(self, index: int, operand: Address) -> Interval | None:
        if isinstance(operand.base, Register):
            return iv.add(self.ranges.at(index, operand.base), iv.exactly(operand.offset))
        return iv.exactly(operand.offset)._replace(base=operand.base)

    def _of_term(self, term: Term) -> Interval | None:
        if isinstance(term, Variable):
            return iv.exactly(0)._replace(base=term)
        if isinstance(term, Loop) and (passes := self.passes(term)):
            return iv.interval(0, passes[0] - 1)
        if isinstance(term, RegisterValue) and term.register.bits >= 32:
            return self.ranges.of_value(term)
        return self.forms.index_bounds(term)

    def _size(self, instruction: Instruction) -> int | None:
        """How many bytes lie behind one thread's address."""
        operation, operands = instruction.operation, instruction.operands
        name = operation.name
        if name in _ELEMENTWISE:
            return operation.type.bits // 8 * operation.vector or None
        if name in ("ldmatrix", "stmatrix"):
            return 16
        if name.startswith("mbarrier") or name == "cp.async.mbarrier.arrive":
            return 8
        if name == "cp.async":
            return self.ranges.at(instruction.index, operands[2]).constant
        if (tile := wmma_transfer(instruction.opcode.text)) is None:
            return None
        shape = {"a": (tile.m, tile.k), "b": (tile.k, tile.n)}.get(tile.operand, (tile.m, tile.n))
        lines, length = shape if tile.layout == "row" else shape[::-1]
        stride = length
        if len(operands) > 2:
            stride = iv.view(self.ranges.at(instruction.index, operands[2]), 32, False).high
        size = -(-((lines - 1) * stride + length) * operation.type.bits // 8)
        return size if size < 1 << 31 else None

    def passes(self, loop: Loop) -> tuple[int, bool] | None:
        """At most how often a loop's header runs each time it is entered, and whether exactly."""
        if loop not in self._passes:
            exits = loop.exits
            counts = []
            for source, target in exits:
                every_pass = all(self._cfg.dominates(source, latch) for latch in loop.latches)
                decided = guard_on_edge(self._cfg, source, target)
                if every_pass and decided and decided[0].guard:
                    test = comparison(self._reaching.before(decided[0].index, decided[0].guard))
                    if test and (count := self._count(loop, test.when(decided[1]))):
                        counts.append(count)
            self._passes[loop] = (min(counts), len(exits) == 1) if counts else None
        return self._passes[loop]

    def _count(self, loop: Loop, leave: Comparison) -> int | None:
        """The pass on which a counter first meets a constant as the loop's exit asks."""
        for test in (leave, leave.mirrored()):
            counter, limit = (self.forms.at(test.at, side) for side in (test.left, test.right))
            if counter and limit and not limit.terms and list(counter.terms) == [loop]:
                if test.bits < 32 or (
                    not test.signed and min(counter.constant, limit.constant) < 0
                ):
                    return None
                return _first_pass(counter.constant, counter.terms[loop], test, limit.constant)
        return None


def _first_pass(start: int, step: int, test: Comparison, limit: int) -> int | None:
    gap = limit - start
    near = {0, 1, *(gap // step + more for more in (0, 1))}
    for done in sorted(n for n in near if n >= 0):
        now = start + step * done
        # Sums are known only modulo 2**32, so the counter must never have wrapped.
        if max(abs(start), abs(now), abs(limit)) >= 1 << 31 or (now < 0 and not test.signed):
            return None
        if test.holds(now, limit):
            return done + 1
    return None

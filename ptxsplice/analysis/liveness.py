"""Which registers hold a value that may still be read."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence

from ptxsplice.analysis.cfg import Block, Cfg
from ptxsplice.ir.effects import Effects
from ptxsplice.ir.model import Register


class RegisterSets:
    """Sets as bit masks over some registers; any other register is left out."""

    def __init__(self, registers: Iterable[Register]) -> None:
        self._registers = sorted(registers, key=lambda register: register.index)
        self._bit = {register: bit for bit, register in enumerate(self._registers)}

    def mask(self, registers: Iterable[Register]) -> int:
        mask = 0
        for register in registers:
            if register in self._bit:
                mask |= 1 << self._bit[register]
        return mask

    def registers(self, mask: int) -> set[Register]:
        digits = bin(mask)[:1:-1]
        found, bit = set(), digits.find("1")
        while bit >= 0:
            found.add(self._registers[bit])
            bit = digits.find("1", bit + 1)
        return found

    def among(self, mask: int, registers: Iterable[Register]) -> set[Register]:
        bits = self._bit
        return {each for each in registers if each in bits and mask >> bits[each] & 1}


class Liveness:
    """A guarded write kills nothing, and a function's `.reg` returns are live where it returns.

    Sets are bit masks over only the registers that are live on entry to some block, which are few.
    """

    def __init__(self, cfg: Cfg, effects: Sequence[Effects], returned: Iterable[Register]) -> None:
        self._cfg, self._effects = cfg, effects
        returned = list(returned)
        exposed = [self._step_back(set(), b.first, b.stop) for b in cfg.blocks]
        self._sets = RegisterSets(set(returned).union(*exposed))
        self._returned = self._sets.mask(returned)
        self._live_in = [self._sets.mask(registers) for registers in exposed]
        self._solve([self._sets.mask(self._killed(block)) for block in cfg.blocks])

    def live_in(self, block: Block) -> set[Register]:
        return self._sets.registers(self._live_in[block.index])

    def live_out(self, block: Block) -> set[Register]:
        return self._sets.registers(self._out(block))

    def used_and_live_out(self, block: Block) -> set[Register]:
        """Only those that the block reads or writes, so that it costs no more than the block."""
        used: set[Register] = set()
        for reads, writes, _ in self._effects[block.first : block.stop]:
            used.update(reads, writes)
        return self._sets.among(self._out(block), used)

    def any_before(self, index: int, registers: Iterable[Register]) -> bool:
        """Whether `before` has one of these. It looks ahead only until it knows."""
        block, unsettled = self._cfg.block_at[index], set(registers)
        if block is self._cfg.exit:
            return bool(self._sets.among(self._returned, unsettled))
        for at in range(index, block.stop):
            if not unsettled.isdisjoint(self._effects[at].reads):
                return True
            if self._cfg.instructions[at].guard is None:
                unsettled.difference_update(self._effects[at].writes)
            if not unsettled:
                return False
        return bool(self._sets.among(self._out(block), unsettled))

    def before(self, index: int) -> set[Register]:
        """Live just before an instruction; one past the last is where control falls off the end."""
        block = self._cfg.block_at[index]
        if block is self._cfg.exit:
            return self._sets.registers(self._returned)
        if index == block.first:
            return self.live_in(block)
        return self._step_back(self.live_out(block), index, block.stop)

    def after(self, index: int) -> set[Register]:
        """Live just after an instruction, whichever way control goes from it."""
        block = self._cfg.block_at[index]
        return self._step_back(self.live_out(block), index + 1, block.stop)

    def _step_back(self, live: set[Register], first: int, stop: int) -> set[Register]:
        instructions, effects = self._cfg.instructions, self._effects
        for index in range(stop - 1, first - 1, -1):
            if instructions[index].guard is None:
                live.difference_update(effects[index].writes)
            live.update(effects[index].reads)
        return live

    def _killed(self, block: Block) -> Iterable[Register]:
        for instruction in self._cfg.instructions[block.first : block.stop]:
            if instruction.guard is None:
                yield from self._effects[instruction.index].writes

    def _out(self, block: Block) -> int:
        live = self._returned if block.returns else 0
        for successor in block.successors:
            live |= self._live_in[successor.index]
        return live

    def _solve(self, killed: list[int]) -> None:
        """Sweep against program order; what a back edge changes waits for the next sweep."""
        order = self._cfg.order[::-1]
        rank = {block: place for place, block in enumerate(order)}
        work = [(0, place) for place in range(len(order))]
        queued = set(order)
        while work:
            sweep, place = heapq.heappop(work)
            block = order[place]
            queued.remove(block)
            live = self._live_in[block.index] | self._out(block) & ~killed[block.index]
            if live == self._live_in[block.index]:
                continue
            self._live_in[block.index] = live
            for source in block.predecessors:
                if source not in queued:
                    queued.add(source)
                    heapq.heappush(work, (sweep + (rank[source] <= place), rank[source]))

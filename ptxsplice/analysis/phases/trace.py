"""Following each mma's result through carriers to the mma and other instructions that take it."""

from __future__ import annotations

import heapq
from itertools import count

from ptxsplice.analysis.conditions import truth
from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.numbering import items
from ptxsplice.analysis.origins.walk import CARRIED
from ptxsplice.analysis.phases.model import op_of
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.model import Instruction, Register, leaves


def starts_afresh(flow: Flow, mma: Instruction) -> bool:
    """Whether a wgmma is told to ignore what its accumulators hold."""
    at = op_of(mma).scale_d
    return at is not None and truth(flow.reaching, mma.index, mma.operands[at]) is False


class Trace:
    """Where results go. An mma is named by its rank: its place among the mma in program order.

    Values are visited in program order and keep only the latest mma that they may come from, so
    that a long ladder of selects or joins costs no more than its length.
    """

    def __init__(self, flow: Flow, mma: list[Instruction]) -> None:
        self._flow, self._position = flow, flow.cfg.position
        self.mma = sorted(mma, key=lambda instruction: self._position[instruction.index])
        self.rank = {instruction: rank for rank, instruction in enumerate(self.mma)}
        self.previous: dict[int, int] = {}  # the latest earlier mma whose result is this one's C
        self.carried: dict[int, int] = {}  # the same for this or a later mma, round a loop
        self.merged: set[tuple[int, int]] = set()  # (earlier, later): they meet in one register
        self.reads: list[tuple[Instruction, int]] = []  # by anything but a carrier or a C
        self._origin: dict[RegisterValue, int] = {}
        self._work: list[tuple[int, int, int, RegisterValue]] = []
        self._ticket = count()
        for rank, instruction in enumerate(self.mma):
            self._write(instruction, rank)
        while self._work:
            _, negated, _, value = heapq.heappop(self._work)
            self._arrive(value, -negated)

    def _write(self, instruction: Instruction, origin: int) -> None:
        for register in self._flow.effects[instruction.index].writes:
            self._queue(self._flow.reaching.written(instruction.index, register), origin)

    def _queue(self, value: RegisterValue, origin: int) -> None:
        if value.instruction is not None:
            place = 2 * self._position[value.instruction.index] + 1
        else:
            assert value.join is not None
            place = 2 * self._position[value.join.first]
        heapq.heappush(self._work, (place, -origin, next(self._ticket), value))

    def _arrive(self, value: RegisterValue, origin: int) -> None:
        known = self._origin.get(value, -1)
        if known not in (-1, origin) and (value.join or value.instruction in self.rank):
            self.merged.add((min(known, origin), max(known, origin)))
        if origin <= known:
            return
        self._origin[value] = origin
        for consumer in self._flow.reaching.consumers(value):
            if isinstance(consumer, RegisterValue):
                self._queue(consumer, origin)
            elif consumer in self.rank:
                self._feed(consumer, value.register, origin)
            elif _carries(consumer, value.register):
                self._write(consumer, origin)
            else:
                self.reads.append((consumer, origin))

    def _feed(self, mma: Instruction, register: Register, origin: int) -> None:
        op, rank = op_of(mma), self.rank[mma]
        if register in items(mma.operands[op.a]) or register in items(mma.operands[op.b]):
            self.reads.append((mma, origin))
        links = self.previous if origin < rank else self.carried
        if (
            origin > links.get(rank, -1)
            and register in items(mma.operands[op.c])
            and not starts_afresh(self._flow, mma)
        ):
            links[rank] = origin


def _carries(instruction: Instruction, register: Register) -> bool:
    carried = CARRIED.get(instruction.opcode.name)
    return carried is not None and register in leaves(instruction.operands[carried])

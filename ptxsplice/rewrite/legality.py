"""Where a function may be cut, and how far a region must grow to become legal."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from ptxsplice.analysis.cfg import falls_through
from ptxsplice.analysis.flow import Flow
from ptxsplice.ir.model import Instruction, Label, Scope, Variable, leaves
from ptxsplice.source import Span


class Reason(NamedTuple):
    """Why a region must also hold the instructions first..stop-1."""

    first: int
    stop: int
    text: str
    at: Instruction
    refusable: bool = False


class Legality:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._body = flow.body
        self._instructions = flow.instructions
        self._wgmma = [i for i in flow.instructions if i.opcode.name == "wgmma"]
        self._carries = bool(flow.reaching.writes(self._body.carry))

    def widen(self, first: int, stop: int) -> tuple[int, int, list[Reason]]:
        """The smallest legal region around one, and the reasons why it grew."""
        reasons: list[Reason] = []
        while found := self._reasons(first, stop):
            reasons.append(max(found, key=lambda reason: reason.stop - reason.first))
            first = min(first, *(reason.first for reason in found))
            stop = max(stop, *(reason.stop for reason in found))
        return first, stop, reasons

    def largest_within(self, first: int, stop: int) -> tuple[int, int] | None:
        """The longest legal region among these instructions."""
        # It ends only where it must: at a limit, or at an end of a block, a scope or a bond.
        borders = [index for index in range(first, stop + 1) if self._may_be_border(index)]
        possible = set(borders)
        corners = [
            index
            for index in borders
            if not {index - 1, index + 1} <= possible or self._is_corner(index)
        ]
        spans = sorted(combinations(corners, 2), key=lambda span: span[0] - span[1])
        return next((span for span in spans if not self._reasons(*span)), None)

    def _may_be_border(self, index: int) -> bool:
        if index == len(self._instructions):
            return True
        in_flight = self._wgmma and self._flow.in_flight.before(index)
        bound = any(reason.first < index < reason.stop for reason in self._unbreakable)
        carried = self._body.carry in self._flow.liveness.before(index) if self._carries else False
        return not (in_flight or bound or carried)

    def _is_corner(self, index: int) -> bool:
        before, after = self._instructions[index - 1 : index + 1]
        block = self._flow.cfg.block_at[index]
        return before.scope is not after.scope or index in (block.first, block.stop - 1)

    def _reasons(self, first: int, stop: int) -> list[Reason]:
        """Those of the first rule that a region breaks."""
        for rule in (self._scopes, self._loops, self._bonds, self._entries, self._flights):
            if found := [r for r in rule(first, stop) if r.first < first or r.stop > stop]:
                return found
        return []

    def text_of(self, first: int, stop: int) -> tuple[Span, Scope]:
        """A legal region's text, and the scope in which that stands."""
        head, tail = self._instructions[first], self._instructions[stop - 1]
        opened, closed, common = self._partial_scopes(first, stop)
        start = opened[-1].start if opened else head.start
        return Span(head.source, start, closed[-1].end if closed else tail.end), common

    def _partial_scopes(self, first: int, stop: int) -> tuple[list[Scope], list[Scope], Scope]:
        """The scopes around only the first instruction, around only the last, and around both."""
        opened, closed = (list(_around(self._instructions[i].scope)) for i in (first, stop - 1))
        common = opened[-1]
        while opened and closed and opened[-1] is closed[-1]:
            common = opened.pop()
            closed.pop()
        return opened, closed, common

    def _lines(self, first: int, stop: int) -> str:
        return f"lines {self._instructions[first].line}..{self._instructions[stop - 1].last_line}"

    def _scopes(self, first: int, stop: int) -> Iterator[Reason]:
        opened, closed, _ = self._partial_scopes(first, stop)
        for scope in opened[-1:] + closed[-1:]:
            text = f"it would split the scope at {self._lines(scope.first, scope.stop)}"
            yield Reason(scope.first, scope.stop, text, self._instructions[scope.first])

    def _loops(self, first: int, stop: int) -> Iterator[Reason]:
        """A region lies within a loop's body or holds all of the loop."""
        for loop in self._flow.cfg.loops:
            overlaps = first < loop.stop and loop.first < stop
            within = loop.first <= first and stop <= loop.stop
            own = (b for b in loop.blocks if first < b.stop and b.first < stop)
            if overlaps and not within and any(own):
                text = f"it would split the loop at {self._lines(loop.first, loop.stop)}"
                yield Reason(loop.first, loop.stop, text, self._instructions[loop.first])

    def _entries(self, first: int, stop: int) -> Iterator[Reason]:
        for jump, labels in self._flow.cfg.jumps.items():
            if not first <= jump.index < stop:
                for label in labels:
                    if first < label.index < stop:
                        yield self._side_entry(jump, label)

    def _side_entry(self, jump: Instruction, label: Label) -> Reason:
        text = f"line {jump.line} branches into it, to {label.name} at line {label.span.line}"
        cfg = self._flow.cfg
        loops = cfg.is_back_edge(cfg.block_at[jump.index], cfg.block_at[label.index])
        text = f"it would split a loop: {text}" if loops else f"it has a side entry: {text}"
        return Reason(jump.index, jump.index + 1, text, jump, refusable=not loops)

    def _jumps_out(self, first: int, stop: int) -> set[int]:
        """Where a region's branches lead outside it."""
        jumps = self._flow.cfg.jumps
        labels = (label for jump in jumps if first <= jump.index < stop for label in jumps[jump])
        return {label.index for label in labels if not first <= label.index < stop}

    def _flights(self, first: int, stop: int) -> Iterator[Reason]:
        """No wgmma may be running where control enters or leaves."""
        if not self._wgmma:
            return
        flow, size = self._flow, len(self._instructions)
        leaving = {stop} if falls_through(self._instructions[stop - 1]) else set()
        leaving |= self._jumps_out(first, stop)
        for index in (first, *sorted(leaving)):
            for mma in flow.in_flight.before(index) if index < size else ():
                waits = flow.in_flight.waits([mma])
                if index == first:
                    low, high = min(mma.index, first - 1), max(mma.index + 1, stop)
                else:
                    later = min((w.index for w in waits if w.index >= index), default=index)
                    low, high = min(index, mma.index), later + 1
                until = f" until line {waits[0].line}" if waits else ""
                text = (
                    f"the wgmma of line {mma.line} is in flight at line "
                    f"{self._instructions[index].line}{until}"
                )
                yield Reason(max(low, 0), high, text, mma, refusable=True)

    def _bonds(self, first: int, stop: int) -> Iterator[Reason]:
        """Stretches in which no region may begin or end."""
        for bond in self._unbreakable:
            if bond.first < first < bond.stop or bond.first < stop < bond.stop:
                yield bond
        carry, liveness = self._body.carry, self._flow.liveness
        if writers := self._flow.reaching.writes(carry):
            for index in (first, stop, *self._jumps_out(first, stop)):
                if carry in liveness.before(index):  # no call keeps the flag
                    setter = writers[max(bisect_left(writers, index) - 1, 0)]
                    at = self._instructions[setter]
                    text = f"the carry flag set on line {at.line} is still needed"
                    yield Reason(min(setter, index), max(setter, index) + 1, text, at)

    @cached_property
    def _unbreakable(self) -> list[Reason]:
        bonds = []
        for named, indices in self._users().items():
            if isinstance(named, Label):  # a list of targets must move with its users
                targets = (t.index for t in named.targets if isinstance(t, Label))
                indices += max(named.index - 1, 0), named.index, *targets
            low, high = min(indices), min(max(indices) + 1, len(self._instructions))
            text = f"it would split the uses of {named.name} at {self._lines(low, high)}"
            bonds.append(Reason(low, high, text, self._instructions[low]))
        return [*bonds, *self._fences(), *self._tensor_loads()]

    def _fences(self) -> Iterator[Reason]:
        fence = None
        for instruction in self._wgmma:
            if instruction.operation.name == "wgmma.fence":
                fence = instruction
            elif fence and instruction.operation.name == "wgmma.mma_async":
                text = f"the wgmma of line {instruction.line} needs its fence on line {fence.line}"
                yield Reason(fence.index, instruction.index + 1, text, instruction, True)
                fence = None

    def _tensor_loads(self) -> Iterator[Reason]:
        """The registers of a `tcgen05.ld` are filled only at the next wait."""
        load = None
        for instruction in (i for i in self._instructions if i.opcode.name == "tcgen05"):
            if instruction.operation.name.startswith("tcgen05.ld"):
                load = load or instruction
            elif load and instruction.operation.name == "tcgen05.wait::ld":
                text = f"the load of line {load.line} is in flight until line {instruction.line}"
                yield Reason(load.index, instruction.index + 1, text, load, True)
                load = None

    def _users(self) -> dict[Variable | Label, list[int]]:
        """The instructions that name each of the body's call parameters and target lists."""
        body = self._body
        users: dict[Variable | Label, list[int]] = {
            v: [] for v in body.variables if v.space == "param"
        }
        users |= {label: [] for label in body.labels if label.kind != "code"}
        for instruction in self._instructions if users else ():
            if instruction.opcode.name in ("ld", "st", "call", "brx", "mov"):
                for leaf in leaves(instruction.operands):
                    if isinstance(leaf, (Variable, Label)) and leaf in users:
                        users[leaf].append(instruction.index)
        return {named: indices for named, indices in users.items() if indices}


def _around(scope: Scope | None) -> Iterator[Scope]:
    while scope:
        yield scope
        scope = scope.parent

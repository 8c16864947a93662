"""Lets the two sides of a copy be one variable, where neither is needed while the other is."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ptxsplice.lift.graph import COPY, PART, PHI, Block, Node, Routine, Variable
from ptxsplice.lift.groups import Grouping
from ptxsplice.lift.passes.copies import Copies
from ptxsplice.lift.passes.scheduling import Schedule


def coalesce(routine: Routine, grouping: Grouping, schedule: Schedule, copies: Copies) -> None:
    """Copies that then stay in their place are taken out of the schedule."""
    groups = [group for groups in schedule.values() for group in groups if group.op is COPY]
    merger = _Merger(_Lifetimes(routine, grouping, schedule), copies.whole)
    seeds = {chain[0] for chain in copies.chains.values()}  # a sum is not kept among its terms
    for group in sorted(groups, key=lambda group: group.nodes[0].args[0].op is not PHI):
        source = merger.home(group.nodes[0].args[0])
        if group.nodes[0] not in seeds or (source and source[0].size == len(group.nodes)):
            merger.merge(group.nodes)
    for value, slot in merger.slots.items():
        value.home = slot.home
    for group in groups:
        group.nodes = [node for node in group.nodes if node.args[0].home != node.home]
    for block, statements in schedule.items():
        schedule[block] = [group for group in statements if group.nodes]


class _Lifetimes:
    """Times count statements. Within one, only a node's own reads come before its write."""

    def __init__(self, routine: Routine, grouping: Grouping, schedule: Schedule) -> None:
        self.made: dict[Node, tuple[Block, int, Node]] = {}
        self._last: dict[tuple[Block, Node], tuple[int, Node | None]] = {}
        for block in routine.blocks:
            self.made.update((phi, (block, -1, phi)) for phi in block.phis)
            for time, group in enumerate(schedule[block]):
                for node in group.nodes:
                    self.made.update(
                        (value, (block, time, node)) for value in node.values if value.home
                    )
                    for value in grouping.reads(node):
                        other = self._last.get((block, value), (-1, node))
                        self._last[block, value] = (
                            time,
                            None if other[0] == time and other[1] is not node else node,
                        )
        self._solve(routine)

    def _solve(self, routine: Routine) -> None:
        self._bit: dict[Node, int] = {}
        used, killed, passed = (dict.fromkeys(routine.blocks, 0) for _ in range(3))
        for block, value in self._last:
            if value in self.made and self.made[value][0] is not block:
                used[block] |= self._bit.setdefault(value, 1 << len(self._bit))
        for block in routine.blocks:
            for phi in block.phis:
                for source, value in zip(block.predecessors, phi.args, strict=True):
                    passed[source] |= self._bit.setdefault(value, 1 << len(self._bit))
        for value, bit in self._bit.items():
            killed[self.made[value][0]] |= bit
        self._out, changed = passed, True
        while changed:
            changed = False
            for block in reversed(routine.blocks):
                live = self._out[block]
                for each in block.successors:
                    live |= used[each] | (self._out[each] & ~killed[each])
                changed |= live != self._out[block]
                self._out[block] = live

    def presences(self) -> Iterator[tuple[Block, Node]]:
        """Each value with the blocks that make, read or pass it on. Only there can it clash."""
        found = dict.fromkeys((block, value) for value, (block, _, _) in self.made.items())
        found.update((key, None) for key in self._last if key[1] in self.made)
        numbered = list(self._bit)
        for block, live in self._out.items():
            while live:
                number = live.bit_length() - 1
                found[block, numbered[number]] = None
                live ^= 1 << number
        return iter(found)

    def _outlives(self, value: Node, other: Node) -> bool:
        """Whether a value is still needed when another is written."""
        block, time, writer = self.made[other]
        home, since, _ = self.made[value]
        if home is block and since > time:
            return False
        last, reader = self._last.get((block, value), (-2, None))
        later = last > time or (last == time and reader is not writer)
        return (
            later
            or bool(self._out[block] & self._bit.get(value, 0))
            or (home, since) == (block, time)
        )

    def clash(self, a: Node, b: Node) -> bool:
        return _source(a) is not _source(b) and (self._outlives(a, b) or self._outlives(b, a))


def _source(value: Node) -> Node:
    """What a value is a copy of. A phi's own variable changes, so that is no source."""
    while value.op is COPY and value.args[0].op is not PHI:
        value = value.args[0]
    return value.args[0] if value.op is COPY else value


@dataclass(eq=False)
class _Slot:
    """The values that share one element of a variable."""

    home: tuple[Variable, int]
    values: list[Node] = field(default_factory=list)
    present: dict[Block, list[Node]] = field(default_factory=dict)
    follows: bool = False  # it takes a later part of a vector, so stays behind its neighbour


class _Merger:
    def __init__(self, lifetimes: _Lifetimes, whole: set[Variable]) -> None:
        self._lifetimes, self._whole = lifetimes, whole
        self._held: dict[Variable, list[_Slot]] = {}
        self.slots: dict[Node, _Slot] = {}
        for value in lifetimes.made:
            assert value.home
            variable, at = value.home
            if variable not in self._held:
                self._held[variable] = [_Slot((variable, each)) for each in range(variable.size)]
            slot = self.slots[value] = self._held[variable][at]
            slot.values.append(value)
            slot.follows |= value.op is PART and value.value > 0
        for block, value in lifetimes.presences():
            self.slots[value].present.setdefault(block, []).append(value)

    def home(self, value: Node) -> tuple[Variable, int] | None:
        return self.slots[value].home if value in self.slots else value.home

    def merge(self, copies: Sequence[Node]) -> None:
        pairs = [(a, b) for n in copies if (a := self.home(n.args[0])) and (b := self.home(n))]
        if not pairs:
            return
        source, target = pairs[0][0][0], pairs[0][1][0]
        if source is target or source.outside or target.outside or source.type != target.type:
            return
        forward = {a[1]: b[1] for a, b in reversed(pairs)}
        backward = {b: a for a, b in forward.items()}
        if not self._move(source, target, forward):
            self._move(target, source, backward)

    def _move(self, variable: Variable, into: Variable, slots: dict[int, int]) -> bool:
        if len(slots) != variable.size or not self._keeps_form(variable, into, slots):
            return False
        own, other = self._held[variable], self._held[into]
        if any(self._clash(own[at], other[to]) for at, to in slots.items()):
            return False
        for at, to in slots.items():
            other[to] = self._united(own[at], other[to])
            other[to].home = into, to
        if variable in self._whole:
            self._whole.add(into)
            into.shape, into.indexed = into.shape or variable.shape, True
        into.role = into.role or variable.role
        return True

    def _clash(self, *slots: _Slot) -> bool:
        small, large = sorted((slot.present for slot in slots), key=len)
        return any(
            self._lifetimes.clash(a, b)
            for block, values in small.items()
            for a, b in itertools.product(values, large.get(block, ()))
        )

    def _united(self, *slots: _Slot) -> _Slot:
        small, large = sorted(slots, key=lambda slot: len(slot.values))
        large.values += small.values
        large.follows |= small.follows
        self.slots.update(dict.fromkeys(small.values, large))
        for block, values in small.present.items():
            large.present.setdefault(block, []).extend(values)
        return large

    def _keeps_form(self, variable: Variable, into: Variable, slots: dict[int, int]) -> bool:
        if variable in self._whole:
            alike = variable.size == into.size and len({variable.shape, into.shape} - {""}) <= 1
            return alike and all(at == to for at, to in slots.items())
        return all(
            slots[at] == slots[at - 1] + 1
            for at, slot in enumerate(self._held[variable])
            if slot.follows
        )

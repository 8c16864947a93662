"""All that one value depends on: a walk back through tapes, and from one launch to the one before.

Padding, and whatever is multiplied by it, is left out, since two tilings pad differently.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Instruction
from ptxsplice.provenance import tape as tapes
from ptxsplice.provenance.exact import Evaluation, limits_of
from ptxsplice.provenance.ideals import Ideals
from ptxsplice.provenance.names import Named, Names
from ptxsplice.provenance.operators import OPERATORS
from ptxsplice.provenance.tape import LOADED, MASKED, ORIGIN, Entry, Operand, is_constant

_MASKING_TERM = -1e4  # adding this much or less takes a score out of a softmax
_UNCOUNTED = ("min", "max", "compare")  # how often these see a value depends on the tiling
_NONE = -1


class Uses(NamedTuple):
    """Loaded values, each with one use. Instructions are numbers in `Cone.instructions`."""

    addresses: Array  # of the highest byte
    sizes: Array
    slopes: Array  # the derivative of the cone's value
    counts: Array
    masks: Array  # the nearest select on the way; in a wide cone, the one that drops it
    loads: Array
    routes: Array
    users: Array
    times: Array  # grow as the launches and their instructions go on

    @classmethod
    def joined(cls, parts: Sequence[Uses]) -> Uses:
        empty = cls(*[np.zeros(0, np.int64)] * len(cls._fields))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def where(self, chosen: Array) -> Uses:
        return Uses(*(column[chosen] for column in self))

    def bytes(self) -> tuple[Array, Array]:
        """The address of every byte, and the place of its use."""
        places = np.repeat(np.arange(self.sizes.size), self.sizes)
        below = np.arange(places.size) - (np.cumsum(self.sizes) - self.sizes)[places]
        return self.addresses[places] - below, places


class Visited(NamedTuple):
    """The part of an entry that lies in a cone."""

    instruction: Instruction
    operator: str
    ideals: Array
    constants: Array  # the distinct ones among its operands, but for zero
    time: int
    tape: tuple[int, int]  # its launch and its first cluster
    exchanged: bool  # an operand came through shared memory or a shuffle
    nodes: Array
    operands: list[Array]  # their nodes, or 0; the first axis is that of `nodes`


@dataclass
class Cone:
    instructions: list[Instruction] = field(default_factory=list)
    inputs: Uses = field(default_factory=lambda: Uses.joined([]))
    masked: Uses = field(default_factory=lambda: Uses.joined([]))  # loads that did not happen
    visited: list[Visited] = field(default_factory=list)
    loads: list[tapes.Load] = field(default_factory=list)  # all that the blocks on the way made
    store: Instruction | None = None  # that wrote the value
    overwritten: bool = False  # other blocks stored it too
    _numbers: dict[Instruction | None, int] = field(default_factory=lambda: {None: _NONE})

    def number(self, instruction: Instruction | None) -> int:
        if instruction not in self._numbers:
            assert instruction is not None
            self._numbers[instruction] = len(self.instructions)
            self.instructions.append(instruction)
        return self._numbers[instruction]

    def commonest(self, numbers: Array) -> Instruction | None:
        numbers = numbers[numbers >= 0]
        return self.instructions[int(np.bincount(numbers).argmax())] if numbers.size else None


class _Flow(NamedTuple):
    """What the walk carries back to an operand."""

    slopes: Array
    counts: Array
    masks: Array


class Walk:
    """Through one tape. A wide walk also enters what selects and zeros have dropped."""

    def __init__(self, evaluation: Evaluation, cone: Cone, wide: bool = False) -> None:
        self._evaluation, self._tape, self._cone, self._wide = (
            evaluation,
            evaluation.tape,
            cone,
            wide,
        )
        count = self._tape.count
        self._reached, self._slopes = np.zeros(count, bool), np.zeros(count)
        self._counts, self._masks = np.zeros(count, np.int32), np.full(count, _NONE, np.int32)
        self._found: list[tuple[Array, Array, _Flow, int, int]] = []

    def start_at(self, operand: Operand, user: Instruction) -> None:
        ones = np.ones(operand.tags.shape, np.int64)
        self._reach(operand, _Flow(ones * 1.0, ones, ones * _NONE), user, len(self._tape.entries))

    def start_in_memory(self, uses: Uses, overruled: Array) -> Array:
        """At what the tape's blocks left there. Gives how they wrote each; -1 if they did not."""
        written, (addresses, owners) = self._tape.written, uses.bytes()
        places, there = written.find(addresses)
        if overruled.any():  # by another block's store
            there &= ~np.isin(owners, owners[there & overruled[places]])
        tags = np.where(there, written.tags[places], 0) if there.any() else 0 * addresses
        runs = (np.diff(owners, prepend=-1) != 0) | (np.diff(tags, prepend=0) != -1)
        firsts = np.flatnonzero(runs)
        sizes, own = np.diff(firsts, append=tags.size), uses.where(owners[firsts])
        operand = Operand(tags[firsts], sizes, tags[firsts], "b64")
        self._reach(
            operand, _Flow(own.slopes, own.counts, own.masks), None, len(self._tape.entries)
        )
        places, there = written.find(uses.addresses)
        return np.where(there, written.how[places].astype(int), -1) if there.any() else there - 1

    def run(self) -> Uses:
        """The loads that were reached, made or masked; and the cone learns what lay between."""
        with np.errstate(all="ignore"):
            for time in reversed(range(len(self._tape.entries))):
                entry = self._tape.entries[time]
                if (places := np.flatnonzero(self._reached[entry.nodes])).size:
                    self._enter(entry, places, time)
        self._cone.loads += [load for load in self._tape.loads if load.made]
        if not self._found:
            return Uses.joined([])
        tags, sizes, flows, users, times = zip(*self._found, strict=True)
        lengths, every = [each.size for each in tags], np.concatenate(tags)
        tape, number = self._tape, self._cone.number
        uses = Uses(
            tape.addresses(every),
            np.concatenate(sizes).astype(np.int64),
            *map(np.concatenate, zip(*flows, strict=True)),  # type: ignore[call-arg]
            np.array([number(load.instruction) for load in tape.loads])[tape.load_numbers(every)],
            np.array([_NONE, *map(number, tape.routes)])[every >> tapes.ROUTE_SHIFT],
            np.repeat(users, lengths),
            np.repeat(times, lengths) + (tape.launch << 32),
        )
        masked = every & MASKED != 0
        self._cone.masked = Uses.joined([self._cone.masked, uses.where(masked)])
        return uses.where(~masked)

    def _reach(self, operand: Operand, flow: _Flow, user: Instruction | None, time: int) -> None:
        nodes = operand.nodes
        if (made := nodes != 0).any():
            own = nodes[made]
            self._reached[own] = True
            np.add.at(self._slopes, own, np.nan_to_num(flow.slopes[made]))
            np.add.at(self._counts, own, flow.counts[made].astype(np.int32))
            np.maximum.at(self._masks, own, flow.masks[made].astype(np.int32))
        if (loaded := operand.tags & LOADED != 0).any():
            sizes = np.broadcast_to(operand.sizes, loaded.shape)[loaded]
            own_flow = _Flow(*(each[loaded] for each in flow))
            self._found.append(
                (operand.tags[loaded], sizes, own_flow, self._cone.number(user), time)
            )

    def _enter(self, entry: Entry, places: Array, time: int) -> None:
        nodes, evaluation = entry.first + places, self._evaluation
        operands = [entry.operand_at(index, places) for index in range(len(entry.operands))]
        # A conversion or a select only passes its operand on, to be used as often as it is.
        passes = entry.operator in ("cvt", "select")
        counts = self._counts[nodes] if passes else 0 * nodes + (entry.operator not in _UNCOUNTED)
        slopes = self._slopes[nodes] * ~evaluation.blank[nodes]
        masks, constants = self._masks[nodes], []
        if self._wide and entry.operator in ("add", "fma") and _adds_mask(operands):
            masks = np.full(nodes.size, self._cone.number(entry.instruction))
        edges = _edges(evaluation, entry, operands, evaluation.ideal[nodes])
        for operand, (slope, live) in zip(operands, edges, strict=True):
            shape, own_masks = operand.tags.shape, masks
            along = (slice(None), *[None] * (len(shape) - 1))
            if entry.operator == "select":
                fixed = is_constant(operands[2].tags) & (live != self._wide)
                own_masks = np.where(fixed, self._cone.number(entry.instruction), masks)
            live = np.broadcast_to(live & ~evaluation.blank[nodes][along], shape)
            constants.append(operand.values[live & is_constant(operand.tags)])
            flow = _Flow(slopes[along] * slope, counts[along], own_masks[along])
            # What stands for a masked load is followed even where it is padding.
            kept = (
                live | self._wide | (operand.tags & MASKED != 0) | evaluation.blank[operand.nodes]
            )
            if kept.any():
                flow = _Flow(*(np.broadcast_to(each, shape)[kept] for each in flow))
                some = operand.taken(shape, (kept,))
                self._reach(some, flow, entry.instruction, time)
        if (shown := ~evaluation.blank[nodes]).any():
            fixed = np.unique(np.concatenate([np.zeros(0), *constants]))
            fixed = fixed[fixed != 0] if entry.operator not in ("bits", "select") else fixed[:0]
            exchanged = any((each.tags > ORIGIN).any() for each in operands)
            when = time + (self._tape.launch << 32)
            ideals = evaluation.ideal[nodes[shown]]
            tape, below = (
                (self._tape.launch, self._tape.clusters[0]),
                [o.nodes[shown] for o in operands],
            )
            self._cone.visited.append(
                Visited(
                    entry.instruction,
                    entry.operator,
                    ideals,
                    fixed,
                    when,
                    tape,
                    exchanged,
                    nodes[shown],
                    below,
                )
            )


def _adds_mask(operands: Sequence[Operand]) -> bool:
    return any((each.values <= _MASKING_TERM).any() for each in operands[-2:])


def _edges(
    evaluation: Evaluation, entry: Entry, operands: Sequence[Operand], result: Array
) -> Iterator[tuple[Array | float, Array]]:
    """For each operand: the result's derivative by it, and where the result depends on it."""
    name, always = entry.operator, np.array(True)
    if name == "select":
        first = operands[2].bits != 0
        decided = ~is_constant(operands[2].tags)
        yield from ((1.0 * first, first | decided), (1.0 * ~first, ~first | decided), (0.0, always))
    elif name in ("product", "mul", "fma"):
        a, b = (evaluation.read(each) for each in operands[:2])
        live = ~(a.blank | b.blank)
        yield from ((entry.sign * b.ideal, live), (entry.sign * a.ideal, live))
        yield from [(1.0, always)] * (len(operands) - 2)
    elif name in OPERATORS:
        slopes = OPERATORS[name].slopes(result, *(evaluation.read(each).ideal for each in operands))
        free = ~np.isin(result, limits_of(entry) or ())
        yield from ((slope * free, always) for slope in slopes)
    else:
        yield from [(0.0 if name == "compare" else 1.0, always)] * len(operands)


def cone_in_memory(ideals: Ideals, address: int, size: int, wide: bool = False) -> Cone:
    """Of some bytes after the last launch."""
    start = (address + size - 1, size, 1.0, 1, _NONE, _NONE, _NONE, _NONE, 0)
    uses = Uses(*(np.array([each]) for each in start))
    return _through_launches(ideals, Cone(), uses, len(ideals.history.launches), wide)


def cone_of_operand(
    ideals: Ideals, evaluation: Evaluation, operand: Operand, user: Instruction
) -> Cone:
    walk = Walk(evaluation, cone := Cone())
    walk.start_at(operand, user)
    return _through_launches(ideals, cone, walk.run(), evaluation.tape.launch, False)


def _through_launches(ideals: Ideals, cone: Cone, uses: Uses, before: int, wide: bool) -> Cone:
    for index in reversed(range(before)):
        ran = ideals.history.launches[index]
        if not (written := ran.write_counts(uses.addresses) > 0).any():
            continue
        own, parts = uses.where(written), [uses.where(~written)]
        added = np.zeros(own.addresses.size, bool)
        for evaluation in ideals.evaluations(index, ran.spans.writers(own.addresses)):
            walk = Walk(evaluation, cone, wide)
            ways = walk.start_in_memory(own, ideals.history.overruled(evaluation.tape))
            added |= ways == tapes.ADDED
            cone.overwritten |= bool(
                (ways[ran.write_counts(own.addresses) > 1] == tapes.STORED).any()
                and not evaluation.tape.atomic
            )
            cone.store = cone.store or store_of(evaluation.tape, int(own.addresses[0]))[0]
            parts.append(walk.run())
        uses = Uses.joined([*parts, own.where(added)])
    cone.inputs = uses
    cone.visited.sort(key=lambda each: each.time)
    return cone


def store_of(tape: tapes.Tape, address: int) -> tuple[Instruction | None, int]:
    """The last instruction of a tape to write a byte, and its thread."""
    for store in reversed(tape.stores):
        if (
            hits := np.flatnonzero(
                (store.addresses <= address) & (address < store.addresses + store.size)
            )
        ).size:
            return store.instruction, int(store.threads[hits[-1]])
    return None, 0


class Usage(NamedTuple):
    """Of one buffer by one cone."""

    named: Named
    numbers: Array  # the elements' flat indices, in rising order
    counts: Array
    slopes: Array
    uses: Uses  # one for each element and each use of it
    used: Array  # the element of each of those

    def uses_of(self, numbers: Array) -> Uses:
        return self.uses.where(np.isin(self.used, numbers))


def usages(names: Names, uses: Uses) -> dict[str, Usage]:
    found = {}
    addresses, owners = uses.bytes()
    for named, places, numbers in names.split(addresses):
        new = (np.diff(numbers, prepend=-1) != 0) | (np.diff(owners[places], prepend=-1) != 0)
        own, used = uses.where(owners[places][new]), numbers[new]
        distinct, slots = np.unique(used, return_inverse=True)
        counts = np.maximum(np.bincount(slots, own.counts), 1).astype(np.int64)
        slopes = np.bincount(slots, np.nan_to_num(own.slopes))
        found[named.name] = Usage(named, distinct, counts, slopes, own, used)
    return found

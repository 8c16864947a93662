"""The ideals of what launches left in memory, worked out block by block as they are asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.memory.regions import SLOT_BITS
from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Instruction
from ptxsplice.numerics import formats
from ptxsplice.provenance import tape as tapes
from ptxsplice.provenance.exact import Evaluation, Source
from ptxsplice.provenance.history import History
from ptxsplice.provenance.tape import DATA, LOADED, ORIGIN, Tape, is_loaded, located

_KEPT_BYTES = 128 << 20  # of the latest tapes, which are often wanted again


class _Rows(NamedTuple):
    """Values in memory, each under the address of its highest byte."""

    addresses: Array
    how: Array
    copied: Array  # the address from which it was copied, or 0
    actual: Array
    ideal: Array
    slack: Array
    whole: Array


@dataclass
class _Left:
    """By the blocks of one launch that have been followed."""

    clusters: set[int] = field(default_factory=set)
    parts: list[_Rows] = field(default_factory=list)

    def rows(self) -> _Rows:
        if len(self.parts) > 1:
            self.parts = [_merged(self.parts)]
        return self.parts[0]


def _merged(parts: Sequence[_Rows]) -> _Rows:
    rows = _Rows(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(rows.addresses, kind="stable")
    rows = _Rows(*(column[order] for column in rows))
    firsts = np.flatnonzero(np.diff(rows.addresses, prepend=0))
    one = _Rows(*(column[firsts] for column in rows))
    if firsts.size == order.size:
        return one
    ways = {tapes.ADDED: np.add, tapes.GREATEST: np.fmax, tapes.LEAST: np.fmin}
    for how, combine in ways.items():
        own = one.how == how
        one.ideal[own] = combine.reduceat(rows.ideal, firsts)[own]
        one.slack[own] = (np.add if how == tapes.ADDED else np.fmax).reduceat(rows.slack, firsts)[
            own
        ]
    return one


class Ideals:
    def __init__(self, history: History) -> None:
        self.history = history
        self.tipped: dict[Instruction, int] = {}
        self.may_hide_rounding: Instruction | None = None
        self.types: dict[int, set[str]] = {}  # by slot: those of the values that were stored there
        self.recorded = 0  # bytes of tapes so far
        self._left = [_Left() for _ in history.launches]
        self._recent: list[Evaluation] = []

    def followed(self, launch: int) -> set[int]:
        return self._left[launch].clusters

    def follow(self, launch: int, clusters: Sequence[int]) -> None:
        new = [cluster for cluster in clusters if cluster not in self.followed(launch)]
        for tape in self.history.tapes(launch, new):
            evaluation, left = self._evaluated(tape), self._left[launch]
            self.recorded += tape.size
            left.clusters.update(tape.clusters)
            left.parts.append(self._rows(evaluation))
            self.may_hide_rounding = self.may_hide_rounding or evaluation.may_hide_rounding
            for instruction, count in evaluation.tipped.items():
                self.tipped[instruction] = self.tipped.get(instruction, 0) + count

    def evaluations(self, launch: int, clusters: Sequence[int]) -> Iterator[Evaluation]:
        """Of tapes that hold each of some clusters once, and perhaps others."""
        wanted, held = set(clusters), set[int]()
        for each in self._recent[::-1]:
            own = set(each.tape.clusters)
            if each.tape.launch == launch and own & wanted and not own & held:
                held |= own
                yield each
        yield from map(self._evaluated, self.history.tapes(launch, sorted(wanted - held)))

    def at(self, launch: int, addresses: Array, values: Array, type: str) -> tuple[Array, Array]:
        """The ideals and slacks of values before a launch, by their highest bytes.

        The blocks that wrote them must have been followed.
        """
        ideal, slack = values.copy(), np.zeros(values.shape)
        for index, places in self.history.last_writes(addresses, launch):
            if not self._left[index].parts:
                continue
            rows = self._left[index].rows()
            found, there = located(rows.addresses, addresses[places])
            places, own = places[there], _Rows(*(column[found[there]] for column in rows))
            seen = values[places]
            source = Source(np.where(own.how == tapes.STORED, own.actual, seen), *own[4:])
            ideal[places], slack[places] = source.seen_as(seen, type)
            if (copies := own.copied != 0).any():
                earlier = self.at(index, own.copied[copies], seen[copies], type)
                ideal[places[copies]], slack[places[copies]] = earlier
            if (sums := own.how == tapes.ADDED).any() and formats.is_float(type):
                size = formats.storage(type).itemsize
                bits = self.history.bits(own.addresses[sums] - (size - 1), size, index)
                earlier = self.at(index, own.addresses[sums], formats.to_float64(bits, type), type)
                ideal[places[sums]] += earlier[0]
                slack[places[sums]] += earlier[1]
        return ideal, slack

    def _evaluated(self, tape: Tape) -> Evaluation:
        """The earlier blocks whose results it loaded are followed first."""
        made = [load for load in tape.loads if load.made]
        slots = {slot for ran in self.history.launches[: tape.launch] for slot in ran.before}
        spans = [
            (load.addresses[:, None] + np.arange(load.size)).ravel()
            for load in made
            if slots.intersection((load.addresses >> SLOT_BITS).tolist())
        ]
        addresses = np.concatenate([np.zeros(0, np.int64), *spans])
        for index in range(tape.launch if spans else 0):
            self.follow(index, self.history.launches[index].spans.writers(addresses))

        def earlier(tops: Array, values: Array, type: str) -> tuple[Array, Array]:
            return self.at(tape.launch, tops, values, type)

        while self._recent and sum(e.tape.size for e in self._recent) + tape.size > _KEPT_BYTES:
            del self._recent[-1]  # the first ones hold the elements that are looked at first
        self._recent.append(evaluation := Evaluation(tape, earlier if spans else None))
        return evaluation

    def _rows(self, evaluation: Evaluation) -> _Rows:
        tape, written = evaluation.tape, evaluation.tape.written
        origins = written.tags & ORIGIN
        nodes = np.where((origins >= DATA) & (origins < LOADED), origins >> 4, 0)
        highest = (nodes != 0) & (np.append(nodes[1:], 0) != nodes)
        highest |= (nodes != 0) & (np.append(origins[1:], 0) != origins + 1)
        overruled = np.cumsum(np.append(0, self.history.overruled(tape)))
        ends = np.arange(1, origins.size + 1)
        highest &= overruled[ends] == overruled[np.maximum(ends - 1 - (origins & 15), 0)]
        copied = np.zeros(origins.size, np.int64)
        if tape.launch and (loaded := is_loaded(origins)).any():
            copied[loaded] = tape.addresses(origins[loaded])
        kept = highest | (copied != 0)
        self._note_types(tape, written.addresses[highest], nodes[highest])
        source = evaluation.source(nodes[kept])
        return _Rows(written.addresses[kept], written.how[kept], copied[kept], *source)

    def _note_types(self, tape: Tape, addresses: Array, nodes: Array) -> None:
        slots, firsts = np.unique(addresses >> SLOT_BITS, return_index=True)
        for slot, node in zip(slots.tolist(), nodes[firsts].tolist(), strict=True):
            self.types.setdefault(slot, set()).add(tape.entries[tape.entry_number(node)].type)

"""Finds the pairs of accesses that touch one byte, of which at least one writes it.

Only neighbours in time are paired: each access with the plain writes before and after it. If all
of those are ordered, then so is every other pair.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.sanitizer import entries as tables
from ptxsplice.emulator.sanitizer.entries import Entries, Part
from ptxsplice.emulator.sanitizer.events import SHARED, Role
from ptxsplice.emulator.values import Array

_WINDOW_ROWS = 1 << 16
_WIDEST = 16  # bytes of one entry
_CLUSTER_SHIFT = 23  # no cluster has more shared bytes
# Strong writes need not be ordered among themselves, so a plain read meets several on each side.
_STRONG_NEIGHBOURS = 4


class Conflicts(NamedTuple):
    """Pairs of rows of `entries`, the earlier one first."""

    entries: Entries
    first: Array
    second: Array
    # A read may rely on any of several writes of one value: these pairs, and other such writes.
    doubled: Array
    doubles: Array


def conflicts(parts: Sequence[Part], narrow_scopes: bool) -> Iterator[Conflicts]:
    """Of the accesses to one memory, window by window.

    With `narrow_scopes`, strong accesses are paired with each other too.
    """
    # A buffer's cells mostly stay open, so small windows would only carry them along.
    rows = [_WINDOW_ROWS << 4 * (bool(parts) and parts[0].access.memory != SHARED)]
    cells: _Cells | None = None
    for window in tables.windows(parts, rows):
        known = 0
        if cells:
            kept = cells.still_open()
            known, window = kept.length, tables.concatenated([kept, window])
            rows[0] = max(rows[0], 2 * known)
        cells = _Cells(window)
        yield cells.conflicts(known, narrow_scopes)


class _Cells:
    """Entries cut into cells, which no write divides, and sorted by cell and then by time."""

    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._place = entries.address
        if entries.memory[0] == SHARED:
            self._place = self._place + (entries.cluster.astype(np.int64) << _CLUSTER_SHIFT)
        self._cell, self._row = _sorted(*_cut(self._place, entries.size, entries.role))
        self._role = entries.role[self._row]
        self._writes = np.flatnonzero(self._role == Role.WRITE)

    def conflicts(self, known: int, narrow_scopes: bool) -> Conflicts:
        """Those whose later side is not among the first `known` entries."""
        plain = self._role == Role.WRITE
        earlier = np.cumsum(plain) - plain  # how many plain writes lie before each
        others = np.flatnonzero(~plain)
        pairs = [
            _neighbours(self._cell, np.arange(len(plain)), self._writes, earlier - 1),
            _neighbours(self._cell, others, self._writes, earlier[others])[::-1],
        ]
        if (self._role == Role.STRONG_WRITE).any():
            pairs += self._strong_pairs(plain, narrow_scopes)
        before, after = (np.concatenate(side) for side in zip(*pairs, strict=True))
        new = self._row[after] >= known
        before, after = before[new], after[new]
        harmful = ~self._harmless(self._row[before], self._row[after])
        before, after = before[harmful], after[harmful]
        doubled, doubles = self._doubles(before, after, earlier)
        return Conflicts(self._entries, self._row[before], self._row[after], doubled, doubles)

    def still_open(self) -> Entries:
        """What later accesses must be paired with: each cell's latest value and all since."""
        cell, writes = self._cell, self._writes
        starts = writes[~self._repeats()]
        if len(starts):
            later = np.searchsorted(starts, np.arange(len(cell)), side="right")
            following = starts[np.minimum(later, len(starts) - 1)]
            live = (later == len(starts)) | (cell[following] != cell)
            # Of many writes of one value, the first and the latest few will do.
            live[writes[:-64][cell[writes[64:]] == cell[writes[:-64]]]] = False
            live[starts[np.append(cell[starts[1:]] != cell[starts[:-1]], True)]] = True
        else:
            live = np.ones(len(cell), bool)
        kept = np.zeros(self._entries.length, bool)
        kept[self._row[live]] = True
        return self._entries.take(self._latest(np.flatnonzero(kept)))

    def _latest(self, rows: Array) -> Array:
        """Without the accesses that their thread has made again, at the same instruction."""
        if len(rows) < _WINDOW_ROWS // 2:
            return rows
        entries, key = self._entries, self._place[rows].astype(np.uint64)
        for column in (entries.cluster, entries.thread, entries.site, entries.role):
            key = (key ^ key >> 31) * np.uint64(0x9E3779B97F4A7C15) + column[rows].astype(np.uint64)
        return np.sort(rows[::-1][np.unique(key[::-1], return_index=True)[1]])

    def _strong_pairs(self, plain: Array, narrow_scopes: bool) -> Iterator[tuple[Array, Array]]:
        """Strong writes against the reads between the same two plain writes."""
        stretch = np.cumsum(plain | (np.diff(self._cell, prepend=-1) != 0))
        reads, peeks, updates = (
            np.flatnonzero(self._role == role)
            for role in (Role.READ, Role.STRONG_READ, Role.STRONG_WRITE)
        )
        meetings = [(reads, updates, _STRONG_NEIGHBOURS), (updates, reads, _STRONG_NEIGHBOURS)]
        if narrow_scopes:
            meetings += [(peeks, updates, 1), (updates, updates, 1)]
        for these, those, reach in meetings:
            before = np.searchsorted(those, these) - 1
            after = np.searchsorted(those, these, side="right")
            for step in range(reach):
                yield _neighbours(stretch, these, those, before - step)
                yield _neighbours(stretch, these, those, after + step)[::-1]

    def _harmless(self, first: Array, second: Array) -> Array:
        """Pairs whose later side stores what the memory holds anyway."""
        entries = self._entries
        together = entries.time[first] == entries.time[second]
        if not together.any():
            return np.asarray(entries.silent[second])
        together &= entries.batch[first] == entries.batch[second]
        together &= entries.role[second] == Role.WRITE
        agreed = ~(entries.overruled[first] | entries.overruled[second])
        return np.where(together, agreed, entries.silent[second])

    def _repeats(self) -> Array:
        """For each plain write, whether it stores the same as the one before it."""
        cell, row = self._cell[self._writes], self._row[self._writes]
        repeats = np.zeros(len(row), bool)
        repeats[1:] = (cell[1:] == cell[:-1]) & self._harmless(row[:-1], row[1:])
        return repeats

    def _doubles(self, before: Array, after: Array, earlier: Array) -> tuple[Array, Array]:
        """For reads of a repeated value: its first writer, and those nearest to the reader."""
        repeats, none = self._repeats(), np.zeros(0, np.int64)
        if not repeats.any():
            return none, none
        pairs = np.flatnonzero(
            (self._role[before] == Role.WRITE) & (self._role[after] <= Role.STRONG_READ)
        )
        pairs = pairs[repeats[earlier[before[pairs]]]]
        entries, rows, reader = self._entries, self._row[self._writes], self._row[after[pairs]]
        run = np.cumsum(~repeats) - 1
        own_run = run[earlier[before[pairs]]]

        def key(runs: Array, rows: Array) -> Array:
            who = (entries.cluster[rows].astype(np.int64) << 14) + entries.thread[rows]
            return np.asarray((runs << 38) + who)

        keys = key(run, rows)
        order = np.argsort(keys, kind="stable")
        nearest = np.searchsorted(keys[order], key(own_run, reader))
        doubles = np.concatenate(
            [
                np.flatnonzero(~repeats)[own_run],
                order[np.minimum(nearest, len(order) - 1)],
                order[nearest - 1],
            ]
        )
        usable = (run[doubles] == np.tile(own_run, 3)) & (rows[doubles] < np.tile(reader, 3))
        return np.tile(pairs, 3)[usable], rows[doubles[usable]]


def _neighbours(group: Array, these: Array, those: Array, index: Array) -> tuple[Array, Array]:
    """`those[index]` and `these`, where the former exists and the two are of one group."""
    exists = (index >= 0) & (index < len(those))
    these, others = these[exists], those[index[exists]]
    same = group[others] == group[these]
    return others[same], these[same]


def _cut(place: Array, size: Array, role: Array) -> tuple[Array, Array]:
    """Each entry's cells, and the entry of each. A cell is as wide as the narrowest write near."""
    writes = role >= Role.STRONG_WRITE
    widths = np.flatnonzero(np.bincount(size[writes])).tolist() or [_WIDEST]
    width: Array = np.full(len(place), widths[-1])
    for narrower in widths[-2::-1]:
        chunk = place // _WIDEST
        width[np.isin(chunk, chunk[writes & (size == narrower)])] = narrower
    start, pieces = place & -width, np.maximum(size // width, 1)
    if pieces.max() == 1:
        return start, np.arange(len(place))
    row = np.repeat(np.arange(len(place)), pieces)
    within = np.arange(len(row)) - (np.cumsum(pieces) - pieces)[row]
    return start[row] + within * width[row], row


def _sorted(cell: Array, row: Array) -> tuple[Array, Array]:
    bits = int(row[-1]).bit_length()
    if int(cell.max()).bit_length() + bits > 63:
        order = np.argsort(cell, kind="stable")
        return cell[order], row[order]
    both = np.sort(cell << bits | row)  # several times as fast as a stable argsort
    return both >> bits, both & (1 << bits) - 1

"""Finds two warps' accesses to one shared byte that nothing orders, where one changes it.

For each cell and warp a table holds the number of the latest read, write and atomic. Most
accesses follow a barrier and need no look at them; reads are entered only once a write comes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.findings import Finding, at, first
from ptxsplice.emulator.layout import Extents, aligned
from ptxsplice.emulator.memory import tables
from ptxsplice.emulator.memory.ordering import Ordering
from ptxsplice.emulator.values import EVERY, NONE, Array, as_mask, both
from ptxsplice.source import Span

RACE = "shared-memory race"
_HINT = "put a barrier between the two accesses, or give each warp its own addresses"
_SMALL, _MOST_UNENTERED_ITEMS = 1 << 11, 1 << 23  # lanes of one read, and of all unentered ones
# Volatile and relaxed accesses count as atomic: they never race with each other.
_VERBS = {"read": "read", "write": "wrote", "peek": "read", "atomic": "atomically wrote"}


class Access(NamedTuple):
    offsets: Array
    size: int
    mask: Array
    span: Span


class OpenTables(NamedTuple):
    """For machine code that checks and enters its own reads. Tables are [block, cell, warp]."""

    reads: Array
    writes: Array | None  # None if all are settled
    clock: Array
    cell: int
    first_number: int


class Races:
    def __init__(
        self, ordering: Ordering, blocks: int, warps: int, extents: Extents, cell: int
    ) -> None:
        self._ordering = ordering
        self._blocks = blocks
        self._warp = np.arange(warps).reshape(1, -1, 1)
        self._extents = extents
        self._cell = cell  # no store is narrower, so a cell's bytes share one history
        self._shape = (1, aligned(extents.end + 1, 16) // cell, warps)
        self._tables: dict[str, Array] = {}
        self._latest = dict.fromkeys(_VERBS, 0)
        self._unentered: dict[Hashable, tuple[str, Access, int]] = {}  # in the order of time
        self._unentered_items = 0
        self._spans: list[Span] = []  # by the number of the access, less one

    def read(self, access: Access, atomic: bool) -> None:
        kind, (offsets, size, mask, _) = "peek" if atomic else "read", access
        number = self._number(access)
        key: Hashable = number
        if offsets.size <= _SMALL and mask.size <= _SMALL:
            key = kind, size, offsets.shape, offsets.tobytes(), mask.shape, mask.tobytes()
        # A read that is made again, with no write in between, passes as it did before.
        if self._unentered.pop(key, None) is None:
            self._check_read(access, atomic)
            self._unentered_items += max(offsets.size, mask.size, _SMALL)
        self._unentered[key] = kind, access, number
        if self._unentered_items > _MOST_UNENTERED_ITEMS:
            self._enter_reads()

    def write(self, access: Access, atomic: bool, changes: Callable[[], Array]) -> bool:
        """Check a store before it is made; say whether several warps may take part in one cell.

        `changes` gives the lanes that alter memory: a store of what is there already is harmless.
        """
        self._enter_reads()
        rivals = ("read", "write") if atomic else ("read", "write", "peek", "atomic")
        excused = [self._check(access, "writes", kind, changes) for kind in rivals]
        number = self._number(access)
        if atomic:
            self._enter("atomic", access, number)
            return False
        contested = self._contested(access)
        if contested or any(excused):
            self._set_writers(access, as_mask(changes()) if any(excused) else EVERY, 0)
            self._enter("write", access, number)
        else:
            self._set_writers(access, EVERY, number)
        self._latest["write"] = number
        return contested

    def opened(self, spans: Sequence[Span]) -> OpenTables | None:
        """Number some plain reads that are about to be made; None if atomics may rival them."""
        ordering = self._ordering
        if self._latest["atomic"] > ordering.settled:
            return None
        self._enter_reads()
        reads = self._table("read", np.empty((self._blocks, 0)))
        writes = self._tables["write"] if self._latest["write"] > ordering.settled else None
        first = len(self._spans) + 1
        self._spans += spans
        self._latest["read"] = ordering.now = len(self._spans)
        return OpenTables(reads, writes, np.ascontiguousarray(ordering.clock), self._cell, first)

    def overruled(self, access: Access, lanes: Array) -> None:
        """After a store that several warps made, `lanes` find another value than their own."""
        times = self._times("write", access)
        others = self._late(times) & (times == self._ordering.now)
        self._report(access, "writes", "write", times, others & lanes[..., None, None])

    def _number(self, access: Access) -> int:
        self._spans.append(access.span)
        self._ordering.now = len(self._spans)
        return self._ordering.now

    def _check_read(self, access: Access, atomic: bool) -> None:
        if rivals := self._rivals("write", access):
            times, late = rivals
            # A warp may rely on any of several that wrote the same value.
            trusted = ((times > 0) & ~late).any(axis=-1, keepdims=True)
            self._report(access, "reads", "write", times, late & ~trusted)
        if not atomic:
            self._check(access, "reads", "atomic", lambda: EVERY)

    def _check(self, access: Access, verb: str, kind: str, matters: Callable[[], Array]) -> bool:
        """Report a conflict with earlier accesses of a kind; say whether one was excused."""
        if rivals := self._rivals(kind, access):
            times, late = rivals
            self._report(access, verb, kind, times, late & matters()[..., None, None])
        return rivals is not None

    def _rivals(self, kind: str, access: Access) -> tuple[Array, Array] | None:
        """The times of a kind's accesses to the same cells, and which are late, if any is."""
        settled = self._ordering.settled_in(access.mask)
        if self._latest[kind] <= settled:
            return None
        times = self._times(kind, access)
        if times.item(times.argmax()) <= settled:
            return None
        late = self._late(times)
        found = np.count_nonzero(late) and (late & access.mask[..., None, None]).any()
        return (times, late) if found else None

    def _contested(self, access: Access) -> bool:
        """Whether two warps may write one cell. Where blocks share addresses, one look does."""
        rows, mask = tables.rows_at(access.offsets, access.size), access.mask
        if rows.shape[1] == self._warp.size and tables.tile_of(rows):
            return False
        if len(rows) == 1 < len(mask):
            mask = as_mask(np.asarray(mask.any(axis=0, keepdims=True)))
        owners = np.empty((len(rows), self._shape[1], 1), self._warp.dtype)
        tables.put(owners, rows, self._warp[..., None], mask)
        return bool(((tables.take(owners, rows)[..., 0] != self._warp) & mask).any())

    def _times(self, kind: str, access: Access) -> Array:
        """[block, warp, lane, cell, other warp]"""
        table, size = self._tables[kind], max(access.size, self._cell)
        rows = table.reshape(len(table), -1, size // self._cell * table.shape[2])
        times = tables.take(rows, tables.rows_at(access.offsets, size))
        return times.reshape(*times.shape[:3], -1, table.shape[2])

    def _late(self, times: Array) -> Array:
        return times > self._ordering.clock[:, :, None, None, :]

    def _report(self, access: Access, verb: str, kind: str, times: Array, late: Array) -> None:
        late = late & access.mask[..., None, None]
        if late.any():
            index = first(late)
            line = self._spans[at(times, index) - 1].line
            place = self._extents.describe(at(access.offsets, index))
            detail = (
                f"warp {index[1]} {verb} what warp {index[4]} {_VERBS[kind]} at line {line}, "
                f"with no barrier between them ({place})"
            )
            raise Finding(RACE, late, detail, hint=_HINT)

    def _enter_reads(self) -> None:
        for kind, access, number in self._unentered.values():
            if number > self._ordering.settled_in(access.mask):
                self._enter(kind, access, number)
        self._unentered.clear()
        self._unentered_items = 0

    def _table(self, kind: str, *arrays: Array) -> Array:
        table = self._tables[kind] if kind in self._tables else np.zeros(self._shape, np.int32)
        self._tables[kind] = tables.widened(table, self._blocks, *arrays)
        return self._tables[kind]

    def _enter(self, kind: str, access: Access, number: int) -> None:
        table = self._table(kind, access.offsets, access.mask)
        rows = table.reshape(len(table), -1, 1)
        start = tables.rows_at(access.offsets, self._cell) * table.shape[2] + self._warp
        stamp = np.full((1, 1, 1, 1), number, np.int32)
        for cell in range(max(1, access.size // self._cell)):
            tables.put(rows, start + cell * table.shape[2], stamp, access.mask)
        self._latest[kind] = number

    def _set_writers(self, access: Access, lanes: Array, number: int) -> None:
        """Forget who wrote some lanes' cells, and give their own warp that number."""
        mask = both(access.mask, lanes)
        if mask is not NONE:
            table, cells = self._table("write", access.offsets, mask), access.size // self._cell
            warps = table.shape[2]
            own = _own_places(warps, cells) * number
            rows = table.reshape(len(table), -1, cells * warps)
            tables.put(rows, tables.rows_at(access.offsets, access.size), own, mask)


@functools.cache
def _own_places(warps: int, cells: int) -> Array:
    """[1, warp, 1, cell and warp]: ones where the two warps are the same."""
    return np.tile(np.eye(warps, dtype=np.int32), cells).reshape(1, warps, 1, -1)

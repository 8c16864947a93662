"""The shared memory of a batch of blocks, with its undefined bits and its asynchronous users."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ptxsplice.emulator.clusters import ClusterExtents
from ptxsplice.emulator.findings import Finding, at, first
from ptxsplice.emulator.layout import Extents, aligned
from ptxsplice.emulator.memory import tables
from ptxsplice.emulator.memory.arrivals import Arrivals
from ptxsplice.emulator.memory.bounds import checked
from ptxsplice.emulator.memory.flight import InFlight
from ptxsplice.emulator.memory.races import RACE, Access, OpenTables, Races
from ptxsplice.emulator.values import Array, Partial, Value, bits_of, extremes, holes_of, simplified
from ptxsplice.source import Span

UNWRITTEN = "where nothing defined had been written"
_CHUNK = 16  # no access is wider


class Exposed(NamedTuple):
    """The tables, for machine code that makes loads by itself."""

    data: Array
    holes: Array  # the gaps between variables among them
    races: OpenTables | None
    # Under the sanitizer: for [block, warp, cell] the lanes that have read it, and a cell's bytes.
    readers: tuple[Array, int] | None = None


class SharedMemory:
    def __init__(self, blocks: int, extents: Extents, checks: bool, races: Races | None) -> None:
        self.extents = extents
        self._blocks = blocks
        self._races = races
        size = aligned(extents.end + 1, _CHUNK)
        self._data: Array = np.zeros((1, size), np.uint8)
        self._holes: Array | None = np.full((1, size), 0xFF, np.uint8) if checks else None
        self._stored_origins: dict[str, None] = {}  # of the undefined values that were stored
        self.copies: InFlight[tuple[Access, Value]] = InFlight()  # cp.async
        self.arrivals = Arrivals()  # of bulk copies
        self.products: InFlight[Access] = InFlight()  # what wgmma is still reading

    def access(self, offsets: Array, size: int, mask: Array, span: Span, verb: str) -> Access:
        if isinstance(self.extents, ClusterExtents):
            offsets = self.extents.offsets(offsets, mask, verb)
        offsets = checked(simplified(offsets), size, mask, self.extents, verb)
        return Access(offsets, size, mask, span)

    def load(self, access: Access, dtype: DTypeLike, atomic: bool = False) -> Value:
        if self._races:
            self._races.read(access, atomic)
        return self.peek(access, dtype)

    def exposed(self, loads: Sequence[Span]) -> Exposed | None:
        """None where such code could not make all the checks."""
        races = self._races.opened(loads) if self._races else None
        if isinstance(self.extents, ClusterExtents) or (self._races and not races):
            return None
        return Exposed(self._data, self._gaps if self._holes is None else self._holes, races)

    @functools.cached_property
    def _gaps(self) -> Array:
        return self.extents.outside(np.arange(self._data.shape[1]), 1)[None]

    def peek(self, access: Access, dtype: DTypeLike) -> Value:
        """Read without counting as an access."""
        bits = _take(self._data, access, dtype)
        if self._holes is not None:
            holes = _take(self._holes, access, dtype)
            if _any_within(holes, access.mask):
                return Partial(bits, holes, self._origins(access, holes.any(axis=3) & access.mask))
        return bits

    def store(self, access: Access, value: Value, atomic: bool = False) -> None:
        changes = functools.cache(lambda: self._differs(access, value, exactly=True))
        if self._holes is not None:
            self._spare_products(access)
        contested = self._races and self._races.write(access, atomic, changes)
        self.poke(access, value)
        if self._races and contested:
            self._races.overruled(access, self._differs(access, value, exactly=False))

    def poke(self, access: Access, value: Value) -> None:
        """Write without counting as an access."""
        self._data = self._put(self._data, access, bits_of(value))
        if self._holes is not None:
            self._holes = self._put(self._holes, access, holes_of(value))
            if isinstance(value, Partial):
                self._stored_origins.update(dict.fromkeys(value.origins))

    def reveal(self, mbarrier: int, blocks: Array, phase: Array) -> None:
        """A wait has passed, so the bulk copies of the mbarrier's earlier phases have ended."""
        for access, data in self.arrivals.reveal(mbarrier, blocks, phase):
            if isinstance(data, Partial):
                self.poke(access, data)
            else:
                self.spoil(access, access.mask, undefined=False)

    def note_atomic(self, access: Access) -> None:
        if self._races:
            self._races.write(access, True, lambda: access.mask)

    def rows(self, dtype: DTypeLike, access: Access) -> tuple[Array, Array]:
        """All blocks' memory as one row of items, and each lane's place in it."""
        if len(self._data) < self._blocks:
            self._data = np.repeat(self._data, self._blocks, axis=0)
        items = self._data.view(dtype)
        return items.reshape(-1), tables.flat_rows(items, access.offsets // items.itemsize)

    def spoil(self, access: Access, lanes: Array, undefined: bool = True) -> None:
        """Make what some lanes access undefined, or defined, and leave its bits."""
        if self._holes is not None:
            holes = np.full((1, 1, 1, access.size), 0xFF * undefined, np.uint8)
            self._holes = self._put(self._holes, access._replace(mask=lanes), holes)

    def _put(self, table: Array, access: Access, items: Array) -> Array:
        table = tables.widened(table, self._blocks, access.offsets, access.mask, items)
        rows = table.view(items.dtype).reshape(len(table), -1, items.shape[3])
        tables.put(rows, tables.rows_at(access.offsets, access.size), items, access.mask)
        return table

    def _differs(self, access: Access, value: Value, exactly: bool) -> Array:
        """Lanes whose value is not what memory holds: in its defined bits, or its holes too."""
        assert self._holes is not None
        bits, holes = bits_of(value), holes_of(value)
        held = _take(self._holes, access, bits.dtype)
        different = (_take(self._data, access, bits.dtype) ^ bits) & ~(held | holes)
        return np.asarray((different | (held ^ holes) if exactly else different).any(axis=3))

    def _overlap(self, access: Access, other: Access, lanes: Array) -> Array:
        """The lanes of `access` that touch what the given lanes of `other` do."""
        size = max(access.size, other.size)
        touched: Array = np.zeros((1, self._data.shape[1] // size, 1), bool)
        touched = tables.widened(touched, self._blocks, other.offsets, lanes)
        tables.put(touched, other.offsets // size, np.ones((1, 1, 1, 1), bool), lanes)
        hit: Array = tables.take(touched, access.offsets // size)[..., 0] & access.mask
        return hit

    def _origins(self, access: Access, lanes: Array) -> tuple[str, ...]:
        read = f"shared memory that line {access.span.line} read"
        for (copy, _), pending in self.copies:
            if (self._overlap(access, copy, pending) & lanes).any():
                return (f"{read} in a race with the cp.async of line {copy.span.line}",)
        for copy in self.arrivals:
            if (self._overlap(access, copy, copy.mask) & lanes).any():
                return (f"{read} in a race with the bulk copy of line {copy.span.line}",)
        return (f"{read} {UNWRITTEN}", *list(self._stored_origins)[-2:])

    def _spare_products(self, access: Access) -> None:
        for product, pending in self.products:
            (low, high), (least, greatest) = extremes(product.offsets), extremes(access.offsets)
            if greatest + access.size <= low or least >= high + product.size:
                continue
            if (lanes := self._overlap(access, product, pending)).any():
                place = self.extents.describe(at(access.offsets, first(lanes)))
                detail = f"the wgmma of line {product.span.line} is still reading {place}"
                hint = "wait for it with wgmma.wait_group before its operands are overwritten"
                raise Finding(RACE, lanes, detail, hint=hint)


def _any_within(items: Array, mask: Array) -> bool:
    """Whether some lane of the mask has an item that is not zero."""
    if not items.item(items.argmax()):
        return False
    alike = tuple(axis for axis in range(3) if mask.shape[axis] == 1)
    return bool((items.max(axis=(*alike, 3), keepdims=True)[..., 0] * mask).any())


def _take(table: Array, access: Access, dtype: DTypeLike) -> Array:
    items = table.view(dtype)
    rows = items.reshape(len(table), -1, access.size // items.itemsize)
    return tables.take(rows, tables.rows_at(access.offsets, access.size))

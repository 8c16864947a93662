"""Device memory: buffers, module variables and constant banks, each far from the others."""

from __future__ import annotations

import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ptxsplice.emulator.findings import defined
from ptxsplice.emulator.layout import Extents, aligned
from ptxsplice.emulator.memory.bounds import checked
from ptxsplice.emulator.memory.tables import rows_at
from ptxsplice.emulator.values import EVERY, Array, Partial, Value
from ptxsplice.source import PtxspliceError, limits

# The bits above these choose a slot. A region starts in the middle of its own, so an address
# that has strayed either way is still reported in terms of the right buffer.
SLOT_BITS = 40
SHARED_SLOT, LOCAL_SLOT, PARAM_SLOT = 1, 2, 3
_FIRST_FREE_SLOT = 4
WRITTEN, UNDEFINED, UPDATED = 1, 2, 4


def slot_base(slot: int) -> int:
    return (slot << SLOT_BITS) + (1 << SLOT_BITS - 1)


def common_bytes(size: int, name: str) -> Array:
    """Zero-filled memory that worker processes share, and that costs nothing until touched."""
    try:
        return np.frombuffer(mmap.mmap(-1, aligned(size + 1, 256)), np.uint8)
    except (OSError, OverflowError, MemoryError):
        raise PtxspliceError(
            f"this machine has no room for the {size:,} bytes of {name}",
            hint="use smaller buffers",
        ) from None


class Marks(NamedTuple):
    """By byte. They are two arrays so that one worker's load cannot undo another's store."""

    loaded: Array
    stored: Array  # WRITTEN, UNDEFINED, and UPDATED if the last to write it was an atomic


class Region:
    def __init__(self, name: str, base: int, data: Array, extents: Extents, space: str) -> None:
        self.name = name
        self.base = base
        self.data = data
        self.extents = extents
        self.space = space  # global, const or param
        self.marks: Marks | None = None
        self.allows_undefined = False

    def watch(self, allow_undefined: bool) -> None:
        self.marks = Marks(*(common_bytes(self.extents.end, self.name) for _ in range(2)))
        self.allows_undefined = allow_undefined

    def load(self, offsets: Array, dtype: DTypeLike, count: int, mask: Array) -> Array:
        rows = self.data.view(dtype).reshape(-1, count)
        size = rows.itemsize * count
        index = rows_at(checked(offsets, size, mask, self.extents, "load"), size)
        if self.marks is not None:
            _scatter(self.marks.loaded, index, np.ones((1, 1, 1, size), np.uint8), mask)
        return rows.take(index, axis=0)

    def note_update(self, offsets: Array, size: int, mask: Array) -> None:
        """An atomic or a reduction is about to change some bytes."""
        if self.marks is not None:
            index = rows_at(checked(offsets, size, mask, self.extents, "atomic"), size)
            for marks, mark in zip(self.marks, (1, WRITTEN | UPDATED), strict=True):
                _scatter(marks, index, np.full((1, 1, 1, size), mark, np.uint8), mask)

    def takes_direct_loads(self) -> bool:
        """Whether machine code may load bytes by itself."""
        return True

    def note_load(self) -> None:
        """Machine code has done so."""

    def store(self, offsets: Array, value: Value, mask: Array) -> None:
        tolerated = self.allows_undefined and isinstance(value, Partial)
        bits = defined(value, mask & (not tolerated), f"a store to {self.name}", "undefined_store")
        size = bits.itemsize * bits.shape[3]
        index = rows_at(checked(offsets, size, mask, self.extents, "store"), size)
        _scatter(self.data, index, bits, mask)
        if self.marks is not None:
            marks: Array = np.full((1, 1, 1, size), WRITTEN, np.uint8)
            if isinstance(value, Partial):
                holes = np.ascontiguousarray(value.holes).view(np.uint8)
                marks = marks | (holes != 0) * np.uint8(UNDEFINED)
            _scatter(self.marks.stored, index, marks, mask)


def _scatter(data: Array, index: Array, rows: Array, mask: Array) -> None:
    items = np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[3]}")[..., 0]
    if mask is not EVERY or (index.shape != items.shape and items.size > 1):
        index, items, mask = np.broadcast_arrays(index, items, mask)
        index, items = index[mask], items[mask]
    data.view(items.dtype)[index] = items


class DeviceMemory:
    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}

    def allocate(self, name: str, extents: Extents, space: str = "global") -> Region:
        limits.BUFFER_BYTES.check(extents.end, name)
        slot = _FIRST_FREE_SLOT + len(self.regions)
        region = Region(name, slot_base(slot), common_bytes(extents.end, name), extents, space)
        self.regions[slot] = region
        return region

    def locate(self, address: int, size: int) -> tuple[Region, slice]:
        """The host's view of some bytes."""
        region = self.regions.get(address >> SLOT_BITS)
        if region is None:
            raise PtxspliceError(
                f"address {address:#x} is in no buffer", hint="use an address that allocate gave"
            )
        start = address - region.base
        if size < 0 or not region.extents.holds(start, start + size):
            raise PtxspliceError(
                f"{size:,} bytes do not fit at {region.extents.describe(start)}",
                hint="check the offset and the size",
            )
        return region, slice(start, start + size)

"""Remembers what a batch overwrites in buffers that it has read, so that it can be run again."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from ptxsplice.emulator.memory.regions import DeviceMemory, Region
from ptxsplice.emulator.values import EVERY, Array, Value, bits_of

_MOST_BYTES = 1 << 28


class Journal:
    def __init__(self) -> None:
        self.whole = True  # false once it has given up, for its size
        self._entries: list[tuple[Array, Array, Array]] = []  # a buffer's items, some, their values
        self._bytes = 0

    def watching(self, memory: DeviceMemory) -> DeviceMemory:
        """The same buffers, for a batch to use."""
        view = DeviceMemory()
        view.regions = {slot: JournalledRegion(r, self) for slot, r in memory.regions.items()}
        return view

    def save(self, region: Region, offsets: Array, size: int, mask: Array) -> None:
        """Before some bytes are overwritten. Offsets may be bad: the store will say so."""
        if self.whole:
            items, index = region.data.view(f"V{size}"), offsets // size
            if mask is not EVERY:
                index, mask = np.broadcast_arrays(index, mask)
                index = index[mask]
            self._entries.append((items, index, items.take(index, mode="clip")))
            self._bytes += index.size * (size + index.itemsize)
            if self._bytes > _MOST_BYTES:
                self.whole, self._entries = False, []

    def undo(self) -> None:
        while self._entries:
            items, index, values = self._entries.pop()
            items.put(index, values, mode="clip")
        self._bytes = 0


class JournalledRegion(Region):
    """What a batch stores before it first reads a buffer, it will simply store again."""

    def __init__(self, region: Region, journal: Journal) -> None:
        vars(self).update(vars(region))
        self._journal = journal
        self._was_read = False

    def load(self, offsets: Array, dtype: DTypeLike, count: int, mask: Array) -> Array:
        self._was_read = True
        return super().load(offsets, dtype, count, mask)

    def note_load(self) -> None:
        self._was_read = True

    def store(self, offsets: Array, value: Value, mask: Array) -> None:
        if self._was_read:
            bits = bits_of(value)
            self._journal.save(self, offsets, bits.itemsize * bits.shape[3], mask)
        super().store(offsets, value, mask)

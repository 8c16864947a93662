"""The memory of a kernel's own malloc and free."""

from __future__ import annotations

from bisect import bisect_left

from ptxsplice.emulator.layout import Extents, aligned
from ptxsplice.emulator.memory.regions import DeviceMemory

_CAPACITY = 8 << 20  # the driver's default
_ADDRESSES = 1 << 30
_GAP = 64


class Heap:
    """No address is given twice, so that a use after free is out of bounds."""

    def __init__(self, memory: DeviceMemory) -> None:
        self._region = memory.allocate("the heap", Extents([(0, _ADDRESSES, "the heap")]))
        self._region.extents = Extents()
        self._live: dict[int, int] = {}  # sizes, by address
        self._used = self._next = 0

    def allocate(self, size: int) -> int:
        """An address, or zero where there is no room."""
        start = aligned(self._next + _GAP, 16)
        if not size or self._used + size > _CAPACITY or start + size > _ADDRESSES:
            return 0
        self._region.extents.add(start, size, "memory from malloc")
        self._live[self._region.base + start] = size
        self._used, self._next = self._used + size, start + size
        return self._region.base + start

    def free(self, address: int) -> bool:
        """Whether it could be freed."""
        if address not in self._live:
            return address == 0
        self._used -= self._live.pop(address)
        extents, start = self._region.extents, address - self._region.base
        index = bisect_left(extents.starts, start)
        extents.ends[index], extents.names[index] = start, "memory that was freed"
        return True

"""From addresses to the elements of a plan's buffers, and sets of elements as ranges."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.memory.regions import Region
from ptxsplice.emulator.values import Array
from ptxsplice.plan import elements

Box = tuple[tuple[int, int], ...]  # the first and the last index along each axis


class Named(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]
    address: int

    @property
    def item(self) -> int:
        return elements.STORAGE[self.type].itemsize

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.address + self.count * self.item

    def indices(self, number: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(number, self.shape)))

    def element(self, number: int) -> str:
        return f"{self.name}[{', '.join(map(str, self.indices(number)))}]"


class Names:
    """An address has the name of the smallest thing that holds it."""

    def __init__(self, named: Sequence[Named], regions: Iterable[Region]) -> None:
        others = [
            Named(name.rpartition(" ")[2], "u8", (end - start,), region.base + start)
            for region in regions
            for start, end, name in zip(
                region.extents.starts, region.extents.ends, region.extents.names, strict=True
            )
            if not any(each.address == region.base + start for each in named)
        ]
        self.all = [*named, *others]
        self.by_name = {each.name: each for each in reversed(self.all)}
        self._edges = np.unique([edge for each in self.all for edge in (each.address, each.end)])
        self._owners = np.full(self._edges.size + 1, -1)
        for number in sorted(
            range(len(self.all)), key=lambda n: self.all[n].address - self.all[n].end
        ):
            each = self.all[number]
            first, stop = np.searchsorted(self._edges, [each.address, each.end], side="right")
            self._owners[first:stop] = number

    def owners(self, addresses: Array) -> Array:
        """Places in `all`; -1 for an address in nothing."""
        return np.asarray(self._owners[np.searchsorted(self._edges, addresses, side="right")])

    def split(self, addresses: Array) -> Iterator[tuple[Named, Array, Array]]:
        """Each buffer, the places of its addresses among these, and their flat indices."""
        owners = self.owners(addresses)
        for owner in np.unique(owners[owners >= 0]).tolist():
            named, places = self.all[owner], np.flatnonzero(owners == owner)
            yield named, places, (addresses[places] - named.address) // named.item

    def element(self, address: int, size: int = 1) -> str:
        """`a[3, 5]`, or several elements where they are narrower than `size` bytes."""
        for named, _, numbers in self.split(address + np.arange(size)):
            return boxes_text(named.name, boxes_of(numbers, named.shape))
        return f"address {address:#x}"


def boxes_of(numbers: Array, shape: tuple[int, ...]) -> list[Box]:
    """Flat indices as a few boxes: neighbours are joined along each axis, the last one first."""
    numbers = np.unique(numbers)
    if not numbers.size:
        return []
    lows = np.stack(np.unravel_index(numbers, shape or (1,)), axis=1)
    highs = lows.copy()
    for axis in reversed(range(lows.shape[1])):
        others = np.hstack([np.delete(side, axis, axis=1) for side in (lows, highs)])
        order = np.lexsort([lows[:, axis], *others.T[::-1]])
        lows, highs, others = lows[order], highs[order], others[order]
        joins = (others[1:] == others[:-1]).all(axis=1) & (lows[1:, axis] == highs[:-1, axis] + 1)
        lows, highs = lows[np.append(True, ~joins)], highs[np.append(~joins, True)]
    pairs = zip(lows.tolist(), highs.tolist(), strict=True)
    return sorted(tuple(zip(low, high, strict=True)) for low, high in pairs)


def box_text(name: str, box: Box) -> str:
    axes = (str(first) if first == last else f"{first}..{last}" for first, last in box)
    return f"{name}[{', '.join(axes)}]"


def boxes_text(name: str, boxes: Sequence[Box], most: int = 3) -> str:
    if len(boxes) <= most:
        return ", ".join(box_text(name, box) for box in boxes)
    shown = ", ".join(box_text(name, box) for box in boxes[: most - 1])
    count = sum(math.prod(last - first + 1 for first, last in box) for box in boxes)
    return f"{shown}, ..., {box_text(name, boxes[-1])} ({count:,} elements)"


def json_number(value: float) -> float | str:
    """JSON has no infinity and no NaN."""
    return value if math.isfinite(value) else str(value)

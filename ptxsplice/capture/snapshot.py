"""All that a launch can reach, before it and after it.

An aligned 8-byte word is taken for a pointer if the driver knows memory at that address.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ptxsplice.capture.driver import Driver
from ptxsplice.capture.kernels import LiveLaunch
from ptxsplice.capture.pictures import Kind, Picture, is_handle
from ptxsplice.capture.tensor_maps import Tensor, recognise
from ptxsplice.capture.usage import Usage
from ptxsplice.ir.model import Relocation
from ptxsplice.plan.arena import BUFFER_ALIGNMENT
from ptxsplice.plan.device import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, Bytes
from ptxsplice.source import PtxspliceError, limits

Reference = int | Tensor | Picture  # an int is an address

_ADDRESSES = range(1 << 32, 1 << 48)  # where the driver puts memory
_MOST_MISSES = 512  # data can hold any number of words that only look like addresses
_WINDOW = 64 << 20  # of a pool that is too large to take whole, from each pointer on


@dataclass(eq=False)
class Stretch:
    """An allocation, a variable or an argument."""

    span: range  # in the program; an argument's starts at 0
    before: Bytes
    after: Bytes  # the very same array while nothing has changed
    references: dict[int, Reference] = field(default_factory=dict)  # by offset

    @property
    def changed(self) -> bool:
        return self.after is not self.before


@dataclass(eq=False)
class Snapshot:
    arguments: list[Stretch] = field(default_factory=list)
    variables: dict[str, Stretch] = field(default_factory=dict)
    allocations: list[Stretch] = field(default_factory=list)  # by address
    pictures: list[Picture] = field(default_factory=list)
    left_out: int = 0  # bytes that the launch can reach, but that were over the limit

    @property
    def writable(self) -> list[Stretch | Picture]:
        surfaces = [each for each in self.pictures if each.layout.kind == "surface"]
        return [*self.allocations, *self.variables.values(), *surfaces]

    def allocation_at(self, address: int) -> Stretch | None:
        """The one that holds an address, or else ends at it."""
        at = bisect.bisect_right(self.allocations, address, key=lambda each: each.span.start) - 1
        return (
            self.allocations[at] if at >= 0 and address <= self.allocations[at].span.stop else None
        )

    def state(self, driver: Driver) -> list[Bytes]:
        """What each of `writable` holds now."""
        found = []
        for each in self.writable:
            data = each.read(driver) if isinstance(each, Picture) else driver.read(each.span)
            found.append(each.before if np.array_equal(data, each.before) else data)
        return found

    def finish(self, driver: Driver) -> None:
        for each, data in zip(self.writable, self.state(driver), strict=True):
            each.after = data

    def rewrite(self, driver: Driver) -> None:
        """Put back all that was there before, without looking at what is there now."""
        for each in self.writable:
            if isinstance(each, Picture):
                each.write(driver, each.before)
            else:
                driver.write(each.span.start, each.before)

    def restore(self, driver: Driver, now: Sequence[Bytes], wanted: Sequence[Bytes]) -> None:
        """Go from one state to another, and write no more than that takes."""
        for each, held, data in zip(self.writable, now, wanted, strict=True):
            if held is data or not (differs := held != data).any():
                continue
            if isinstance(each, Picture):
                each.write(driver, data)
            else:
                first, stop = int(differs.argmax()), differs.size - int(differs[::-1].argmax())
                driver.write(each.span.start + first, data[first:stop])


def take(
    driver: Driver, launch: LiveLaunch, usages: Sequence[Usage], *, for_a_plan: bool
) -> Snapshot:
    """`usages` are of the kernels that will run. Only a plan needs textures."""
    taker = _Taker(driver, for_a_plan)
    for data in launch.arguments(driver.agent, driver.parameters(launch.loaded.function)):
        array = np.frombuffer(data, np.uint8)
        taker.snapshot.arguments.append(Stretch(range(array.size), array, array))
    for usage in usages:
        taker.add_variables(launch.loaded.module, usage)
        taker.add_pictures(usage)
    taker.follow_pointers(any(each.uses_tensor_maps for each in usages))
    return taker.snapshot


def address_words(data: Bytes) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
    """The offsets and the values of the words that could be addresses."""
    words = data[: data.size // 8 * 8].view(np.uint64)
    places = np.flatnonzero((words >= _ADDRESSES.start) & (words < _ADDRESSES.stop))
    return 8 * places, words[places]


class _Taker:
    def __init__(self, driver: Driver, for_a_plan: bool) -> None:
        self._driver, self._for_a_plan = driver, for_a_plan
        self._pictures: dict[tuple[Kind, int], Picture] = {}
        self._room = limits.CAPTURE_BYTES.value
        self._skipped: set[range] = set()
        self.snapshot = Snapshot()

    def add_variables(self, module: int, usage: Usage) -> None:
        for variable in usage.variables:
            # Addresses of code and of other variables are the loader's to fill in.
            initial = (variable.init or {}).values() if self._for_a_plan else ()
            if any(isinstance(each, Relocation) for each in initial):
                continue
            span = self._driver.variable(module, variable.name)
            if span and variable.name not in self.snapshot.variables:
                self._charge(len(span))
                self.snapshot.variables[variable.name] = self._read(span)

    def add_pictures(self, usage: Usage) -> None:
        snapshot = self.snapshot
        for place, kinds in usage.handles.items():
            if place is None:
                small = [each for each in self._roots() if len(each.span) <= 1 << 12]
                places = [(each, at) for each in small for at in range(0, len(each.span) - 7, 8)]
            else:
                places = [(snapshot.arguments[place[0]], place[1])]
            for kind in kinds if self._for_a_plan else kinds & {"surface"}:
                for stretch, offset in places:
                    handle = int.from_bytes(stretch.before[offset : offset + 8].data, "little")
                    if handle < _ADDRESSES.start and is_handle(self._driver, kind, handle):
                        stretch.references[offset] = self._picture(kind, handle)

    def follow_pointers(self, find_maps: bool) -> None:
        """Breadth first, so that the limit costs what the kernel is least likely to use."""
        found, seen = self._roots(), []
        while found:
            seen += found
            found = self._allocations_named_in(found, direct=len(seen) == len(found))
        for stretch in seen:
            self._note_references(stretch, find_maps)
        taken = sum(len(each.span) for each in self.snapshot.allocations)
        whole = {*self._skipped, *(each.span for each in self.snapshot.allocations)}
        if self._skipped:
            outer = [a for a in whole if not any(a != b and a.start in b for b in self._skipped)]
            self.snapshot.left_out = sum(map(len, outer)) - taken

    def _roots(self) -> list[Stretch]:
        return [*self.snapshot.arguments, *self.snapshot.variables.values()]

    def _allocations_named_in(self, stretches: list[Stretch], direct: bool) -> list[Stretch]:
        words = [address_words(each.before)[1] for each in stretches]
        addresses = np.unique(np.concatenate([np.empty(0, np.uint64), *words]))
        pools = self._look_up(addresses, None if direct else _MOST_MISSES)
        spans = []
        for pool in sorted(pools, key=len):
            if len(pool) <= self._room:
                spans.append(pool)
                self._room -= len(pool)
            else:
                self._skipped.add(pool)
        if direct and self._for_a_plan:
            spans += self._windows([each for each in map(int, addresses) if self._is_skipped(each)])
        found = [self._read(span) for span in spans]
        self.snapshot.allocations += found
        self.snapshot.allocations.sort(key=lambda each: each.span.start)
        return found

    def _look_up(self, addresses: NDArray[np.uint64], misses: int | None) -> list[range]:
        """The new allocations that hold any of these, asking first near those that are known."""
        known = [*(each.span for each in self.snapshot.allocations), *self._skipped]
        for span in known:
            addresses = addresses[(addresses < span.start) | (addresses >= span.stop)]
        if known:
            addresses = addresses[np.argsort(np.abs(addresses.astype(np.int64) - known[0].start))]
        found: list[range] = []
        while addresses.size and misses != 0:
            if pool := self._driver.allocation(int(addresses[0])):
                found.append(pool)
                addresses = addresses[(addresses < pool.start) | (addresses >= pool.stop)]
            else:
                addresses, misses = addresses[1:], misses and misses - 1
        return found

    def _is_skipped(self, address: int) -> range | None:
        return next((pool for pool in self._skipped if address in pool), None)

    def _windows(self, addresses: list[int]) -> list[range]:
        """A replay shows whether the launch stays within these."""
        share = min(_WINDOW, self._room // max(len(addresses), 1)) // BUFFER_ALIGNMENT
        if addresses and share < 2:
            self._charge(sum(map(len, self._skipped)))
        windows: list[range] = []
        for address in addresses:
            pool, start = self._is_skipped(address), address - address % BUFFER_ALIGNMENT
            assert pool
            start, stop = max(start, pool.start), min(start + share * BUFFER_ALIGNMENT, pool.stop)
            if windows and start <= windows[-1].stop and windows[-1].start in pool:
                start = windows.pop().start
            windows.append(range(start, stop))
        self._room -= sum(map(len, windows))
        return windows

    def _note_references(self, stretch: Stretch, find_maps: bool) -> None:
        free = 0  # past the last tensor map
        for offset, address in self._pointers(stretch):
            if offset < free or offset in stretch.references:
                continue
            stretch.references[offset] = address
            if find_maps and (stretch.span.start + offset) % TENSOR_MAP_ALIGNMENT == 0:
                data = stretch.before[offset : offset + TENSOR_MAP_BYTES].tobytes()
                if tensor := recognise(self._driver, data):
                    stretch.references[offset], free = tensor, offset + TENSOR_MAP_BYTES

    def _pointers(self, stretch: Stretch) -> Iterator[tuple[int, int]]:
        offsets, addresses = address_words(stretch.before)
        inside = np.zeros(addresses.size, bool)
        for each in self.snapshot.allocations:
            inside |= (addresses >= each.span.start) & (addresses <= each.span.stop)
        return zip(offsets[inside].tolist(), addresses[inside].tolist(), strict=True)

    def _picture(self, kind: Kind, handle: int) -> Picture:
        if (kind, handle) not in self._pictures:
            self._pictures[kind, handle] = picture = Picture(self._driver, kind, handle)
            self._charge(picture.bytes)
            picture.before = picture.after = picture.read(self._driver)
            self.snapshot.pictures.append(picture)
        return self._pictures[kind, handle]

    def _read(self, span: range) -> Stretch:
        data = self._driver.read(span)
        return Stretch(span, data, data)

    def _charge(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise too_large(limits.CAPTURE_BYTES.value - self._room)


def too_large(size: int) -> PtxspliceError:
    limit = limits.CAPTURE_BYTES
    return PtxspliceError(
        f"it reaches {size:,} bytes, over the limit of {limit.value:,}",
        hint=f"raise {limit.variable}",
    )

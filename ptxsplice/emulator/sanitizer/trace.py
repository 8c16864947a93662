"""Takes down what one batch does, as the emulator tells it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.memory.regions import SLOT_BITS, Region
from ptxsplice.emulator.sanitizer import events
from ptxsplice.emulator.sanitizer.events import SHARED, Access, Channel, History, Role
from ptxsplice.emulator.sanitizer.merging import MergedReads
from ptxsplice.emulator.sanitizer.sites import Site, Sites
from ptxsplice.emulator.values import EVERY, NONE, Array, Partial, Suspect, Value, as_mask, uniform
from ptxsplice.source import Span

_WIDEST = 16  # bytes of one access
_MOST_IDLE_BYTES = 1 << 26  # of the addresses at which a buffer that nobody has written was read
_SMALL = 1 << 12  # items of an array that is worth keeping only once


class Doubt(NamedTuple):
    """Bytes of one read that race, and so are to be undefined when the batch is run again."""

    site: int
    suspect: Suspect
    clusters: Array  # [model, cluster]: whom each model stands for
    model: Array  # this and the next three have an item for each racing read
    item: Array
    address: Array
    size: Array


class Trace:
    def __init__(
        self,
        history: History,
        sites: Sites,
        kept: frozenset[int],
        doubts: Mapping[int, Sequence[Doubt]] | None,
    ) -> None:
        """With `doubts`, by time, the batch is being run again to see whether they are used."""
        self.history = history
        self.now = 0
        self.accesses: dict[int, list[Access]] = {SHARED: []}  # by memory
        self.written: set[int] = set()
        self.dropped: set[int] = set()  # buffers whose reads were not kept
        self.products = uniform(0, np.int32)  # how many wgmma each warp has started
        self.operands: list[Value] = []  # what the latest of them has read from shared memory
        self.seen_nonfinite = False
        self.doubts = None if doubts is None else dict(doubts)
        self.judged = doubts is None
        self.site: Site  # of the latest instruction that touches or orders memory
        self.site_number = 0  # its number; a kernel may have none
        self._sites = sites
        self._kept = kept  # buffers whose reads must be kept
        self._issuer: Array | None = None  # the thread whose bulk copy is being made
        self._unended: list[Access] = []  # of that copy, or of an st.async
        self._threads = np.arange(history.geometry.threads).reshape(1, -1, 32)
        self._merged: tuple[MergedReads, Site] | None = None
        self._idle_bytes: dict[int, int] = {}
        self._arrays: dict[tuple[object, ...], Array] = {}
        self._collisions: dict[tuple[int, int], bool] = {}

    def merge_reads(self, reads: MergedReads, span: Span) -> None:
        """Machine code is about to add to some reads, of which one is made at this load."""
        self._merged = reads, self._sites.at(span)

    def may_drop(self, memory: int) -> bool:
        return memory not in self.written and memory not in self._kept

    def drop(self, memory: int) -> None:
        """Keep no record of a buffer's reads. If it is written after all, the launch runs again."""
        self.dropped.add(memory)
        self.accesses.pop(memory, None)

    def enter(self, site: Site) -> None:
        self._add_merged()
        self.site, self.site_number = site, site.number
        self._issuer, self._unended = None, []

    def issue(self, thread: int, reads_map: bool = False) -> None:
        """The accesses that follow are those of one thread's bulk copy, or of its tensor map."""
        self.enter(self._sites[self.site.number - self.site.reads_map + reads_map])
        self._issuer = uniform(thread, np.int64)

    def start_product(self, warps: Array) -> None:
        self.products, self.operands = self._lean(self.products + warps), []

    def load(self, memory: int, offsets: Array, size: int, mask: Array, value: Value) -> Value:
        site, role, channel = self.site, Role.READ, Channel.PLAIN
        if site.name == "wgmma.mma_async":
            channel = Channel.PRODUCT
        elif site.asynchronous and not site.reads_map:
            channel = Channel.BULK_READ if site.async_proxy else Channel.COPY
        elif site.strong and not site.reads_map and not (memory == SHARED and site.volatile_data):
            role, channel = Role.STRONG_READ, Channel.STRONG
        elif site.collective:
            channel = Channel.WARP
        self._add(memory, role, channel, offsets, size, mask)
        if self.doubts and self.now in self.doubts:
            value = self._doubted(self.doubts, value, offsets, mask)
        if channel == Channel.PRODUCT:
            self.operands.append(value)
        return value

    def store(
        self, memory: int, offsets: Array, size: int, mask: Array, silent: Array, overruled: Array
    ) -> None:
        """`silent` lanes stored what was there; `overruled` ones find another lane's value."""
        role = Role.STRONG_WRITE if self.site.strong else Role.WRITE
        self._add(memory, role, self._writing(), offsets, size, mask, silent, overruled)

    def update(
        self, region: Region | None, offsets: Array, size: int, mask: Array, failed: Array
    ) -> None:
        """An atomic, in a buffer or in shared memory. A compare-and-swap that fails only reads."""
        memory = SHARED if region is None else region.base >> SLOT_BITS
        for role, lanes in ((Role.STRONG_WRITE, ~failed), (Role.STRONG_READ, failed)):
            if (lanes := as_mask(mask & lanes)) is not NONE:
                self._add(memory, role, self._writing(), offsets, size, lanes)

    def touch_mbarrier(
        self, offset: int, lanes: Array, initialises: bool = False, column: int | None = None
    ) -> None:
        """With a `column`, it is a copy that touches it, when its bytes have come."""
        role, self._issuer = Role.WRITE if initialises else Role.STRONG_READ, None
        # Whoever knows that the thread has got this far may use it: no release is needed.
        self._add(SHARED, role, Channel.REACHED, uniform(offset, np.int64), 8, lanes)
        if column is not None and self.judged:
            self.accesses[SHARED][-1].columns = uniform(column, np.int32)

    def end_at(self, mbarrier: int, lanes: Array) -> int:
        """The present copy ends at an mbarrier, in some lanes. Gives that one's column."""
        column = self.history.mbarriers.setdefault(mbarrier, self.history.columns)
        if self.site.async_proxy:
            lanes = np.asarray(lanes.any(axis=(1, 2), keepdims=True))
        for access in self._unended:
            others = np.int32(column) if access.columns is None else access.columns
            access.columns = self._lean(np.where(lanes, np.int32(column), others))
        return column

    def offer(self, name: int, lanes: Array) -> None:
        self.sync(events.Offer, lanes, name)

    def meet(self, name: int, lanes: Array, arrived: Array, exited: Array) -> None:
        self.sync(events.Meet, lanes, name, arrived, exited)

    def arrive_at_cluster(self, lanes: Array, phase: Array) -> None:
        self.sync(events.Arrive, lanes, events.CLUSTER_BARRIER, phase, not self.site.relaxed)

    def pass_cluster(self, lanes: Array, phase: Array) -> None:
        self.sync(events.Pass, lanes, events.CLUSTER_BARRIER, phase)

    def sync(self, kind: Callable[..., events.Sync], lanes: Array, *details: object) -> None:
        self._add_merged()
        self.now += 1
        if self.judged:
            details = tuple(self._lean(d) if isinstance(d, np.ndarray) else d for d in details)
            event = kind(self.now, self.site_number, self._lean(lanes), *details)
            self.history.syncs.append(event)

    def collides(self, offsets: Array, mask: Array) -> bool:
        """Whether two lanes of a cluster may have one shared address."""
        offsets, mask = self._lean(offsets), self._lean(mask)
        if len(offsets) > 1 or max(offsets.size, mask.size) > _SMALL:
            return True
        if (key := (id(offsets), id(mask))) not in self._collisions:
            threads = self._makers(offsets, Channel.PLAIN)
            places, chosen, _ = np.broadcast_arrays(offsets[0], mask.any(axis=0), threads[0])
            self._collisions[key] = len(set(places[chosen].tolist())) < int(
                np.count_nonzero(chosen)
            )
        return self._collisions[key]

    def _writing(self) -> Channel:
        if self.site.asynchronous:
            return Channel.BULK_WRITE if self.site.async_proxy else Channel.COPY
        return Channel.STRONG if self.site.strong else Channel.PLAIN

    def _makers(self, offsets: Array, channel: Channel) -> Array:
        """The thread that makes each item of an access."""
        if self._issuer is not None:
            return self._issuer
        if channel == Channel.PRODUCT:
            return self._threads[:, :, :1]
        if (items := offsets.shape[2]) in (1, 32):
            return self._threads
        return self._lean(self._threads[:, :, :1] + np.arange(items) * 32 // items)

    def _add(
        self,
        memory: int,
        role: Role,
        channel: Channel,
        offsets: Array,
        size: int,
        mask: Array,
        silent: Array = NONE,
        overruled: Array = NONE,
    ) -> None:
        self.now += 1
        if not self.judged or (memory in self.dropped and role == Role.READ):
            return
        threads = self._makers(offsets, channel)
        if self._issuer is not None and mask.shape[1] > 1:  # the mask names the issuer's warp
            mask = np.asarray(mask.any(axis=1, keepdims=True))
        if memory == SHARED:
            offsets, mask = self._lean(offsets), self._lean(mask)
            silent, overruled = self._summed_up(silent, overruled, offsets, mask)
        stamps = self.products if channel == Channel.PRODUCT else None
        for start in range(0, size, _WIDEST):
            place = offsets + start if start else offsets
            what = self.now, self.site.number, memory, role, place, min(size, _WIDEST)
            access = Access(*what, mask, threads, channel, stamps, None, silent, overruled)
            self._keep(access)
            if channel == Channel.STRONG:
                self.history.flags.append(access)
            elif channel >= Channel.COPY:
                self._unended.append(access)

    def _add_merged(self) -> None:
        if self._merged is None:
            return
        (reads, site), self._merged, self._issuer = self._merged, None, None
        if found := reads.take():
            self.now += 1
            offsets, mask = map(self._lean, found)
            what = self.now, site.number, SHARED, Role.READ, offsets, reads.cell, mask
            self._keep(Access(*what, self._makers(offsets, Channel.PLAIN), Channel.PLAIN))

    def _keep(self, access: Access) -> None:
        memory = access.memory
        if access.role >= Role.STRONG_WRITE:
            self.written.add(memory)
        elif memory != SHARED and self.may_drop(memory):
            self._idle_bytes[memory] = self._idle_bytes.get(memory, 0) + access.offsets.nbytes
            if self._idle_bytes[memory] > _MOST_IDLE_BYTES:
                self.drop(memory)
                return
        self.accesses.setdefault(memory, []).append(access)

    def _summed_up(
        self, silent: Array, overruled: Array, offsets: Array, mask: Array
    ) -> tuple[Array, Array]:
        """Where all clusters write the same places, the worst of them stands for all."""
        if silent is not NONE:
            silent = silent | ~mask
            silent = np.minimum.reduce(silent, keepdims=True) if len(offsets) == 1 else silent
            silent = self._lean(as_mask(silent & mask.any(axis=0, keepdims=True)))
        if overruled is not NONE:
            overruled = overruled & mask
            overruled = (
                np.maximum.reduce(overruled, keepdims=True) if len(offsets) == 1 else overruled
            )
            overruled = self._lean(as_mask(overruled))
        return silent, overruled

    def _lean(self, array: Array) -> Array:
        """With one cluster where all are alike, and kept once where it recurs."""
        if len(array) > 1 and (array == array[:1]).all():
            array = array[:1].copy()
        if array.size <= _SMALL and array is not EVERY and array is not NONE:
            return self._arrays.setdefault((array.shape, array.dtype, array.tobytes()), array)
        return array

    def _doubted(
        self, doubts: dict[int, Sequence[Doubt]], value: Value, offsets: Array, mask: Array
    ) -> Value:
        if doubts[self.now][0].site != self.site.number:
            return value
        bits, items = values.bits_of(value), offsets.shape[2] if offsets.shape[2] > 1 else 32
        size, warps = bits.itemsize * bits.shape[3], self._threads.shape[1]
        racing, suspects = np.zeros((self.history.clusters, warps * items, size), bool), []
        for doubt in doubts.pop(self.now):
            within = np.arange(size) - doubt.address[:, None] % size
            row, byte = np.nonzero((within >= 0) & (within < doubt.size[:, None]))
            of_models = np.zeros((len(doubt.clusters), *racing.shape[1:]), bool)
            of_models[doubt.model[row], doubt.item[row], byte] = True
            for members, chosen in zip(doubt.clusters, of_models, strict=True):
                racing[members] |= chosen
            suspects.append(doubt.suspect)
        holes = (racing * np.uint8(0xFF)).reshape(-1, warps, items, size).view(bits.dtype)
        holes = holes * mask[..., None] | values.holes_of(value)
        origins = (*suspects, *values.origins_of([value]))
        return Partial(np.broadcast_to(bits, holes.shape).copy(), holes, origins)

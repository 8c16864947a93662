"""A batch that is traced. Asynchronous work lands at once, and nothing stops it but a dead end."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from ptxsplice.emulator.batch import Batch, Launch
from ptxsplice.emulator.findings import Finding
from ptxsplice.emulator.memory.journal import Journal
from ptxsplice.emulator.memory.races import Access
from ptxsplice.emulator.memory.regions import SLOT_BITS, DeviceMemory, Region
from ptxsplice.emulator.memory.shared import Exposed, SharedMemory
from ptxsplice.emulator.memory.tables import rows_at
from ptxsplice.emulator.sanitizer import events
from ptxsplice.emulator.sanitizer.accumulators import AccumulatorWatch
from ptxsplice.emulator.sanitizer.divergence import Arrivals
from ptxsplice.emulator.sanitizer.events import CLUSTER_BARRIER, SHARED, Channel
from ptxsplice.emulator.sanitizer.mbarriers import MbarrierWatch
from ptxsplice.emulator.sanitizer.merging import MergedReads
from ptxsplice.emulator.sanitizer.sites import Sites
from ptxsplice.emulator.sanitizer.trace import Trace
from ptxsplice.emulator.sanitizer.waits import Groups
from ptxsplice.emulator.values import (
    NONE,
    Array,
    Suspect,
    Value,
    any_lane,
    as_mask,
    bits_of,
    uniform,
)
from ptxsplice.ir.model import Instruction, Register
from ptxsplice.source import Fault, Span


class TracedShared(SharedMemory):
    def __init__(self, blocks: int, launch: Launch, trace: Trace) -> None:
        super().__init__(blocks, launch.shared_extents, checks=True, races=None)
        self._trace, self._launch = trace, launch

    def exposed(self, loads: Sequence[Span]) -> Exposed | None:
        if (tables := super().exposed(loads)) is None:
            return None
        self._trace.merge_reads(self._merged, loads[0])
        return tables._replace(readers=(self._merged.lanes, self._merged.cell))

    @functools.cached_property
    def _merged(self) -> MergedReads:
        shape, cell = (self._blocks, self._launch.warps), self._launch.program.narrowest_store
        return MergedReads(shape, self._data.shape[1], cell)

    def load(self, access: Access, dtype: DTypeLike, atomic: bool = False) -> Value:
        value = self.peek(access, dtype)
        return self._trace.load(SHARED, access.offsets, access.size, access.mask, value)

    def store(self, access: Access, value: Value, atomic: bool = False) -> None:
        trace, silent, overruled = self._trace, NONE, NONE
        if trace.judged:
            silent = as_mask(access.mask & ~self._differs(access, value, exactly=True))
        self.poke(access, value)
        if trace.judged and trace.collides(access.offsets, access.mask):
            overruled = as_mask(access.mask & self._differs(access, value, exactly=False))
        trace.store(SHARED, access.offsets, access.size, access.mask, silent, overruled)

    def _origins(self, access: Access, lanes: Array) -> tuple[str, ...]:
        suspects = (origin for origin in self._stored_origins if isinstance(origin, Suspect))
        return (*super()._origins(access, lanes), *suspects)


class TracedRegion(Region):
    def __init__(self, region: Region, trace: Trace, journal: Journal | None) -> None:
        vars(self).update(vars(region))
        self._slot = region.base >> SLOT_BITS
        self._trace = trace
        self._journal = journal

    def load(self, offsets: Array, dtype: DTypeLike, count: int, mask: Array) -> Array:
        found = super().load(offsets, dtype, count, mask)
        size = found.itemsize * count
        # Only a load into registers is ever made undefined, and those take any value.
        return cast(Array, self._trace.load(self._slot, offsets, size, mask, found))

    def takes_direct_loads(self) -> bool:
        return self._trace.may_drop(self._slot)

    def note_load(self) -> None:
        self._trace.drop(self._slot)

    def store(self, offsets: Array, value: Value, mask: Array) -> None:
        bits, silent, overruled = bits_of(value), NONE, NONE
        size = bits.itemsize * bits.shape[3]
        if self._journal:
            self._journal.save(self, offsets, size, mask)
        if self._trace.judged:
            silent = as_mask(mask & self._holds(offsets, bits))
        super().store(offsets, value, mask)
        if self._trace.judged:
            overruled = as_mask(mask & ~self._holds(offsets, bits))
        self._trace.store(self._slot, offsets, size, mask, silent, overruled)

    def _holds(self, offsets: Array, bits: Array) -> Array:
        size = bits.itemsize * bits.shape[3]
        words = np.ascontiguousarray(bits).view(f"u{min(size, 8)}")
        rows = self.data.view(words.dtype).reshape(-1, words.shape[3])
        same = rows.take(rows_at(offsets, size), axis=0, mode="clip") == words
        return np.asarray(functools.reduce(np.logical_and, np.moveaxis(same, 3, 0)))


class TracedBatch(Batch):
    trace: Trace
    mbarrier_watch: MbarrierWatch

    def __init__(
        self,
        launch: Launch,
        clusters: Sequence[int],
        trace: Trace,
        sites: Sites,
        journal: Journal | None,
    ) -> None:
        memory = DeviceMemory()
        for slot, region in launch.memory.regions.items():
            writable = region.space == "global"
            memory.regions[slot] = TracedRegion(region, trace, journal) if writable else region
        super().__init__(replace(launch, memory=memory), clusters, trace)
        self.journal = journal
        self.mbarrier_watch = MbarrierWatch(trace, launch.shared_extents)
        self.accumulators = AccumulatorWatch()
        self.arrivals = Arrivals()
        self.last_exits: Array = np.zeros((len(clusters), launch.cluster_blocks), np.int32)  # sites
        self.dead_end: Finding | None = None
        kinds = Channel.COPY, Channel.BULK_READ, Channel.PRODUCT
        self._groups = {channel: Groups(sites.most_pending + 1) for channel in kinds}

    def _new_shared(self) -> SharedMemory:
        return TracedShared(self.shape[0], self.launch, self.trace)

    def retire(self, lanes: Array) -> None:
        if self.launch.cluster_blocks > 1:
            # The cluster's barrier does not wait for a thread that has exited.
            phase = self.barriers.cluster.completed
            self.trace.sync(events.Arrive, lanes, CLUSTER_BARRIER, phase, True)
        warps = np.broadcast_to(any_lane(lanes), self.shape[:2]).reshape(*self.last_exits.shape, -1)
        self.last_exits[warps.any(axis=2)] = self.trace.site_number
        super().retire(lanes)

    def fault(self, finding: Finding) -> Fault:
        self.dead_end = finding
        return super().fault(finding)

    def commit(self, channel: Channel, lanes: Array) -> None:
        trace = self.trace
        stamps = trace.products if channel == Channel.PRODUCT else uniform(trace.now, np.int32)
        self._groups[channel].commit(lanes, stamps)

    def wait(self, channels: Sequence[Channel], lanes: Array, pending: int | None) -> None:
        """With `pending` None, also for what is not committed."""
        ended = uniform(self.trace.now, np.int32)
        if pending is not None:
            ended = self._groups[channels[0]].ended(pending)
        for channel in channels:
            self.trace.sync(events.Complete, lanes, channel, ended)
        if channels[0] == Channel.PRODUCT:
            self.accumulators.wait(lanes, ended)

    def multiply(
        self,
        instruction: Instruction,
        results: Sequence[Register],
        factors: Sequence[Register],
        lanes: Array,
    ) -> None:
        self.trace.start_product(as_mask(any_lane(lanes)[..., None]))
        self.accumulators.multiply(instruction, results, factors, lanes, self.trace.products)

"""The blocks of a cluster run as one wide block: their warps side by side, their memory end to end.

So whatever orders or checks the warps of a block does the same across a cluster. As on the card,
a shared address has its block's rank above bit 24, and a launch without clusters has only rank 0.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ptxsplice.emulator.findings import Finding, at, first
from ptxsplice.emulator.layout import Extents, aligned
from ptxsplice.emulator.memory.ordering import Ordering
from ptxsplice.emulator.values import NONE, Array, any_lane, as_mask, uniform

if TYPE_CHECKING:
    from ptxsplice.emulator.sanitizer.trace import Trace

RANK_SHIFT = 24
OFFSET_MASK = (1 << RANK_SHIFT) - 1
_BLOCK_ALIGNMENT = 1024  # keeps each address's low bits, on which swizzles depend
_NEVER = np.iinfo(np.int64).max


class ClusterExtents(Extents):
    """The shared variables of every block of a cluster."""

    def __init__(self, block: Extents, blocks: int) -> None:
        self.blocks = blocks
        self.stride = aligned(block.end + 1, _BLOCK_ALIGNMENT)
        ranges = list(zip(block.starts, block.ends, block.names, strict=True))
        super().__init__(
            (rank * self.stride + start, end - start, f"{name} in the block of rank {rank}")
            for rank in range(blocks)
            for start, end, name in ranges
        )

    def offsets(self, addresses: Array, mask: Array, verb: str) -> Array:
        """Where shared addresses lie in the cluster's memory."""
        ranks, offsets = addresses >> RANK_SHIFT, addresses & OFFSET_MASK
        if (lanes := ((ranks >= self.blocks) | (offsets >= self.stride)) & mask).any():
            rank, offset = at(ranks, first(lanes)), at(offsets, first(lanes))
            detail = (
                f"shared address {offset:#x} of the block of rank {rank}; the cluster has "
                f"{self.blocks} blocks, whose memory ends at {self.end % self.stride:#x}"
            )
            hint = "check the address, the rank given to mapa, and `cluster` in the plan"
            raise Finding(f"out-of-bounds {verb}", lanes, detail, hint=hint)
        return np.asarray(ranks * self.stride + offsets)


class ClusterBarrier:
    """barrier.cluster: each thread arrives, and later waits until all that live have arrived."""

    def __init__(self, ordering: Ordering, trace: Trace | None) -> None:
        self._trace = trace
        self._ordering = ordering
        self._arrivals = self._waits = uniform(0, np.int64)  # so far, by each thread
        self.completed = uniform(0, np.int64)  # phases, by cluster
        self._released: dict[int, Array] = {}  # what the arrivals of each phase have released
        self.held = NONE

    def arrive(self, lanes: Array) -> None:
        if (twice := lanes & (self._arrivals > self._waits)).any():
            hint = "run barrier.cluster.wait between two arrivals"
            raise Finding("second arrival at the cluster's barrier", twice, hint=hint)
        if self._trace:
            self._trace.arrive_at_cluster(lanes, self.completed)
        self._arrivals = self._arrivals + lanes
        for phase in self._phases(lanes):
            released = self._ordering.release(any_lane(lanes & (self._arrivals == phase)))
            self._released[phase] = np.maximum(self._released.get(phase, 0), released)

    def wait(self, lanes: Array) -> None:
        self.held = as_mask(self.held | lanes)

    def settle(self, alive: Array) -> None:
        if self._arrivals.any():
            arrivals = np.where(alive, self._arrivals, _NEVER)
            self.completed = arrivals.min(axis=(1, 2), keepdims=True)

    def claim(self, lanes: Array) -> Array:
        """Those of some waiting lanes that are free to go."""
        if self.held is NONE:
            return NONE
        free = as_mask(self.held & lanes & (self.completed > self._waits))
        if free is not NONE:
            self.held, self._waits = as_mask(self.held & ~free), self._waits + free
            if self._trace:
                self._trace.pass_cluster(free, self.completed)
            for phase in self._released.keys() & self._phases(free):
                warps = any_lane(free & (self._waits == phase))
                self._ordering.acquire(warps, self._released[phase])
            oldest = int(self.completed.min()) - 1
            self._released = {n: clock for n, clock in self._released.items() if n >= oldest}
        return free

    def _phases(self, lanes: Array) -> list[int]:
        arrivals, lanes = np.broadcast_arrays(self._arrivals, lanes)
        return list(map(int, np.unique(arrivals[lanes])))

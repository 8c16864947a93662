"""The state of a batch's named barriers and mbarriers."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from ptxsplice.emulator.clusters import ClusterBarrier
from ptxsplice.emulator.memory.ordering import Ordering
from ptxsplice.emulator.values import NONE, Array, any_lane, as_mask, distinct, simplified, uniform

if TYPE_CHECKING:
    from ptxsplice.emulator.sanitizer.trace import Trace


class _Barrier:
    """Counts warps, as the hardware does; a warp arrives once all its living threads have."""

    def __init__(self, name: int, warps: int, members: Array) -> None:
        self.name = name
        self.members = members  # the warps of its block
        self.coming = NONE  # lanes whose warp has not yet arrived
        self.held = NONE
        self.votes = NONE
        self.arrivals: Array = np.zeros((1, warps, 1), np.int64)
        self.wanted = uniform(0, np.int64)  # warps; zero for all that live
        self.clock: Array = np.zeros((1, warps), np.int32)


class Barriers:
    def __init__(self, ordering: Ordering, warps: int, ranks: Array, trace: Trace | None) -> None:
        self.cluster = ClusterBarrier(ordering, trace)
        self._trace = trace
        self._ranks = ranks
        self._ordering = ordering
        self._warps = warps
        self._open: dict[tuple[int, int], _Barrier] = {}  # by its block's rank, and its name
        self._released = NONE
        # For each released lane: how many threads took part, and how many of them voted true.
        self.voters = self.ayes = uniform(0, np.uint32)

    def arrive(self, name: int, lanes: Array, threads: Array, hold: bool, votes: Array) -> None:
        if self._trace and not hold:
            self._trace.offer(name, lanes)
        for rank, own in distinct(self._ranks, lanes):
            if (rank, name) not in self._open:
                self._open[rank, name] = _Barrier(name, self._warps, self._ranks == rank)
            self._arrive(self._open[rank, name], own, threads, hold, votes)

    @property
    def coming(self) -> Array:
        """The lanes at a barrier whose warp has not all come."""
        return functools.reduce(np.logical_or, (each.coming for each in self._open.values()), NONE)

    def pass_together(self, lanes: Array) -> bool:
        """Take whole blocks through a barrier of all their threads, if that is all it takes."""
        if self._open or lanes.size > len(lanes) or self._ranks.size > 1:
            return False
        if self._trace:
            self._trace.meet(-1, lanes, NONE, NONE)
        self._ordering.acquire(lanes[..., 0], np.full((1, 1), self._ordering.now, np.int32))
        return True

    def _arrive(
        self, barrier: _Barrier, lanes: Array, threads: Array, hold: bool, votes: Array
    ) -> None:
        barrier.coming = barrier.coming | lanes
        if hold:
            barrier.held = barrier.held | lanes
            barrier.votes = np.where(lanes, votes, barrier.votes)
        stated = (threads.astype(np.int64) // 32 * lanes).max(axis=(1, 2), keepdims=True)
        barrier.wanted = np.where(lanes.any(axis=(1, 2), keepdims=True), stated, barrier.wanted)

    def claim(self, lanes: Array) -> Array:
        """Those of some waiting lanes that are free to go."""
        free = as_mask(self._released & lanes)
        if free is not NONE:
            self._released = as_mask(self._released & ~lanes)
        clustered = self.cluster.claim(lanes)
        return free if clustered is NONE else as_mask(free | clustered)

    def settle(self, alive: Array) -> None:
        """Open every barrier that all have reached."""
        self.cluster.settle(alive)
        for name, barrier in list(self._open.items()):
            coming = barrier.coming
            arrived = as_mask(_per_warp(coming) & ~_per_warp(alive & ~coming))
            barrier.coming = as_mask(coming & ~arrived)
            barrier.arrivals = barrier.arrivals + arrived
            barrier.clock = np.maximum(barrier.clock, self._ordering.release(arrived[..., 0]))
            while self._release(barrier, alive):
                pass
            if barrier.coming is NONE and not barrier.arrivals.any():
                del self._open[name]

    def explain(self, place: tuple[int, int, int], shape: tuple[int, int, int]) -> str:
        """Why one thread is still held."""
        block = place[0]
        if np.broadcast_to(self.cluster.held, shape)[place]:
            return "the cluster's barrier waits for every living thread of the cluster to arrive"
        for (_, name), barrier in self._open.items():
            if np.broadcast_to(barrier.held, shape)[place]:
                wanted = 32 * int(np.broadcast_to(barrier.wanted, shape)[place])
                here = np.broadcast_to(barrier.coming | (barrier.arrivals > 0), shape)[block].sum()
                whom = f"{wanted} threads" if wanted else "all threads of the block"
                return f"barrier {name} waits for {whom}, and only {here} have come"
        return "the barrier never opens"

    def _release(self, barrier: _Barrier, alive: Array) -> bool:
        arrivals = barrier.arrivals
        living = ((_per_warp(alive) & barrier.members) + 0 * arrivals).sum(axis=1, keepdims=True)
        wanted = np.where(barrier.wanted > 0, barrier.wanted, living)
        complete = (arrivals.sum(axis=1, keepdims=True) >= wanted) & (wanted > 0)
        if not complete.any():
            return False
        taken = np.clip(wanted - (arrivals.cumsum(axis=1) - arrivals), 0, arrivals) * complete
        barrier.arrivals = arrivals - taken
        warps = as_mask((taken > 0) & (barrier.arrivals == 0))
        freed = as_mask(barrier.held & warps & ~barrier.coming)
        barrier.held = as_mask(barrier.held & ~freed)
        self._released = self._released | freed
        if self._trace:
            counted = (taken > 0) | (barrier.wanted == 0) & barrier.members
            self._trace.meet(barrier.name, freed, as_mask(taken > 0), as_mask(counted & ~alive))
        self.voters = np.where(freed, self._count(freed), self.voters)
        self.ayes = np.where(freed, self._count(freed & barrier.votes), self.ayes)
        # A barrier of the whole block also orders what its exited warps did.
        everything = (barrier.wanted[..., 0] == 0) * np.int32(self._ordering.now)
        everything = everything * barrier.members[..., 0]
        clock = simplified(np.maximum(barrier.clock, everything)[..., None])[..., 0]
        self._ordering.acquire(_per_warp(freed)[..., 0], clock)
        return True

    def _count(self, lanes: Array) -> Array:
        spread = np.broadcast_to(lanes, (len(lanes), self._warps, 32))
        count: Array = spread.sum(axis=(1, 2), keepdims=True, dtype=np.uint32)
        return count


def _per_warp(lanes: Array) -> Array:
    return any_lane(lanes)[..., None]


class Mbarrier:
    """One address's mbarrier in each block. Every array is [block, 1, 1]."""

    def __init__(self, address: int, blocks: int, warps: int) -> None:
        self.address = address
        self.valid: Array = np.zeros((blocks, 1, 1), bool)
        self.expected, self.pending, self.bytes, self.phase = np.zeros((4, blocks, 1, 1), np.int64)
        # What the arrivals so far have released, and those of the completed phases.
        self.gathering, self.completed = np.zeros((2, blocks, warps), np.int32)

    def initialise(self, blocks: Array, count: Array) -> None:
        self.valid = self.valid | blocks
        self.expected = np.where(blocks, count, self.expected)
        self.pending = np.where(blocks, count, self.pending)
        self.bytes, self.phase = self.bytes * ~blocks, self.phase * ~blocks

    def arrive(self, count: Array) -> Array:
        """Count arrivals, completing phases; give the blocks where more came than can."""
        while True:
            taken = np.minimum(count, self.pending)
            count, self.pending = count - taken, self.pending - taken
            done = self.valid & (self.pending == 0) & (self.bytes == 0) & (self.expected > 0)
            if not done.any():
                return count > 0
            self.phase = self.phase + done
            self.pending = np.where(done, self.expected, self.pending)
            self.completed = np.where(done[..., 0], self.gathering, self.completed)

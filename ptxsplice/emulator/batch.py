"""A launch, and the state of the blocks of it that run together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ptxsplice.emulator.barriers import Barriers, Mbarrier
from ptxsplice.emulator.clusters import RANK_SHIFT, ClusterExtents
from ptxsplice.emulator.findings import Finding, at
from ptxsplice.emulator.images import Image
from ptxsplice.emulator.layout import RESERVED_SHARED, Extents
from ptxsplice.emulator.memory.ordering import Ordering
from ptxsplice.emulator.memory.races import Races
from ptxsplice.emulator.memory.regions import DeviceMemory, Region
from ptxsplice.emulator.memory.shared import SharedMemory
from ptxsplice.emulator.program import Program
from ptxsplice.emulator.values import EVERY, NONE, Array, any_lane, as_mask, simplified
from ptxsplice.plan.device import Dim3
from ptxsplice.source import Fault, Span

if TYPE_CHECKING:
    from ptxsplice.emulator.memory.journal import Journal
    from ptxsplice.emulator.sanitizer.mbarriers import MbarrierWatch
    from ptxsplice.emulator.sanitizer.trace import Trace


def coordinates(flat: Array, extent: Dim3) -> tuple[Array, Array, Array]:
    return flat % extent[0], flat // extent[0] % extent[1], flat // (extent[0] * extent[1])


@dataclass(frozen=True, eq=False)
class Launch:
    program: Program
    grid: Dim3
    block: Dim3
    dynamic_bytes: int
    parameters: Region
    memory: DeviceMemory
    images: dict[int, Image]
    checks: bool
    number: int  # of launches on the device, counting this one
    cluster: Dim3 | None = None
    workspace: int = 0  # the address at which a cooperative launch's blocks meet
    only_blocks: Sequence[int] | None = None  # whole clusters, where not all are to run

    @property
    def cluster_shape(self) -> Dim3:
        return self.cluster or (1, 1, 1)

    @property
    def cluster_blocks(self) -> int:
        return math.prod(self.cluster_shape)

    @property
    def cluster_grid(self) -> Dim3:
        x, y, z = (n // each for n, each in zip(self.grid, self.cluster_shape, strict=True))
        return x, y, z

    @property
    def block_warps(self) -> int:
        return -(-math.prod(self.block) // 32)

    @property
    def warps(self) -> int:
        """Of a cluster, which is one block unless the launch says otherwise."""
        return self.cluster_blocks * self.block_warps

    @cached_property
    def shared_extents(self) -> Extents:
        extents = self.program.shared.extents(self.dynamic_bytes)
        return ClusterExtents(extents, self.cluster_blocks) if self.cluster_blocks > 1 else extents

    @cached_property
    def clusters(self) -> Sequence[int]:
        """The numbers of those that run."""
        if self.only_blocks is None:
            return range(math.prod(self.cluster_grid))
        places = zip(
            coordinates(np.array(self.only_blocks), self.grid), self.cluster_shape, strict=True
        )
        x, y, z = (place // size for place, size in places)
        return list(np.unique(x + self.cluster_grid[0] * (y + self.cluster_grid[1] * z)).tolist())

    def block_numbers(self, clusters: Array, ranks: Array) -> Array:
        """In the grid, x fastest."""
        outer = coordinates(clusters, self.cluster_grid)
        inner = coordinates(ranks, self.cluster_shape)
        x, y, z = (a * n + b for a, n, b in zip(outer, self.cluster_shape, inner, strict=True))
        return np.asarray(x + self.grid[0] * (y + self.grid[1] * z))


class Batch:
    """Arrays are [block, warp, lane], where a cluster counts as one block: see `clusters`."""

    def __init__(self, launch: Launch, clusters: Sequence[int], trace: Trace | None = None) -> None:
        self.launch: Launch = launch
        self.trace = trace  # only under the sanitizer, as is the next
        self.mbarrier_watch: MbarrierWatch | None = None
        self.journal: Journal | None = None
        self.before_transfer: Callable[..., None] | None = None  # of a group and a bulk copy
        self.checks = launch.checks
        self.shape = len(clusters), launch.warps, 32
        self.clusters: Array = np.array(clusters).reshape(-1, 1, 1)  # their numbers; x is fastest
        self.ranks = simplified(np.arange(launch.warps).reshape(1, -1, 1) // launch.block_warps)
        self.own_shared: Array = self.ranks << RANK_SHIFT  # the address of each block's first byte
        self.numbers = launch.block_numbers(self.clusters, self.ranks)
        slots = np.arange(32 * launch.warps).reshape(1, -1, 32)
        self.threads: Array = slots % (32 * launch.block_warps)  # each within its own block
        self.alive = as_mask(self.threads < math.prod(launch.block))
        self.specials: dict[str, Array] = {}
        self.ordering = Ordering(launch.warps)
        self.barriers = Barriers(self.ordering, launch.warps, self.ranks, trace)
        self.mbarriers: dict[int, Mbarrier] = {}  # by address
        self.span = launch.program.entry.span  # of the instruction being run
        self.changes = 0  # grows whenever anything outside the registers may have changed
        self.exits = 0
        self.printed: list[str] = []  # by printf
        self.polled = False  # since the last pass of a loop, a thread has looked for a signal
        self.padded = False  # a matrix product has had undefined results
        # A fault that is held back, because a race that is found later would be its cause.
        self.suspicion: Fault | None = None

    @cached_property
    def shared(self) -> SharedMemory:
        shared = self._new_shared()
        if self.launch.program.shared.uses_reserved:
            # Cooperative groups clear single bits of these words, and never all of them.
            pieces = self.own_shared + np.arange(0, RESERVED_SHARED, 16)
            reserved = shared.access(pieces, 16, EVERY, self.span, "store")
            shared.spoil(reserved, EVERY, undefined=False)
        return shared

    def _new_shared(self) -> SharedMemory:
        (blocks, warps, _), extents = self.shape, self.launch.shared_extents
        races = None
        if self.checks and warps > 1:
            cell = self.launch.program.narrowest_store
            races = Races(self.ordering, blocks, warps, extents, cell)
        return SharedMemory(blocks, extents, self.checks, races)

    def before_update(self, region: Region, offsets: Array, size: int, lanes: Array) -> None:
        """For an atomic or a reduction, which changes a buffer's bytes in place."""
        if self.journal:
            self.journal.save(region, offsets, size, lanes)
        region.note_update(offsets, size, lanes)

    def retire(self, lanes: Array) -> None:
        self.alive = as_mask(self.alive & ~lanes)
        self.exits += 1
        if self.alive is not NONE:
            self.ordering.retire(~any_lane(self.alive))
            self.barriers.settle(self.alive)

    def fault(self, finding: Finding) -> Fault:
        from ptxsplice.ir.sourcelines import source_line_at

        message = self.describe(finding, self.span)
        fault = Fault(message, self.span, hint=finding.hint, kind=finding.kind)
        module = self.launch.program.entry.module
        if self.span.source is module.source and (own := source_line_at(module, self.span.line)):
            fault.excerpt = f"{fault.excerpt}\nline {self.span.line} is {own.shown()}"
        return fault

    def describe(self, finding: Finding, span: Span) -> str:
        block, warp, lane = finding.place
        where = coordinates(np.array(at(self.numbers, (block, warp, lane))), self.launch.grid)
        who = coordinates(self.threads[0, warp, lane], self.launch.block)
        message = (
            f"{finding.what} at line {span.line}, "
            f"block {tuple(map(int, where))}, thread {tuple(map(int, who))}"
        )
        return f"{message}: {finding.detail}" if finding.detail else message

"""What a trace consists of: accesses to memory, and the events that order them.

Arrays broadcast to [cluster, warp, lane] as registers do. A block that is in no cluster is one of
its own, and threads are numbered through their cluster. Each event has a time of its own.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.values import NONE, Array

SHARED = 0  # as `Access.memory`; any other number is a region's slot
CLUSTER_BARRIER = -1  # as `barrier`; any other number is an mbarrier's offset


class Channel(IntEnum):
    """The ways in which a thread's work can be known to be over. A clock has a time for each."""

    PLAIN = 0
    STRONG = 1  # atomic and volatile accesses, which also whoever reads their value knows of
    REACHED = 2  # how far the thread has run, which also a relaxed arrival tells
    WARP = 3  # reads by the whole warp, for which any of its lanes may speak
    PRODUCT = 4  # reads by wgmma; the same, and counted in products instead of time
    COPY = 5  # cp.async
    BULK_READ = 6
    BULK_WRITE = 7
    FENCED_SHARED = 8  # writes that a proxy fence has passed on to the async proxy
    FENCED_GLOBAL = 9
    FENCED_MAP = 10  # or to the tensormap proxy


class Role(IntEnum):
    READ = 0
    STRONG_READ = 1
    STRONG_WRITE = 2
    WRITE = 3


class Scope(IntEnum):
    BLOCK = 0
    CLUSTER = 1
    DEVICE = 2


class Geometry(NamedTuple):
    block_threads: int  # in whole warps
    cluster_blocks: int
    block_bytes: int  # how far apart the shared memories of a cluster's blocks lie

    @property
    def threads(self) -> int:
        return self.block_threads * self.cluster_blocks

    @property
    def thread_columns(self) -> int:
        """A clock has a column for each channel of each thread, and then one for each mbarrier."""
        return len(Channel) * self.threads


@dataclass(slots=True, eq=False)
class Access:
    time: int
    site: int
    memory: int
    role: Role
    offsets: Array
    size: int
    mask: Array
    threads: Array  # that make each item of the access
    channel: Channel
    stamps: Array | None = None  # what the channel must have reached, if not `time`
    columns: Array | None = None  # of the mbarriers that tell of its end, in place of the channel
    # Of a write: where memory held its value already, and where another lane's value stayed.
    silent: Array = field(default_factory=lambda: NONE)
    overruled: Array = field(default_factory=lambda: NONE)

    @property
    def writes(self) -> bool:
        return self.role >= Role.STRONG_WRITE

    @property
    def is_strong(self) -> bool:
        return self.role in (Role.STRONG_READ, Role.STRONG_WRITE)

    @property
    def arrays(self) -> list[Array]:
        optional = [array for array in (self.stamps, self.columns) if array is not None]
        return [self.offsets, self.mask, self.threads, self.silent, self.overruled, *optional]


@dataclass(slots=True, eq=False)
class Sync:
    time: int
    site: int
    lanes: Array

    @property
    def arrays(self) -> list[Array]:
        held = (getattr(self, name) for name in self.__dataclass_fields__)
        return [each for each in held if isinstance(each, np.ndarray)]


@dataclass(slots=True, eq=False)
class Offer(Sync):
    """bar.arrive."""

    name: int


@dataclass(slots=True, eq=False)
class Meet(Sync):
    """A named barrier of one block opens for `lanes`."""

    name: int
    arrived: Array  # the warps that it counted
    exited: Array  # the threads that it did not have to wait for


@dataclass(slots=True, eq=False)
class WarpMeet(Sync):
    members: Array


@dataclass(slots=True, eq=False)
class Fence(Sync):
    scope: Scope
    acquires: bool
    releases: bool


@dataclass(slots=True, eq=False)
class ProxyFence(Sync):
    channel: Channel


@dataclass(slots=True, eq=False)
class Complete(Sync):
    """A wait for the thread's own asynchronous work."""

    channel: Channel
    stamps: Array


@dataclass(slots=True, eq=False)
class Phased(Sync):
    """An event at an mbarrier or the cluster's barrier."""

    barrier: int
    phase: Array  # how many phases it had completed


@dataclass(slots=True, eq=False)
class Initialise(Phased):
    pass


@dataclass(slots=True, eq=False)
class Arrive(Phased):
    releases: bool


@dataclass(slots=True, eq=False)
class ArriveAfterCopies(Phased):
    pass


@dataclass(slots=True, eq=False)
class Deliver(Phased):
    """The bytes of a copy are counted."""

    column: int


@dataclass(slots=True, eq=False)
class Pass(Phased):
    """A wait succeeds."""


@dataclass(slots=True, eq=False)
class StalePass(Phased):
    """A wait for the wrong phase goes on, and has learnt nothing."""


@dataclass(eq=False)
class History:
    """What orders the accesses of one batch."""

    geometry: Geometry
    first: int  # the number of its first cluster in the launch
    numbers: Array  # [cluster, rank]: each block's number in the grid
    syncs: list[Sync] = field(default_factory=list)
    flags: list[Access] = field(default_factory=list)  # the strong accesses
    mbarriers: dict[int, int] = field(default_factory=dict)  # their columns, by offset

    @property
    def clusters(self) -> int:
        return len(self.numbers)

    @property
    def columns(self) -> int:
        return self.geometry.thread_columns + len(self.mbarriers)

    def wholly_met(self, event: Sync) -> Array:
        """The clusters in which an event is a barrier of all their threads."""
        if not isinstance(event, Meet) or self.geometry.cluster_blocks > 1:
            return np.zeros(1, bool)
        return np.asarray(
            (event.lanes | event.exited).all(axis=(1, 2)) & event.lanes.any(axis=(1, 2))
        )

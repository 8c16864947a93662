"""Vector clocks: what each thread of a cluster knows to be over, as the events go by.

Threads that know the same share one clock. A thread's knowledge of its own work is kept beside
it, and enters a clock only when the thread releases.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.sanitizer import events
from ptxsplice.emulator.sanitizer.entries import spread
from ptxsplice.emulator.sanitizer.events import CLUSTER_BARRIER, Channel, History, Scope
from ptxsplice.emulator.values import Array

_ALWAYS = np.iinfo(np.int32).max
_OF_A_WARP = slice(Channel.WARP, Channel.PRODUCT + 1)


class Assumed(NamedTuple):
    """Mendings to suppose. The least that would order two accesses is the cure for their race."""

    wide_scopes: bool = False
    acquire: bool = False  # every strong read acquires
    release: bool = False  # every strong write and every arrival releases
    barrier_before: bool = False  # a release speaks for its whole block, an arrival for its warp
    barrier_after: bool = False  # likewise an acquire or a wait


class Pending(Enum):
    """Half of a pattern. Kernels split one across a barrier: all threads fence, and one then sets
    the flag; or one reads the flag, and all then fence. So a half travels with a clock."""

    FENCED = auto()  # awaits a strong write, which will release it
    OBSERVED = auto()  # awaits a fence, which will acquire it


class Clock:
    """It is never changed, and is equal only to itself."""

    __slots__ = ("far", "home", "near", "pending")

    def __init__(
        self,
        home: int,
        near: Array,
        far: Mapping[int, Array],
        pending: Mapping[tuple[Pending, Scope], Clock],
    ) -> None:
        self.home = home  # a cluster
        self.near = near  # a stamp for each of its columns
        self.far = far  # the same of other clusters
        self.pending = pending

    def join(self, other: Clock) -> Clock:
        if other is self:
            return self
        far = _merged(self.far, other.far)
        if other.home == self.home:
            near = self.near if self.near is other.near else np.maximum(self.near, other.near)
            return Clock(self.home, near, far, self.pending).awaiting(other.pending)
        ours = other.far.get(self.home)
        near = self.near if ours is None else np.maximum(self.near, ours)
        return Clock(self.home, near, _merged(far, {other.home: other.near}), self.pending)

    def awaiting(self, more: Mapping[tuple[Pending, Scope], Clock]) -> Clock:
        if not more or more is self.pending:
            return self
        pending = dict(self.pending)
        for key, clock in more.items():
            pending[key] = clock.join(pending[key]) if key in pending else clock
        return Clock(self.home, self.near, self.far, pending)

    def with_near(self, near: Array) -> Clock:
        return Clock(self.home, near, self.far, self.pending)

    def settled(self) -> Clock:
        """Without what is pending."""
        return Clock(self.home, self.near, self.far, {}) if self.pending else self


def joined(clocks: Iterable[Clock]) -> Clock:
    return functools.reduce(Clock.join, clocks)


def _merged(one: Mapping[int, Array], other: Mapping[int, Array]) -> Mapping[int, Array]:
    if len(one) < len(other):
        one, other = other, one
    if one is other or not other:
        return one
    news = {}
    for cluster, stamps in other.items():
        held = one.get(cluster)
        # Arrays keep their identity where they can, so that the next merge need not compare them.
        if held is None:
            news[cluster] = stamps
        elif held is not stamps and (stamps > held).any():
            news[cluster] = stamps if (stamps >= held).all() else np.maximum(held, stamps)
    return {**one, **news} if news else one


class _Knowledge(NamedTuple):
    """Of every thread."""

    clocks: Array  # of objects
    own: Array  # [channel, thread]


class _PhasedBarrier:
    def __init__(self, empty: Clock) -> None:
        self.phase = 0
        self.gathering = self.completed = empty

    def reach(self, phase: int) -> None:
        if phase != self.phase:
            self.phase, self.completed = phase, self.gathering


class ClusterClocks:
    def __init__(self, history: History, row: int, assumed: Assumed) -> None:
        self.geometry = history.geometry
        self.home = history.first + row
        self.empty = Clock(self.home, np.zeros(history.columns, np.int32), {}, {})
        self._row = row
        self._assumed = assumed
        self._shape = 1, self.geometry.threads // 32, 32
        self._now = self._blank()
        self._now.own[: Channel.PRODUCT] = _ALWAYS
        self._fenced: dict[Scope, _Knowledge] = {}  # as it was at each thread's latest fence
        self._untold = np.zeros(self.geometry.threads, bool)  # whose clock lacks its latest fence
        self._offered: dict[int, Array] = {}  # by bar.arrive
        self._phased: dict[int, _PhasedBarrier] = {}

    def knows(self, threads: Array, cluster: Array | None, column: Array, stamp: Array) -> Array:
        """Whether each thread knows that a column has reached a stamp, by default at home."""
        known = np.zeros(len(threads), bool)
        for clock, asking in _grouped(self._now.clocks, threads):
            sources = [(self.home, asking)] if cluster is None else _by_value(cluster, asking)
            for other, rows in sources:
                stamps = clock.near if other == self.home else clock.far.get(other)
                if stamps is not None:
                    known[rows] = stamps[column[rows]] >= stamp[rows]
        if not known.all():
            channel, thread = np.divmod(column, self.geometry.threads)
            of_a_warp = (channel == Channel.WARP) | (channel == Channel.PRODUCT)
            own = np.where(of_a_warp, thread >> 5 == threads >> 5, thread == threads)
            own &= (channel < len(Channel)) & ~known & (cluster is None or cluster == self.home)
            known[own] = self._now.own.reshape(-1)[column[own]] >= stamp[own]
        return known

    def apply(self, event: events.Sync) -> None:
        lanes = self.mine(event.lanes)
        if not lanes.any():
            return
        match event:
            case events.Meet():
                self._meet(event, lanes)
            case events.Complete():
                own = self._now.own[event.channel]
                np.maximum(own, self.mine(event.stamps) * lanes, out=own)
            case events.Phased():
                self._at_phased_barrier(event, lanes)
            case events.WarpMeet():
                self._meet_in_warps(lanes, self.mine(event.members), event.time)
            case events.Offer():
                offered = self._offered.setdefault(event.name, self._blank().clocks)
                for warp in np.unique(np.flatnonzero(lanes) >> 5).tolist():
                    givers = lanes & (np.arange(len(lanes)) >> 5 == warp)
                    offered[givers] = self.release(givers, event.time)
            case events.Fence():
                self._fence(event, lanes)
            case events.ProxyFence():
                self._fence_proxy(event, lanes)

    def mine(self, array: Array) -> Array:
        """This cluster's value for each thread."""
        return spread(array if len(array) == 1 else array[self._row : self._row + 1], self._shape)

    def release(self, lanes: Array, time: int) -> Clock:
        """All that some threads have done or know of."""
        return self._gathered(self._now, lanes, time)

    def release_fenced(self, lanes: Array, scope: Scope) -> Clock:
        """What the fences of at least a scope cover, that some threads have run or know of."""
        known = joined(set(self._now.clocks[lanes])).awaiting(self._fences(lanes)).pending
        found = [c for (half, s), c in known.items() if half is Pending.FENCED and s >= scope]
        return joined(found) if found else self.empty

    def tell(self, clock: Clock, channel: Channel, lanes: Array, time: int) -> Clock:
        """A clock that also has one channel of some threads."""
        near, threads = clock.near.copy(), self.geometry.threads
        near[channel * threads : (channel + 1) * threads][lanes] = time
        return clock.with_near(near)

    def acquire(self, lanes: Array, released: Clock) -> None:
        if released is not self.empty:
            _change(self._now.clocks, lanes, lambda clock: clock.join(released))

    def observe(self, lanes: Array, scope: Scope, released: Clock) -> None:
        """A relaxed read, which acquires only once a fence of at least that scope follows."""
        more = {(Pending.OBSERVED, scope): released}
        _change(self._now.clocks, lanes, lambda clock: clock.awaiting(more))

    def widened(self, lanes: Array, width: int) -> Array:
        """With all threads of the same warp or block."""
        return np.repeat(lanes.reshape(-1, width).any(axis=1), width)

    def _blank(self) -> _Knowledge:
        threads = self.geometry.threads
        return _Knowledge(np.full(threads, self.empty), np.zeros((len(Channel), threads), np.int32))

    def _gathered(self, knowledge: _Knowledge, lanes: Array, time: int, start: int = 0) -> Clock:
        """The knowledge of some lanes, which are those of whole warps from `start` on."""
        place = slice(start, start + len(lanes))
        clock = joined(set(knowledge.clocks[place][lanes]))
        stamps = np.minimum(knowledge.own[:, place], time) * lanes
        of_warps = stamps[_OF_A_WARP].reshape(-1)
        of_warps[::32] = np.maximum.reduceat(of_warps, np.arange(0, len(of_warps), 32))
        near = clock.near.copy()
        held = near[: self.geometry.thread_columns].reshape(len(Channel), -1)[:, place]
        np.maximum(held, stamps, out=held)
        if knowledge is not self._now:
            return clock.with_near(near).settled()
        return clock.with_near(near).awaiting(self._fences(lanes, start))

    def _fences(self, lanes: Array, start: int = 0) -> dict[tuple[Pending, Scope], Clock]:
        """What some lanes' own fences cover, as far as their clocks do not say so yet."""
        if (
            not self._fenced
            or not (lanes := lanes & self._untold[start : start + len(lanes)]).any()
        ):
            return {}
        return {
            (Pending.FENCED, scope): self._gathered(knowledge, lanes, _ALWAYS, start)
            for scope, knowledge in self._fenced.items()
            if knowledge.own[Channel.PLAIN, start : start + len(lanes)][lanes].any()
        }

    def _meet(self, event: events.Meet, lanes: Array) -> None:
        width = self.geometry.block_threads
        givers = lanes | self.mine(event.exited) if event.exited.any() else lanes
        for start in range(0, len(lanes), width):
            block = slice(start, start + width)
            if lanes[block].any():
                clock = self._gathered(self._now, givers[block], event.time, start)
                if event.name in self._offered:
                    offered = self._offered[event.name][block][self.mine(event.arrived)[block]]
                    clock = joined([clock, *set(offered)])
                self._now.clocks[block][lanes[block]] = clock
        self._untold &= ~lanes

    def _meet_in_warps(self, lanes: Array, members: Array, time: int) -> None:
        for start in (32 * np.flatnonzero(lanes.reshape(-1, 32).any(axis=1))).tolist():
            warp = slice(start, start + 32)
            for mask in set(members[warp][lanes[warp]].tolist()):
                party = lanes[warp] & (members[warp] == mask)
                self._now.clocks[warp][party] = self._gathered(self._now, party, time, start)
        self._untold &= ~lanes

    def _at_phased_barrier(self, event: events.Phased, lanes: Array) -> None:
        if isinstance(event, events.Initialise) or event.barrier not in self._phased:
            self._phased[event.barrier] = _PhasedBarrier(self.empty)
        barrier = self._phased[event.barrier]
        barrier.reach(int(event.phase[min(self._row, len(event.phase) - 1)].item()))
        match event:
            case events.Pass():
                takers = self.widened(lanes, 32) if self._assumed.barrier_after else lanes
                self.acquire(takers, barrier.completed)
            case events.Arrive():
                barrier.gathering = barrier.gathering.join(self._arrival(event, lanes))
            case events.ArriveAfterCopies():
                barrier.gathering = self.tell(barrier.gathering, Channel.COPY, lanes, event.time)
            case events.Deliver():
                near = barrier.gathering.near.copy()
                near[event.column] = event.time
                barrier.gathering = barrier.gathering.with_near(near)

    def _arrival(self, event: events.Arrive, lanes: Array) -> Clock:
        if not (event.releases or self._assumed.release):
            fenced = self.release_fenced(lanes, Scope.BLOCK)
            return self.tell(fenced, Channel.REACHED, lanes, event.time)
        givers = self.widened(lanes, 32) if self._assumed.barrier_before else lanes
        clock = self.release(givers, event.time)
        products = (self._now.own[Channel.PRODUCT] * givers).reshape(-1, 32).max(axis=1)
        if event.barrier != CLUSTER_BARRIER and products.any():
            self._speak_for_warpgroups(clock, products)
        return clock

    def _speak_for_warpgroups(self, clock: Clock, products: Array) -> None:
        """CUTLASS's pipelines let one thread of a warpgroup free a stage after its own wait."""
        threads, warps = self.geometry.threads, self.geometry.block_threads // 32
        known = clock.near[Channel.PRODUCT * threads : (Channel.PRODUCT + 1) * threads : 32]
        for warp in np.flatnonzero(products).tolist():
            start = warp - warp % warps % 4
            np.maximum(known[start : start + 4], products[warp], out=known[start : start + 4])

    def _fence(self, event: events.Fence, lanes: Array) -> None:
        scope = Scope.DEVICE if self._assumed.wide_scopes else event.scope

        def acquiring(clock: Clock) -> Clock:
            met = [key for key in clock.pending if key[0] is Pending.OBSERVED and key[1] <= scope]
            left = {key: each for key, each in clock.pending.items() if key not in met}
            rest = Clock(clock.home, clock.near, clock.far, left)
            return joined([rest, *(clock.pending[key] for key in met)]) if met else clock

        if event.acquires:
            width = self.geometry.block_threads if self._assumed.barrier_after else 1
            _change(self._now.clocks, self.widened(lanes, width), acquiring)
        if event.releases:
            if scope not in self._fenced:
                self._fenced[scope] = self._blank()
            clocks, own = self._fenced[scope]
            np.copyto(clocks, self._now.clocks, where=lanes)
            np.copyto(own, np.minimum(self._now.own, event.time), where=lanes)
            self._untold |= lanes

    def _fence_proxy(self, event: events.ProxyFence, lanes: Array) -> None:
        """It covers every write that the thread is ordered after, whoever made it."""

        def fenced(stamps: Array) -> Array:
            threads, stamps = self.geometry.threads, stamps.copy()
            held = stamps[event.channel * threads : (event.channel + 1) * threads]
            np.maximum(held, stamps[Channel.STRONG * threads :][:threads], out=held)
            return stamps

        def fencing(clock: Clock) -> Clock:
            far = clock.far
            if event.channel != Channel.FENCED_SHARED:
                far = {cluster: fenced(stamps) for cluster, stamps in far.items()}
            return Clock(self.home, fenced(clock.near), far, clock.pending)

        self._now.own[event.channel][lanes] = event.time
        _change(self._now.clocks, lanes, fencing)


def _change(clocks: Array, lanes: Array, change: Callable[[Clock], Clock]) -> None:
    held = clocks[lanes]
    results = {clock: change(clock) for clock in set(held)}
    clocks[lanes] = results[held[0]] if len(results) == 1 else [results[clock] for clock in held]


def _grouped(clocks: Array, threads: Array) -> Iterable[tuple[Clock, Array | slice]]:
    """The clocks of some threads, each with its places among them."""
    distinct = list(set(clocks if len(threads) > len(clocks) else clocks[threads]))
    if len(distinct) == 1:
        return [(distinct[0], slice(None))]
    numbers = {clock: number for number, clock in enumerate(distinct)}
    labels = np.array([numbers.get(clock, 0) for clock in clocks])[threads]
    return [(distinct[number], rows) for number, rows in _by_value(labels, slice(None))]


def _by_value(values: Array, rows: Array | slice) -> Iterable[tuple[int, Array | slice]]:
    """Each value that occurs in some rows, with its rows."""
    chosen = values[rows]
    if chosen.min() == chosen.max():
        return [(int(chosen[0]), rows)]
    order = np.argsort(chosen, kind="stable")
    found, starts = np.unique(chosen[order], return_index=True)
    places = order if isinstance(rows, slice) else rows[order]
    return zip(found.tolist(), np.split(places, starts[1:]), strict=True)

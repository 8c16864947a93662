"""Decides which conflicts are hazards: those that nothing orders, or only across proxies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.sanitizer.causality import Barriers, Causality, Questions, joined_questions
from ptxsplice.emulator.sanitizer.clocks import Assumed
from ptxsplice.emulator.sanitizer.conflicts import Conflicts, conflicts
from ptxsplice.emulator.sanitizer.entries import Entries, Part, alike, concatenated
from ptxsplice.emulator.sanitizer.events import (
    SHARED,
    Access,
    Channel,
    Geometry,
    History,
    Role,
    Scope,
)
from ptxsplice.emulator.sanitizer.sites import Sites
from ptxsplice.emulator.values import Array

_MOST_OF_A_WINDOW = 1 << 17  # beyond that, some hazards stand for the others
_Answer = Callable[[Questions], Array]


class Cause(IntEnum):
    NONE = 0
    READ_ONLY = 1  # ordered, but read through a cache that does not see the write
    UNFENCED = 2  # ordered, but not for the proxy that the later access goes through
    UNORDERED = 3
    PEER_NOT_STARTED = 4
    PEER_EXITED = 5
    EXITED = 6  # the block of a bulk copy, before the copy


class Hazards(NamedTuple):
    first: Entries
    second: Entries
    cause: Array
    weight: Array  # how many pairs each stands for

    def take(self, rows: Array) -> Hazards:
        sides = self.first.take(rows), self.second.take(rows)
        return Hazards(*sides, self.cause[rows], self.weight[rows])


def joined_hazards(parts: Sequence[Hazards]) -> Hazards:
    firsts, seconds, causes, weights = zip(*parts, strict=True)
    sides = concatenated(firsts), concatenated(seconds)
    return Hazards(*sides, np.concatenate(causes), np.concatenate(weights))


def alike_in_shared(history: History, accesses: Sequence[Access], barriers: Barriers) -> Array:
    """For each cluster of a batch, the first one that uses its shared memory just as it does."""
    if history.clusters == 1:
        return barriers.models
    arrays = (array for access in accesses for array in access.arrays)
    return alike(history.clusters, [barriers.models, *arrays])


class Judge:
    def __init__(self, sites: Sites, geometry: Geometry) -> None:
        self._sites = sites
        self._geometry = geometry

    def hazards(self, parts: Sequence[Part], answer: _Answer) -> Iterator[Hazards]:
        """Among the accesses to one memory, by the order that `answer` knows."""
        strong = {part.access.site for part in parts if part.access.is_strong}
        narrow = any(self._sites[site].scope < Scope.DEVICE for site in strong)
        for found in conflicts(parts, narrow):
            cause = self._causes(found, answer)
            if cause.any():
                yield _distinct(found, cause)

    def with_flags(self, hazards: Hazards, causality: Causality) -> Hazards:
        """Those that flags and locks do not order either."""
        if not causality.watched or not len(hazards.cause):
            return hazards
        hazards = self.reconsidered(hazards, causality, Assumed())
        # A strong access bypasses what an acquire would invalidate. NVIDIA's own guide to fences
        # reads its partial sums so, with no fence on that side.
        strong = self._is_strong(hazards.second) & (hazards.cause == Cause.UNORDERED)
        if not strong.any():
            return hazards
        left = self.reconsidered(hazards.take(strong), causality, Assumed(acquire=True))
        return joined_hazards([hazards.take(~strong), left])

    def reconsidered(self, hazards: Hazards, causality: Causality, assumed: Assumed) -> Hazards:
        cause = self.causes_assuming(hazards, causality, assumed)
        return hazards._replace(cause=cause).take(cause != Cause.NONE)

    def causes_assuming(self, hazards: Hazards, causality: Causality, assumed: Assumed) -> Array:
        both, none = concatenated([hazards.first, hazards.second]), np.zeros(0, np.int64)
        rows = np.arange(len(hazards.cause))
        pairs = Conflicts(both, rows, rows + len(rows), none, none)
        return self._causes(pairs, lambda questions: causality.answer(questions, assumed))

    def distance(self, first: Entries, second: Entries) -> Array:
        """The least scope that holds both threads."""
        one, other = (side.thread // self._geometry.block_threads for side in (first, second))
        return np.where(first.cluster != second.cluster, Scope.DEVICE, one != other)

    def _causes(self, found: Conflicts, answer: _Answer) -> Array:
        entries, first, second, doubled, doubles = found
        sites, sink = self._sites, entries.site[second]
        written = entries.role[first] >= Role.STRONG_WRITE
        crossing = np.flatnonzero(written & sites.column("async_proxy")[sink])
        crossing = crossing[self._needs_proxy_fence(entries, first[crossing], second[crossing])]
        questions = [
            _questions(entries, first, second),
            _questions(entries, doubles, second[doubled]),
            self._fence_questions(entries, first[crossing], second[crossing]),
        ]
        known = answer(joined_questions(questions))
        ordered, trusted, fenced = np.split(known, np.cumsum([len(first), len(doubled)]))
        cause = np.zeros(len(first), np.int8)
        cause[written & sites.column("read_only")[sink]] = Cause.READ_ONLY
        cause[crossing[~fenced]] = Cause.UNFENCED
        ordered[doubled[trusted]] = True
        rest = np.flatnonzero(~ordered)
        cause[rest] = Cause.UNORDERED * ~self._exempt(
            entries.take(first[rest]), entries.take(second[rest])
        )
        # Where only another write of the value is known, the fence is that write's business.
        cause[doubled[trusted]] *= cause[doubled[trusted]] != Cause.UNFENCED
        return cause

    def _needs_proxy_fence(self, entries: Entries, first: Array, second: Array) -> Array:
        """Compilers put no fence between cp.async and wgmma, and copies end with one."""
        source = entries.site[first]
        exempt = self._sites.column("asynchronous") | self._sites.column("is_mbarrier")
        return np.asarray(~exempt[source] & (entries.role[second] != Role.STRONG_READ))

    def _fence_questions(self, entries: Entries, first: Array, second: Array) -> Questions:
        shared = entries.memory[first] == SHARED
        channel = np.where(shared, Channel.FENCED_SHARED, Channel.FENCED_GLOBAL)
        channel[self._sites.column("reads_map")[entries.site[second]]] = Channel.FENCED_MAP
        column = channel * self._geometry.threads + entries.thread[first]
        return _questions(entries, first, second)._replace(column=column.astype(np.int32))

    def _is_strong(self, side: Entries) -> Array:
        """A volatile load of shared data has the role of a plain read, so that it gets paired."""
        by_role = (side.role == Role.STRONG_READ) | (side.role == Role.STRONG_WRITE)
        return np.asarray(by_role | self._sites.column("volatile_data")[side.site])

    def _exempt(self, first: Entries, second: Entries) -> Array:
        """Pairs that need no order: morally strong ones, and those that a warp makes in turn."""
        sites, distance = self._sites, self.distance(first, second)
        strong = np.ones(len(distance), bool)
        for side in (first, second):
            strong &= self._is_strong(side)
            strong &= sites.column("scope")[side.site] >= distance
        moves = sites.column("collective") & ~sites.column("asynchronous")
        in_warp = (distance == Scope.BLOCK) & (first.thread >> 5 == second.thread >> 5)
        if sites.column("volatile_data").any():
            stores = sites.column("name") == "st"
            for load, store in ((first, second), (second, first)):
                strong &= ~(in_warp & (load.role == Role.READ) & stores[store.site])
        in_turn = moves[first.site] & moves[second.site] & (first.time != second.time)
        read = in_warp & (first.role == Role.READ)
        for load in np.unique(first.site[read]).tolist():
            if store := sites[load].passed_to:
                stores = np.array([site.instruction is store for site in sites])
                in_turn |= read & (first.site == load) & stores[second.site]
        return np.asarray(strong | in_warp & in_turn)


def _questions(entries: Entries, first: Array, second: Array) -> Questions:
    asker = (column[second] for column in (entries.batch, entries.cluster, entries.thread))
    about = (column[first] for column in (entries.cluster, entries.column, entries.stamp))
    batch, cluster, thread = asker
    return Questions(batch, cluster, thread, entries.time[second], *about)


def _distinct(found: Conflicts, cause: Array) -> Hazards:
    """Each pair of entries once, however many cells they share."""
    entries, rows = found.entries, np.flatnonzero(cause)
    keys = found.second[rows].astype(np.int64) * entries.length + found.first[rows]
    rows = rows[np.unique(keys, return_index=True)[1]]
    weight = np.ones(len(rows))
    if len(rows) > _MOST_OF_A_WINDOW:
        lines = entries.site[found.second[rows]].astype(np.int64) << 32
        lines |= entries.site[found.first[rows]]
        _, firsts, group, counts = np.unique(lines, True, True, True)
        stride = -(-len(rows) // _MOST_OF_A_WINDOW) | 1
        kept = np.union1d(firsts, np.arange(0, len(rows), stride))
        rows, weight = rows[kept], (counts / np.bincount(group[kept]))[group[kept]]
    sides = entries.take(found.first[rows]), entries.take(found.second[rows])
    return Hazards(*sides, cause[rows], weight)

"""Flags and locks in memory: release and acquire patterns, by address and by scope."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ptxsplice.emulator.sanitizer.clocks import Assumed, Clock, ClusterClocks, joined
from ptxsplice.emulator.sanitizer.entries import shape_of, spread
from ptxsplice.emulator.sanitizer.events import SHARED, Access, Channel, Fence, History, Role, Scope
from ptxsplice.emulator.sanitizer.sites import Site, Sites
from ptxsplice.emulator.values import Array

_WORD = 4
# Past so many lanes in all, those of one instruction and cluster act as one. That only adds order.
_MOST_SINGLE_LANES = 20_000
_Audience = tuple[Scope, int, int]  # a scope, and the cluster and rank that it is around
_Word = tuple[int, int, int]  # a memory, the cluster if that is shared, and an offset over four


class _Value:
    """What has been released with the value that a word holds."""

    def __init__(self) -> None:
        self.released: dict[_Audience, Clock] = {}
        self.writes: dict[_Audience, Clock] = {}  # the strong writes themselves
        self.writer = -1, -1


def watched_words(histories: Sequence[History], sites: Sites) -> dict[int, Array]:
    """By memory, the words that one strong access writes and another looks at."""
    found: dict[tuple[int, bool], list[Array]] = {}
    for history in histories:
        for access in history.flags:
            offsets, mask = np.broadcast_arrays(access.offsets, access.mask)
            words = np.unique(offsets[mask]) // _WORD
            words = (words[:, None] + np.arange(-(-access.size // _WORD))).reshape(-1)
            if access.role == Role.STRONG_WRITE:
                found.setdefault((access.memory, True), []).append(words)
            if sites[access.site].observes:
                found.setdefault((access.memory, False), []).append(words)
    both = {
        memory: np.intersect1d(np.concatenate(words), np.concatenate(found[memory, False]))
        for (memory, written), words in found.items()
        if written and (memory, False) in found
    }
    return {memory: words for memory, words in both.items() if len(words)}


class Flags:
    def __init__(
        self,
        histories: Sequence[History],
        sites: Sites,
        watched: dict[int, Array],
        assumed: Assumed,
    ) -> None:
        self._sites = sites
        self._watched = watched
        self._assumed = assumed
        self._values: dict[_Word, _Value] = {}
        accesses = [(h, a) for h in histories for a in h.flags if a.memory in watched]
        scopes = {sites[access.site].scope for _, access in accesses}
        scopes |= {e.scope for history in histories for e in history.syncs if isinstance(e, Fence)}
        self._scopes = [Scope.DEVICE] if assumed.wide_scopes else sorted(scopes)
        lanes = (
            np.count_nonzero(self.lanes(history, access))
            for history, access in accesses
            if access.role == Role.STRONG_WRITE
        )
        self._singly = sum(lanes) <= _MOST_SINGLE_LANES

    def apply(self, access: Access, clocks: ClusterClocks, threads: Array) -> None:
        site, words = self._sites[access.site], clocks.mine(access.offsets)[threads] // _WORD
        owner = clocks.home if access.memory == SHARED else -1
        for party in self._parties(access, threads, words, clocks.geometry.block_threads):
            values = [
                self._value((access.memory, owner, word + extra))
                for word in set(words[party].tolist())
                for extra in range(-(-access.size // _WORD))
            ]
            lanes = np.zeros(clocks.geometry.threads, bool)
            lanes[threads[party]] = True
            thread = int(threads[party][0])
            audiences = self._audiences(site, clocks.home, thread // clocks.geometry.block_threads)
            if site.observes:
                self._read(site, clocks, lanes, values, audiences)
            if access.role == Role.STRONG_WRITE:
                for value in values:
                    # A store ends the sequence of releases, unless its own thread began that.
                    if not site.instruction.operation.atomic:
                        if value.writer != (clocks.home, thread):
                            value.released, value.writes = {}, {}
                        value.writer = clocks.home, thread
                self._write(access, clocks, lanes, values, audiences)

    def lanes(self, history: History, access: Access) -> Array:
        """[cluster, thread]: where an access touches a watched word."""
        words = access.offsets[..., None] // _WORD + np.arange(-(-access.size // _WORD))
        watched = self._watched[access.memory]
        nearest = watched[np.minimum(np.searchsorted(watched, words), len(watched) - 1)]
        lanes = (nearest == words).any(axis=3) & access.mask
        return spread(lanes, (history.clusters, *shape_of(access))).reshape(history.clusters, -1)

    def _value(self, word: _Word) -> _Value:
        if word not in self._values:
            self._values[word] = _Value()
        return self._values[word]

    def _parties(
        self, access: Access, threads: Array, words: Array, block_threads: int
    ) -> Iterator[Array | slice]:
        """The threads that act as one, in the order in which they take effect."""
        if len(threads) == 1 or (self._singly and access.role == Role.STRONG_WRITE):
            yield from (slice(index, index + 1) for index in range(len(threads)))
            return
        keys = threads // block_threads + (words << 8 if self._singly else 0)
        yield from (keys == key for key in set(keys.tolist()))

    def _audiences(self, site: Site, cluster: int, rank: int) -> list[_Audience]:
        around = {Scope.BLOCK: (cluster, rank), Scope.CLUSTER: (cluster, 0), Scope.DEVICE: (0, 0)}
        reach = Scope.DEVICE if self._assumed.wide_scopes else site.scope
        return [(scope, *around[scope]) for scope in self._scopes if scope <= reach]

    def _read(
        self,
        site: Site,
        clocks: ClusterClocks,
        lanes: Array,
        values: Sequence[_Value],
        audiences: Sequence[_Audience],
    ) -> None:
        if self._assumed.barrier_after:
            lanes = clocks.widened(lanes, clocks.geometry.block_threads)
        for audience in audiences:
            if writes := {v.writes[audience] for v in values if audience in v.writes}:
                clocks.acquire(lanes, joined(writes))
            if released := {v.released[audience] for v in values if audience in v.released}:
                if site.acquires or self._assumed.acquire:
                    clocks.acquire(lanes, joined(released))
                else:
                    clocks.observe(lanes, audience[0], joined(released))

    def _write(
        self,
        access: Access,
        clocks: ClusterClocks,
        lanes: Array,
        values: Sequence[_Value],
        audiences: Sequence[_Audience],
    ) -> None:
        itself = clocks.tell(clocks.empty, Channel.STRONG, lanes, access.time)
        releases = self._sites[access.site].releases or self._assumed.release
        if self._assumed.barrier_before:
            lanes = clocks.widened(lanes, clocks.geometry.block_threads)
        for audience in audiences:
            _add(itself, [value.writes for value in values], audience)
            fenced = clocks.empty if releases else clocks.release_fenced(lanes, audience[0])
            if releases or (fenced is not clocks.empty and self._assumed.barrier_before):
                fenced = clocks.release(lanes, access.time).settled()
            if fenced is not clocks.empty:
                _add(fenced, [value.released for value in values], audience)


def _add(clock: Clock, holders: Sequence[dict[_Audience, Clock]], audience: _Audience) -> None:
    results: dict[Clock | None, Clock] = {None: clock}
    for holder in holders:
        if (held := holder.get(audience)) not in results:
            assert held is not None
            results[held] = clock.join(held)
        holder[audience] = results[held]

"""Answers whether accesses were over, for a thread at some time, by going through the events."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.sanitizer.clocks import Assumed, ClusterClocks
from ptxsplice.emulator.sanitizer.entries import alike
from ptxsplice.emulator.sanitizer.events import SHARED, Access, Arrive, History, Sync
from ptxsplice.emulator.sanitizer.flags import Flags, watched_words
from ptxsplice.emulator.sanitizer.sites import Sites
from ptxsplice.emulator.values import NONE, Array


class Questions(NamedTuple):
    """Does `thread` of `cluster` know, at `time`, that `column` of `source` has reached `stamp`?"""

    batch: Array
    cluster: Array
    thread: Array
    time: Array
    source: Array
    column: Array
    stamp: Array

    def take(self, rows: Array) -> Questions:
        return Questions(*(column[rows] for column in self))


def joined_questions(parts: Sequence[Questions]) -> Questions:
    return Questions(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def alike_in_order(history: History) -> Array:
    """For each cluster of a batch, the first one that synchronises just as it does."""
    if history.clusters == 1:
        return np.zeros(1, np.int32)
    arrays = [array for event in history.syncs for array in event.arrays]
    arrays += [a for flag in history.flags if flag.memory == SHARED for a in flag.arrays]
    return alike(history.clusters, arrays)


class Barriers:
    """The order within each cluster of a batch that barriers and waits give, without flags.

    Each call must ask about later times than the call before.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._times = np.array([event.time for event in history.syncs], np.int32)
        self._sweeps: dict[int, tuple[ClusterClocks, int]] = {}

    @cached_property
    def models(self) -> Array:
        return alike_in_order(self._history)

    def answer(self, questions: Questions) -> Array:
        known, history = np.zeros(len(questions.time), bool), self._history
        within = questions.source == questions.cluster
        rows = np.flatnonzero(within)
        models = self.models[questions.cluster[rows] - history.first]
        for count, model, chosen in _by_moment(self._times, questions.time[rows], models):
            clocks, done = self._sweeps.get(model) or (ClusterClocks(history, model, Assumed()), 0)
            for event in history.syncs[done:count]:
                clocks.apply(event)
            self._sweeps[model], asked = (clocks, count), rows[chosen]
            known[asked] = clocks.knows(
                questions.thread[asked], None, questions.column[asked], questions.stamp[asked]
            )
        return known


class Causality:
    """The order that all events of a launch give, flags and locks among them."""

    def __init__(self, histories: Sequence[History], sites: Sites) -> None:
        self._histories = histories
        self._sites = sites

    @cached_property
    def watched(self) -> dict[int, Array]:
        return watched_words(self._histories, self._sites)

    @cached_property
    def has_releases(self) -> bool:
        """Whether a flag is set, or a thread arrives at an mbarrier or the cluster's barrier."""
        events = (event for history in self._histories for event in history.syncs)
        return bool(self.watched) or any(isinstance(event, Arrive) for event in events)

    def answer(self, questions: Questions, assumed: Assumed) -> Array:
        known = np.zeros(len(questions.time), bool)
        flags = Flags(self._histories, self._sites, self.watched, assumed)
        for batch, history in enumerate(self._histories[: questions.batch.max(initial=-1) + 1]):
            rows = np.flatnonzero(questions.batch == batch)
            if len(rows) or any(flag.memory in self.watched for flag in history.flags):
                known[rows] = self._sweep(history, flags, questions.take(rows), assumed)
        return known

    def _sweep(
        self, history: History, flags: Flags, questions: Questions, assumed: Assumed
    ) -> Array:
        known, rows = np.zeros(len(questions.time), bool), questions.cluster - history.first
        events: list[Sync | Access] = [*history.syncs]
        events += (flag for flag in history.flags if flag.memory in self.watched)
        events.sort(key=lambda event: event.time)
        times = np.array([event.time for event in events], np.int32)
        moments = list(_by_moment(times, questions.time, rows))
        takers = list(_takers(history, events, flags, moments))[::-1]
        clusters: dict[int, ClusterClocks] = {}
        done = 0

        def clocks(row: int) -> ClusterClocks:
            if row not in clusters:
                clusters[row] = ClusterClocks(history, row, assumed)
            return clusters[row]

        def advance(count: int) -> None:
            nonlocal done
            for event, taking in zip(events[done:count], takers[done:count], strict=True):
                for row, threads in taking:
                    if isinstance(event, Access):
                        flags.apply(event, clocks(row), threads)
                    else:
                        clocks(row).apply(event)
            done = count

        for count, row, asked in moments:
            advance(count)
            _, _, thread, _, source, column, stamp = questions.take(asked)
            known[asked] = clocks(row).knows(thread, source, column, stamp)
        if history is not self._histories[-1]:
            advance(len(events))
        return known


def _takers(
    history: History,
    events: Sequence[Sync | Access],
    flags: Flags,
    moments: Sequence[tuple[int, int, Array]],
) -> Iterator[list[tuple[int, Array]]]:
    """For each event from the last, the clusters in which it matters, with a flag's threads.

    Blocks that spin on a flag make most events. Only the last turn of such a loop matters.
    """
    asking: dict[int, list[int]] = {}
    for count, row, _ in moments:
        asking.setdefault(count, []).append(row)
    # Of what follows in each cluster: whether anything depends on the cluster's clocks; whether a
    # barrier of all its threads comes first; and a hash of the read that comes first.
    needed, met, read_is_met = np.zeros((3, history.clusters), bool)
    read = np.zeros(history.clusters, np.int64)
    weights = np.random.default_rng(0).integers(1 << 62, size=history.geometry.threads)
    for index in range(len(events) - 1, -1, -1):
        event, depending = events[index], asking.get(index + 1, [])
        needed[depending], met[depending], read[depending] = True, False, 0
        if isinstance(event, Sync):
            taking, whole = needed & event.lanes.any(axis=(1, 2)), history.wholly_met(event)
            yield [(row, NONE) for row in np.flatnonzero(taking & ~(whole & met)).tolist()]
            read[taking & ~(whole & read_is_met)] = 0
            met = np.where(taking, whole, met)
            continue
        lanes = flags.lanes(history, event)
        taking = np.asarray(lanes.any(axis=1))
        if event.writes:
            needed |= taking & (event.memory != SHARED)
            taking &= needed
            met[taking], read[taking] = False, 0
        else:
            cluster, thread = np.nonzero(lanes)
            offsets = np.broadcast_to(event.offsets, (history.clusters, len(weights) // 32, 32))
            this = np.full(history.clusters, event.site + 1)
            np.add.at(
                this, cluster, (offsets[cluster, thread >> 5, thread & 31] + 1) * weights[thread]
            )
            taking &= needed & (this != read)
            read[taking], read_is_met[taking] = this[taking], met[taking]
        yield [(row, np.flatnonzero(lanes[row])) for row in np.flatnonzero(taking).tolist()]


def _by_moment(events: Array, times: Array, rows: Array) -> Iterator[tuple[int, int, Array]]:
    """Questions by how many events lie before them, and then by cluster."""
    if not len(times):
        return
    start = int(times.min())
    counts = np.searchsorted(events, np.arange(start, int(times.max()) + 1), side="right")
    width = int(rows.max()) + 1
    keys = (counts - counts[0])[times - start] * width + rows
    order = np.argsort(keys.astype(np.uint16) if keys.max() < 1 << 16 else keys, kind="stable")
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1)).tolist()
    for first, end in zip(starts, [*starts[1:], len(order)], strict=True):
        count, row = divmod(int(keys[first]), width)
        yield count + int(counts[0]), row, order[first:end]

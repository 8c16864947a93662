"""Accesses as a flat table, with a row for each thread's part of each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.sanitizer.events import Access, History
from ptxsplice.emulator.values import EVERY, Array


class Entries(NamedTuple):
    batch: Array
    time: Array
    site: Array
    memory: Array
    role: Array
    size: Array
    cluster: Array  # in the launch
    item: Array  # its place in the access, which for most is the thread
    thread: Array
    address: Array
    column: Array  # it is over for whoever has `stamp` in this column of their clock
    stamp: Array
    silent: Array
    overruled: Array

    @property
    def length(self) -> int:
        return len(self.time)

    def take(self, rows: Array) -> Entries:
        return Entries(*(column[rows] for column in self))


class Part(NamedTuple):
    """Some of one access."""

    batch: int
    history: History
    access: Access
    clusters: Array | None  # those of the batch that are wanted; None for all
    mask: Array


def concatenated(tables: Sequence[Entries]) -> Entries:
    if len(tables) == 1:
        return tables[0]
    return Entries(*(np.concatenate(columns) for columns in zip(*tables, strict=True)))


def shape_of(access: Access) -> tuple[int, int]:
    arrays = access.offsets, access.mask, access.threads
    return max(array.shape[1] for array in arrays), max(array.shape[2] for array in arrays)


def spread(array: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast and flattened."""
    if array.shape == shape:
        return array.reshape(-1)
    whole = np.empty(shape, array.dtype)
    whole[...] = array
    return whole.reshape(-1)


class Picker:
    """Picks the items of a part out of each of its access's arrays."""

    def __init__(self, part: Part) -> None:
        mask, every = part.mask, part.history.clusters
        self.clusters = np.arange(every) if part.clusters is None else part.clusters
        if len(mask) > 1:
            self.clusters = self.clusters[np.asarray(mask.any(axis=(1, 2)))[self.clusters]]
        self._some = len(self.clusters) < every
        self._shape = len(self.clusters), *shape_of(part.access)
        self.items = self._shape[1] * self._shape[2]
        # Whole clusters have been chosen already.
        whole = mask is EVERY or (len(mask) > 1 and mask.size == len(mask))
        self._places = None if whole else spread(self._chosen(mask), self._shape).nonzero()[0]
        self.length = len(self.clusters) * self.items if self._places is None else len(self._places)

    def places(self) -> Array:
        """Of each item, counted through all clusters of the batch."""
        places = np.arange(self.length) if self._places is None else self._places
        if not self._some:
            return places
        if len(self.clusters) == 1:
            return np.asarray(places + self.clusters[0] * self.items)
        return np.asarray(self.clusters[places // self.items] * self.items + places % self.items)

    def of(self, array: Array) -> Array:
        return self.of_chosen(self._chosen(array))

    def of_chosen(self, array: Array) -> Array:
        """Of an array over only the clusters that take part."""
        flat = spread(array, self._shape)
        return flat if self._places is None else flat[self._places]

    def _chosen(self, array: Array) -> Array:
        return array[self.clusters] if self._some and len(array) > 1 else array


def windows(parts: Iterable[Part], rows: list[int]) -> Iterator[Entries]:
    """The parts in order, as tables of about `rows[0]` rows, which the reader may change."""
    held: list[tuple[Part, Picker]] = []
    length = 0
    for part in parts:
        picker = Picker(part)
        if picker.length:
            held.append((part, picker))
            length += picker.length
        if length >= rows[0]:
            yield _table(held)
            held, length = [], 0
    if held:
        yield _table(held)


def _table(held: Sequence[tuple[Part, Picker]]) -> Entries:
    lengths = np.array([rows.length for _, rows in held])
    constants = np.array(
        [
            (
                *(batch, access.time, access.site, access.memory, access.role, access.size),
                *(access.channel * history.geometry.threads, history.first, rows.items),
            )
            for (batch, history, access, _, _), rows in held
        ],
        np.int32,
    )
    batch, time, site, memory, role, size, channel, first, items = (
        column.repeat(lengths) for column in constants.T
    )
    places = np.concatenate([rows.places() for _, rows in held], dtype=np.int32)
    cluster = places // items
    item = places - cluster * items
    thread = np.concatenate([rows.of(part.access.threads) for part, rows in held], dtype=np.int32)
    address = np.concatenate([rows.of(part.access.offsets) for part, rows in held], dtype=np.int64)
    column, stamp = channel + thread, time.copy()
    silent, overruled = np.zeros((2, len(time)), bool)
    for (part, rows), end in zip(held, lengths.cumsum().tolist(), strict=True):
        access, place = part.access, slice(end - rows.length, end)
        if access.columns is not None:
            column[place] = rows.of(access.columns)
        if access.stamps is not None:
            stamp[place] = rows.of(access.stamps)
        for flags, given in ((silent, access.silent), (overruled, access.overruled)):
            if given.size > 1 or given.item():
                flags[place] = rows.of(given)
    return Entries(
        *(batch, time, site, memory, role, size, cluster + first, item, thread, address),
        *(column, stamp, silent, overruled),
    )


def alike(clusters: int, arrays: Iterable[Array]) -> Array:
    """For each cluster, the first one that has the same values in all the arrays."""
    random = np.random.default_rng(0)
    hashes = np.zeros(clusters, np.uint64)
    weights: dict[int, Array] = {}
    for array in arrays:
        if len(array) > 1:
            values = array.reshape(clusters, -1).astype(np.uint64)
            if (width := values.shape[1]) not in weights:
                weights[width] = random.integers(1 << 63, size=width, dtype=np.uint64) * 2 + 1
            hashes = (hashes ^ hashes >> 29) * np.uint64(0x9E3779B97F4A7C15)
            hashes += np.einsum("cw,w->c", values, weights[width])
    _, firsts, classes = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[classes].astype(np.int32)

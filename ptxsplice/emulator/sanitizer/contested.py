"""Sifts accesses: most bytes belong to one thread, and need no further look."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ptxsplice.emulator.memory.tables import rows_at
from ptxsplice.emulator.sanitizer.entries import Part, Picker
from ptxsplice.emulator.sanitizer.events import SHARED, Channel, History, Scope
from ptxsplice.emulator.sanitizer.sites import Sites
from ptxsplice.emulator.values import NONE, Array, as_mask

_OWN_ORDER = (Channel.PLAIN, Channel.STRONG, Channel.WARP)  # no thread races with itself in these
_ALIGNMENT = 256


def in_buffer(parts: Sequence[Part], size: int, sites: Sites) -> list[Part]:
    """The accesses to bytes that one thread writes and another touches."""
    return _Sieve(parts, size, 0, sites).contested(parts)


def in_shared(parts: Sequence[Part], history: History, sites: Sites) -> list[Part]:
    """The same, between each two barriers of the whole block. Asynchronous work outlasts those."""
    if any(part.access.channel not in _OWN_ORDER for part in parts):
        return list(parts)
    geometry = history.geometry
    stride = -(-geometry.block_bytes * geometry.cluster_blocks // _ALIGNMENT) * _ALIGNMENT
    sieve = _Sieve(parts, stride * history.clusters, stride, sites)
    return [part for stretch in _stretches(parts, history) for part in sieve.contested(stretch)]


def _stretches(parts: Sequence[Part], history: History) -> Iterator[Sequence[Part]]:
    start, busy = 0, np.zeros(history.clusters, bool)  # clusters with accesses since their barrier
    syncs = iter(history.syncs)
    event = next(syncs, None)
    for index, part in enumerate(parts):
        while event and event.time < part.access.time:
            busy &= ~history.wholly_met(event)
            event = next(syncs, None)
        if not busy.any() and index > start:
            yield parts[start:index]
            start = index
        busy |= part.mask.any(axis=(1, 2))
    yield parts[start:]


class _Sieve:
    """A table of who wrote each cell, which is blank between uses."""

    def __init__(self, parts: Sequence[Part], size: int, stride: int, sites: Sites) -> None:
        self._sites = sites
        self._stride = stride
        self._cell = min((part.access.size for part in parts if part.access.writes), default=16)
        cells = -(-size // _ALIGNMENT) * _ALIGNMENT // self._cell
        self._owners, self._shared = np.zeros(cells, np.uint32), np.zeros(cells, bool)

    def contested(self, parts: Sequence[Part]) -> list[Part]:
        writes = [part for part in parts if part.access.writes]
        if not writes or all(map(self._is_atomic_for_all, parts)):
            return []
        written = []
        for part in writes:
            width, index, users = self._rows(part)
            self._owners.reshape(-1, width)[index] = users[:, None]
            if self._stride:
                written.append((width, index))
        marked = []
        for part in parts:
            width, index, users = self._rows(part)
            found = self._owners.reshape(-1, width).take(index, axis=0)
            if (other := (found != users[:, None]) & (found != 0)).any():
                marked.append((width, index[other.any(axis=1)]))
                self._shared.reshape(-1, width)[marked[-1][1]] = True
        sifted = [self._sifted(part) for part in parts] if marked else []
        for table, uses in ((self._owners, written), (self._shared, marked)):
            for width, index in uses:
                table.reshape(-1, width)[index] = 0
        return [part for part in sifted if part.mask is not NONE]

    def _is_atomic_for_all(self, part: Part) -> bool:
        geometry, access = part.history.geometry, part.access
        reach = Scope.BLOCK if geometry.cluster_blocks == 1 else Scope.CLUSTER
        reach = reach if access.memory == SHARED else Scope.DEVICE
        return access.is_strong and self._sites[access.site].scope >= reach

    def _places(self, part: Part) -> tuple[int, Array]:
        """How many cells a row has that is as wide as the access, and each item's row."""
        width, offsets = max(part.access.size, self._cell), part.access.offsets
        if self._stride:
            offsets = offsets + np.arange(part.history.clusters).reshape(-1, 1, 1) * self._stride
        return width // self._cell, rows_at(offsets, width)

    def _rows(self, part: Part) -> tuple[int, Array, Array]:
        """The same for the items that take part, and a number for each one's thread."""
        history, access, picker = part.history, part.access, Picker(part)
        first = history.first * history.geometry.threads + 1
        site = self._sites[access.site]
        if access.channel not in _OWN_ORDER or site.read_only or site.reads_map:
            first += access.time * 0x9E3779B1 % (1 << 31) + (1 << 30)
        users = (picker.clusters * history.geometry.threads + first).astype(np.uint32)
        users = users.reshape(-1, 1, 1) + access.threads.astype(np.uint32)
        width, rows = self._places(part)
        return width, picker.of(rows), picker.of_chosen(users)

    def _sifted(self, part: Part) -> Part:
        width, rows = self._places(part)
        hit = self._shared.reshape(-1, width).take(rows, axis=0, mode="clip").any(axis=3)
        return part if hit.all() else part._replace(mask=as_mask(hit & part.mask))

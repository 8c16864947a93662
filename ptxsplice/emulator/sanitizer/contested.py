"""Sifts the accesses to a buffer: most bytes belong to one thread, and need no further look."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ptxsplice.emulator.sanitizer.entries import Part, shape_of, spread
from ptxsplice.emulator.sanitizer.events import Channel, Role, Scope
from ptxsplice.emulator.sanitizer.sites import Sites
from ptxsplice.emulator.values import EVERY, NONE, Array, as_mask

_OWN_ORDER = (Channel.PLAIN, Channel.STRONG)  # in which a thread cannot race with itself


def contested(parts: Sequence[Part], size: int, sites: Sites) -> list[Part]:
    """The accesses to bytes that one thread writes and another touches."""
    writes = [part for part in parts if part.access.role >= Role.STRONG_WRITE]
    if not writes or all(
        part.access.is_strong and sites[part.access.site].scope == Scope.DEVICE for part in parts
    ):
        return []
    cell = min(part.access.size for part in writes)
    owners = np.zeros(-(-size // 256) * 256 // cell, np.uint32)
    for part in writes:
        rows, index, users = _rows(part, owners, cell, sites)
        rows[index] = users[:, None]
    shared = np.zeros(len(owners), bool)
    for part in parts:
        rows, index, users = _rows(part, owners, cell, sites)
        found = rows.take(index, axis=0)
        if (other := (found != users[:, None]) & (found != 0)).any():
            shared.reshape(rows.shape)[index[other.any(axis=1)]] = True
    if not shared.any():
        return []
    sifted = []
    for part in parts:
        width = max(part.access.size, cell)
        hit = shared.reshape(-1, width // cell).take(part.access.offsets // width, axis=0)
        if (mask := as_mask(hit.any(axis=3) & part.mask)) is not NONE:
            sifted.append(part._replace(mask=mask))
    return sifted


def _rows(part: Part, owners: Array, cell: int, sites: Sites) -> tuple[Array, Array, Array]:
    """The table in rows as wide as the access, each item's row, and a number for its thread."""
    history, access = part.history, part.access
    shape, width = (history.clusters, *shape_of(access)), max(access.size, cell)
    clusters = np.arange(history.first, history.first + history.clusters, dtype=np.uint32)
    users = clusters.reshape(-1, 1, 1) * np.uint32(history.geometry.threads)
    users = users + (access.threads + 1).astype(np.uint32)
    if access.channel not in _OWN_ORDER or sites[access.site].read_only:
        users = users + np.uint32(access.time * 0x9E3779B1 % (1 << 31) + (1 << 30))
    index, users = spread(access.offsets // width, shape), spread(users, shape)
    if part.mask is not EVERY:
        chosen = spread(part.mask, shape)
        index, users = index[chosen], users[chosen]
    return owners.reshape(-1, width // cell), index, users

"""Tables of [block, row, item] that hold a single block until blocks come to differ."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ptxsplice.emulator.values import EVERY, Array

_SHIFTS = {1 << shift: np.array(shift) for shift in range(64)}


def rows_at(offsets: Array, size: int) -> Array:
    """The row of each offset, where a row's size is a power of two."""
    return offsets if size == 1 else offsets >> _SHIFTS[size]


def widened(table: Array, blocks: int, *arrays: Array) -> Array:
    """The table, with a copy for each block if any of the arrays differs by block."""
    if len(table) < blocks and max(map(len, arrays)) > 1:
        return np.repeat(table, blocks, axis=0)
    return table


def take(table: Array, rows: Array) -> Array:
    if len(rows) == 1:
        return np.asarray(table.take(rows[0], axis=1))
    if len(table) == 1:
        return np.asarray(table[0].take(rows, axis=0))
    return table.reshape(-1, table.shape[2]).take(flat_rows(table, rows), axis=0)


def flat_rows(table: Array, rows: Array) -> Array:
    return np.asarray(rows + _starts(*table.shape[:2]))


def put(table: Array, rows: Array, items: Array, mask: Array) -> None:
    """Write rows of a table that `widened` has prepared. Of several lanes, the last prevails."""
    whole = _item(table.itemsize * table.shape[2])  # rows move much faster as single items
    source, starts = np.ascontiguousarray(items).view(whole)[..., 0], _starts(*table.shape[:2])
    if len(mask) > 1 and mask.size == len(mask):  # whole blocks
        blocks = np.flatnonzero(mask)
        rows, source, starts = (a[blocks] if len(a) > 1 else a for a in (rows, source, starts))
        mask = EVERY
    places = rows + starts if len(table) > 1 else rows
    if mask is not EVERY:
        places, source, mask = np.broadcast_arrays(places, source, mask)
        places, source = places[mask], source[mask]
    elif source.shape[1] > places.shape[1] or source.shape[2] > places.shape[2]:
        places, source = np.broadcast_arrays(places, source)
    table.view(whole).reshape(-1)[places] = source


@functools.lru_cache(maxsize=64)
def _starts(blocks: int, rows: int) -> Array:
    return np.arange(0, blocks * rows, rows).reshape(-1, 1, 1)


@functools.cache
def _item(size: int) -> np.dtype[Any]:
    return np.dtype(f"V{size}")

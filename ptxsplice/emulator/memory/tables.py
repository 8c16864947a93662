"""Tables of [block, row, item] that hold a single block until blocks come to differ."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from ptxsplice.emulator.values import EVERY, Array, extremes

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
    source = np.ascontiguousarray(items).view(whole)[..., 0]
    blocks: Array | slice = slice(None)
    if len(mask) > 1 and mask.size == len(mask):  # whole blocks
        blocks, mask = np.flatnonzero(mask), EVERY
        rows, source = (a.take(blocks, axis=0) if len(a) > 1 else a for a in (rows, source))
    if mask is EVERY and source.shape[1] <= rows.shape[1] and (tile := tile_of(rows)):
        for axis in (1, 2):
            if source.shape[axis] < rows.shape[axis]:
                source = source.repeat(rows.shape[axis], axis)
        ordered = source.reshape(len(source), -1, 1).take(tile.lanes, axis=1)
        table[blocks, tile.rows] = ordered.view(table.dtype)
        return
    places = rows + _starts(*table.shape[:2])[blocks] if len(table) > 1 else rows
    if mask is not EVERY:
        places, source, mask = np.broadcast_arrays(places, source, mask)
        places, source = places[mask], source[mask]
    elif source.shape[1] > places.shape[1] or source.shape[2] > places.shape[2]:
        places, source = np.broadcast_arrays(places, source)
    table.view(whole).reshape(-1)[places] = source


class Tile(NamedTuple):
    """Rows without a gap, of which each lane has one, the same in every block."""

    rows: slice
    lanes: Array  # of each row, counted through the block


def tile_of(rows: Array) -> Tile | None:
    """What the copy of a tile writes. A loop asks again and again about the same few."""
    return _tile(rows.tobytes(), rows.dtype) if len(rows) == 1 and rows.shape[2] > 1 else None


@functools.lru_cache(maxsize=256)
def _tile(data: bytes, dtype: np.dtype[Any]) -> Tile | None:
    rows = np.frombuffer(data, dtype)
    low, high = extremes(rows)
    if high - low + 1 != len(rows):
        return None
    lanes = rows.argsort()
    return Tile(slice(low, high + 1), lanes) if np.diff(rows[lanes]).all() else None


@functools.lru_cache(maxsize=64)
def _starts(blocks: int, rows: int) -> Array:
    return np.arange(0, blocks * rows, rows).reshape(-1, 1, 1)


@functools.cache
def _item(size: int) -> np.dtype[Any]:
    return np.dtype(f"V{size}")

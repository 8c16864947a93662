"""Where the 16-byte pieces of a box lie, in the tensor and in shared memory, as measured on Hopper.

Coordinates are [block, 1, 1], and what is given for each piece is [block, 1, piece].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.plan.device import TensorLayout

PIECE = 16  # bytes
NAN_FILL = 0x7FF7  # repeated, whatever the type


class Box(NamedTuple):
    offsets: Array  # from the tensor's first byte
    inside: Array  # how many of the piece's bytes lie in the tensor
    places: Array  # from the start of the box in shared memory, before the swizzle


def tiled(layout: TensorLayout, corner: Sequence[Array]) -> Box:
    steps, counts = layout.element_strides[1:], layout.counts[1:]
    indices = np.indices(counts[::-1]).reshape(len(counts), 1, 1, -1)[::-1] if counts else ()
    rows = [start + step * at for start, step, at in zip(corner[1:], steps, indices, strict=True)]
    return _pieces(layout, corner[0], rows)


def im2col(layout: TensorLayout, corner: Sequence[Array], shifts: Sequence[Array]) -> Box:
    """From the corner on, pixels follow the rows of the bounding box, and then the images."""
    carried = np.arange(layout.pixels).reshape(1, 1, -1)
    positions = list(corner)
    for index, axis in enumerate(layout.pixel_axes):
        start, step, lower = corner[axis], layout.element_strides[axis], layout.lower_corner[index]
        end = layout.dims[axis] + layout.upper_corner[index]
        # The first pass along an axis begins at the corner, and each later one at the lower bound.
        first, later = np.maximum(-((start - end) // step), 1), max(-((lower - end) // step), 1)
        passes, within = np.divmod(carried - first, later)
        position = np.where(carried < first, start + step * carried, lower + step * within)
        positions[axis] = position + (shifts[index] if shifts else 0)
        carried = np.where(carried < first, 0, passes + 1)
    positions[-1] = corner[-1] + layout.element_strides[-1] * carried
    return _pieces(layout, positions[0], positions[1:])


def swizzled(addresses: Array, swizzle: int) -> Array:
    """The pattern follows the shared address, not the place in the box."""
    return addresses ^ (addresses >> 7 & swizzle // PIECE - 1) << 4 if swizzle else addresses


def as_loaded(words: Array, dtype: str) -> Array:
    """What a load makes of 32-bit words: tf32 is rounded to nearest, ties to even."""
    if not dtype.startswith("tf32"):
        return words
    rounded = (words + np.uint32(0xFFF) + (words >> 13 & 1)) & np.uint32(0xFFFFE000)
    return np.where(words & 0x7FFFFFFF > 0x7F800000, np.uint32(0x7FFFE000), rounded)


def _pieces(layout: TensorLayout, start: Array, rows: Sequence[Array]) -> Box:
    """`rows` has each outer coordinate of every row; `start` is where the rows begin."""
    row_offsets, row_inside = np.zeros((1, 1, 1), np.int64), np.ones((1, 1, 1), bool)
    for position, extent, stride in zip(rows, layout.dims[1:], layout.strides, strict=True):
        row_offsets = row_offsets + position * stride
        row_inside = row_inside & (position >= 0) & (position < extent)
    along = np.arange(0, layout.inner_bytes, PIECE)
    unit, step = layout.unit_bytes, layout.element_strides[0] if layout.interleave else 1
    columns = start[..., None] * unit + along + along // unit * unit * (step - 1)
    left = np.clip(layout.dims[0] * unit - columns, 0, PIECE) * (columns >= 0)
    # A row that is shorter than its swizzle still takes the swizzle's width.
    pitch = layout.inner_bytes if layout.interleave else max(layout.inner_bytes, layout.swizzle)
    places = np.arange(row_offsets.shape[2]).reshape(1, 1, -1, 1) * pitch + along
    parts = row_offsets[..., None] + columns, row_inside[..., None] * left, places
    return Box(*(part.reshape(len(part), 1, -1) for part in parts))

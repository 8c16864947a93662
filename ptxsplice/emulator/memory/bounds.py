"""The checks that every access passes."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator.findings import Finding, at, first
from ptxsplice.emulator.layout import Extents
from ptxsplice.emulator.values import Array, extremes

BOUNDS_HINT = "check the index arithmetic, the sizes in the plan, and the grid and block"


def checked(offsets: Array, size: int, mask: Array, extents: Extents, verb: str) -> Array:
    """Offsets that are safe to use in every lane, once those in `mask` are found to be."""
    least, greatest = extremes(offsets)
    if extents.holds(least, greatest + size):
        if size == 1 or not int(np.bitwise_or.reduce(offsets, axis=None)) & (size - 1):
            return offsets
        outside = np.zeros_like(offsets, bool)
    else:
        outside = extents.outside(offsets, size)
    if (lanes := outside & mask).any():
        raise out_of_bounds(verb, size, lanes, extents.describe(at(offsets, first(lanes))))
    if (lanes := (offsets & (size - 1) != 0) & mask).any():
        raise misaligned(verb, size, lanes, extents.describe(at(offsets, first(lanes))))
    return np.where(outside, 0, offsets)


def out_of_bounds(verb: str, size: int, lanes: Array, place: str) -> Finding:
    return Finding(f"out-of-bounds {verb}", lanes, f"{size} bytes at {place}", hint=BOUNDS_HINT)


def misaligned(verb: str, size: int, lanes: Array, place: str) -> Finding:
    hint = f"an access of {size} bytes needs an address that is a multiple of {size}"
    return Finding(f"misaligned {verb}", lanes, f"{size} bytes at {place}", hint=hint)

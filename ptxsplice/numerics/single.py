"""Quick routes for f32 to nearest even. Each takes the plain route, for the lanes it cannot do.

The simplest leave NumPy's warnings to the caller: turning them off costs as much as they do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ptxsplice.numerics.formats import Array

SINGLE, _WORD = np.dtype(np.float32), np.dtype(np.uint32)
_NAN = np.uint32(0x7FFFFFFF)


def bits_of(values: Array) -> Array:
    """The bits of fresh float32 results, with the GPU's one NaN."""
    bits = values.view(_WORD)
    if values.size and math.isnan(values.item(values.argmax())):  # a NaN counts as the greatest
        bits[values != values] = _NAN
    return bits


def picked(array: Array, shape: tuple[int, ...], lanes: Array) -> Array:
    """Some lanes, by their flat index in a shape to which the array broadcasts."""
    if array.size == 1:
        return array.ravel()
    return (array if array.shape == shape else np.broadcast_to(array, shape)).take(lanes)


def redo(result: Array, marked: Array, plain: Callable[..., Array], *sources: Array) -> Array:
    """Replace the marked lanes of a fresh result by the plain route's."""
    if (lanes := np.flatnonzero(marked)).size:
        result.put(lanes, plain(*(picked(source, result.shape, lanes) for source in sources)))
    return result


def _unary(function: np.ufunc, plain: Callable[..., Array], a: Array) -> Array:
    return bits_of(function(a.view(SINGLE)))


def _binary(function: np.ufunc, plain: Callable[..., Array], a: Array, b: Array) -> Array:
    return bits_of(function(a.view(SINGLE), b.view(SINGLE)))


@np.errstate(all="ignore")
def _fma(plain: Callable[..., Array], a: Array, b: Array, c: Array) -> Array:
    """Rounding to float64 first matters only if that lands half-way between two floats."""
    product = np.multiply(a.view(np.float32), b.view(np.float32), dtype=np.float64)
    addend = c.view(np.float32).astype(np.float64)
    total = product + addend
    result = bits_of(total.astype(np.float32))
    doubtful = total.view(np.uint64).astype(np.uint32) << 3 == 1 << 31
    doubtful |= (result << 1) - 1 < 1 << 24  # a subnormal's half-way points lie elsewhere
    if np.count_nonzero(doubtful):
        doubtful &= (total - product != addend) | (total - addend != product)
        redo(result, doubtful, plain, a, b, c)
    return result


def to_bfloat(bits: Array) -> Array:
    rounded = (bits + (0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    return np.where(bits & _NAN > 0x7F800000, 0x7FFF, rounded)


NEAREST: dict[str, Callable[..., Array]] = {
    "add": partial(_binary, np.add),
    "sub": partial(_binary, np.subtract),
    "mul": partial(_binary, np.multiply),
    "div": partial(_binary, np.divide),
    "rcp": partial(_unary, np.reciprocal),
    "sqrt": partial(_unary, np.sqrt),
    "fma": _fma,
}

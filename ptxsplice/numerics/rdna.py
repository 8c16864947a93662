"""How the WMMA units of AMD's RDNA3 and RDNA4 add up products.

A sum is a chain of steps. Each step cuts its terms to a common grid, adds them as integers, and
rounds. The rules are those that AMD inferred from its cards and published with its simulator
rocjitsu. Every quantity here is exact in float64.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from ptxsplice.numerics import formats
from ptxsplice.numerics.formats import FLOATS, Array

Family = Literal["rdna3", "rdna4"]

_NOTHING = -900  # the exponent of a zero: below any other, yet 2**_NOTHING is a float64
_PRODUCT_BITS, _ACCUMULATOR_BITS = 24, 26  # that are kept below each one's exponent
_FACTOR_NAN, _INVALID_NAN, _QUIET = 0xFFC00A3D, 0xFFC00000, 0x00400000
_LEAST_NORMAL = 2.0**-126


class _Products(NamedTuple):
    """Each is [k, ..., row, column]."""

    values: Array  # zero where a factor is not finite
    grids: Array  # the exponent of each product's last kept bit


def product(family: Family, types: tuple[str, str, str], a: Array, b: Array, c: Array) -> Array:
    """A x B + C as bits, from [..., m, k], [..., k, n] and [..., m, n]; `types` are theirs."""
    a_type, b_type, d_type = types
    if d_type == "s32":
        x, y = formats.to_integer(a, a_type), formats.to_integer(b, b_type)
        return np.asarray((x.astype(np.int64) @ y.astype(np.int64)).astype(np.uint32) + c)
    left = np.moveaxis(_values(a, a_type, family), -1, 0)[..., None]
    right = np.moveaxis(_values(b, b_type, family), -2, 0)[..., None, :]
    products = _multiplied(left, right, a_type, b_type)
    narrow = formats.width(a_type) == 8
    width = 2 if family == "rdna3" else 8 if narrow else 4
    step = _chained_pair if family == "rdna3" else _grouped
    finite = bool(np.isfinite(left).all() and np.isfinite(right).all())
    total = _widened(c, d_type)
    for first in range(0, len(left), width):
        part = slice(first, first + width)
        before = total.view(np.float32)
        plain = finite and bool(np.isfinite(before).all())
        addend = before if plain else np.nan_to_num(before, nan=0, posinf=0, neginf=0)
        exact = step(_Products(products.values[part], products.grids[part]), addend, d_type)
        rounded = _rounded(exact, d_type, flushes=family == "rdna3")
        total = rounded if plain else _special(left[part], right[part], total, rounded, narrow)
    return _narrowed(total, d_type)


def _values(bits: Array, type: str, family: Family) -> Array:
    values = formats.to_float64(bits, type)
    if (family, type) == ("rdna3", "bf16"):
        return np.where(np.abs(values) < _LEAST_NORMAL, np.copysign(0, values), values)
    return values


def _exponent(values: Array) -> Array:
    """Of the leading bit."""
    return np.where(values == 0, _NOTHING, np.frexp(values)[1] - 1)


def _multiplied(left: Array, right: Array, a_type: str, b_type: str) -> _Products:
    x, y = (np.nan_to_num(each, nan=0, posinf=0, neginf=0) for each in (left, right))
    # A subnormal factor counts with the exponent of the least normal one.
    x_power, y_power = (
        np.where(values == 0, _NOTHING, np.maximum(_exponent(values), 1 - FLOATS[type].bias))
        for values, type in ((x, a_type), (y, b_type))
    )
    return _Products(x * y, x_power + (y_power - _PRODUCT_BITS))


def _chained_pair(products: _Products, addend: Array, d_type: str) -> Array:
    """RDNA3. Magnitudes are cut toward zero, and a term whose sign is not the accumulator's is
    complemented, not negated: so even a sum of small integers may be off by a unit."""
    kept = np.where(np.abs(addend) < _LEAST_NORMAL, 0, addend.astype(np.float64))
    lead = np.maximum(_exponent(kept), -14 if d_type == "f16" else _NOTHING)
    grid = np.maximum(products.grids.max(axis=0), lead - _ACCUMULATOR_BITS)
    sign = np.where(np.signbit(addend), -1.0, 1.0)
    scaled = np.ldexp(products.values * sign, -grid)
    units = (np.trunc(scaled) - np.signbit(scaled)).sum(axis=0)
    units = units + np.trunc(np.ldexp(np.abs(kept), -grid))
    empty = (kept == 0) & (products.values == 0).all(axis=0)
    return np.where(empty, 0, np.ldexp(units * sign, grid))


def _grouped(products: _Products, addend: Array, d_type: str) -> Array:
    """RDNA4. Each half of the products is summed on its own grid first; all cuts are downward."""
    values, grids = (each.reshape(2, -1, *each.shape[1:]) for each in products)
    own = grids.max(axis=1)
    sums = np.floor(np.ldexp(values, -own[:, None])).sum(axis=1)
    kept = addend.astype(np.float64)
    lead = np.maximum(_exponent(kept), -14 if d_type == "f16" else -126)
    grid = np.maximum(own.max(axis=0), lead - _ACCUMULATOR_BITS)
    scaled = np.ldexp(kept, -grid)
    # An accumulator below one unit counts as nothing, except on a fine grid of f16 results.
    counts = (np.abs(scaled) >= 1) | ((grid <= -14) & (d_type == "f16"))
    halves = np.floor(np.ldexp(sums, np.maximum(own - grid, _NOTHING))).sum(axis=0)
    return np.asarray(np.ldexp(halves + np.floor(scaled) * counts, grid))


def _rounded(exact: Array, d_type: str, flushes: bool) -> Array:
    """As the bits of an f32. A zero is always positive."""
    with np.errstate(over="ignore"):
        if d_type == "f16":
            result = exact.astype(np.float16).astype(np.float32)
        else:
            result = exact.astype(np.float32)
        if flushes and d_type != "f16":  # if it is still subnormal when rounded to 24 bits
            tiny = np.abs((exact * 2.0**64).astype(np.float32)) < _LEAST_NORMAL * 2.0**64
            result = np.where(tiny, np.float32(0), result)
    bits: Array = (result + np.float32(0)).view(np.uint32)
    return bits & np.uint32(0xFFFF0000) if d_type == "bf16" else bits


def _special(left: Array, right: Array, before: Array, rounded: Array, narrow: bool) -> Array:
    """A step's result where a factor or the accumulator is not finite; the first rule wins."""
    with np.errstate(invalid="ignore"):
        products = (left * right).sum(axis=0)
        total = products + before.view(np.float32)
    invalid = _FACTOR_NAN if narrow else _INVALID_NAN
    rules: list[tuple[Array, Array | int]] = [
        (np.asarray((np.isnan(left) | np.isnan(right)).any(axis=0)), _FACTOR_NAN),
        (np.isnan(products), invalid),
        (np.isnan(before.view(np.float32)), before | np.uint32(_QUIET)),
        (np.isnan(total), invalid),
        (np.isinf(total), np.where(total < 0, 0xFF800000, 0x7F800000)),
    ]
    for holds, bits in reversed(rules):
        rounded = np.where(holds, np.asarray(bits).astype(np.uint32), rounded)
    return rounded


def _widened(bits: Array, type: str) -> Array:
    if type == "f16":
        return np.asarray(bits.view(np.float16).astype(np.float32).view(np.uint32))
    return bits.astype(np.uint32) << 16 if type == "bf16" else bits


def _narrowed(bits: Array, type: str) -> Array:
    if type == "f16":
        return np.asarray(bits.view(np.float32).astype(np.float16).view(np.uint16))
    return (bits >> 16).astype(np.uint16) if type == "bf16" else bits

"""The multi-function unit behind the approximate instructions, bit for bit as on Hopper.

It cuts its argument into a segment number and a 17-bit offset x, sums c0 + c1 x + c2 square(x)
exactly, and truncates the sum to a float. tools/derive_mufu.py fits the coefficients to a GPU's
answers. Subnormal arguments and results count as zeros, except in tanh.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from ptxsplice.numerics.formats import Array, from_float64, to_float32
from ptxsplice.numerics.single import bits_of

COEFFICIENTS = Path(__file__).with_name("mufu.json")
UNIT = 2.0**-41  # of the coefficients
OFFSET_BITS = 17
LG2_STEP = 2.0**-36  # the last place of lg2's sum
# tanh has its own segments for each exponent from -8 to 2: this many bits of the fraction number
# them. Below that range it returns its argument, and above it 1.
TANH_LEAST = -8
TANH_SEGMENT_BITS = (0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3)

_SIGN, _FRACTION, _INFINITY, _ONE = 0x80000000, 0x7FFFFF, 0x7F800000, 0x3F800000


@cache
def squares() -> Array:
    """x * x / 2**19 for each offset, from a folded squarer that lacks the columns below 2**19."""
    table = np.zeros(1, np.int32)
    for bit in range(OFFSET_BITS):
        # Setting a higher bit adds its own square, and its products with the bits below it.
        lower = np.arange(1 << bit, dtype=np.int32)
        table = np.concatenate([table, table + (lower >> 18 - bit) + (1 << 2 * bit >> 19)])
    return table


@cache
def coefficients() -> dict[str, Array]:
    import json

    tables = json.loads(COEFFICIENTS.read_text())["coefficients"]
    return {name: np.array(rows, np.float64).T.copy() * UNIT for name, rows in tables.items()}


def _interpolate(name: str, position: Array) -> Array:
    """The exact sum at a position: a segment number followed by an offset."""
    position = position.astype(np.intp)
    segment, offset = position >> OFFSET_BITS, position & (1 << OFFSET_BITS) - 1
    c0, c1, c2 = coefficients()[name]
    total: Array = c1.take(segment, mode="wrap") * offset
    total += c2.take(segment, mode="wrap") * squares().take(offset, mode="wrap")
    total += c0.take(segment, mode="wrap")
    return total


def truncate(values: Array) -> Array:
    """The bits of float64 values cut toward zero to f32."""
    cut: Array = values.view(np.int64) & -1 << 29
    return cut.view(np.float64).astype(np.float32).view(np.uint32)


def _with_ends(
    result: Array, a: Array, ordinary: Array, function: Callable[[Array], Array]
) -> Array:
    """Zeros, infinities, NaN and arguments outside the domain give what IEEE 754 says."""
    if not ordinary.all():
        ends = a[~ordinary]
        flushed = np.where(ends & _INFINITY, ends, ends & _SIGN).view(np.float32)
        with np.errstate(all="ignore"):
            result[~ordinary] = bits_of(function(flushed))
    return result


def _positive_normal(a: Array) -> Array:
    return np.asarray(a - 0x800000 < _INFINITY - 0x800000)


def _significand(name: str, position: Array) -> Array:
    """Of a function that is 1 at position 0, which the unit knows without its table."""
    return np.where(position == 0, _ONE, truncate(_interpolate(name, position)))


def rcp(a: Array) -> Array:
    size = a & _SIGN - 1
    result = _significand("rcp", (a & _FRACTION) << 1) + (_ONE - (a & _INFINITY))
    result *= size <= 0x7E800000
    return _with_ends(result | a & _SIGN, a, _positive_normal(size), np.reciprocal)


def _root(name: str, a: Array) -> tuple[Array, Array]:
    """The function of an argument brought into [1, 4), and half the exponent that took."""
    shifted = (a - _ONE).view(np.int32)
    return _significand(name, shifted & 0xFFFFFF), (shifted >> 24 << 23).view(np.uint32)


def sqrt(a: Array) -> Array:
    root, exponent = _root("sqrt", a)
    return _with_ends(root + exponent, a, _positive_normal(a), np.sqrt)


def rsqrt(a: Array) -> Array:
    root, exponent = _root("rsqrt", a)
    return _with_ends(root - exponent, a, _positive_normal(a), lambda x: 1 / np.sqrt(x))


def _fixed(size: Array, bits: int) -> Array:
    """Non-negative floats below 2**30 in fixed point, truncated."""
    scaled: Array = size.view(np.float32) * np.float32(1 << bits)
    return scaled.astype(np.int64)


def ex2(a: Array) -> Array:
    size = a & _SIGN - 1
    fixed = _fixed(np.minimum(size, 0x43000000), 23)  # at most 128
    # A negative argument is complemented, not negated, unless it is whole.
    fixed = np.where(a >= _SIGN, -fixed - (fixed & _FRACTION != 0), fixed)
    result = _significand("ex2", fixed & _FRACTION) + (fixed & ~_FRACTION)
    result *= result > _FRACTION
    return np.where(size > _INFINITY, _SIGN - 1, result.astype(np.uint32))


def lg2(a: Array) -> Array:
    total = np.floor(_interpolate("lg2", a & _FRACTION) / LG2_STEP) * LG2_STEP
    total += (a >> 23).view(np.int32) - 127
    total += (total < 0) * LG2_STEP  # the magnitude of a negative sum is its ones' complement
    return _with_ends(truncate(total) * (a != _ONE), a, _positive_normal(a), np.log2)


def _sine(turns: Array, quarters: int, sign: Array | int) -> Array:
    size = turns & _SIGN - 1
    fixed = _fixed(np.minimum(size, 0x4C000000), 25) + (quarters << 23)
    position = (fixed ^ -(fixed >> 23 & 1)) & _FRACTION
    result = truncate(_interpolate("sin", position)) | (fixed >> 24 << 31).astype(np.uint32) ^ sign
    return np.where(size >= _INFINITY, _SIGN - 1, result)


def sin(turns: Array) -> Array:
    return _sine(turns, 0, turns & _SIGN)


def cos(turns: Array) -> Array:
    return _sine(turns, 1, 0)


def tanh_position(size: Array) -> Array:
    """Where arguments within the tabulated exponents fall."""
    bits = np.array(TANH_SEGMENT_BITS)
    first = np.cumsum(1 << bits) - (1 << bits) << OFFSET_BITS
    row = (size >> 23) - (127 + TANH_LEAST)
    return np.asarray(first.take(row) + ((size & _FRACTION) >> 23 - OFFSET_BITS - bits.take(row)))


def tanh(a: Array) -> Array:
    size, low = a & _SIGN - 1, 127 + TANH_LEAST << 23
    high = low + (len(TANH_SEGMENT_BITS) << 23)
    result = truncate(_interpolate("tanh", tanh_position(np.clip(size, low, high - 1))))
    result = np.where(size < low, size, np.where(size < high, result, _ONE))
    return np.where(size > _INFINITY, _SIGN - 1, result | a & _SIGN)


SINGLE: dict[str, Callable[[Array], Array]] = {
    function.__name__: function for function in (rcp, sqrt, rsqrt, ex2, lg2, sin, cos, tanh)
}


def half(name: str, type: str, a: Array) -> Array:
    """The f32 result, truncated; but an overflow is still infinity."""
    result = SINGLE[name](to_float32(a, type).view(np.uint32)).view(np.float32)
    if type == "f16":
        result = np.where(result >= 2**16, np.inf, result)
    return from_float64(result, type, "rz")


def high_word(name: str, a: Array) -> Array:
    """rcp or rsqrt of an f64, from its upper 32 bits to its upper 32 bits."""
    upper = np.uint64(0xFFFFFFFF << 32)
    x = (a & upper).view(np.float64)
    with np.errstate(all="ignore"):
        x = np.where(np.abs(x) < 2.0**-1022, x * 0, x)
        power = np.frexp(x)[1] >> 1
        reduced = np.ldexp(x, -2 * power).astype(np.float32).view(np.uint32)
        estimate = SINGLE[name](reduced).view(np.float32).astype(np.float64)
        result = np.ldexp(estimate, -2 * power if name == "rcp" else -power)
        result = np.where(np.abs(result) < 2.0**-1022, result * 0, result)
    return np.where(np.isnan(result), _SIGN - 1 << 32, result.view(np.uint64) & upper)

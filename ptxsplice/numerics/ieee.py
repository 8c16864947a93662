"""Correctly rounded arithmetic on raw bits, with the GPU's NaN.

`operation` picks the quickest route for a type and rounding; `plain` is the one that defines it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ptxsplice.numerics import double, half, single
from ptxsplice.numerics.formats import FLOATS, Array, from_float64, is_nan, to_float64

Function: TypeAlias = Callable[..., Array]

QUIET = np.uint64(1 << 51)
INVALID = np.uint64(0xFFF8 << 48)  # the f64 NaN of an invalid operation

# Values of the narrower types multiply exactly in float64, and a quotient or root of theirs never
# lies so near a boundary that rounding it twice matters.
_NARROW: dict[str, Function] = {
    "add": double.sum_to_odd,
    "sub": lambda a, b, rounding: double.sum_to_odd(a, -b, rounding),
    "mul": lambda a, b, rounding: a * b,
    "fma": lambda a, b, c, rounding: double.sum_to_odd(a * b, c, rounding),
    "div": lambda a, b, rounding: a / b,
    "rcp": lambda a, rounding: 1 / a,
    "sqrt": lambda a, rounding: np.sqrt(a),
}
_DOUBLE: dict[str, Function] = {
    "add": double.add,
    "sub": lambda a, b, rounding: double.add(a, -b, rounding),
    "mul": double.multiply,
    "fma": double.fma,
    "div": double.divide,
    "rcp": lambda a, rounding: double.divide(np.ones(1), a, rounding),
    "sqrt": double.sqrt,
}
_QUICK: dict[str, dict[str, Callable[..., Array]]] = {"f16": half.NEAREST, "f32": single.NEAREST}


def operation(name: str, type: str, rounding: str = "rn") -> Function:
    """add, sub, mul, fma, div, rcp or sqrt, as a function from bits to bits."""
    exact = partial(plain, name, type, rounding)
    if rounding == "rn" and (quick := _QUICK.get(type, {}).get(name)):
        return partial(quick, exact)
    return exact


def flushing(name: str, type: str, rounding: str = "rn") -> Function:
    """The same with `.ftz`: subnormal sources and results are zeros."""
    function = operation(name, type, rounding)

    def apply(*sources: Array) -> Array:
        sources = tuple([flush(bits, type) for bits in sources])
        return flush_result(
            function(*sources),
            type,
            rounding,
            lambda: _NARROW[name](*[to_float64(bits, type) for bits in sources], rounding),
        )

    return apply


@np.errstate(all="ignore")
def flush_result(bits: Array, type: str, rounding: str, exact: Callable[[], Array]) -> Array:
    """A result is subnormal if it would be so when rounded to full precision."""
    form = FLOATS[type]
    normal, size = 1 << form.fraction, bits & form.sign - 1
    below = size - 1 < normal
    if not below.any():
        return bits
    if (size == normal).any():
        below &= from_float64(2 * exact(), type, rounding) & form.sign - 1 < 2 * normal
    return np.where(below, bits & form.sign, bits)


@np.errstate(all="ignore")
def plain(name: str, type: str, rounding: str, *sources: Array) -> Array:
    values = [to_float64(bits, type) for bits in sources]
    if type != "f64":
        return from_float64(_NARROW[name](*values, rounding), type, rounding)
    result = _DOUBLE[name](*values, rounding)
    return propagate_nan(result, *(sources[i] for i in _NAN_ORDER.get(name, range(len(sources)))))


# Which operand's payload survives when several are NaN, the winner last.
_NAN_ORDER = {"fma": (0, 2, 1), "div": (1, 0)}


def propagate_nan(result: Array, *sources: Array) -> Array:
    """The bits of f64 results. Unlike narrower types, f64 keeps the payload of a NaN operand."""
    bits, invalid = result.view(np.uint64), np.isnan(result)
    if invalid.any():
        bits = np.where(invalid, INVALID, bits)
        for source in sources:
            bits = np.where(is_nan(source, "f64"), source | QUIET, bits)
    return bits


def flush(bits: Array, type: str) -> Array:
    """Subnormals become zeros of their sign."""
    form = FLOATS[type]
    below = (bits & form.sign - 1) - 1 < (1 << form.fraction) - 1
    return np.where(below, bits & form.sign, bits) if below.any() else bits


def saturate(bits: Array, type: str) -> Array:
    """Clamp to [+0, 1]; NaN becomes +0."""
    form = FLOATS[type]
    clamped: Array = np.minimum(bits, form.one) * (bits <= form.largest + 1)
    return clamped


def rectify(bits: Array, type: str) -> Array:
    """Negative results become +0. A NaN result is positive already."""
    kept: Array = bits * (bits < FLOATS[type].sign << FLOATS[type].padding)
    return kept


def any_nan(bits: Array, type: str) -> bool:
    """`is_nan(...).any()` for f16, bf16, f32 and f64, only quicker."""
    if bits.itemsize > 2:
        values = bits.view(f"f{bits.itemsize}")
        return bool(values.size) and math.isnan(values.item(values.argmax()))
    form, largest = FLOATS[type], np.maximum.reduce
    infinity = form.largest + 1
    return bool(
        largest(bits.view(np.int16), None, initial=0) > infinity
        or largest(bits, None, initial=0) > form.sign | infinity
    )


def canonical(bits: Array, type: str) -> Array:
    """What passing through an arithmetic unit does to a NaN."""
    if not any_nan(bits, type):
        return bits
    return np.where(is_nan(bits, type), bits | QUIET if type == "f64" else FLOATS[type].nan, bits)


def extremum(a: Array, b: Array, type: str, greatest: bool, keep_nan: bool = False) -> Array:
    """min or max, with -0 below +0. One NaN is passed over, unless `keep_nan`."""
    chosen = _ordered(a, b, greatest)
    if not (any_nan(a, type) or any_nan(b, type)):
        return chosen
    nan_a, nan_b = is_nan(a, type), is_nan(b, type)
    if keep_nan:
        return np.where(nan_a | nan_b, FLOATS[type].nan, chosen)
    return canonical(np.where(nan_a, b, np.where(nan_b, a, chosen)), type)


def _ordered(a: Array, b: Array, greatest: bool) -> Array:
    """As signed integers, floats are in order unless both are negative."""
    signed = np.dtype(f"i{a.itemsize}")
    x, y = a.view(signed), b.view(signed)
    chosen: Array = (np.maximum if greatest else np.minimum)(x, y)
    if not (y.size == 1 and y.item() >= 0):
        chosen ^= (x & y) >> 8 * a.itemsize - 1 & (x ^ y)
    return chosen.view(a.dtype)

"""Conversions between element types on raw bits, as the GPU's conversion units do them."""

from __future__ import annotations

import numpy as np

from ptxsplice.numerics import double, half, ieee, single
from ptxsplice.numerics.formats import (
    FLOATS,
    Array,
    from_float64,
    is_nan,
    storage,
    to_float32,
    to_float64,
    to_integer,
    to_integral,
    width,
)
from ptxsplice.numerics.ieee import Function


def integer_to_integer(bits: Array, source: str, target: str, saturate: bool) -> Array:
    values = to_integer(bits, source)
    if saturate:
        (low, high), (least, most) = integer_range(source), integer_range(target)
        values = np.minimum(np.maximum(values, max(low, least)), min(high, most))
    return values.astype(storage(target), copy=False)


def between_integers(source: str, target: str, saturate: bool) -> Function:
    """`integer_to_integer` for bits that are held as the source's own dtype."""
    if saturate:
        return lambda bits: integer_to_integer(bits, source, target, saturate)
    held, signed = storage(target), np.dtype(f"i{storage(source).itemsize}")
    if source[0] == "s" and width(source) < width(target):
        return lambda bits: bits.view(signed).astype(held)
    return lambda bits: bits.astype(held, copy=False)


def integer_range(type: str) -> tuple[int, int]:
    least = -(1 << width(type) - 1) if type[0] == "s" else 0
    return least, least + (1 << width(type)) - 1


def integer_to_float(bits: Array, source: str, target: str, rounding: str) -> Array:
    values = to_integer(bits, source)
    if width(source) < 64:
        if target == "f32" and rounding == "rn":
            return values.astype(np.float32).view(np.uint32)
        return from_float64(values, target, rounding)
    high, low = (values >> 32) * 2.0**32, (values & 0xFFFFFFFF).astype(np.float64)
    total = double.add(high, low, rounding) if target == "f64" else double.sum_to_odd(high, low)
    return from_float64(total, target, rounding)


def float_to_integer(bits: Array, source: str, target: str, rounding: str) -> Array:
    """Saturating. NaN gives 0, but only the top bit set where either type has 64 bits."""
    result = from_float64(to_float64(bits, source), target, rounding)
    if 64 in (width(source), width(target)):
        return np.where(is_nan(bits, source), 1 << width(target) - 1, result)
    return result


@np.errstate(all="ignore")
def float_to_whole(bits: Array, type: str, rounding: str) -> Array:
    if type == "f32":
        return single.bits_of(to_integral(bits.view(single.SINGLE), rounding))
    whole = to_integral(to_float64(bits, type), rounding)
    return ieee.propagate_nan(whole, bits) if type == "f64" else from_float64(whole, type)


def float_to_float(
    bits: Array, source: str, target: str, rounding: str = "rn", saturate: bool = False
) -> Array:
    if source == "f32" and rounding == "rn" and not saturate and target in ("f16", "bf16"):
        return half.from_single(bits) if target == "f16" else single.to_bfloat(bits)
    if target == "f32" and source in ("f16", "bf16"):
        values = to_float32(bits, source)
        # Widening bf16 is a shift, which leaves a NaN alone.
        return single.bits_of(values) if source == "f16" else values.view(np.uint32)
    if rounding == "rna":
        return _to_tf32_away(bits, saturate)
    result = from_float64(to_float64(bits, source), target, rounding, saturate)
    if "f64" in (source, target) and ieee.any_nan(bits, source):
        return np.where(is_nan(bits, source), _payload(bits, source, target), result)
    return result


def _payload(bits: Array, source: str, target: str) -> Array:
    """A conversion from or to f64 keeps a NaN's sign and leading payload, and quiets it."""
    old, new, wide = FLOATS[source], FLOATS[target], bits.astype(np.uint64)
    fraction = wide << 64 - old.fraction >> 64 - new.fraction
    quiet = new.largest + 1 | 1 << new.fraction - 1
    return (wide >> width(source) - 1 << width(target) - 1 | quiet | fraction).astype(
        storage(target)
    )


def _to_tf32_away(bits: Array, saturate: bool) -> Array:
    """No unit does this: ptxas adds and masks, which cuts a NaN's payload, perhaps to nothing."""

    def finite(bits: Array) -> Array:
        return np.asarray(bits & 0x7FFFFFFF < 0x7F800000)

    rounded: Array = np.where(finite(bits), bits + 0x1000, bits) & 0xFFFFE000
    return np.where(finite(rounded), rounded, rounded - 0x2000) if saturate else rounded

"""Floating-point instructions in float32, for operands on which that is provably exact.

Each route gives None for anything else (NaN, infinity, overflow, the far ends of bf16's range),
which is left to the plain one. Between steps a result is held as its value, not as bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ptxsplice.numerics import half, single
from ptxsplice.numerics.formats import Array
from ptxsplice.numerics.tensor_core.operand import REACH, Operand, transposed
from ptxsplice.numerics.tensor_core.rules import Adder

_RUN = 1 << 10  # elements that one inner loop of NumPy should get, to make up for starting it
_CACHED = 1 << 16  # products that are worked on at a time
_EXPONENT = 0x7F800000


def stepped(adder: Adder, a: Operand, b: Operand, c: Array) -> Array | None:
    """C is a term of the first step, and each step's result of the next."""
    addend = _addend(c, adder.result)
    if addend is None or not (a.ordinary and b.ordinary):
        return None
    depth = np.arange(a.bits.shape[-1])
    blocks = [slice(k, k + adder.length) for k in depth[:: adder.length]]
    total = _aligned(adder, a, b, (a.type, b.type), blocks, addend)
    return None if total is None else _bits(total, adder.result)


def widened(adder: Adder, a: Operand, b: Operand, c: Array) -> Array | None:
    """One fp8 instruction made of two f16 steps from zero, and an ordinary addition of C."""
    if not (a.ordinary and b.ordinary and (adder.result == "f32" or half.all_finite(c))):
        return None
    total = _summed(adder, a, b)
    if total is None:
        depth = np.arange(a.bits.shape[-1])
        blocks = [depth[depth % 4 < 2], depth[depth % 4 >= 2]]
        total = _aligned(adder, a, b, ("f16", "f16"), blocks, np.zeros((1, 1), np.float32))
    if total is None:
        return None
    if adder.result == "f16":
        return half.from_single((total + half.values(c)).view(np.uint32))
    return single.bits_of((total + np.float32(0)) + c.view(np.float32))


def _addend(c: Array, type: str) -> Array | None:
    if type == "f16":
        return half.values(c) if half.all_finite(c) else None
    sizes = c & 0x7FFFFFFF
    within = sizes.max() < 127 + 2 * REACH << 23 and (sizes - 1).min() >= 127 - REACH << 23
    return c.view(np.float32) if within else None


def _bits(values: Array, type: str) -> Array:
    """Of values that the type holds exactly."""
    values = np.ascontiguousarray(values) + np.float32(0)
    return half.from_single(values.view(np.uint32)) if type == "f16" else values.view(np.uint32)


def _rounded(adder: Adder, total: Array) -> Array:
    """An exact float32 or float64 sum, which is used up, rounded to the step's result."""
    if adder.result == "f16":
        return half.nearest(total)
    dropped = np.finfo(total.dtype).nmant - adder.kept
    if dropped:
        bits = total.view(f"i{total.itemsize}")
        bits &= -1 << dropped
    return total.astype(np.float32, copy=False)


def _summed(adder: Adder, a: Operand, b: Operand) -> Array | None:
    """The two steps as matrix products, where alignment would drop nothing.

    Products of e4m3 are multiples of 2**-18, and so are their rounded sums. A step keeps all of
    those bits while its terms are below 2**8, and float32 adds them exactly below 2**6.
    """
    if (a.type, b.type) != ("e4m3", "e4m3") or a.largest * b.largest >= 256:
        return None
    (a0, a1), (b0, b1) = a.halves, b.halves
    bound = a.largest * float(((np.abs(b0) + np.abs(b1)) @ np.ones(b0.shape[-1], "f4")).max())
    held = np.float32 if bound < 63 else np.float64
    first = _rounded(adder, np.matmul(a0, b0.swapaxes(-1, -2), dtype=held))
    if bound >= 255 and np.abs(first).max() >= 256:
        return None
    second = np.matmul(a1, b1.swapaxes(-1, -2), dtype=held)
    second += first
    return _rounded(adder, second)


def _aligned(
    adder: Adder,
    a: Operand,
    b: Operand,
    counted_as: tuple[str, str],
    blocks: Sequence[slice | Array],
    addend: Array,
) -> Array | None:
    """Steps over some blocks of k, product by product.

    Arrays are [k, n, group, run], where a run is a few rows of every matrix of the batch: NumPy is
    quick only along a long last axis.
    """
    batch = np.broadcast_shapes(a.bits.shape[:-2], b.bits.shape[:-2], addend.shape[:-2])[::-1]
    (m, depth), n = a.bits.shape[-2:], b.bits.shape[-2]
    rank, count = len(batch) + 2, math.prod(batch)
    rows = math.gcd(m, 1 << (_RUN // count).bit_length())

    def across(terms: Array) -> Array:
        return _spread(terms, (depth, m, *batch)).reshape(depth, 1, -1, rows * count)

    def down(terms: Array) -> Array:
        once = _spread(terms, (depth, n, *batch)).reshape(depth, n, 1, count)
        return once.repeat(rows, axis=2).reshape(depth, n, 1, rows * count)

    left, left_exponents = map(across, a.terms(counted_as[0], rank))
    right, right_exponents = map(down, b.terms(counted_as[1], rank))
    total = _spread(transposed(addend, rank), (n, m, *batch)).reshape(n, -1, rows * count)
    for k in blocks:
        scale = _scale(adder, left_exponents[k], right_exponents[k], total)
        total = _rounded(adder, _sum(adder, left[k], right[k], total, scale))
        if adder.result == "f16" and max(total.max(), -total.min()) > 65504:
            return None
    return total.reshape(n, m, *batch).T


def _spread(array: Array, shape: tuple[int, ...]) -> Array:
    if array.shape == shape and array.flags.c_contiguous:
        return array
    whole = np.empty(shape, array.dtype)
    whole[...] = array
    return whole


def _scale(adder: Adder, a: Array, b: Array, addend: Array) -> Array:
    """For each result, the power of two that makes the last place of its window 1."""
    top = np.empty(addend.shape, a.dtype)
    count = max(1, 4 * _CACHED // a.size)
    for n in range(0, len(top), count):
        np.maximum.reduce(a + b[:, n : n + count], axis=0, out=top[n : n + count])
    least = top.dtype.type(max(adder.floor, -100))  # within reach, no other term is below 2**-100
    power = top.clip(least, top.dtype.type(127), out=top).astype(np.int32)
    power += 127
    power <<= 23
    np.maximum(power, addend.view(np.int32) & _EXPONENT, out=power)
    if adder.result == "f16" and power.min() < 127 - 14 << 23:
        np.maximum(power, (addend != 0) * np.int32(127 - 14 << 23), out=power)
    bits: Array = np.subtract(np.uint32(254 + adder.aligned << 23), power.view(np.uint32))
    return bits.view(np.float32)


def _sum(adder: Adder, a: Array, b: Array, addend: Array, scale: Array) -> Array:
    """The exact sum of the cut terms: in float32 for a narrow window, else by way of int32."""
    narrow = adder.aligned < 16
    total: Array = np.trunc(addend * scale).astype(np.float32 if narrow else np.float64, copy=False)
    count = max(1, _CACHED // a.size)
    for n in range(0, len(total), count):
        terms = a * b[:, n : n + count]
        terms *= scale[n : n + count]
        if narrow:
            total[n : n + count] += np.add.reduce(np.trunc(terms, out=terms), axis=0)
            continue
        for k in range(0, len(terms), 16):  # each is below 2**27
            whole = terms[k : k + 16].astype(np.int32)
            total[n : n + count] += np.add.reduce(whole, axis=0, dtype=np.int32)
    total /= scale
    return total

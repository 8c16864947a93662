"""What any legal way of adding up a phase's products can do to their sum.

Legal is any order, with each partial sum rounded as coarsely as the accumulator's type or a known
tensor core allows. That takes in NVIDIA's and AMD's matrix units and a loop of multiply-adds.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptxsplice.numerics import formats
from ptxsplice.numerics.formats import Array

_FP8_SUM_BITS = 12  # sums that are cut to 13 bits err as much as those rounded to 12
_CHUNK = 8  # products between two looks at the running sum
_LEAST_STEP = 16  # products that an instruction adds before it may cut its result toward zero


class Terms(NamedTuple):
    """What is known of each element's terms. Every array has the result's shape."""

    start: Array  # C
    total: Array  # of the products
    length: Array  # how many products are not zero
    absolute: Array  # the sum of their magnitudes
    square: Array  # the sum of their squares
    running: Array  # the mean square of the partial sums, in the order of k

    @property
    def peak(self) -> Array:
        """The largest partial sum in any order: all the terms of one sign."""
        return np.asarray(
            (self.absolute + np.abs(self.start) + np.abs(self.start + self.total)) / 2
        )


class Noise(NamedTuple):
    sigma: Array  # of the error that is random
    sure: Array  # a limit on error of any sign
    drifts: list[Array]  # limits on errors whose sign follows the data's, with that sign


def terms_of(a: Array, b: Array, c: Array, a_type: str, b_type: str) -> Terms:
    total, first, last = (np.zeros_like(c) for _ in range(3))
    chunks = range(0, a.shape[-1], _CHUNK)
    for k in chunks:
        total += a[..., k : k + _CHUNK] @ b[..., k : k + _CHUNK, :]
        first += np.square(total + c)
        last += np.square(total)  # C may be added at either end
    x, y = _aligned(a, a_type), _aligned(b, b_type)
    running = np.maximum(first, last) / len(chunks)
    return Terms(c, total, np.sign(x) @ np.sign(y), x @ y, (x * x) @ (y * y), running)


def _aligned(values: Array, type: str) -> Array:
    """Magnitudes as a tensor core lines them up: a subnormal counts at the least exponent."""
    least = 2.0 ** formats.FLOATS[type].least_exponent if type in formats.FLOATS else 0.0
    return np.where(values == 0, 0.0, np.maximum(np.abs(values), least))


def estimated_terms(d: Array, c: Array, depth: int) -> Terms:
    """Without the operands, an element's terms are taken to be like its row's or its column's."""
    total = d - c
    energy = np.square(total)
    square = 2 * np.maximum(energy.mean(-1, keepdims=True), energy.mean(-2, keepdims=True))
    absolute = np.maximum(np.sqrt(depth * square), np.abs(total))
    running = np.maximum(c * c, np.maximum(d * d, energy))
    return Terms(c, total, np.full_like(d, depth), absolute, square, running)


def noise_of(terms: Terms, type: str, operand_type: str) -> Noise:
    c, total, length, absolute, square, running = terms
    if type not in formats.FLOATS:
        return Noise(np.zeros_like(c), np.zeros_like(c), [])
    form, d = formats.FLOATS[type], c + total
    of_fp8 = operand_type in ("e4m3", "e5m2")
    bits = min(form.fraction, _FP8_SUM_BITS) if of_fp8 else form.fraction
    least = 2.0**form.least_exponent
    if bits > _FP8_SUM_BITS:  # so fine that the worst case costs nothing
        sure = 2 * (length + 2) * 2.0**-bits * np.maximum(absolute + np.abs(c), least)
        return Noise(np.zeros_like(c), sure, [])
    # In another order the partial sums wander about the straight line from C to D.
    straight = (c * c + c * d + d * d) / 3
    step = 2.0**-bits * np.maximum(np.sqrt(np.maximum(running, straight) + square / 2), least)
    last_step = 2.0**-bits * np.maximum(np.abs(d), least)
    # Small products of one sign can all be lost; and cutting toward zero shrinks the result.
    agreement = np.abs(total) / np.maximum(absolute, np.finfo(float).tiny)
    lost = np.minimum(np.abs(total), agreement * length * step / 2)
    cut = last_step * np.maximum(1, length / _LEAST_STEP / 2)
    sigma = step * np.sqrt((length + 1) / 12)
    return Noise(sigma, np.zeros_like(c), [np.sign(total) * lost, np.sign(d) * cut])

"""One tensor-core step by its definition, in float64. The quick routes are tested against it."""

from __future__ import annotations

import numpy as np

from ptxsplice.numerics.formats import FLOATS, Array, from_float64, to_float64
from ptxsplice.numerics.tensor_core.rules import Adder

_ABSENT = -4000  # the exponent of a zero, which takes no part in alignment


def exponents(values: Array, type: str) -> Array:
    """A subnormal counts at its format's least exponent."""
    field = (values.view(np.int64) >> 52 & 0x7FF).astype(np.int16)
    return np.where(values == 0, _ABSENT, np.maximum(field - 1023, FLOATS[type].least_exponent))


@np.errstate(all="ignore")
def dot(adder: Adder, a: Array, b: Array, c: Array, a_type: str, b_type: str) -> Array:
    """The bits of c + the sum of a * b over the first axis. Values in, but c as bits."""
    addend = to_float64(c, adder.result)
    top = (exponents(a, a_type) + exponents(b, b_type)).max(axis=0)
    top = np.clip(np.maximum(top, exponents(addend, adder.result)), adder.floor, 500)
    scale = np.ldexp(1.0, adder.aligned - top)
    total = (np.trunc(a * b * scale).sum(axis=0) + np.trunc(addend * scale)) / scale
    return finish(adder, total)


@np.errstate(all="ignore")
def finish(adder: Adder, total: Array) -> Array:
    """Round an exact sum: f16 to nearest, f32 toward zero but to infinity on overflow."""
    if adder.result == "f16":
        bits = from_float64(total, "f16")
    else:
        cut = (total.view(np.int64) & -1 << 52 - adder.kept).view(np.float64)
        bits = from_float64(np.where(np.abs(cut) >= 2.0**128, cut * np.inf, cut), "f32", "rz")
    return np.where(bits == FLOATS[adder.result].sign, 0, bits)  # never -0, even on underflow

"""What each floating-point instruction means without rounding, and its derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.values import Array

_LN2 = np.log(2.0)


class Operator(NamedTuple):
    value: Callable[..., Array]
    # Of the result and then the operands: the derivative by each operand.
    slopes: Callable[..., Sequence[Array | float]]
    text: str  # with a place for each operand


def _extreme(function: np.ufunc, text: str) -> Operator:
    def slopes(result: Array, *operands: Array) -> list[Array | float]:
        ties = np.maximum(sum(each == result for each in operands), 1)
        return [(each == result) / ties for each in operands]

    return Operator(lambda *operands: reduce(function, operands), slopes, text)


OPERATORS = {
    "cvt": Operator(lambda a: a, lambda r, a: [1.0], "{}"),
    "add": Operator(np.add, lambda r, a, b: [1.0, 1.0], "{} + {}"),
    "sub": Operator(np.subtract, lambda r, a, b: [1.0, -1.0], "{} - {}"),
    "mul": Operator(np.multiply, lambda r, a, b: [b, a], "{} * {}"),
    "fma": Operator(lambda a, b, c: a * b + c, lambda r, a, b, c: [b, a, 1.0], "{} * {} + {}"),
    "div": Operator(np.divide, lambda r, a, b: [1 / b, -r / b], "{} / {}"),
    "neg": Operator(np.negative, lambda r, a: [-1.0], "-{}"),
    "abs": Operator(np.abs, lambda r, a: [np.copysign(1.0, a)], "abs({})"),
    "min": _extreme(np.fmin, "min({})"),
    "max": _extreme(np.fmax, "max({})"),
    "rcp": Operator(np.reciprocal, lambda r, a: [-r * r], "1 / {}"),
    "sqrt": Operator(np.sqrt, lambda r, a: [0.5 / r], "sqrt({})"),
    "rsqrt": Operator(lambda a: 1 / np.sqrt(a), lambda r, a: [-0.5 * r / a], "rsqrt({})"),
    "ex2": Operator(np.exp2, lambda r, a: [r * _LN2], "exp2({})"),
    "lg2": Operator(np.log2, lambda r, a: [1 / (a * _LN2)], "log2({})"),
    "tanh": Operator(np.tanh, lambda r, a: [1 - r * r], "tanh({})"),
    "sin": Operator(np.sin, lambda r, a: [np.cos(a)], "sin({})"),
    "cos": Operator(np.cos, lambda r, a: [-np.sin(a)], "cos({})"),
    "copysign": Operator(
        lambda a, b: np.copysign(b, a),
        lambda r, a, b: [0.0, np.copysign(1.0, a) * np.copysign(1.0, b)],
        "copysign({1}, {0})",
    ),
}

"""Whole instructions: how each is made of steps, or of ordinary arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ptxsplice.numerics import convert, ieee
from ptxsplice.numerics.formats import Array, is_float, to_float64, to_integer
from ptxsplice.numerics.tensor_core import plain, quick, rules
from ptxsplice.numerics.tensor_core.operand import Recent
from ptxsplice.numerics.tensor_core.rules import MODELS, Adder, Form, NoRule

# One instruction, on operands lined up by `_factors`.
Instruction = Callable[[Array, Array, Array], Array]
_COLUMNS = 16  # at a time on the plain route, which holds all their products at once


@dataclass(frozen=True)
class Unit:
    """One form of matrix instruction on one model."""

    form: Form
    instruction: Instruction
    shortcut: Callable[[Array, Array, Array], Array | None] | None = None  # for a whole chain
    adder: Adder | None = None  # where the shortcut is made of its steps
    widens: bool = False  # as `rules.widens_fp8`

    def __call__(self, a: Array, b: Array, c: Array, columns: Array | None = None) -> Array:
        """a (..., M, K) times b (..., K, N) plus c (..., M, N), one element's bits an item.

        Leading axes broadcast. K may be a multiple of the form's: a chain of instructions. A
        sparse `a` holds its stored half, and `columns` the k of each of those elements.
        """
        if self.shortcut and columns is None and (d := self.shortcut(a, b, c)) is not None:
            return d
        return self.plain(a, b, c, columns)

    def plain(self, a: Array, b: Array, c: Array, columns: Array | None = None) -> Array:
        """The same, with no quick route."""
        if b.shape[-1] > _COLUMNS:
            parts = (slice(n, n + _COLUMNS) for n in range(0, b.shape[-1], _COLUMNS))
            return np.concatenate([self.plain(a, b[..., n], c[..., n], columns) for n in parts], -1)
        x, y = _factors(a, b, columns, c.ndim)
        stored = self.form.k // 2 if self.form.sparse else self.form.k
        for k in range(0, len(x), stored):
            c = self.instruction(x[k : k + stored], y[k : k + stored], c)
        return c


def _factors(a: Array, b: Array, columns: Array | None, rank: int) -> tuple[Array, Array]:
    """The two factors of every product, as arrays that broadcast to (K, ..., M, N)."""
    rank = max(rank, a.ndim, b.ndim, 0 if columns is None else columns.ndim)
    a, b = (m.reshape((1,) * (rank - m.ndim) + m.shape) for m in (a, b))
    rows = b[..., None, :, :]
    if columns is not None:
        index = columns.reshape((1,) * (rank - columns.ndim) + columns.shape)[..., None]
        rows = np.take_along_axis(rows, index.astype(np.intp), axis=-2)
    return np.moveaxis(a[..., None], -2, 0), np.moveaxis(rows, -2, 0)


def arithmetic(model: str, form: Form) -> Unit:
    """The arithmetic of an instruction. Raises NoRule where there is none."""
    if model not in MODELS:
        raise NoRule(f"there is no arithmetic model {model}; choose from {', '.join(MODELS)}")
    if form.family == "wgmma" and model != "sm_90":
        raise NoRule(f"{model} has no wgmma; only sm_90 does")
    if form.family not in ("mma", "wmma", "wgmma"):
        raise NoRule(f"the arithmetic of {form.family} is not modelled")
    if not is_float(form.a):
        return Unit(form, partial(_integer, form), partial(_integer_product, form))
    if form.satfinite:
        raise NoRule(".satfinite on floating-point accumulators is not modelled")
    if form.a == "f64":
        return Unit(form, partial(_double, form))
    if (form.a, form.k) == ("f16", 4):
        return Unit(form, partial(_volta, form))
    adder = rules.adder(model, form)
    widens = rules.widens_fp8(model, form)
    shortcut = partial(_quickly, form, adder, widens, Recent(form.a), Recent(form.b))
    instruction = partial(_widened if widens else _stepped, form, adder)
    if form.c != form.d:
        return Unit(form, instruction)
    return Unit(form, instruction, shortcut, adder, widens)


@np.errstate(all="ignore")
def _quickly(
    form: Form,
    adder: Adder,
    widens: bool,
    left: Recent,
    right: Recent,
    a: Array,
    b: Array,
    c: Array,
) -> Array | None:
    route, depth = (quick.widened, form.k) if widens else (quick.stepped, a.shape[-1])
    for k in range(0, a.shape[-1], depth):
        rows, columns = a[..., k : k + depth], b.swapaxes(-1, -2)[..., k : k + depth]
        if (d := route(adder, left(rows), right(columns), c)) is None:
            return None
        c = d
    return c


def _stepped(form: Form, adder: Adder, a: Array, b: Array, c: Array) -> Array:
    x, y = to_float64(a, form.a), to_float64(b, form.b)
    c = _convert(c, form.c, adder.result)
    for k in range(0, len(a), adder.length):
        c = plain.dot(adder, x[k : k + adder.length], y[k : k + adder.length], c, form.a, form.b)
    return _convert(c, adder.result, form.d)


def _convert(bits: Array, source: str, target: str) -> Array:
    return bits if source == target else convert.float_to_float(bits, source, target)


def _widened(form: Form, adder: Adder, a: Array, b: Array, c: Array) -> Array:
    """Two f16 steps from zero, over alternate pairs of products; then an ordinary add of C."""
    x, y = to_float64(a, form.a), to_float64(b, form.b)
    first = np.arange(len(a)) % 4 < 2
    total = np.zeros(1, c.dtype)
    for half in (first, ~first):
        total = plain.dot(adder, x[half], y[half], total, "f16", "f16")
    return ieee.operation("add", adder.result)(total, c)


def _volta(form: Form, a: Array, b: Array, c: Array) -> Array:
    """m8n8k4 on f16, which no modelled target has a unit for: ptxas uses f32 arithmetic."""
    fma, add = ieee.operation("fma", "f32"), ieee.operation("add", "f32")
    x, y, c = _convert(a, "f16", "f32"), _convert(b, "f16", "f32"), _convert(c, form.c, "f32")
    if form.d == "f16":
        for k in (0, 2):
            c = add(c, fma(x[k + 1], y[k + 1], ieee.operation("mul", "f32")(x[k], y[k])))
        return _convert(c, "f32", "f16")
    total = np.zeros(1, np.uint32)
    for k in range(4):
        total = fma(x[k], y[k], total)
    return add(total, c)


def _double(form: Form, a: Array, b: Array, c: Array) -> Array:
    fma = ieee.operation("fma", "f64", form.rounding)
    for x, y in zip(a, b, strict=True):
        c = fma(x, y, c)
    return c


def _integer(form: Form, a: Array, b: Array, c: Array) -> Array:
    x, y = to_integer(a, form.a).astype(np.int32), to_integer(b, form.b).astype(np.int32)
    terms = x ^ y if form.a == "b1" and form.bit_op == "xor" else x * y
    total = terms.sum(axis=0, dtype=np.int64) + c.view(np.int32)
    return convert.integer_to_integer(total, "s64", "s32", form.satfinite)


def _integer_product(form: Form, a: Array, b: Array, c: Array) -> Array:
    """One instruction's products sum to less than 2**24, which float32 holds exactly."""
    x, y = to_integer(a, form.a).astype(np.float32), to_integer(b, form.b).astype(np.float32)
    for k in range(0, a.shape[-1], form.k):
        left, right = x[..., k : k + form.k], y[..., k : k + form.k, :]
        product = left @ right
        if form.a == "b1" and form.bit_op == "xor":
            product = left.sum(-1, keepdims=True) + right.sum(-2, keepdims=True) - 2 * product
        total = product.astype(np.int64) + c.view(np.int32)
        c = convert.integer_to_integer(total, "s64", "s32", form.satfinite)
    return c

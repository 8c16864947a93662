"""Integer arithmetic, and the carry flag."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ptxsplice.emulator.modifiers import accept
from ptxsplice.emulator.scalar.op import (
    INTEGERS,
    SIGNED,
    Builder,
    Operands,
    ScalarOp,
    dtype,
    giving,
)
from ptxsplice.emulator.scalar.pairs import on_halves
from ptxsplice.isa import Operation
from ptxsplice.numerics.convert import integer_to_integer
from ptxsplice.numerics.formats import Array, to_integer, width

_PAIRS = ("u16x2", "s16x2")
_CARRYING = ("u32", "s32", "u64", "s64")


def values_dtype(type: str) -> np.dtype[Any]:
    """As wide as the type, and of its signedness."""
    return np.dtype(f"{'i' if type[0] == 's' else 'u'}{dtype(type).itemsize}")


def reader(type: str) -> Callable[[Array], Array]:
    """From bits to values of the type's signedness."""
    held = values_dtype(type)
    return lambda bits: bits.view(held)


def _saturating(function: np.ufunc) -> Callable[[Array, Array], Array]:
    def apply(a: Array, b: Array) -> Array:
        exact = function(a.view(np.int32), b.view(np.int32), dtype=np.int64)
        return integer_to_integer(exact, "s64", "s32", saturate=True)

    return apply


def _add(operation: Operation, operands: Operands) -> ScalarOp:
    subtract, type = operation.name.startswith("sub"), operation.type
    reads, writes = operation.reads_carry, operation.writes_carry
    if reads or writes:
        accept(operation, _CARRYING, flags=("cc",))
        terms = (lambda a, b: (a, ~b)) if subtract else (lambda a, b: (a, b))
        return _with_carry(type, 2, terms, reads, writes, subtract)
    types = INTEGERS if subtract else (*INTEGERS, *_PAIRS)
    accept(operation, types, flags=("sat",) if type == "s32" else ())
    function = np.subtract if subtract else np.add
    if "sat" in operation.flags:
        return giving(type, (type, type), _saturating(function))
    return giving(type, (type, type), on_halves(function, type))


def _with_carry(
    type: str,
    count: int,
    terms: Callable[..., tuple[Array, Array]],
    reads: bool,
    writes: bool,
    subtract: bool = False,
) -> ScalarOp:
    """The flag is the adder's own: a - b is a + ~b + 1, so it is set when nothing is borrowed."""

    def apply(*sources: Array) -> tuple[Array, ...]:
        a, b = terms(*sources[:count])
        partial = a + b
        total = partial + (sources[count] if reads else subtract)
        return (total, (partial < a) | (total < partial)) if writes else (total,)

    sources, results = (type,) * count + ("pred",) * reads, (type,) + ("pred",) * writes
    return ScalarOp(sources, results, apply, reads, writes)


def _product(type: str, part: str) -> tuple[str, Callable[[Array, Array], Array]]:
    """The type and function of a product's `lo` or `hi` half, or of all of it (`wide`)."""
    bits, read = width(type), reader(type)
    if part == "lo":
        return type, np.multiply
    if bits == 64:
        return type, _signed_high if type == "s64" else _unsigned_high
    wide = f"{type[0]}{2 * bits}"
    values, held = values_dtype(wide), dtype(wide)

    def whole(a: Array, b: Array) -> Array:
        if type[0] == "u":
            return np.asarray(a.astype(held) * b.astype(held))
        product: Array = read(a).astype(values) * read(b).astype(values)
        return product.view(held)

    if part == "wide":
        return wide, whole
    return type, lambda a, b: (whole(a, b) >> bits).astype(a.dtype)


def _unsigned_high(a: Array, b: Array) -> Array:
    a1, a0, b1, b0 = a >> 32, a & 0xFFFFFFFF, b >> 32, b & 0xFFFFFFFF
    middle = a1 * b0 + (a0 * b0 >> 32)
    high: Array = a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)
    return high


def _signed_high(a: Array, b: Array) -> Array:
    high: Array = _unsigned_high(a, b) - (a >> 63) * b - (b >> 63) * a
    return high


def _product24(type: str, part: str) -> Callable[[Array, Array], Array]:
    read, shift = reader(type), 16 if part == "hi" else 0

    def apply(a: Array, b: Array) -> Array:
        product: Array = np.multiply(read(a << 8) >> 8, read(b << 8) >> 8, dtype=np.int64)
        return (product >> shift).astype(np.uint32)

    return apply


def _multiply(operation: Operation, operands: Operands) -> ScalarOp:
    """mul, mad, madc, mul24 and mad24."""
    type, part, short = operation.type, str(operation.mode), operation.name.endswith("24")
    reads, writes = operation.reads_carry, operation.writes_carry
    if reads or writes:
        accept(operation, () if short else _CARRYING, mode=("lo", "hi"), flags=("cc",))
    else:
        types = ("u32", "s32") if short else INTEGERS
        flags = ("sat",) if (type, part) == ("s32", "hi") else ()
        accept(operation, types, mode=("lo", "hi", "wide"), flags=flags)
    result, product = (type, _product24(type, part)) if short else _product(type, part)
    if operation.name.startswith("mul"):
        return giving(result, (type, type), product, takes_scalars=not short and part == "wide")
    if reads or writes:
        return _with_carry(type, 3, lambda a, b, c: (product(a, b), c), reads, writes)
    add = _saturating(np.add) if "sat" in operation.flags else np.add
    return giving(result, (type, type, result), lambda a, b, c: add(product(a, b), c))


def _divide(operation: Operation, operands: Operands) -> ScalarOp:
    """Both truncate, and both give all ones for a zero divisor."""
    accept(operation, INTEGERS)
    type = operation.type
    read, remainder, ones = reader(type), operation.name == "rem", (1 << width(type)) - 1

    def apply(a: Array, b: Array) -> Array:
        x, y = np.abs(read(a)).view(a.dtype), np.abs(read(b)).view(a.dtype)
        quotient = x // np.maximum(y, 1)
        if type in SIGNED:
            quotient = np.where(read(a ^ b) < 0, -quotient, quotient)
        return np.where(b == 0, ones, a - quotient * b if remainder else quotient)

    return giving(type, (type, type), apply)


def _sign(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, SIGNED)
    type = operation.type
    read, function = reader(type), np.abs if operation.name == "abs" else np.negative
    return giving(type, (type,), lambda a: function(read(a)).view(a.dtype))


def _extremum(operation: Operation, operands: Operands) -> ScalarOp:
    type, relu = operation.type, "relu" in operation.flags
    accept(operation, (*INTEGERS, *_PAIRS), flags=("relu",) if type in ("s32", "s16x2") else ())
    function = np.maximum if operation.name == "max" else np.minimum
    held, values = dtype(type.element), values_dtype(type.element)

    def signed(a: Array, b: Array) -> Array:
        chosen: Array = function(a.view(values), b.view(values))
        return (np.maximum(chosen, 0) if relu else chosen).view(held)

    apply = on_halves(signed if type.signed else function, type)
    return giving(type, (type, type), apply, takes_scalars=type.lanes == 1)


def _sad(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, INTEGERS)
    type = operation.type
    read = reader(type)
    return giving(type, (type,) * 3, lambda a, b, c: c + np.where(read(a) < read(b), b - a, a - b))


def _dot(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("u32", "s32"), ("u32", "s32"), mode=(None, "lo", "hi"))
    a_type, b_type = operation.types
    count = 4 if operation.name == "dp4a" else 2
    first = 2 if operation.mode == "hi" else 0
    bits = 32 // count

    def apply(a: Array, b: Array, c: Array) -> Array:
        for i in range(count):
            x = to_integer(a >> bits * i, f"{a_type[0]}{bits}")
            y = to_integer(b >> 8 * (first + i), f"{b_type[0]}8")
            c = c + np.multiply(x, y, dtype=np.int32).view(np.uint32)
        return c

    result = "u32" if a_type == b_type == "u32" else "s32"
    return giving(result, (a_type, b_type, result), apply)


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys(("add", "sub", "addc", "subc"), _add),
    **dict.fromkeys(("mul", "mad", "madc", "mul24", "mad24"), _multiply),
    **dict.fromkeys(("div", "rem"), _divide),
    **dict.fromkeys(("abs", "neg"), _sign),
    **dict.fromkeys(("min", "max"), _extremum),
    **dict.fromkeys(("dp4a", "dp2a"), _dot),
    "sad": _sad,
}

"""The commonest f32 instructions on the 32 lanes of a warp, from bits to bits.

A test holds each to its twin in `emulator.scalar`, which is held to a GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ptxsplice.emulator.native.llvm import ADDRESS, Kind, Term
from ptxsplice.emulator.native.machine import RECORD_WORDS, Handler
from ptxsplice.isa import Operation
from ptxsplice.numerics import mufu
from ptxsplice.numerics.formats import Array

_SIZE, _SIGN, _INFINITY, _LEAST = 0x7FFFFFFF, -0x80000000, 0x7F800000, 0x800000
_ARITHMETIC: dict[str, Callable[..., Term]] = {
    "add": Term.__add__,
    "sub": Term.__sub__,
    "mul": Term.__mul__,
    "fma": lambda a, b, c: a.intrinsic("fma", b, c),
    "div": lambda a, b: a.binary("fdiv", b),
    "rcp": lambda a: a.like(1.0).binary("fdiv", a),
    "sqrt": lambda a: a.intrinsic("sqrt"),
}
_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_TESTS = {
    **{name: f"o{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"{name}u": f"u{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{"num": "ord", "nan": "uno"},
}
# The last words of a record are the addresses of the arrays that `tables` gives.
_COEFFICIENTS, _SQUARES = RECORD_WORDS - 3, RECORD_WORDS - 2


def function(operation: Operation) -> Callable[..., Term] | None:
    """What gives an instruction's result from a `Handler` and its sources."""
    name, flushes = operation.name, "ftz" in operation.flags
    if name == "cvt":
        conversion = None if operation.flags else _conversion(operation)
        return conversion and (lambda code, *sources: conversion(*sources))
    if operation.types != ("f32",) or operation.flags - {"ftz"}:
        return None
    if name == "ex2":
        return _ex2 if flushes else _ex2_with_subnormals
    if name in _ARITHMETIC and operation.rounding in (None, "rn"):
        return partial(_arithmetic, _ARITHMETIC[name], flushes)
    exact: Callable[..., Term]
    if name in ("abs", "neg"):
        exact = partial(_signed, name == "neg")
    elif name in ("min", "max"):
        exact = partial(_extremum, name == "max")
    elif name == "setp" and not operation.combine:
        exact = partial(_compared, _TESTS[str(operation.comparison)])
    else:
        return None
    return lambda code, *sources: exact(*(map(_flushed, sources) if flushes else sources))


def tables(operation: Operation) -> Sequence[Array]:
    return (mufu.coefficients()["ex2"], mufu.squares()) if operation.name == "ex2" else ()


def _bits(value: Term) -> Term:
    """With the GPU's one NaN."""
    return value.compare("fcmp ord", value).select(value.viewed("i32"), _SIZE)


def _flushed(bits: Term) -> Term:
    return (bits & _INFINITY).test("!=", 0).select(bits, bits & _SIGN)


def _arithmetic(operate: Callable[..., Term], flushes: bool, code: Handler, *sources: Term) -> Term:
    result = _bits(operate(*((_flushed(a) if flushes else a).viewed("float") for a in sources)))
    if not flushes:
        return result
    # Whether the least normal number stands depends on the exact result.
    code.give_up((result & _SIZE).test("==", _LEAST) & code.active())
    return _flushed(result)


def _signed(negate: bool, a: Term) -> Term:
    return _bits((a ^ _SIGN if negate else a & _SIZE).viewed("float"))


def _compared(test: str, a: Term, b: Term) -> Term:
    return a.viewed("float").compare(f"fcmp {test}", b.viewed("float"))


def _extremum(greatest: bool, a: Term, *others: Term) -> Term:
    """-0 is below +0, and one NaN is passed over."""
    for b in others:
        x, y = (bits ^ bits.binary("ashr", 31) & _SIZE for bits in (a, b))
        first = x.test(">" if greatest else "<", y) | (b & _SIZE).test(">", _INFINITY)
        a = (first & (a & _SIZE).test("<", _INFINITY + 1)).select(a, b)
    return _bits(a.viewed("float"))


def _conversion(operation: Operation) -> Callable[..., Term] | None:
    (target, source), rounding = operation.types, operation.rounding
    if source == "f32" and rounding in _WHOLE and target in ("f32", "s32", "u32"):
        return partial(_whole, _WHOLE[rounding], target)
    if source == "f32" and rounding == "rn" and target.element in ("f16", "bf16"):
        return partial(_narrowed, _to_half if target.element == "f16" else _to_bfloat)
    if target == "f32" and source in ("s32", "u32") and rounding == "rn":
        return lambda a: a.cast("sitofp" if source.signed else "uitofp", "float").viewed("i32")
    if target == "f32" and source in ("f16", "bf16"):
        return _from_half if source == "f16" else lambda a: a.cast("zext", "i32") << 16
    return None


def _whole(how: str, target: str, a: Term) -> Term:
    value = a.viewed("float").intrinsic(how)
    if target == "f32":
        return _bits(value)
    least, limit = (-(2.0**31), 2.0**31) if target == "s32" else (0.0, 2.0**32)
    number = value.compare("fcmp ord", value).select(value.maximum(least), 0.0)
    inside = number.cast("fptosi" if target == "s32" else "fptoui", "i32")
    return number.test("<", limit).select(inside, _SIZE if target == "s32" else -1)


def _narrowed(narrow: Callable[[Term], Term], *sources: Term) -> Term:
    codes = [(a & _SIZE).test("<", _INFINITY + 1).select(narrow(a), 0x7FFF) for a in sources]
    return codes[0] << 16 | codes[1] if len(codes) == 2 else codes[0].cast("trunc", "i16")


def _to_half(bits: Term) -> Term:
    """As `numerics.half.from_single`."""
    size = (bits & _SIZE).minimum(127 + 16 << 23)
    power = (size.maximum(127 - 14 << 23) & _INFINITY) + (13 << 23)
    total = (size.viewed("float") + power.viewed("float")).viewed("i32")
    return total + (power >> 13) - (126 << 10) & 0x7FFF | bits >> 16 & 0x8000


def _to_bfloat(bits: Term) -> Term:
    return bits + (bits >> 16 & 1) + 0x7FFF >> 16


def _from_half(code: Term) -> Term:
    wide = code.cast("zext", "i32")
    size = wide << 13 & 0x7FFF << 13
    normal = (size + (127 - 15 << 23)).viewed("float")
    finite = normal.minimum(normal + normal - 2.0**-14).viewed("i32")
    signed = size.test("<", 0x7C00 << 13).select(finite, _INFINITY) | wide << 16 & _SIGN
    return size.test("<", 0x7C01 << 13).select(signed, _SIZE)


def _ex2(code: Handler, a: Term) -> Term:
    """As `numerics.mufu.ex2`."""
    size = a & _SIZE
    fixed = (size.minimum(0x43000000).viewed("float") * 2.0**23).cast("fptosi", "i32")
    whole = (fixed & _LEAST - 1).test("==", 0).cast("zext", "i32")
    fixed = a.test("<", 0).select((fixed ^ -1) + whole, fixed)
    position = fixed & _LEAST - 1
    significand = position.test("!=", 0).select(_interpolated(code, position), 127 << 23)
    result = significand + (fixed & -_LEAST)
    return size.test("<", _INFINITY + 1).select(
        result.test(">", _LEAST - 1).select(result, 0), _SIZE
    )


def _ex2_with_subnormals(code: Handler, a: Term) -> Term:
    value = a.viewed("float")
    small = value.test("<", -126.0)
    root = _ex2(code, small.select((value * 0.5).viewed("i32"), a))
    return small.select((root.viewed("float") * root.viewed("float")).viewed("i32"), root)


def _interpolated(code: Handler, positions: Term) -> Term:
    """The unit's sum at each position, cut toward zero."""
    lanes, double = code.scratch(positions.kind.size), Kind("double")
    coefficients, squares = code.word(_COEFFICIENTS, ADDRESS), code.word(_SQUARES, ADDRESS)
    row_bytes = mufu.coefficients()["ex2"].strides[0]
    lanes.store(positions)
    with code.loop(positions.kind.size, 4) as lane:
        position = lanes.load(Kind("i32"), lane).cast("zext", "i64")
        offset, segment = position & (1 << mufu.OFFSET_BITS) - 1, position >> mufu.OFFSET_BITS
        c0, c1, c2 = (coefficients.load(double, segment * 8 + row * row_bytes) for row in range(3))
        square = squares.load(Kind("i32"), offset * 4).cast("sitofp", "double")
        total = c1 * offset.cast("sitofp", "double") + c2 * square + c0
        cut = (total.viewed("i64") & -1 << 29).viewed("double")
        lanes.store(cut.cast("fptrunc", "float"), lane)
    return lanes.load(positions.kind)

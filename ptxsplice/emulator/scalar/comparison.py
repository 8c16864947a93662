"""Comparing, classifying and selecting."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator.modifiers import accept, refusal
from ptxsplice.emulator.scalar.bits import LOGIC
from ptxsplice.emulator.scalar.floating import flush_flag, flushing_sources
from ptxsplice.emulator.scalar.integer import values_dtype
from ptxsplice.emulator.scalar.op import (
    BITS,
    FLOATS,
    INTEGERS,
    Builder,
    Operands,
    ScalarOp,
    dtype,
    giving,
)
from ptxsplice.ir.model import Pair
from ptxsplice.isa import Operation, Type
from ptxsplice.numerics import formats, ieee
from ptxsplice.numerics.formats import Array
from ptxsplice.numerics.ieee import Function

ORDER: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_ORDERED: dict[str, Function] = {
    **ORDER,
    "ne": lambda a, b: (a < b) | (a > b),
    "num": lambda a, b: (a == a) & (b == b),
}
_OPPOSITES = {
    **{"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt"},
    "nan": "num",
}
_VALUES = (*BITS, *INTEGERS, "f32", "f64")


def _comparisons(type: Type) -> tuple[str, ...]:
    if type.floating:
        return (*_ORDERED, *_OPPOSITES)
    return ("eq", "ne") if type in BITS else (*ORDER, *(() if type.signed else _UNSIGNED))


def _test(operation: Operation, type: Type) -> Function:
    """The operation's comparison, of two elements' bits."""
    name = str(operation.comparison)
    if not type.floating:
        order, held = ORDER[_UNSIGNED.get(name, name)], values_dtype(type)
        if type.signed and name not in ("eq", "ne"):
            return lambda a, b: order(a.view(held), b.view(held))
        return order
    ordered = _ORDERED[_OPPOSITES.get(name, name)]
    values = formats.to_float64 if type == "f64" else formats.to_float32

    def apply(a: Array, b: Array) -> Array:
        holds = ordered(values(a, type), values(b, type))
        return ~holds if name in _OPPOSITES else holds

    return flushing_sources(apply, type) if "ftz" in operation.flags else apply


def _predicates(operation: Operation, both: bool, *results: tuple[str, ...]) -> ScalarOp:
    """setp's results: for a packed type one for each half, else the test and its opposite."""
    type, name = operation.type, operation.combine
    accept(
        operation,
        *results,
        (*_VALUES, *FLOATS),
        flags=flush_flag(type),
        comparison=_comparisons(type),
        combine=(None, *LOGIC),
    )
    test, packed = _test(operation, type.element), type.lanes > 1
    if not (both or packed or name):
        return giving("pred", (type, type), test, takes_scalars=type.integer)

    def apply(a: Array, b: Array, *c: Array) -> tuple[Array, ...]:
        if packed:
            halves = [(a >> n).astype(np.uint16) for n in (0, 16)]
            results = [test(x, (b >> 16 * n).astype(np.uint16)) for n, x in enumerate(halves)]
        else:
            holds = test(a, b)
            results = [holds, ~holds] if both else [holds]
        return tuple([LOGIC[name](holds, *c) for holds in results] if name else results)

    count = 2 if both or packed else 1
    return ScalarOp((type, type) + ("pred",) * bool(name), ("pred",) * count, apply)


def _setp(operation: Operation, operands: Operands) -> ScalarOp:
    both = bool(operands) and isinstance(operands[0], Pair)
    return _predicates(operation, both)


def _set(operation: Operation, operands: Operands) -> ScalarOp:
    results = ("u16", "s16", "u32", "s32", "f32", "f16", "bf16", "f16x2", "bf16x2")
    tests = _predicates(operation, False, results)
    result, type = operation.types
    held, part = dtype(result), result.element
    if (result.lanes > 1 and result != type) or (type.lanes > 1 and held.itemsize != 4):
        raise refusal(operation, f"it cannot give .{result} from .{type}")
    ones = 0xFFFF if type.lanes > 1 else np.iinfo(held).max
    true = held.type(formats.FLOATS[part].one if part in FLOATS else ones)

    def apply(*sources: Array) -> Array:
        low, *high = (holds * true for holds in tests.apply(*sources))
        return np.asarray(low | high[0] << 16 if high else low)

    return giving(result, tests.sources, apply)


def _select(a: Array, b: Array, first: Array) -> Array:
    return np.where(first, a, b)


def _selp(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, _VALUES)
    type = operation.type
    return giving(type, (type, type, "pred"), _select, takes_scalars=True)


def _slct(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, _VALUES, ("s32", "f32"), flags=flush_flag(operation.type))
    (type, tested), flush = operation.types, "ftz" in operation.flags

    def apply(a: Array, b: Array, c: Array) -> Array:
        c = ieee.flush(c, "f32") if flush else c
        return np.where(c.view(np.int32 if tested == "s32" else np.float32) >= 0, a, b)

    return giving(type, (type, type, tested), apply)


def _testp(operation: Operation, operands: Operands) -> ScalarOp:
    type = operation.type
    shape = formats.FLOATS[type]
    normal, infinity = 1 << shape.fraction, shape.largest + 1
    classes: dict[str, Function] = {
        "finite": lambda size: size < infinity,
        "infinite": lambda size: size == infinity,
        "number": lambda size: size <= infinity,
        "notanumber": lambda size: size > infinity,
        "normal": lambda size: (size == 0) | (size >= normal) & (size < infinity),
        "subnormal": lambda size: (size > 0) & (size < normal),
    }
    accept(operation, ("f32", "f64"), mode=classes)
    test = classes[str(operation.mode)]
    return giving("pred", (type,), lambda a: test(a & shape.sign - 1))


BUILDERS: dict[str, Builder] = {
    "setp": _setp,
    "set": _set,
    "selp": _selp,
    "slct": _slct,
    "testp": _testp,
}

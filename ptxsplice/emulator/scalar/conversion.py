"""cvt, in all its forms but stochastic rounding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from ptxsplice.emulator.modifiers import accept, refusal
from ptxsplice.emulator.scalar.floating import then
from ptxsplice.emulator.scalar.op import INTEGERS, Builder, Operands, ScalarOp, dtype, giving
from ptxsplice.isa import Operation, Type
from ptxsplice.numerics import convert, formats, ieee
from ptxsplice.numerics.formats import ROUNDINGS, Array
from ptxsplice.numerics.ieee import Function

_INTEGERS = ("u8", "s8", *INTEGERS)
_SCALARS = (*_INTEGERS, "f16", "bf16", "f32", "f64")
_WHOLE = tuple(f"{rounding}i" for rounding in ROUNDINGS)
_SMALL = ("e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "e2m1x2")
_ROUNDINGS_TO = {"ue8m0": ("rz", "rp"), "tf32": ("rna", "rn", "rz")}
# The packed and tf32 results that each source has.
_TARGETS = {
    "f32": ("tf32", "f16x2", "bf16x2", "ue8m0x2", *_SMALL),
    "f16x2": ("e4m3x2", "e5m2x2"),
    "bf16x2": ("ue8m0x2",),
    "ue8m0x2": ("bf16x2",),
    **dict.fromkeys(_SMALL, ("f16x2",)),
}


def _cvt(operation: Operation, operands: Operands) -> ScalarOp:
    if operation.rounding == "rs":
        raise refusal(operation, "stochastic rounding has not been matched to hardware")
    target, source = operation.types
    if target in _SCALARS and source in _SCALARS:
        return giving(target, (source,), _scalar(operation, source, target))
    if target not in _TARGETS.get(source, ()):
        raise refusal(operation, f"it has no form for .{target} from .{source}")
    function = _narrowing(operation, source.element, target.element, ())
    if target == "tf32":
        return giving(target, (source,), function)
    held, bits = dtype(target), target.bits // 2

    def join(high: Array, low: Array) -> Array:
        return np.asarray(function(high).astype(held) << bits | function(low))

    if source == "f32":
        return giving(target, (source, source), join)
    return giving(target, (source,), _tabulated(function, source, target))


def _tabulated(function: Function, source: Type, target: Type) -> Function:
    """A conversion of packed pairs, as a look-up for each half."""
    size, part, held = source.bits // 2, dtype(source.element), dtype(target)
    table = cache(lambda: function(np.arange(1 << size, dtype=part)))

    def apply(words: Array) -> Array:
        if size == 4:
            words = words & np.uint16(15) | words >> np.uint16(4) << 8
        return table().take(np.ascontiguousarray(words).view(part), mode="wrap").view(held)

    return apply


def _scalar(operation: Operation, source: Type, target: Type) -> Function:
    if source.integer and target.integer:
        accept(operation, flags=("sat",))
        return convert.between_integers(source, target, "sat" in operation.flags)
    flags = ["ftz"] if "f32" in (source, target) else []
    flags += ["sat"] if "bf16" not in (source, target) else []
    function = _unmodified(operation, source, target, flags)
    if "ftz" in operation.flags:
        rounding = operation.rounding if operation.rounding in ROUNDINGS else "rn"
        function = _flushing(function, source, target, str(rounding))
    if "sat" in operation.flags and target.floating:  # integer results always saturate
        function = then(function, ieee.saturate, target)
    return function


def _unmodified(operation: Operation, source: Type, target: Type, flags: Sequence[str]) -> Function:
    """From or to a floating-point type. The caller applies `flags`."""
    rounding = (operation.rounding or "rn")[:2]
    if source.integer:
        accept(operation, flags=flags, rounding=ROUNDINGS)
        return lambda a: convert.integer_to_float(a, source, target, rounding)
    if target.integer:
        accept(operation, flags=flags, rounding=_WHOLE)
        return lambda a: convert.float_to_integer(a, source, target, rounding)
    if source == target:
        accept(operation, flags=flags, rounding=(None, *_WHOLE))
        if operation.rounding:
            return lambda a: convert.float_to_whole(a, source, rounding)
        # Halves are copied by an arithmetic instruction; the wider types by a move.
        return np.asarray if source.bits > 16 else partial(ieee.canonical, type=source)
    if target.bits < source.bits:
        return _narrowing(operation, source, target, flags)
    accept(operation, flags=flags, rounding=(None, *ROUNDINGS))
    return lambda a: convert.float_to_float(a, source, target, rounding)


def _flushing(function: Function, source: str, target: str, rounding: str) -> Function:
    if source == "f64":
        return lambda a: ieee.flush_result(function(a), target, rounding, lambda: a.view("f8"))
    if target == "f16":
        return function  # ptxas drops .ftz here
    if source == "f32":
        return lambda a: function(ieee.canonical(ieee.flush(a, source), source))
    return then(then(function, ieee.flush, target), ieee.canonical, target)


def _narrowing(operation: Operation, source: Type, target: Type, flags: Sequence[str]) -> Function:
    """Between floating-point elements, with the rounding, `.satfinite` and `.relu` they allow."""
    small, rounding = f"{target}x2" in _SMALL, str(operation.rounding)
    usual = ("rn",) if small or source.bits <= 8 else ROUNDINGS
    own = [] if source == "f64" else ["satfinite"]
    if rounding in ("rn", "rz") and not {source, target} & {"f64", "ue8m0"}:
        own.append("relu")
    accept(operation, flags=(*flags, *own), rounding=_ROUNDINGS_TO.get(target, usual))
    saturate = "satfinite" in operation.flags
    if small and not saturate:
        raise refusal(operation, "it needs .satfinite")
    function = partial(
        convert.float_to_float, source=source, target=target, rounding=rounding, saturate=saturate
    )
    return then(function, ieee.rectify, target) if "relu" in operation.flags else function


def _pack(operation: Operation, operands: Operands) -> ScalarOp:
    if len(operation.types) == 2:
        accept(operation, ("u16", "s16"), ("s32",), flags=("sat",))
    else:
        accept(operation, ("u2", "s2", "u4", "s4", "u8", "s8"), ("s32",), ("b32",), flags=("sat",))
    target, *sources = operation.types
    bits, (least, most) = formats.width(target), convert.integer_range(target)

    def field(word: Array) -> Array:
        return np.asarray(np.clip(word.view(np.int32), least, most).view(np.uint32) % (1 << bits))

    def apply(a: Array, b: Array, *rest: Array) -> Array:
        return np.asarray(field(a) << bits | field(b) | (rest[0] << 2 * bits if rest else 0))

    return giving("u32", ("s32", *sources), apply)


BUILDERS: dict[str, Builder] = {"cvt": _cvt, "cvt.pack": _pack}

"""Correctly rounded floating-point arithmetic, with its modifiers."""

from __future__ import annotations

from functools import reduce

from ptxsplice.emulator.modifiers import accept, refusal
from ptxsplice.emulator.scalar.op import FLOATS, HALVES, Builder, Operands, ScalarOp, giving
from ptxsplice.emulator.scalar.pairs import on_halves
from ptxsplice.isa import Operation, Type
from ptxsplice.numerics import convert, formats, ieee
from ptxsplice.numerics.formats import ROUNDINGS, Array
from ptxsplice.numerics.ieee import Function

_SOURCES = {"add": 2, "sub": 2, "mul": 2, "fma": 3, "div": 2, "rcp": 1, "sqrt": 1}


def flush_flag(type: Type) -> tuple[str, ...]:
    """`.ftz`, where the type has it."""
    return ("ftz",) if type.element in ("f16", "f32") else ()


def flushing_sources(function: Function, type: str) -> Function:
    return lambda *sources: function(*[ieee.flush(bits, type) for bits in sources])


def then(function: Function, step: Function, type: str) -> Function:
    """Follow a function by a step such as `ieee.saturate`."""
    return lambda *sources: step(function(*sources), type)


def _arithmetic(operation: Operation, operands: Operands) -> ScalarOp:
    name = "fma" if operation.name == "mad" else operation.name
    if len(operation.types) == 2 and name in ("add", "sub", "fma"):
        return _mixed(operation, name)
    type, basic = operation.type, operation.name in ("add", "sub", "mul", "fma")
    roundings = ("rn",) if type in HALVES else ROUNDINGS
    flags = set(flush_flag(type))
    if (name, type) == ("rcp", "f64"):
        flags.add("ftz")  # ptxas takes it, and emits the same code
    if type in ("f16", "f16x2", "f32") and (basic or name == "fma"):
        flags.add("sat")
    if name == "fma" and type in HALVES and "sat" not in operation.flags:
        flags.add("relu")
    accept(
        operation,
        ("f32", "f64", *HALVES, "f32x2") if basic else ("f32", "f64"),
        rounding=(None, *roundings) if name in ("add", "sub", "mul") else roundings,
        flags=flags,
    )
    make = ieee.flushing if "ftz" in operation.flags and type != "f64" else ieee.operation
    function = make(name, type.element, operation.rounding or "rn")
    if "sat" in operation.flags:
        function = then(function, ieee.saturate, type.element)
    elif "relu" in operation.flags:
        function = then(function, ieee.rectify, type.element)
    return giving(type, (type,) * _SOURCES[name], on_halves(function, type))


def _mixed(operation: Operation, name: str) -> ScalarOp:
    """f32 arithmetic in which all sources but the last are f16 or bf16."""
    accept(operation, ("f32",), ("f16", "bf16"), rounding=(None, *ROUNDINGS), flags=("sat",))
    narrow, function = operation.type, ieee.operation(name, "f32", operation.rounding or "rn")
    if "sat" in operation.flags:
        function = then(function, ieee.saturate, "f32")

    def apply(*sources: Array) -> Array:
        widened = [convert.float_to_float(bits, narrow, "f32") for bits in sources[:-1]]
        return function(*widened, sources[-1])

    return giving("f32", (narrow,) * (_SOURCES[name] - 1) + ("f32",), apply)


def _sign(operation: Operation, operands: Operands) -> ScalarOp:
    """ptxas makes abs and neg from an addition, so they treat a NaN as arithmetic does."""
    accept(operation, FLOATS, flags=flush_flag(operation.type))
    type = operation.type
    part, negate = type.element, operation.name == "neg"
    sign = formats.FLOATS[part].sign

    def apply(a: Array) -> Array:
        changed = a ^ sign if negate else a & sign - 1
        if part == "f64":
            return ieee.propagate_nan(changed.view("f8"), a)
        return ieee.canonical(changed, part)

    function = flushing_sources(apply, part) if "ftz" in operation.flags else apply
    return giving(type, (type,), on_halves(function, type))


def _copysign(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("f32", "f64"))
    type = operation.type
    sign = formats.FLOATS[type].sign
    return giving(type, (type, type), lambda a, b: a & sign | b & sign - 1)


def _extremum(operation: Operation, operands: Operands) -> ScalarOp:
    type, flags = operation.type, () if operation.type == "f64" else ("NaN", "xorsign", "abs")
    accept(operation, FLOATS, flags=(*flags, *flush_flag(type)))
    part, greatest = type.element, operation.name == "max"
    count = 3 if len(operands) == 4 else 2
    keep_nan, xorsign, absolute = (flag in operation.flags for flag in ("NaN", "xorsign", "abs"))
    if xorsign != (absolute and count == 2):
        raise refusal(operation, "two sources take .xorsign.abs together, and three only .abs")
    sign = formats.FLOATS[part].sign

    def choose(a: Array, b: Array) -> Array:
        return ieee.extremum(a, b, part, greatest, keep_nan)

    def apply(*sources: Array) -> Array:
        result = reduce(choose, [bits & sign - 1 for bits in sources] if absolute else sources)
        if xorsign:
            return ieee.canonical(result | (sources[0] ^ sources[1]) & sign, part)
        return result

    function = flushing_sources(apply, part) if "ftz" in operation.flags else apply
    return giving(type, (type,) * count, on_halves(function, type))


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys((*_SOURCES, "mad"), _arithmetic),
    **dict.fromkeys(("abs", "neg"), _sign),
    **dict.fromkeys(("min", "max"), _extremum),
    "copysign": _copysign,
}

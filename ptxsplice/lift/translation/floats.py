"""Floating-point arithmetic, comparisons and conversions, as functions of the support header."""

from __future__ import annotations

import math
import struct

from ptxsplice import isa
from ptxsplice.ir.model import Instruction, Pair
from ptxsplice.lift.builder import PACK
from ptxsplice.lift.graph import UNSIGNED, Node, Op, constant, op
from ptxsplice.lift.translation.frame import CPP_TYPES, Frame, modified

FUNCTIONS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"},
    **{"fma": "multiply_add", "mad": "multiply_add", "min": "minimum", "max": "maximum"},
    **{"abs": "absolute", "neg": "negate", "rcp": "reciprocal", "sqrt": "square_root"},
    **{"rsqrt": "approx_rsqrt", "ex2": "approx_exp2", "lg2": "approx_log2"},
    **{"sin": "approx_sin", "cos": "approx_cos", "tanh": "approx_tanh"},
}
_FLOATS = frozenset({"f32", "f64", "f16", "f16x2", "bf16", "bf16x2"})
_FLAGS = {"ftz": "ftz", "NaN": "keep_nan", "relu": "relu", "sat": "sat", "satfinite": "satfinite"}
_COMMUTING = frozenset({"add", "multiply", "multiply_add", "minimum", "maximum"})

# Each ordered comparison; the unordered ones are the negations of these.
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "neu": "!="}
_NEGATIONS = {"ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "equ": "ne", "num": "nan"}
_TESTS = {"ne": "less_or_greater($0, $1)", "nan": "unordered($0, $1)"}
_ONES: dict[str, int] = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}

_INTEGERS = ("s32", "u32", "s64", "u64")
_CONVERSIONS = {
    **dict.fromkeys((("f32", each) for each in ("f16", "bf16", "f64", *_INTEGERS)), "to_float"),
    **dict.fromkeys((("f64", each) for each in ("f32", *_INTEGERS)), "to_double"),
    **{(to, each): f"to_{to}" for to in _INTEGERS for each in ("f32", "f64")},
    **{(to, "f32"): f"to_{to}" for to in ("f16", "bf16", "tf32", "f16x2", "bf16x2")},
    **{(to, each): f"to_{to}" for to in ("e4m3x2", "e5m2x2") for each in ("f32", "f16x2")},
    **{("f16x2", each): f"from_{each}" for each in ("e4m3x2", "e5m2x2")},
    **{(to, each): f"integer_to_{to}" for to in ("f16", "bf16") for each in ("s32", "u32")},
    **{(to, "f32"): f"to_{to}" for to in ("s16", "u16", "s8", "u8")},
    **{(each, each): "rounded" for each in ("f32", "f64")},
}
TO_F16 = op("convert", "to_f16($0)", "f16x1", "float")
_TO_F16X2 = op("convert", "to_f16x2($0, $1)", "f16x2", "float")
_FLUSHED = op("convert", "flushed($0)", "float", "float")


def _modifiers(operation: isa.Operation, implied: tuple[str, ...]) -> list[str] | None:
    """Template arguments; None if the header cannot say them."""
    flags = operation.flags.difference(implied)
    rounding = (
        [operation.rounding] if operation.rounding and operation.rounding not in implied else []
    )
    if not flags <= _FLAGS.keys() or len(flags) + len(rounding) > 3 or rounding == ["rs"]:
        return None
    return rounding + [name for flag, name in _FLAGS.items() if flag in flags]


def arithmetic(frame: Frame, instruction: Instruction) -> bool:
    operation, (target, *given) = instruction.operation, instruction.operands
    name, type = FUNCTIONS[operation.name], operation.type
    modifiers = _modifiers(operation, ("approx",) if name.startswith("approx") else ("rn",))
    three = len(given) == 3 and name != "multiply_add"
    if len(operation.types) > 1 or type not in _FLOATS or modifiers is None or three:
        return False
    cpp, numbers = CPP_TYPES[type], ", ".join(f"${n}" for n in range(len(given)))
    # Of two NaNs, f64 arithmetic gives the payload of one, so there the order counts.
    commutes = name in _COMMUTING and type != "f64"
    form = f"{modified(name, *modifiers)}({numbers})"
    what = op("float", form, cpp, cpp, commutes=commutes, detail=(name, bool(modifiers)))
    frame.write(target, frame.emit(what, [frame.read(each, type) for each in given], type.bits))
    return True


def compare(frame: Frame, instruction: Instruction) -> bool:
    """`setp` and `set` on floats, and `slct` by one."""
    build, operation = frame.builder, instruction.operation
    type, named = operation.type, instruction.named
    flushes = "ftz" in operation.flags
    if type not in _FLOATS or (flushes and type != "f32"):
        return False

    def source(name: str, lane: int = 0) -> Node:
        value = build.piece(frame.read(named[name], type), lane, type.element.bits)
        if value.bits == 16:
            half = CPP_TYPES[type.element]
            return build.node(op("convert", "float($0)", "float", half), [value], 32)
        return build.node(_FLUSHED, [value], 32) if flushes else value

    if operation.name == "slct":
        test = _relation(frame, "ge", source("c"), constant(0, 32))
        choices = (frame.read(named[name], operation.types[0]) for name in "ab")
        frame.write(named["d"], build.select(test, *choices))
        return True
    results = [
        _relation(frame, operation.comparison or "", source("a", lane), source("b", lane))
        for lane in range(type.lanes)
    ]
    if operation.name == "setp" and type.lanes == 1:
        results.append(build.negation(results[0]))
    if operation.combine:
        other = frame.read(named["c"], isa.TYPES["pred"])
        results = [build.integer(operation.combine, each, other) for each in results]
    if operation.name == "set":
        made = operation.types[0]
        bits = made.bits // type.lanes
        true, false = constant(_ONES.get(made.element, -1), bits), constant(0, bits)
        parts = [build.select(each, true, false) for each in results]
        results = [build.pack(*parts)] if type.lanes == 2 else parts
    target = named["d"]
    for each, value in zip(
        target.items if isinstance(target, Pair) else [target], results, strict=False
    ):
        frame.write(each, value)
    return True


def _relation(frame: Frame, name: str, a: Node, b: Node) -> Node:
    if name in _NEGATIONS:
        return frame.builder.negation(_relation(frame, _NEGATIONS[name], a, b))
    type = "float" if a.bits == 32 else "double"
    if name in _TESTS:
        return frame.builder.node(op("test", _TESTS[name], "bool", type), [a, b], 1)
    return frame.builder.node(op("infix", "", "bool", type, detail=_RELATIONS[name]), [a, b], 1)


def copy_sign(frame: Frame, instruction: Instruction) -> bool:
    type, (target, sign, size) = instruction.operation.type, instruction.operands
    what = op("convert", "with_sign($0, $1)", CPP_TYPES[type], CPP_TYPES[type])
    frame.write(
        target, frame.emit(what, [frame.read(size, type), frame.read(sign, type)], type.bits)
    )
    return True


def convert(frame: Frame, instruction: Instruction) -> bool:
    operation, (target, *given) = instruction.operation, instruction.operands
    to, source = operation.types
    if len(given) > (2 if to.lanes == 2 and source == "f32" else 1):
        return False
    values = [frame.read(each, source) for each in reversed(given)]  # the low half comes last
    if source.integer and source.bits < 32:
        values = [frame.builder.resize(values[0], 32, source.signed)]
        source = isa.TYPES["s32"]
    elif source in ("f16", "bf16") and (to.integer or {to, source} == {"f16", "bf16"}):
        widened = op("convert", "float($0)", "float", CPP_TYPES[source])
        values, source = [frame.builder.node(widened, values, 32)], isa.TYPES["f32"]
    fp8 = to.floating and to.element.bits == 8
    modifiers = _modifiers(operation, ("rn", "satfinite") if fp8 else ("rn",))
    if (to, source) not in _CONVERSIONS or modifiers is None:
        return False
    name = _CONVERSIONS[to, source]
    if name == "to_float" and source.bits == 16 and not modifiers:
        name = "float"
    form = f"{modified(name, *modifiers)}({'$0, $1' if len(values) == 2 else '$0'})"
    if to.integer and to.bits < 32:  # it comes back in a whole register
        what = op("convert", form, "int" if to.signed else "u32", _cpp(source))
        frame.write(target, frame.builder.resize(frame.emit(what, values, 32), to.bits), to.signed)
        return True
    what = op("convert", form, _cpp(to), _cpp(source))
    frame.write(target, _folded(what, values[0]) or frame.emit(what, values, to.bits), to.signed)
    return True


def _cpp(type: isa.Type) -> str:
    return CPP_TYPES.get(type) or UNSIGNED[type.bits]


def _folded(what: Op, value: Node) -> Node | None:
    """A half constant, which compilers write as the conversion of a float."""
    if what is not TO_F16 or value.constant is None:
        return None
    (number,) = struct.unpack("f", struct.pack("I", value.value))
    if math.isnan(number) or abs(number) > 65504:
        return None
    return constant(struct.unpack("H", struct.pack("e", number))[0], 16)


def fuse_pair(frame: Frame, value: Node) -> Node:
    """Two halves that are rounded and then packed are one conversion."""
    paired = value.op is PACK and all(each.op is TO_F16 for each in value.args)
    if paired and int(frame.function.module.target[3:].rstrip("af")) >= 80:
        return frame.builder.node(_TO_F16X2, [each.args[0] for each in value.args], 32)
    return value

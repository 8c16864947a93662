"""The video instructions: arithmetic on bytes and half-words that operands select."""

from __future__ import annotations

import re

import numpy as np

from ptxsplice.emulator.modifiers import accept, refusal
from ptxsplice.emulator.scalar.comparison import ORDER
from ptxsplice.emulator.scalar.op import Builder, Operands, ScalarOp, giving
from ptxsplice.ir.model import Modified
from ptxsplice.isa import Operation
from ptxsplice.numerics.convert import integer_range
from ptxsplice.numerics.formats import Array, to_integer
from ptxsplice.numerics.ieee import Function

_SIZES = {"b": 8, "h": 16}
_OPERATIONS: dict[str, Function] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
}
_DEPARTS = "what ptxas emits departs from the ISA for {}"


def _selector(
    operation: Operation, operands: Operands, position: int, pattern: str, default: str = ""
) -> str:
    operand = operands[position] if position < len(operands) else None
    selector = operand.selector if isinstance(operand, Modified) else None
    if selector and not re.fullmatch(pattern, selector):
        raise refusal(operation, f"operand {position + 1} cannot have the selector .{selector}")
    return selector or default


def _part(word: Array, type: str, size: int, index: int) -> Array:
    return to_integer(word >> size * index, f"{type[0]}{size}").astype(np.int64)


def _place(operation: Operation, operands: Operands, position: int) -> tuple[int, int]:
    """The size and index of the part that an operand of a scalar instruction names."""
    selector = _selector(operation, operands, position, "b[0-3]|h[01]")
    return (_SIZES[selector[0]], int(selector[1])) if selector else (32, 0)


def _merge(word: Array, value: Array, size: int, index: int) -> Array:
    mask = (1 << size) - 1 << size * index
    return np.asarray(word ^ (word ^ value.astype(np.uint32) << size * index) & mask)


def _exact(operation: Operation, name: str) -> tuple[tuple[str, ...], Function]:
    """The types of d, a and b, and the function of exact values."""
    types = operation.types
    accept(
        operation,
        flags=("sat",),
        reduction=(None, "add", "min", "max"),
        mode=(None, "clamp", "wrap"),
        comparison=(None, *ORDER),
    )
    if operation.comparison:
        test = ORDER[operation.comparison]
        return ("u32", *types), lambda a, b: test(a, b).astype(np.int64)
    if name in ("vshl", "vshr"):
        shift = np.left_shift if name == "vshl" else np.right_shift
        if operation.mode == "clamp":
            return types, lambda a, b: shift(a, np.minimum(b, 32))
        return types, lambda a, b: shift(a, b & 31)
    if name == "vavrg":
        return types, lambda a, b: a + b + (a + b >= 0) >> 1
    return types, _OPERATIONS[name]


def _scalar(operation: Operation, operands: Operands) -> ScalarOp:
    types, function = _exact(operation, operation.name)
    saturate, accumulate = "sat" in operation.flags, operation.reduction == "add"
    if saturate and (operation.name not in _OPERATIONS or "u32" in types):
        raise refusal(operation, _DEPARTS.format(".sat, unless all three types are .s32"))
    if operation.reduction in ("min", "max") or _place(operation, operands, 0)[0] < 32:
        raise refusal(
            operation, _DEPARTS.format("a second .min or .max, or a merge into part of d")
        )
    a_place, b_place = _place(operation, operands, 1), _place(operation, operands, 2)

    def apply(a: Array, b: Array, *c: Array) -> Array:
        value = function(_part(a, types[1], *a_place), _part(b, types[2], *b_place))
        if saturate:
            value = np.clip(value, *integer_range("s32"))
        return np.asarray(sum(c, value.astype(np.uint32)))

    return giving(types[0], types[1:] + types[:1] * accumulate, apply)


def _simd(operation: Operation, operands: Operands) -> ScalarOp:
    count = int(operation.name[-1])
    size, letter = 32 // count, "h" if count == 2 else "b"
    (d_type, a_type, b_type), function = _exact(operation, operation.name[:-1])
    saturate = "sat" in operation.flags
    if saturate and operation.reduction:
        raise refusal(operation, ".sat and .add exclude each other")
    lanes, pattern = "76543210"[-2 * count :], f"{letter}[0-{2 * count - 1}]{{{count}}}"
    written = _selector(
        operation, operands, 0, f"{letter}[0-{count - 1}]+", letter + lanes[count:]
    )[1:]
    a_lanes = _selector(operation, operands, 1, pattern, letter + lanes[count:])[:0:-1]
    b_lanes = _selector(operation, operands, 2, pattern, letter + lanes[:count])[:0:-1]

    def apply(a: Array, b: Array, c: Array) -> Array:
        def read(type: str, digit: str) -> Array:
            return _part(b if int(digit) >= count else a, type, size, int(digit) % count)

        for lane in map(int, written):
            value = function(read(a_type, a_lanes[lane]), read(b_type, b_lanes[lane]))
            if saturate:
                value = np.clip(value, *integer_range(f"{d_type[0]}{size}"))
            c = c + value.astype(np.uint32) if operation.reduction else _merge(c, value, size, lane)
        return c

    return giving(d_type, (a_type, b_type, d_type), apply)


def _vmad(operation: Operation, operands: Operands) -> ScalarOp:
    if "sat" in operation.flags or operation.mode:
        raise refusal(operation, _DEPARTS.format(".sat, .shr7 and .shr15"))
    accept(operation, flags=("po",))
    d_type, a_type, b_type = operation.types
    plus_one, a_place, b_place = (
        "po" in operation.flags,
        _place(operation, operands, 1),
        _place(operation, operands, 2),
    )
    minus = [isinstance(o, Modified) and o.negated for o in operands[1:]] or [False] * 3

    def apply(a: Array, b: Array, c: Array) -> Array:
        product = (_part(a, a_type, *a_place) * _part(b, b_type, *b_place)).astype(np.uint32)
        total: Array = (-product if minus[0] != minus[1] else product) + (-c if minus[-1] else c)
        return total + np.uint32(plus_one)

    return giving(d_type, (a_type, b_type, d_type), apply)


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys((*_OPERATIONS, "vshl", "vshr", "vset"), _scalar),
    **{f"{name}{count}": _simd for name in (*_OPERATIONS, "vavrg", "vset") for count in (2, 4)},
    "vmad": _vmad,
}

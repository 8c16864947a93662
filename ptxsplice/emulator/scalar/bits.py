"""Logic, shifts and bit fields. A NumPy shift by the width or more drops every bit, as PTX's."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, reduce

import numpy as np

from ptxsplice.emulator.modifiers import accept, refusal
from ptxsplice.emulator.scalar.integer import reader, values_dtype
from ptxsplice.emulator.scalar.op import BITS, INTEGERS, Builder, Operands, ScalarOp, giving
from ptxsplice.ir.model import Immediate
from ptxsplice.isa import Operation
from ptxsplice.numerics.formats import Array, width

LOGIC: dict[str, np.ufunc] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_LIMITS = ("clamp", "wrap")  # what becomes of a count past the width
_WORDS = ("u32", "s32", "u64", "s64")


def _logic(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("pred", *BITS))
    type = operation.type
    if operation.name == "not":
        return giving(type, (type,), np.invert)
    return giving(type, (type, type), LOGIC[operation.name])


def _cnot(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, BITS)
    type = operation.type
    return giving(type, (type,), lambda a: (a == 0).astype(a.dtype))


def _truth_table(a: Array, b: Array, c: Array, table: Array) -> Array:
    def pick(mask: Array, zero: Array, one: Array) -> Array:
        chosen: Array = zero ^ mask & (zero ^ one)
        return chosen

    rows = [-(table >> row & 1) for row in range(8)]
    for mask in (c, b, a):
        rows = [pick(mask, zero, one) for zero, one in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def _lop3(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("b32",), combine=(None, "and", "or"))
    sources = ("b32",) * 4
    if not (name := operation.combine):
        return giving("b32", sources, _truth_table)

    def apply(a: Array, b: Array, c: Array, table: Array, q: Array) -> tuple[Array, Array]:
        result = _truth_table(a, b, c, table)
        return result, LOGIC[name](result != 0, q)

    return ScalarOp((*sources, "pred"), ("b32", "pred"), apply)


def _shift(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, (*BITS, *(INTEGERS if operation.name == "shr" else ())))
    type = operation.type
    function = np.left_shift if operation.name == "shl" else np.right_shift
    if type in ("b32", "u32"):
        return giving(type, (type, "u32"), function)
    read, bits = reader(type), width(type)
    if operands and isinstance(literal := operands[-1], Immediate) and literal.kind == "int":
        by = np.array(min(literal.value % 2**32, bits), values_dtype(type))
        if type.signed:
            return giving(type, (type, "u32"), lambda a, _: function(read(a), by).view(a.dtype))
        return giving(type, (type, "u32"), lambda a, _: function(a, by))

    def apply(a: Array, count: Array) -> Array:
        values = read(a)
        shifted: Array = function(values, np.minimum(count, bits).astype(values.dtype))
        return shifted.view(a.dtype)

    return giving(type, (type, "u32"), apply)


def _funnel(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("b32",), flags=("l", "r"), mode=_LIMITS)
    left, clamp = "l" in operation.flags, operation.mode == "clamp"

    def apply(low: Array, high: Array, count: Array) -> Array:
        count = np.minimum(count, 32) if clamp else count & 31
        right = 32 - count if left else count
        joined: Array = low >> right | high << 32 - right
        return joined

    return giving("b32", ("b32", "b32", "u32"), apply)


def _bit_length(a: Array) -> Array:
    for step in range((8 * a.itemsize).bit_length() - 1):
        a = a | a >> (1 << step)
    return _population(a)


def _population(a: Array) -> Array:
    count: Array = np.bitwise_count(a)
    return count.astype(np.uint32)


def _count(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("b32", "b64"))
    type = operation.type
    if operation.name == "popc":
        return giving("u32", (type,), _population)
    return giving("u32", (type,), lambda a: width(type) - _bit_length(a))


def _find(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, _WORDS, flags=("shiftamt",))
    type, as_shift = operation.type, "shiftamt" in operation.flags
    read = reader(type)

    def apply(a: Array) -> Array:
        length = _bit_length(np.where(read(a) < 0, ~a, a))
        return np.where(length == 0, 0xFFFFFFFF, width(type) - length if as_shift else length - 1)

    return giving("u32", (type,), apply)


def _nth_set(mask: Array, base: Array, offset: Array) -> Array:
    steps = offset.view(np.int32).astype(np.int64)
    wanted, direction = np.maximum(np.abs(steps), 1), np.sign(steps)
    found = np.full(np.broadcast(mask, base, offset).shape, 0xFFFFFFFF, np.uint32)
    for distance in range(32):
        position = (base + direction * distance).astype(np.uint32)
        hit = (mask >> position & 1 == 1) & (base < 32)
        wanted = wanted - hit
        found = np.where(hit & (wanted == 0), position, found)
    return np.where(offset == 0x80000000, 0, found)  # as the GPU does


def _fns(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("b32",))
    return giving("b32", ("b32", "u32", "s32"), _nth_set)


@cache
def _reversed_bytes() -> Array:
    return np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)), bitorder="little")


def _reverse(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("b32", "b64"))
    type = operation.type

    def apply(a: Array) -> Array:
        swapped = np.ascontiguousarray(a.byteswap())
        return _reversed_bytes().take(swapped.view(np.uint8)).view(a.dtype)

    return giving(type, (type,), apply)


def _ones(count: Array) -> Array:
    ones: Array = (1 << count) - 1
    return ones


def _field(like: Array, position: Array, length: Array) -> tuple[Array, Array]:
    """The ISA takes the low byte of each; the 64-bit sequences of ptxas take them whole."""
    keep = 0xFF if like.itemsize == 4 else 0xFFFFFFFF
    return (position & keep).astype(like.dtype), (length & keep).astype(like.dtype)


def _extract(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, _WORDS)
    type = operation.type
    read, start = reader(type), operands[2] if len(operands) > 2 else None
    if type == "s32" and isinstance(start, Immediate) and start.value > 31:
        raise refusal(operation, "for a constant position past bit 31, ptxas departs from the ISA")

    def apply(a: Array, position: Array, length: Array) -> Array:
        position, length = _field(a, position, length)
        field: Array = (read(a) >> read(position)).view(a.dtype) & _ones(length)
        if type[0] == "s":
            sign = 1 << length - 1
            return np.asarray((field ^ sign) - sign)
        return field

    return giving(type, (type, "u32", "u32"), apply)


def _insert(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("b32", "b64"))
    type = operation.type

    def apply(a: Array, b: Array, position: Array, length: Array) -> Array:
        position, length = _field(a, position, length)
        merged: Array = b ^ (b ^ a << position) & _ones(length) << position
        return merged

    return giving(type, (type, type, "u32", "u32"), apply)


def _mask(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("b32",), mode=_LIMITS)
    type, keep = operation.type, _count_mask(operation)
    return giving(type, ("u32", "u32"), lambda start, size: _ones(size & keep) << (start & keep))


def _count_mask(operation: Operation) -> int:
    return 31 if operation.mode == "wrap" else 0xFFFFFFFF


def _extend(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("u32", "s32"), mode=_LIMITS)
    type, keep = operation.type, _count_mask(operation)

    def apply(a: Array, length: Array) -> Array:
        length = length & keep
        sign = 1 << length - 1 if type == "s32" else 0
        extended: Array = (a & _ones(length) ^ sign) - sign
        return extended

    return giving(type, (type, "u32"), apply)


# For each mode, the ordinary selector that the two low bits of `c` stand for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _select_bytes(a: Array, b: Array, selector: Array) -> Array:
    result = np.zeros(1, np.uint32)
    for place in range(4):
        nibble = selector >> 4 * place
        shift = (nibble & 7) << 3
        byte = (a >> shift | b >> shift - 32) & 0xFF
        if (spread := nibble & 8).any():
            byte = np.where(spread, (byte >> 7) * 0xFF, byte)
        result = result | byte << 8 * place
    return result


def _fixed_permutation(selector: int) -> Callable[[Array, Array, Array], Array]:
    """Bytes of one source that move by the same distance move together."""
    masks: dict[tuple[int, int], int] = {}
    for place in range(4):
        source, byte = divmod(selector >> 4 * place & 7, 4)
        move = source, 8 * (place - byte)
        masks[move] = masks.get(move, 0) | 0xFF << 8 * place

    def apply(*sources: Array) -> Array:
        parts = [
            (sources[source] << distance if distance > 0 else sources[source] >> -distance) & mask
            for (source, distance), mask in masks.items()
        ]
        return reduce(np.bitwise_or, parts)

    return apply


def _permute(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("b32",), mode=(None, *_PERMUTATIONS))
    sources = ("b32",) * 3
    if mode := operation.mode:
        selectors = np.array(_PERMUTATIONS[mode], np.uint32)
        return giving("b32", sources, lambda a, b, c: _select_bytes(a, b, selectors[c & 3]))
    if operands and isinstance(selector := operands[-1], Immediate) and not selector.value & 0x8888:
        return giving("b32", sources, _fixed_permutation(selector.value))
    return giving("b32", sources, _select_bytes)


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys((*LOGIC, "not"), _logic),
    **dict.fromkeys(("shl", "shr"), _shift),
    **dict.fromkeys(("popc", "clz"), _count),
    "cnot": _cnot,
    "lop3": _lop3,
    "shf": _funnel,
    "bfind": _find,
    "fns": _fns,
    "brev": _reverse,
    "bfe": _extract,
    "bfi": _insert,
    "bmsk": _mask,
    "szext": _extend,
    "prmt": _permute,
}

"""Finds the first instruction that makes a NaN from numbers, or an infinity from finite ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.decoder import Decoder, flattened
from ptxsplice.emulator.findings import Finding, at, first, report
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.steps import Reader, Run
from ptxsplice.emulator.values import NONE, Array, Value
from ptxsplice.ir.model import Immediate, Instruction, Register
from ptxsplice.isa import TYPES, Type
from ptxsplice.isa.matrix import MatrixOp, matrix_op
from ptxsplice.numerics import formats

KIND = "nonfinite"
# The bits of infinity: any greater magnitude is a NaN. e4m3 has a NaN only.
_INFINITY = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F800000, "tf32": 0x7F800000, "e5m2": 0x7C}
_INFINITY |= {"f64": 0x7FF << 52, "e4m3": 0x7E}
_HINTS = {
    "NaN": "guard the operation against these operands, or mask its result with a selection",
    "infinity": "scale or clamp the operands, add an epsilon to a divisor, or use a wider type",
}


class _Operand(NamedTuple):
    read: Reader
    element: Type


class _Kinds(NamedTuple):
    """[cluster, warp, lane, element]"""

    nan: Array
    infinite: Array


def watched(instruction: Instruction, run: Run, decoder: Decoder) -> Run:
    """The same instruction, reporting the first such value of its batch."""
    op = matrix_op(instruction.opcode.text)
    if op is not None:
        return _product(instruction, op, run, decoder)
    results, sources = (list(_floats(instruction, side, decoder)) for side in (True, False))
    if not instruction.operation.pure or not results or instruction.operation.name == "mov":
        return run

    def blame(group: Group, given: Sequence[Value], made: Sequence[_Kinds]) -> Iterator[_Kinds]:
        kinds = [
            _kinds(value, source.element) for value, source in zip(given, sources, strict=True)
        ]
        # Halves go their own ways, unless they are packed or converted from wider values.
        apart = all(each.nan.shape[3] == made[0].nan.shape[3] for each in kinds)
        return (_union(kinds, () if apart else (3,)) for _ in made)

    return _checking(instruction.opcode.text, run, sources, results, blame, shown=True)


def _product(instruction: Instruction, op: MatrixOp, run: Run, decoder: Decoder) -> Run:
    if op.d_type not in _INFINITY:
        return run
    types = {"a": op.a_type, "b": op.b_type, "c": op.c_type, "d": op.d_type}
    places = {"a": op.a, "b": op.b, "c": op.c, "d": op.d}
    in_memory = [role for role in "ab" if len(flattened([instruction.operands[places[role]]])) == 1]
    in_memory = in_memory if instruction.operation.asynchronous else []
    registers = {
        role: [
            _Operand(decoder.read(item, f"b{max(32, TYPES[type].bits)}"), TYPES[type])
            for item in flattened([instruction.operands[places[role]]])
        ]
        for role, type in types.items()
        if role not in in_memory
    }
    sources = [*registers["c"], *registers.get("a", ()), *registers.get("b", ())]

    def blame(group: Group, given: Sequence[Value], made: Sequence[_Kinds]) -> Iterator[_Kinds]:
        assert group.batch.trace is not None
        kinds = [
            _kinds(value, source.element) for value, source in zip(given, sources, strict=True)
        ]
        tiles = zip(group.batch.trace.operands, in_memory, strict=False)
        addends, count = kinds[: len(registers["c"])], len(registers["c"])
        factors = _union([*kinds[count:], *(_kinds(v, TYPES[types[r]]) for v, r in tiles)], (2, 3))
        if len(addends) != len(made):
            addends = [_union(addends, (3,))] * len(made)
        return (_union([factors, addend], ()) for addend in addends)

    return _checking(instruction.opcode.text, run, sources, registers["d"], blame, shown=False)


def _checking(
    opcode: str,
    run: Run,
    sources: Sequence[_Operand],
    results: Sequence[_Operand],
    blame: Callable[[Group, Sequence[Value], Sequence[_Kinds]], Iterator[_Kinds]],
    shown: bool,
) -> Run:
    def check(group: Group) -> None:
        trace = group.batch.trace
        assert trace is not None
        if trace.seen_nonfinite:
            return run(group)
        given = [source.read(group) for source in sources]
        run(group)
        made = [_kinds(result.read(group), result.element) for result in results]
        if not any(each.nan.any() or each.infinite.any() for each in made):
            return None
        doubtful = [values.holes_of(result.read(group)) != 0 for result in results]
        for new, old, holes in zip(made, blame(group, given, made), doubtful, strict=True):
            fresh = {"NaN": new.nan & ~old.nan, "infinity": new.infinite & ~old.infinite}
            for name, elements in fresh.items():
                if (lanes := elements.any(axis=3) & group.mask & ~holes).any():
                    trace.seen_nonfinite = True
                    numbers = _numbers(sources, given, first(lanes)) if shown else ""
                    detail = f"{opcode} makes it from {numbers or 'operands that have none'}"
                    return report(
                        Finding(f"first {name}", lanes, detail, hint=_HINTS[name], kind=KIND)
                    )
        return None

    return check


def _floats(instruction: Instruction, written: bool, decoder: Decoder) -> Iterator[_Operand]:
    for role, operand in zip(instruction.roles, instruction.operands, strict=True):
        if role.written == written and role.type and role.type.element in _INFINITY:
            for item in flattened([operand]):
                if isinstance(item, (Register, Immediate)):
                    yield _Operand(decoder.read(item, role.type), role.type.element)


def _kinds(value: Value, element: Type) -> _Kinds:
    if element not in _INFINITY:
        return _Kinds(NONE[..., None], NONE[..., None])
    bits = values.bits_of(value)
    items = np.ascontiguousarray(bits if bits.ndim == 4 else bits[..., None])
    magnitude = items.view(f"u{element.bits // 8}") & (1 << element.bits - 1) - 1
    infinite = (magnitude == _INFINITY[element]) & (element != "e4m3")
    return _Kinds(magnitude > _INFINITY[element], infinite)


def _union(kinds: Sequence[_Kinds], axes: tuple[int, ...]) -> _Kinds:
    def anywhere(arrays: Iterator[Array]) -> Array:
        reduced = (array.any(axis=axes, keepdims=True) for array in arrays)
        return functools.reduce(np.logical_or, reduced, NONE[..., None])

    nan = anywhere(each.nan for each in kinds)
    return _Kinds(nan, nan | anywhere(each.infinite for each in kinds))


def _numbers(sources: Sequence[_Operand], given: Sequence[Value], place: tuple[int, ...]) -> str:
    shown = []
    for source, value in zip(sources, given, strict=True):
        bits = values.bits_of(value)
        word = np.array([at(bits, place)], bits.dtype).view(f"u{source.element.bits // 8}")
        shown.append(" | ".join(f"{n:.6g}" for n in formats.to_float64(word, source.element)))
    return " and ".join(shown)

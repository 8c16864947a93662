"""Which bits of a per-lane instruction's results are undefined, given those of its sources."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.scalar import ScalarOp
from ptxsplice.emulator.values import Array, Value, bits_of, filled, holes_of
from ptxsplice.isa import TYPES, Operation

# Instructions that only move the bits of these sources; the other sources steer.
_MOVES = {
    **dict.fromkeys(("shl", "shr", "bfe", "brev", "szext"), (0,)),
    **dict.fromkeys(("selp", "slct", "prmt", "bfi", "shf"), (0, 1)),
}
_BITWISE = ("and", "or", "xor", "not", "lop3")
_UPWARD = ("add", "sub", "neg", "mul", "mad")  # a bit depends on lower bits only


def apply(operation: Operation, op: ScalarOp, sources: Sequence[Value]) -> list[Value]:
    """Run an instruction of which some source is partly undefined."""
    results = op.apply(*map(bits_of, sources))
    holes = _rule(operation, op)(op, sources, results)
    origins = values.origins_of(sources)
    return [values.with_holes(*pair, origins) for pair in zip(results, holes, strict=True)]


_Rule = Callable[[ScalarOp, Sequence[Value], Sequence[Array]], Sequence[Array]]


def _rule(operation: Operation, op: ScalarOp) -> _Rule:
    name, result = operation.name, TYPES[op.destinations[0]]
    integers = all(TYPES[type].integer for type in op.sources + op.destinations)
    plain = integers and "sat" not in operation.flags and operation.mode != "hi"
    if name in _MOVES or (name == "cvt" and plain):
        return functools.partial(_moving, _MOVES.get(name, (0,)))
    if name in _BITWISE:
        return _bitwise
    if name in _UPWARD and plain:
        return _upward
    if name == "setp" and operation.combine in ("and", "or"):
        return functools.partial(_gated, operation.combine == "or")
    if result.lanes == 2 and len(op.destinations) == 1:
        if all(TYPES[type].lanes == 2 for type in op.sources):
            return _by_halves
        if name == "cvt" and len(op.sources) == 2:
            return _packing
    return _whole


def _any_hole(sources: Sequence[Value]) -> Array:
    return functools.reduce(np.logical_or, (holes_of(value) != 0 for value in sources), values.NONE)


def _whole(op: ScalarOp, sources: Sequence[Value], results: Sequence[Array]) -> list[Array]:
    lanes = _any_hole(sources)
    return [filled(lanes, result.dtype) for result in results]


def _moving(
    data: tuple[int, ...], op: ScalarOp, sources: Sequence[Value], results: Sequence[Array]
) -> list[Array]:
    steering = [value for index, value in enumerate(sources) if index not in data]
    (holes,) = op.apply(*((holes_of if i in data else bits_of)(v) for i, v in enumerate(sources)))
    return [holes | filled(_any_hole(steering), holes.dtype)]


def _bitwise(op: ScalarOp, sources: Sequence[Value], results: Sequence[Array]) -> list[Array]:
    """A result's bit is defined if it is the same however the holes are filled."""
    fillings = [(bits_of(v) & ~holes_of(v), bits_of(v) | holes_of(v)) for v in sources]
    holes = [np.zeros_like(result) for result in results]
    for filling in itertools.product(*fillings):
        outcomes = zip(holes, results, op.apply(*filling), strict=True)
        holes = [so_far | (result ^ other) for so_far, result, other in outcomes]
    return holes


def _gated(
    decisive: bool, op: ScalarOp, sources: Sequence[Value], results: Sequence[Array]
) -> list[Array]:
    """`setp.lt.and` is false where its predicate is, whatever it compares; likewise `or`."""
    gate = sources[-1]
    return [_any_hole(sources[:-1]) & (bits_of(gate) != decisive) | holes_of(gate)] * len(results)


def _upward(op: ScalarOp, sources: Sequence[Value], results: Sequence[Array]) -> list[Array]:
    dtype = results[0].dtype
    holes = functools.reduce(np.bitwise_or, (holes_of(value).astype(dtype) for value in sources))
    return [holes | -holes]


def _by_halves(op: ScalarOp, sources: Sequence[Value], results: Sequence[Array]) -> list[Array]:
    low = high = values.NONE
    for holes in map(holes_of, sources):
        half = 4 * holes.itemsize
        low, high = low | (holes << half != 0), high | (holes >> half != 0)
    return [_halves(low, high, results[0])]


def _packing(op: ScalarOp, sources: Sequence[Value], results: Sequence[Array]) -> list[Array]:
    high, low = (holes_of(value) != 0 for value in sources)
    return [_halves(low, high, results[0])]


def _halves(low: Array, high: Array, like: Array) -> Array:
    half = 4 * like.itemsize
    return filled(low, like.dtype) >> half | filled(high, like.dtype) << half

"""The operations of atomics and reductions, and their effect when many meet at one address."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptxsplice import isa
from ptxsplice.emulator import scalar
from ptxsplice.emulator.values import Array

_Update = Callable[..., Array]  # of the old value and the operands
_OWN: dict[str, _Update] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.asarray(np.where(old == expected, new, old)),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
NAMES = (*_OWN, "add", "min", "max", "and", "or", "xor")
_RUNNING: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "xor": np.bitwise_xor,
}
_NUMBERS = {"s32": "i4", "s64": "i8", "f16": "f2", "f32": "f4", "f64": "f8"}
_CROWD = 32  # threads on one address, from which a guess at all their results is worth trying


class Reduction(NamedTuple):
    name: str
    type: str
    update: _Update

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return scalar.dtype(self.type)


def reduction(name: str, type: str, flushes: bool, space: str = "shared") -> Reduction:
    if name in _OWN:
        return Reduction(name, type, _OWN[name])
    op = scalar.lookup(isa.decode(f"{name}.ftz.{type}" if flushes else f"{name}.{type}"))
    assert op is not None

    def update(old: Array, operand: Array) -> Array:
        return op.apply(old, operand)[0]

    def pass_nans(old: Array, operand: Array) -> Array:
        """The adder of global memory does not quieten a signalling NaN."""
        result = np.where(np.isnan(old.view(np.float64)), old, update(old, operand))
        return np.where(np.isnan(operand.view(np.float64)), operand, result)

    if type != "f64":
        return Reduction(name, type, update)
    # Of two NaNs, shared memory keeps its own.
    return Reduction(name, type, pass_nans if space == "global" else lambda a, b: update(b, a))


def in_turn(memory: Array, places: Array, operation: Reduction, given: list[Array]) -> Array:
    """`places` is sorted. Each round ends, for each address, at the first thread that alters it."""
    found = np.empty(len(places), memory.dtype)
    left = np.arange(len(places))
    if len(given) == 1:
        left = left[~_settle_crowds(memory, places, operation, given[0], found)]
    while left.size:
        where = places[left]
        old = memory[where]
        new = operation.update(old, *(operand[left] for operand in given))
        altering = new != old
        earlier = np.cumsum(altering) - altering
        done = earlier == earlier[np.searchsorted(where, where)]
        found[left[done]] = old[done]
        memory[where[done & altering]] = new[done & altering]
        left = left[~done]
    return found


def _settle_crowds(
    memory: Array, places: Array, operation: Reduction, operands: Array, found: Array
) -> Array:
    """Take a crowded address in one go, where the exact operation confirms a guess."""
    settled = np.zeros(len(places), bool)
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    counts = np.diff(starts, append=len(places))
    for start, count in zip(starts[counts >= _CROWD], counts[counts >= _CROWD], strict=True):
        part, place = slice(start, start + count), places[start]
        held = _guess(operation, np.concatenate((memory[place : place + 1], operands[part])))
        if (operation.update(held[:-1], operands[part]) == held[1:]).all():
            found[part], memory[place], settled[part] = held[:-1], held[-1], True
    return settled


def _guess(operation: Reduction, terms: Array) -> Array:
    """What an address holds in turn, given what it holds first and then each operand."""
    if operation.name in ("inc", "dec"):
        steps = np.arange(len(terms)) * (1 if operation.name == "inc" else -1)
        return np.asarray((int(terms[0]) + steps) % (int(terms[1]) + 1), terms.dtype)
    if operation.name not in _RUNNING:
        return terms
    numbers = terms.view(_NUMBERS.get(operation.type, terms.dtype))
    running: Array = _RUNNING[operation.name].accumulate(numbers, dtype=numbers.dtype)
    return running.view(terms.dtype)

"""atom and red. Threads take effect in the order of block, then warp, then lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice import isa
from ptxsplice.emulator import scalar, values
from ptxsplice.emulator.decoder import (
    Builder,
    Decoder,
    malformed,
)
from ptxsplice.emulator.findings import Finding, defined
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.memory.bounds import checked, misaligned
from ptxsplice.emulator.memory.regions import Region
from ptxsplice.emulator.ops.loads import synchronising
from ptxsplice.emulator.steps import Run
from ptxsplice.emulator.values import Array, Partial, Value, bits_of, holes_of
from ptxsplice.ir.model import Instruction
from ptxsplice.source import Unsupported

_Update = Callable[..., Array]  # of the old value and the operands
_OWN: dict[str, _Update] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.asarray(np.where(old == expected, new, old)),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
_SCALAR = ("add", "min", "max", "and", "or", "xor")
_RUNNING: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "xor": np.bitwise_xor,
}
_NUMBERS = {"s32": "i4", "s64": "i8", "f16": "f2", "f32": "f4", "f64": "f8"}
_CROWD = 32  # threads on one address, from which a guess at all their results is worth trying


class _Operation(NamedTuple):
    name: str
    type: str
    update: _Update


def _operation(name: str, type: str, flushes: bool) -> _Operation:
    if name in _OWN:
        return _Operation(name, type, _OWN[name])
    op = scalar.lookup(isa.decode(f"{name}.ftz.{type}" if flushes else f"{name}.{type}"))
    assert op is not None
    return _Operation(name, type, lambda old, operand: op.apply(old, operand)[0])


def _atomic(instruction: Instruction, decoder: Decoder) -> Run:
    operation, named = instruction.operation, instruction.named
    type, space, count = operation.type, operation.space, operation.vector
    flags = ("noftz",) if type.floating else ()
    decoder.accept(operation, flags=flags, reduction=(*_OWN, *_SCALAR))
    name = str(operation.reduction)
    if name in ("inc", "dec") and type != "u32":
        raise malformed(f".{name} works on .u32 only")
    if type == "b128":
        raise Unsupported("128-bit atomics are not emulated")
    writers = decoder.writes(named["d"], type, count) if "d" in named else []
    address = decoder.address(named["address"], space)
    sources = [decoder.reads(named[role], type, count) for role in ("a", "b") if role in named]
    # Only f32 in global memory flushes subnormals, and only without .noftz.
    in_global = _operation(name, type, type == "f32" and "noftz" not in operation.flags)
    in_shared = _operation(name, type, False)
    size = scalar.dtype(type).itemsize
    decoder.stores(space, size)

    def update(group: Group, addresses: Array, given: Sequence[Value]) -> Value:
        result = None
        places = spaces.resolve(group, space, addresses, group.mask, size, "atomic")
        for memory, offsets, lanes in places:
            if isinstance(memory, Region):
                old: Value = _on_global(group, memory, offsets, lanes, in_global, given)
            elif memory == "shared":
                old = _on_shared(group, offsets, lanes, in_shared, given)
            else:
                hint = "atomics work on global and shared memory only"
                raise Finding("atomic on local memory", lanes, hint=hint)
            result = old if result is None else values.choose(lanes, old, result)
        assert result is not None
        return result

    def run(group: Group) -> None:
        addresses = address(group)
        if count > 1 and (lanes := group.mask & (addresses % (size * count) != 0)).any():
            raise misaligned("atomic", size * count, lanes, "the address of its vector")
        given = [[read(group) for read in item] for item in zip(*sources, strict=True)]
        olds = [update(group, addresses + size * i, item) for i, item in enumerate(given)]
        for write, old in zip(writers, olds, strict=False):
            write(group, old)

    return synchronising(run, instruction)


def _on_global(
    group: Group,
    region: Region,
    offsets: Array,
    lanes: Array,
    operation: _Operation,
    given: Sequence[Value],
) -> Array:
    spaces.writable(region, lanes)
    operands = [defined(value, lanes, f"an atomic on {region.name}") for value in given]
    dtype = operands[0].dtype
    index = checked(offsets, dtype.itemsize, lanes, region.extents, "atomic") // dtype.itemsize
    if region.marks is not None:  # a plain load and store leave the marks
        region.store(offsets, region.load(offsets, dtype, 1, lanes), lanes)
    return _apply(group, region.data.view(dtype), index, lanes, operation, operands)


def _on_shared(
    group: Group, offsets: Array, lanes: Array, operation: _Operation, given: Sequence[Value]
) -> Value:
    shared, operands = group.batch.shared, [bits_of(value) for value in given]
    dtype = operands[0].dtype
    access = shared.access(offsets, dtype.itemsize, lanes, group.batch.span, "atomic")
    shared.note_atomic(access)
    (before,) = values.parted(shared.peek(access, dtype))
    old = _apply(group, *shared.rows(dtype, access), lanes, operation, operands)
    if not any(isinstance(value, Partial) for value in (before, *given)):
        return old
    if operation.name == "exch":
        shared.spoil(access, lanes, undefined=False)
    for value in given:
        shared.spoil(access, lanes & (holes_of(value) != 0))
    (after,) = values.parted(shared.peek(access, dtype))
    doubtful = (holes_of(before) | holes_of(after)) != 0
    return values.spoiled(old, doubtful, values.origins_of([before, *given]))


def _apply(
    group: Group,
    memory: Array,
    index: Array,
    lanes: Array,
    operation: _Operation,
    operands: Sequence[Array],
) -> Array:
    """Update `memory[index]` for each lane in turn; give what each found there."""
    shape = group.batch.shape
    active = np.flatnonzero(np.broadcast_to(lanes, shape))
    places = np.broadcast_to(index, shape).reshape(-1)[active]
    order = np.argsort(places, kind="stable")
    places, active = places[order], active[order]
    before = memory[places]
    given = [np.broadcast_to(operand, shape).reshape(-1)[active] for operand in operands]
    found = np.zeros(shape, memory.dtype)
    found.reshape(-1)[active] = _in_turn(memory, places, operation, given)
    group.batch.changes += bool((memory[places] != before).any())
    return found


def _in_turn(memory: Array, places: Array, operation: _Operation, given: list[Array]) -> Array:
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
    memory: Array, places: Array, operation: _Operation, operands: Array, found: Array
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


def _guess(operation: _Operation, terms: Array) -> Array:
    """What an address holds in turn, given what it holds first and then each operand."""
    if operation.name in ("inc", "dec"):
        steps = np.arange(len(terms)) * (1 if operation.name == "inc" else -1)
        return np.asarray((int(terms[0]) + steps) % (int(terms[1]) + 1), terms.dtype)
    if operation.name not in _RUNNING:
        return terms
    numbers = terms.view(_NUMBERS.get(operation.type, terms.dtype))
    running: Array = _RUNNING[operation.name].accumulate(numbers, dtype=numbers.dtype)
    return running.view(terms.dtype)


BUILDERS: dict[str, Builder] = {"atom red": _atomic}

"""atom and red. Threads take effect in the order of block, then warp, then lane."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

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
from ptxsplice.emulator.reductions import NAMES, Reduction, in_turn, reduction
from ptxsplice.emulator.steps import Run
from ptxsplice.emulator.values import Array, Partial, Value, bits_of, holes_of
from ptxsplice.ir.model import Instruction


def atomic(instruction: Instruction, decoder: Decoder, flags: tuple[str, ...] = ()) -> Run:
    operation, named = instruction.operation, instruction.named
    type, space, count = operation.type, operation.space, operation.vector
    flags += ("noftz",) if type.floating else ()
    decoder.accept(operation, flags=flags, reduction=NAMES)
    name = str(operation.reduction)
    if name in ("inc", "dec") and type != "u32":
        raise malformed(f".{name} works on .u32 only")
    if type == "b128":
        return _wide(instruction, decoder)
    writers = decoder.writes(named["d"], type, count) if "d" in named else []
    address = decoder.address(named["address"], space)
    sources = [decoder.reads(named[role], type, count) for role in ("a", "b") if role in named]
    # Only f32 in global memory flushes subnormals, and only without .noftz.
    in_global = reduction(name, type, type == "f32" and "noftz" not in operation.flags, "global")
    in_shared = reduction(name, type, False)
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
            if trace := group.batch.trace:
                failed = bits_of(old) != bits_of(given[0]) if name == "cas" else values.NONE
                trace.update(*_place(group, memory, offsets, lanes, size), size, lanes, failed)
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


def _place(
    group: Group, memory: spaces.Memory, offsets: Array, lanes: Array, size: int
) -> tuple[Region | None, Array]:
    """The buffer, or None for shared memory, and the offsets into it."""
    if isinstance(memory, Region):
        return memory, offsets
    return None, group.batch.shared.access(offsets, size, lanes, group.batch.span, "atomic").offsets


def _on_global(
    group: Group,
    region: Region,
    offsets: Array,
    lanes: Array,
    operation: Reduction,
    given: Sequence[Value],
) -> Array:
    spaces.writable(region, lanes)
    operands = [defined(value, lanes, f"an atomic on {region.name}") for value in given]
    dtype = operands[0].dtype
    index = checked(offsets, dtype.itemsize, lanes, region.extents, "atomic") // dtype.itemsize
    group.batch.before_update(region, offsets, dtype.itemsize, lanes)
    return _apply(group, region.data.view(dtype), index, lanes, operation, operands)


def _on_shared(
    group: Group, offsets: Array, lanes: Array, operation: Reduction, given: Sequence[Value]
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
    operation: Reduction,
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
    found.reshape(-1)[active] = in_turn(memory, places, operation, given)
    group.batch.changes += bool((memory[places] != before).any())
    return found


def _wide(instruction: Instruction, decoder: Decoder) -> Run:
    """exch and cas of 128 bits. Threads take turns, each with a plain atomic load and store."""
    named, space = instruction.named, instruction.operation.space
    address, writers = decoder.address(named["address"], space), decoder.halves(named["d"])
    sources = [decoder.halves(named[role]) for role in ("a", "b") if role in named]
    readers = [[decoder.read(half, "b64") for half in halves] for halves in sources]
    writes = [decoder.write(half, "b64") for half in writers]
    decoder.stores(space, 16)

    def run(group: Group) -> None:
        shape, addresses = group.batch.shape, address(group)
        *expected, new = (values.joined([read(group) for read in pair]) for pair in readers)
        result: Value = np.zeros((1, 1, 1, 2), np.uint64)
        for lanes in _turns(addresses, group.mask, shape, space == "shared"):
            old = spaces.load(group, space, addresses, np.uint64, 2, lanes, atomic=True)
            result = values.choose(lanes[..., None], old, result)
            for wanted in expected:
                pair = (defined(each, lanes, "a comparison of 128 bits") for each in (old, wanted))
                lanes = values.as_mask(lanes & np.equal(*pair).all(axis=3))
            if lanes is not values.NONE:
                spaces.store(group, space, addresses, new, lanes, atomic=True)
        for write, half in zip(writes, values.parted(result), strict=True):
            write(group, half)

    return synchronising(run, instruction)


def _turns(
    addresses: Array, mask: Array, shape: tuple[int, ...], by_block: bool
) -> Iterator[Array]:
    """Masks in which no two lanes have one address, with each address's lanes in their order."""
    left = np.flatnonzero(np.broadcast_to(mask, shape))
    blocks = np.arange(shape[0]).reshape(-1, 1, 1) << 32 if by_block else 0
    places = np.broadcast_to(addresses + blocks, shape).reshape(-1)
    while left.size:
        firsts = np.unique(places[left], return_index=True)[1]
        lanes = np.zeros(shape, bool)
        lanes.reshape(-1)[left[firsts]] = True
        left = np.delete(left, firsts)
        yield lanes


BUILDERS: dict[str, Builder] = {"atom red": atomic}

"""ld and st, in every state space."""

from __future__ import annotations

from collections.abc import Callable

from ptxsplice.emulator import scalar, values
from ptxsplice.emulator.decoder import Builder, Decoder, counted, space_of, type_of, vector_of
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import local, spaces
from ptxsplice.emulator.steps import Run
from ptxsplice.emulator.values import Value
from ptxsplice.ir import effects
from ptxsplice.ir.model import Instruction
from ptxsplice.ir.operands import Address, Operand, Sink, Variable
from ptxsplice.source import Unsupported


def _load(instruction: Instruction, decoder: Decoder) -> Run:
    opcode, (target, place, *_) = instruction.opcode, counted(instruction.operands, 2, 3)
    items, type = decoder.items(target, type_of(opcode), vector_of(opcode))
    writers = [decoder.write(item, type) for item in items]
    dtype, count, space = scalar.dtype(type), len(items), space_of(opcode)
    ordered = effects.info(instruction).ordered
    offset = _in_frame(place, dtype.itemsize * count, decoder)
    address = decoder.address(place, space)

    def run(group: Group) -> None:
        if offset is None:
            found = spaces.load(group, space, address(group), dtype, count, atomic=ordered)
        else:
            found = local.read(group, group.frame.base + offset, dtype, count)
        for write, item in zip(writers, values.parted(found), strict=True):
            write(group, item)

    return synchronising(run, instruction) if ordered else run


def _store(instruction: Instruction, decoder: Decoder) -> Run:
    opcode, (place, source, *_) = instruction.opcode, counted(instruction.operands, 2, 3)
    items, type = decoder.items(source, type_of(opcode), vector_of(opcode))
    if any(isinstance(item, Sink) for item in items):
        raise Unsupported("a store that leaves out some items of its vector is not emulated")
    readers = [decoder.read(item, type) for item in items]
    size, space = scalar.dtype(type).itemsize * len(items), space_of(opcode)
    ordered = effects.info(instruction).ordered
    offset, address = _in_frame(place, size, decoder), decoder.address(place, space)
    decoder.stores(space, size)

    def run(group: Group) -> None:
        value: Value = values.joined([read(group) for read in readers])
        if offset is None:
            spaces.store(group, space, address(group), value, atomic=ordered)
        else:
            local.write(group, group.frame.base + offset, value, group.mask)

    return synchronising(run, instruction) if ordered else run


def _in_frame(place: Operand, size: int, decoder: Decoder) -> int | None:
    """The offset of a good access that names a variable of the function's own frame."""
    offsets = decoder.code.frame.offsets
    if isinstance(place, Address) and isinstance(place.base, Variable) and place.base in offsets:
        inside = 0 <= place.offset <= place.base.size - size
        if inside and place.offset % size == 0:
            return offsets[place.base] + place.offset
    return None


def synchronising(run: Run, instruction: Instruction) -> Callable[[Group], None]:
    """An atomic or volatile access, through which warps may order their other accesses."""
    row = effects.info(instruction)
    releases = not {"release", "acq_rel"}.isdisjoint(instruction.opcode.modifiers)

    def run_ordered(group: Group) -> None:
        ordering, warps = group.batch.ordering, group.warps[..., 0]
        changes = group.batch.changes
        run(group)
        if instruction.results:
            group.batch.polled |= changes == group.batch.changes
            ordering.observe(warps)
        if releases:
            ordering.fence(warps)
        if row.stores:
            ordering.publish(warps)

    return run_ordered


BUILDERS: dict[str, Builder] = {"ld ldu": _load, "st": _store}

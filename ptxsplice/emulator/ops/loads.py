"""ld and st, in every state space."""

from __future__ import annotations

from collections.abc import Callable

from ptxsplice.emulator import scalar, values
from ptxsplice.emulator.decoder import Builder, Decoder
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import local, spaces
from ptxsplice.emulator.steps import Run
from ptxsplice.emulator.values import Value
from ptxsplice.ir.model import Address, Instruction, Operand, Sink, Variable
from ptxsplice.source import Unsupported


def _load(instruction: Instruction, decoder: Decoder) -> Run:
    operation, (target, place, *_) = instruction.operation, instruction.operands
    decoder.accept(operation, flags=("mmio", "proxy::readonly"))
    items, type = decoder.items(target, operation.type, operation.vector)
    writers = [decoder.write(item, type) for item in items]
    dtype, count, space = scalar.dtype(type), len(items), operation.space
    ordered = operation.ordered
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
    operation, (place, source, *_) = instruction.operation, instruction.operands
    decoder.accept(operation, flags=("mmio",))
    items, type = decoder.items(source, operation.type, operation.vector)
    if any(isinstance(item, Sink) for item in items):
        raise Unsupported("a store that leaves out some items of its vector is not emulated")
    readers = [decoder.read(item, type) for item in items]
    size, space = scalar.dtype(type).itemsize * len(items), operation.space
    ordered = operation.ordered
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
    operation, returns = instruction.operation, instruction.results > 0
    releases = operation.order in ("release", "acq_rel")

    def run_ordered(group: Group) -> None:
        ordering, warps = group.batch.ordering, group.warps[..., 0]
        changes = group.batch.changes
        run(group)
        if returns:
            group.batch.polled |= changes == group.batch.changes
            ordering.observe(warps)
        if releases:
            ordering.fence(warps)
        if operation.stores:
            ordering.publish(warps)
            if returns:  # warps that ran it together have seen each other's, in some order
                ordering.observe(warps)

    return run_ordered


BUILDERS: dict[str, Builder] = {"ld ldu": _load, "st": _store}

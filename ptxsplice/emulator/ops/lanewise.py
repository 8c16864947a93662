"""Instructions that stay within a lane: arithmetic (see `scalar`), moves, address conversions."""

from __future__ import annotations

import numpy as np

from ptxsplice.analysis.flow import flow
from ptxsplice.emulator import scalar, undefined, values
from ptxsplice.emulator.clusters import RANK_SHIFT
from ptxsplice.emulator.decoder import (
    Builder,
    Decoder,
    counted,
    flattened,
    malformed,
)
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory.regions import PARAM_SLOT, SLOT_BITS
from ptxsplice.emulator.scalar.folding import folded_operands
from ptxsplice.emulator.steps import Run, nothing
from ptxsplice.emulator.values import Array, Partial, Value
from ptxsplice.ir.model import Instruction, Operand, Register
from ptxsplice.isa import TYPES


def _arithmetic(instruction: Instruction, decoder: Decoder) -> Run:
    operation, operands = instruction.operation, instruction.operands
    decoder.accepted = operation  # by the builder of its function
    if operation.rounding in ("approx", "full"):
        operands = folded_operands(instruction, flow(decoder.code.function).reaching)
    op = scalar.lookup(operation, operands)
    assert op is not None
    carry, operands = decoder.code.function.body.carry, instruction.operands
    sources = counted(flattened(operands[1:]) + [carry] * op.reads_carry, len(op.sources))
    targets = counted(flattened(operands[:1]) + [carry] * op.writes_carry, len(op.destinations))
    readers = list(map(decoder.read, sources, op.sources))
    writers = list(map(decoder.write, targets, op.destinations))
    apply = op.apply

    def run(group: Group) -> None:
        given = [read(group) for read in readers]
        tainted = Partial in map(type, given)
        results = undefined.apply(operation, op, given) if tainted else apply(*given)
        for write, result in zip(writers, results, strict=True):
            write(group, result)

    return run


def _move(instruction: Instruction, decoder: Decoder) -> Run:
    type = instruction.operation.type
    targets, sources = (flattened([operand]) for operand in instruction.operands)
    if type == "b128":
        targets, sources = (_halved(side, decoder) for side in (targets, sources))
    if len(targets) == len(sources):
        target_type = source_type = "b64" if type == "b128" else type
    elif 1 in (len(targets), len(sources)) or type == "b128":
        target_type, source_type = (f"b{type.bits // len(s)}" for s in (targets, sources))
        if not {target_type, source_type} <= TYPES.keys():
            raise malformed(f"a .{type} does not divide into so many parts")
    else:
        raise malformed("the two vectors differ in length")
    readers = [decoder.read(source, source_type) for source in sources]
    writers = [decoder.write(target, target_type) for target in targets]
    if len(readers) == len(writers) == 1:
        read, write = readers[0], writers[0]
        return lambda group: write(group, read(group))
    dtype = scalar.dtype(target_type)

    def run(group: Group) -> None:
        parts = [read(group) for read in readers]
        if len(parts) != len(writers):
            parts = values.parted(values.viewed(values.joined(parts), dtype))
        for write, part in zip(writers, parts, strict=True):
            write(group, part)

    return run


def _halved(side: list[Operand], decoder: Decoder) -> list[Operand]:
    return list(decoder.halves(side[0])) if len(side) == 1 else side


def _convert_address(instruction: Instruction, decoder: Decoder) -> Run:
    operation, (target, source) = instruction.operation, instruction.operands
    decoder.accept(operation, flags=("to",))
    type, space = operation.type, operation.space
    read, write = decoder.read(source, type), decoder.write(target, type)
    base = decoder.generic_base(space) * (-1 if "to" in operation.flags else 1)
    shift = values.uniform(base % (1 << type.bits), scalar.dtype(type))
    if not base:
        return lambda group: write(group, read(group))
    return lambda group: write(group, _derived(read(group), values.bits_of(read(group)) + shift))


def _in_space(instruction: Instruction, decoder: Decoder) -> Run:
    space, (target, source) = instruction.operation.space, instruction.operands
    narrow = isinstance(source, Register) and source.bits == 32
    read, write = decoder.read(source, "u32" if narrow else "u64"), decoder.write(target, "pred")
    others = [decoder.generic_base(other) >> SLOT_BITS for other in ("shared", "local", "const")]
    own = PARAM_SLOT if space == "param" else decoder.generic_base(space) >> SLOT_BITS
    own_block = instruction.operation.qualified_spaces[0] in ("shared", "shared::cta")

    def run(group: Group) -> None:
        address = read(group)
        slot = values.bits_of(address).astype(np.uint64) >> SLOT_BITS
        inside = ~np.isin(slot, others) if not own else slot == own
        if own_block:
            rank = values.bits_of(address).astype(np.uint32) >> RANK_SHIFT
            inside = inside & (rank == group.batch.ranks)
        write(group, _derived(address, inside))

    return run


def _derived(source: Value, result: Array) -> Value:
    return values.spoiled(result, values.holes_of(source) != 0, values.origins_of([source]))


def _hint(instruction: Instruction, decoder: Decoder) -> Run:
    """Advice about caches, counters and registers, which changes no result."""
    flags = ("tensormap", "mask")
    decoder.accept(instruction.operation, flags=flags, mode=(None, "inc", "dec"))
    return nothing


def _policy(instruction: Instruction, decoder: Decoder) -> Run:
    """A cache policy is opaque, and nothing here looks at it."""
    decoder.accept(instruction.operation, mode=(None, "range", "fractional", "cvt"))
    write = decoder.write(instruction.operands[0], "b64")
    zero = values.uniform(0, np.uint64)
    return lambda group: write(group, zero)


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys(scalar.NAMES, _arithmetic),
    "mov": _move,
    "cvta": _convert_address,
    "isspacep": _in_space,
    "createpolicy": _policy,
    "prefetch prefetchu applypriority discard pmevent setmaxnreg": _hint,
    "griddepcontrol.launch_dependents griddepcontrol.wait": lambda *_: nothing,
}

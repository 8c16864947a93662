"""alloca, stacksave and stackrestore."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator import scalar, values
from ptxsplice.emulator.decoder import Builder, Decoder, literal, malformed
from ptxsplice.emulator.findings import Finding
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import local
from ptxsplice.emulator.steps import Run
from ptxsplice.ir.model import Immediate, Instruction

_MOST_BYTES = 512 << 10  # of a thread's local memory, on any card
_UNWRITTEN = ("memory from alloca that was never written",)


def _allocate(instruction: Instruction, decoder: Decoder) -> Run:
    type, named = instruction.operation.type, instruction.named
    size = decoder.control(named["size"], type, "the size of an alloca")
    write = decoder.write(named["d"], type)
    alignment = max(8, literal(named.get("alignment", Immediate(8))))
    if alignment & alignment - 1:
        raise malformed("an alignment must be a power of two")

    def run(group: Group) -> None:
        start = local.stack_top(group).astype(np.int64) + alignment - 1 & -alignment
        end = start + np.minimum(size(group), local.START).astype(np.int64)
        if (lanes := group.mask & (end > local.STACK_START + _MOST_BYTES)).any():
            detail = f"alloca asks for more than a thread's {_MOST_BYTES:,} bytes"
            raise Finding("stack overflow", lanes, detail, hint="check the size, or the loop")
        for word in [word for word in group.local if 4 * word < local.START]:
            reused = group.mask & (4 * word >= start) & group.batch.checks
            group.local[word] = values.spoiled(group.local[word], reused, _UNWRITTEN)
        local.set_stack_top(group, end)
        write(group, start.astype(scalar.dtype(type)))

    return run


def _save(instruction: Instruction, decoder: Decoder) -> Run:
    type = instruction.operation.type
    write = decoder.write(instruction.named["d"], type)
    return lambda group: write(group, local.stack_top(group).astype(scalar.dtype(type)))


def _restore(instruction: Instruction, decoder: Decoder) -> Run:
    read = decoder.control(instruction.named["a"], instruction.operation.type, "stackrestore")

    def run(group: Group) -> None:
        top = read(group)
        if (lanes := group.mask & ((top < local.STACK_START) | (top >= local.START))).any():
            hint = "give it what stacksave gave"
            raise Finding("stackrestore to no place on the stack", lanes, hint=hint)
        local.set_stack_top(group, top)

    return run


BUILDERS: dict[str, Builder] = {"alloca": _allocate, "stacksave": _save, "stackrestore": _restore}

"""Named barriers and fences."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.decoder import Builder, Decoder
from ptxsplice.emulator.findings import Finding, at, first
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.steps import Control, Run
from ptxsplice.emulator.values import NONE, Array
from ptxsplice.ir.model import Immediate, Instruction, Operand

_BARRIERS = 16


def _barrier(instruction: Instruction, decoder: Decoder) -> Control:
    operation, named = instruction.operation, instruction.named
    decoder.accept(operation, reduction=(None, "popc", "and", "or"))
    holds, vote, resume = operation.name not in ("bar.arrive", "barrier.arrive"), None, None
    if operation.reduction:
        vote = decoder.control(named["a"], "pred", "a barrier's vote")
        resume = _reduction(operation.reduction, named["d"], decoder)
    name = decoder.control(named["barrier"], "u32", "a barrier")
    threads = decoder.control(named.get("threads", Immediate(0)), "u32", "a barrier")
    which = named["barrier"]
    plain = len(named) == 1 and isinstance(which, Immediate) and 0 <= which.value < _BARRIERS

    def run(group: Group) -> list[Group]:
        if plain and group.batch.barriers.pass_together(group.lanes):
            group.pc += 1
            return [group]
        batch, count = group.batch, threads(group)
        votes = vote(group) if vote else NONE
        for number, lanes in values.distinct(name(group), group.lanes):
            _check(number, count, lanes)
            batch.barriers.arrive(number, lanes, count, holds, votes)
        batch.barriers.settle(batch.alive)
        batch.changes += not holds
        group.pc, group.wait, group.resume = group.pc + 1, holds, resume
        return [group]

    return Control(run)


def _check(number: int, count: Array, lanes: Array) -> None:
    if number >= _BARRIERS:
        raise Finding("bad barrier", lanes, f"there is no barrier {number}", hint="use 0 to 15")
    if (odd := (count % 32 != 0) & lanes).any():
        detail = f"it counts {at(count, first(odd))} threads"
        raise Finding("bad barrier", odd, detail, hint="the count must be a multiple of 32")


def _reduction(kind: str, target: Operand, decoder: Decoder) -> Run:
    write = decoder.write(target, "u32" if kind == "popc" else "pred")

    def resume(group: Group) -> None:
        barriers = group.batch.barriers
        needed = barriers.voters if kind == "and" else np.uint32(1)
        write(group, barriers.ayes if kind == "popc" else barriers.ayes >= needed)

    return resume


def _fence(instruction: Instruction, decoder: Decoder) -> Run:
    """All memory is one here, so a fence of a proxy or of a part of it counts as a whole one."""
    decoder.accept(instruction.operation, flags=instruction.operation.flags)
    return lambda group: group.batch.ordering.fence(group.warps[..., 0])


def _sleep(group: Group) -> None:
    group.batch.polled = True


BUILDERS: dict[str, Builder] = {
    "bar bar.arrive bar.red barrier barrier.arrive barrier.red": _barrier,
    "membar fence": _fence,
    "nanosleep": lambda *_: _sleep,
}

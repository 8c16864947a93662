"""The cluster's barrier, and the addresses of other blocks' shared memory."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator import scalar, values
from ptxsplice.emulator.clusters import OFFSET_MASK, RANK_SHIFT
from ptxsplice.emulator.decoder import Builder, Decoder
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.steps import Control, Run
from ptxsplice.ir.model import Instruction


def _arrive(instruction: Instruction, decoder: Decoder) -> Control:
    """A relaxed arrival releases too: a fence may stand before it, which only `sanitize` sees."""

    def run(group: Group) -> list[Group]:
        batch = group.batch
        batch.changes += 1
        batch.barriers.cluster.arrive(group.lanes)
        batch.barriers.cluster.settle(batch.alive)
        group.pc += 1
        return [group]

    return Control(run)


def _wait(group: Group) -> list[Group]:
    group.batch.barriers.cluster.wait(group.lanes)
    group.pc, group.wait = group.pc + 1, True
    return [group]


def _in_block(instruction: Instruction, decoder: Decoder) -> Run:
    """mapa. A generic address is a shared one plus a constant, so both keep their other bits."""
    type, named = instruction.operation.type, instruction.named
    read, write = decoder.read(named["a"], type), decoder.write(named["d"], type)
    read_rank, dtype = decoder.read(named["rank"], "u32"), scalar.dtype(type)
    kept = np.array(OFFSET_MASK | (1 << type.bits) - (1 << 32), dtype)
    origin = f"the mapa of line {instruction.line}, which names a block outside the cluster"

    def run(group: Group) -> None:
        rank = read_rank(group)
        mapped = values.moved(
            lambda address, rank: address & kept | rank.astype(dtype) << RANK_SHIFT,
            read(group),
            rank,
        )
        outside = values.bits_of(rank) >= group.batch.launch.cluster_blocks
        write(group, values.spoiled(mapped, outside, (origin,)))

    return run


def _rank_of(instruction: Instruction, decoder: Decoder) -> Run:
    read = decoder.read(instruction.named["a"], instruction.operation.type)
    write = decoder.write(instruction.named["d"], "u32")
    return lambda group: write(
        group, values.moved(lambda address: address.astype(np.uint32) >> RANK_SHIFT, read(group))
    )


BUILDERS: dict[str, Builder] = {
    "barrier.cluster.arrive": _arrive,
    "barrier.cluster.wait": lambda *_: Control(_wait),
    "mapa": _in_block,
    "getctarank": _rank_of,
}

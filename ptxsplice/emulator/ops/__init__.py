"""What each instruction does, by family. A builder decodes one instruction into an action."""

from __future__ import annotations

from ptxsplice.emulator.decoder import Builder, Decoder
from ptxsplice.emulator.ops import (
    atomics,
    bulk,
    calls,
    clusters,
    copies,
    lanewise,
    loads,
    mbarriers,
    mma,
    stack,
    sync,
    tensor_maps,
    textures,
    tiles,
    warp,
    wgmma,
)
from ptxsplice.emulator.steps import Action
from ptxsplice.ir.model import Instruction
from ptxsplice.source import Unsupported

_FAMILIES = (
    *(atomics, bulk, calls, clusters, copies, lanewise, loads, mbarriers),
    *(mma, stack, sync, tensor_maps, textures, tiles, warp, wgmma),
)
# By the name of the row in the opcode table.
BUILDERS: dict[str, Builder] = {
    name: builder
    for family in _FAMILIES
    for names, builder in family.BUILDERS.items()
    for name in names.split()
}


def family_of(row: str) -> str:
    """The name of the module that builds a row."""
    return BUILDERS[row].__module__.rpartition(".")[2]


def decode(instruction: Instruction, decoder: Decoder) -> Action:
    operation = instruction.operation
    if operation.name not in BUILDERS:
        raise Unsupported("not emulated")
    decoder.accepted, decoder.remote = None, "shared::cluster" in operation.qualified_spaces
    action = BUILDERS[operation.name](instruction, decoder)
    if decoder.accepted is None:
        decoder.accept(operation)
    return action

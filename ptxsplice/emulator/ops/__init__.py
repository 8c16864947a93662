"""What each instruction does, by family. A builder decodes one instruction into an action."""

from __future__ import annotations

import functools
from types import ModuleType

from ptxsplice.emulator.decoder import Builder, Decoder
from ptxsplice.emulator.ops import calls, copies, lanewise, loads, mma, sync, tiles, warp
from ptxsplice.emulator.steps import Action
from ptxsplice.ir.model import Instruction
from ptxsplice.source import Unsupported


def _by_row(*families: ModuleType) -> dict[str, Builder]:
    return {
        name: builder
        for family in families
        for names, builder in family.BUILDERS.items()
        for name in names.split()
    }


_COMMON = _by_row(calls, copies, lanewise, loads, mma, sync, tiles, warp)


@functools.cache
def builders() -> dict[str, Builder]:
    """By the name of the row in the instruction table. Most kernels start sooner without these."""
    from ptxsplice.emulator.ops import (
        atomics,
        bulk,
        clusters,
        mbarriers,
        stack,
        tensor_maps,
        textures,
        wgmma,
    )

    return _COMMON | _by_row(
        atomics, bulk, clusters, mbarriers, stack, tensor_maps, textures, wgmma
    )


def family_of(row: str) -> str:
    """The name of the module that builds a row."""
    return builders()[row].__module__.rpartition(".")[2]


def decode(instruction: Instruction, decoder: Decoder) -> Action:
    operation = instruction.operation
    build = _COMMON.get(operation.name) or builders().get(operation.name)
    if build is None:
        raise Unsupported("not emulated")
    decoder.accepted, decoder.remote = None, "shared::cluster" in operation.qualified_spaces
    action = build(instruction, decoder)
    if decoder.accepted is None:
        decoder.accept(operation)
    return action

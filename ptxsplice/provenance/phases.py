"""A tape's products as tiles of their phases' matrices, placed as a dump places them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ptxsplice.analysis.phases import find_phases, op_of
from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Function, Instruction
from ptxsplice.probes.phase_map import map_phases
from ptxsplice.provenance.history import History
from ptxsplice.provenance.tape import Entry, Operand, Tape
from ptxsplice.source import PtxspliceError, Unsupported

_WARPGROUP = 4


class Tiles(NamedTuple):
    """One entry's share of an operand, in the warps that took part."""

    entry: Entry
    operand: Operand  # [taking warp, row, column]
    places: tuple[Array, ...]  # into [block, warp, visit, row, column], broadcasting to that


class Matrix(NamedTuple):
    blocks: list[int]  # of the tape, by their numbers in the grid
    shape: tuple[int, ...]  # [block, warp, visit, row, column]
    tiles: list[Tiles]


class PhaseMatrices:
    def __init__(self, function: Function, policy: str = "dataflow") -> None:
        phases = find_phases(function, policy)
        self.function = function
        self._mma = [mma for phase in phases for mma in phase.mma]
        self._maps = {each.name: each for each in map_phases(function, phases)}
        self.names = list(self._maps)

    def matrix(self, tape: Tape, phase: str, operand: str) -> Matrix:
        """Of operand a, b, c or d."""
        corners: dict[Instruction, tuple[int, int]] = {}
        for tile, numbers in self._maps[phase].taps(operand).items():
            for mma in (self._mma[number] for number in numbers):
                stretch = 2 if operand == "a" and op_of(mma).sparse else 1  # with its zeros
                corners[mma] = tile.row, tile.column * stretch
        visits: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(tape.blocks.shape, int))
        blocks, tiles = tape.blocks[:, :: tape.block_warps].reshape(-1).tolist(), []
        for entry in (each for each in tape.entries if each.instruction in corners):
            if entry.operator == "product":
                corner = corners[entry.instruction]
                tiles.append(_tiles(tape, entry, operand, corner, visits[corner]))
                visits[corner] = visits[corner] + entry.threads
        extents = np.max(
            [[each.max() + 1 for each in t.places] for t in tiles] or [[0] * 5], axis=0
        )
        per_matrix = _warps_of(next(iter(corners)))
        shape = (len(blocks), -(-tape.block_warps // per_matrix), *map(int, extents[2:]))
        return Matrix(blocks, shape, tiles)


def _warps_of(mma: Instruction) -> int:
    return _WARPGROUP if op_of(mma).family == "wgmma" else 1


def _tiles(tape: Tape, entry: Entry, role: str, corner: tuple[int, int], visits: Array) -> Tiles:
    if entry.bits.ndim != 4:
        message = "mma.m8n8k4 computes four products at once, which make no one matrix"
        raise Unsupported(message, entry.instruction.span, hint="trace an element of an output")
    if role == "d":
        tags = np.arange(entry.first, entry.nodes.stop).reshape(entry.bits.shape) << 4
        size = entry.bits.itemsize
        operand = Operand(tags + size - 1, size, entry.bits, entry.type)
    else:
        operand = entry.operands["abc".index(role)]
    taking, (height, width) = np.nonzero(entry.threads), operand.bits.shape[2:]
    block, warp = np.divmod(taking[0] * entry.threads.shape[1] + taking[1], tape.block_warps)
    group, within = np.divmod(warp, _warps_of(entry.instruction))
    rows = (corner[0] + within * height * (role != "b"))[:, None, None] + np.arange(height)[:, None]
    leading = (each[:, None, None] for each in (block, group, visits[taking]))
    index = (*leading, rows, corner[1] + np.arange(width))
    return Tiles(entry, operand.taken((*entry.threads.shape, height, width), taking), index)


def launches_of(history: History, function: Function) -> Iterator[int]:
    entries = (ran.launch.program.entry for ran in history.launches)
    return (index for index, entry in enumerate(entries) if entry is function)


def cluster_of(history: History, launch: int, block: int) -> int:
    ran = history.launches[launch].launch
    if not 0 <= block < (count := int(np.prod(ran.grid))):
        raise PtxspliceError(f"there is no block {block}", hint=f"the grid has 0..{count - 1}")
    return replace(ran, only_blocks=[block]).clusters[0]

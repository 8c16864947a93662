"""A warp's moves of whole matrices: ldmatrix, stmatrix, movmatrix, wmma.load and wmma.store."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter

import numpy as np

from ptxsplice.emulator import matrices, values
from ptxsplice.emulator.decoder import Builder, Decoder, Numbers, malformed
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.ops import mma
from ptxsplice.emulator.ops.warp import per_warp, whole_warps
from ptxsplice.emulator.steps import Aligned
from ptxsplice.emulator.values import LANE, NONE, Array, across_lanes, as_mask
from ptxsplice.ir.model import Immediate, Instruction, Operand
from ptxsplice.isa import fragments
from ptxsplice.isa.matrix import Transfer, wmma_transfer

# A register holds an 8 by 8 matrix of halves, two to a lane: where each goes when transposed.
_TRANSPOSED = np.arange(64).reshape(8, 8).T.reshape(-1)


def _transposed(register: Array) -> Array:
    return _transposed_rows(across_lanes(register))


def _transposed_rows(words: Array) -> Array:
    halves = np.ascontiguousarray(words).view(np.uint16)
    return halves.take(_TRANSPOSED, axis=-1, mode="clip").view(np.uint32)


def _accept_move(instruction: Instruction, decoder: Decoder) -> None:
    decoder.accept(instruction.operation, ("b16",), flags=("trans",), shape=("m8n8",))
    if instruction.operation.count not in (1, 2, 4):
        raise malformed("it moves .x1, .x2 or .x4 matrices")


def _rows(
    instruction: Instruction, place: Operand, decoder: Decoder
) -> Callable[[Group], tuple[Array, Array]]:
    """Gives the address of each row, and the lanes that supply one. The others' may be anything."""
    address = decoder.address(place, instruction.operation.space)
    suppliers = as_mask(8 * instruction.operation.count > LANE)

    def rows(group: Group) -> tuple[Array, Array]:
        mask = group.mask
        group.mask = lanes = values.both(mask, suppliers)
        addresses = address(group)
        group.mask = mask
        return addresses, lanes

    return rows


def _load_matrices(instruction: Instruction, decoder: Decoder) -> Aligned:
    (target, place), operation = instruction.operands, instruction.operation
    _accept_move(instruction, decoder)
    writers = decoder.writes(target, "b32", instruction.operation.count)
    rows, space = _rows(instruction, place, decoder), operation.space

    def as_registers(words: Array) -> Array:
        """[block, warp, register, lane]"""
        held = across_lanes(words).reshape(*words.shape[:2], 4, 32)[:, :, : len(writers)]
        return _transposed_rows(held) if "trans" in operation.flags else held

    def run(group: Group) -> None:
        addresses, lanes = rows(group)
        found = np.zeros((1, 1, 1, 4), np.uint32)
        loaded = (
            found if lanes is NONE else spaces.load(group, space, addresses, np.uint32, 4, lanes)
        )
        loaded = whole_warps(group, loaded)
        registers = values.moved(as_registers, loaded)
        for index, write in enumerate(writers):
            write(group, values.moved(itemgetter((..., index, slice(None))), registers))

    return Aligned(run)


def _store_matrices(instruction: Instruction, decoder: Decoder) -> Aligned:
    (place, source), operation = instruction.operands, instruction.operation
    _accept_move(instruction, decoder)
    readers = decoder.reads(source, "b32", instruction.operation.count)
    rows, space = _rows(instruction, place, decoder), operation.space
    arrange = _transposed if "trans" in operation.flags else across_lanes

    def as_rows(*registers: Array) -> Array:
        held = np.broadcast_arrays(*map(arrange, registers * (4 // len(registers))))
        return np.stack(held, axis=2).reshape(*held[0].shape[:2], 32, 4)

    def run(group: Group) -> None:
        addresses, lanes = rows(group)
        value = values.moved(as_rows, *(whole_warps(group, read(group)) for read in readers))
        if lanes is not NONE:
            spaces.store(group, space, addresses, value, lanes)

    return Aligned(run)


def _move_matrix(instruction: Instruction, decoder: Decoder) -> Aligned:
    target, source = instruction.operands
    _accept_move(instruction, decoder)
    write, read = decoder.write(target, "b32"), decoder.read(source, "b32")
    return Aligned(lambda g: write(g, values.moved(_transposed, whole_warps(g, read(g)))))


class MemoryTile:
    """A wmma operand in memory: lines, which are its rows or its columns, a stride apart."""

    def __init__(self, instruction: Instruction, place: Operand, decoder: Decoder) -> None:
        transfer: Transfer | None = wmma_transfer(instruction.opcode.text)
        if transfer is None:
            raise malformed(f"{instruction.opcode.text} lacks an operand, a shape or a type")
        decoder.accept(instruction.operation, mode=("a", "b", "c", "d"))
        self.layout = matrices.layout(fragments.transfer_fragment(transfer))
        self.space = instruction.operation.space
        self.dtype = np.dtype(np.uint64 if self.layout.bits == 64 else np.uint32)
        self._by_columns = transfer.layout == "col"
        self._lines, self._length = self.layout.shape[:: -1 if self._by_columns else 1]
        stride = (*instruction.operands[2:], Immediate(self._length))[0]
        self._stride = decoder.read(stride, "u32")
        self._start: Numbers = decoder.address(place, self.space)

    def addresses(self, group: Group) -> Array:
        """Of each word, line after line."""
        start = per_warp(group, self._start(group), "an address")
        stride = per_warp(group, self._stride(group), "an address").view(np.int32).astype(np.int64)
        bits = self.layout.bits
        within = np.arange(0, self._length * bits // 8, self.dtype.itemsize)
        lines = start + np.arange(self._lines) * stride * bits // 8
        return np.asarray(lines[..., None] + within).reshape(*lines.shape[:2], -1)

    def matrix(self, words: Array) -> Array:
        items = matrices.elements(words[..., 0], self.layout.bits)
        lines = items.reshape(*words.shape[:2], self._lines, self._length)
        return lines.swapaxes(2, 3) if self._by_columns else lines

    def words(self, matrix: Array) -> Array:
        lines = matrix.swapaxes(2, 3) if self._by_columns else matrix
        return matrices.words(lines.reshape(*matrix.shape[:2], -1), self.layout.bits)[..., None]


def _load_tile(instruction: Instruction, decoder: Decoder) -> Aligned:
    target, place, *_ = instruction.operands
    tile = MemoryTile(instruction, place, decoder)
    write = mma.matrix_writer(tile.layout, target, decoder)

    def run(group: Group) -> None:
        words = spaces.load(group, tile.space, tile.addresses(group), tile.dtype, 1, group.warps)
        write(group, values.moved(tile.matrix, words))

    return Aligned(run)


def _store_tile(instruction: Instruction, decoder: Decoder) -> Aligned:
    place, source, *_ = instruction.operands
    tile = MemoryTile(instruction, place, decoder)
    read = mma.matrix_reader(tile.layout, source, decoder)
    decoder.stores(tile.space, tile.dtype.itemsize)

    def run(group: Group) -> None:
        words = values.moved(tile.words, read(group))
        spaces.store(group, tile.space, tile.addresses(group), words, group.warps)

    return Aligned(run)


BUILDERS: dict[str, Builder] = {
    "ldmatrix": _load_matrices,
    "stmatrix": _store_matrices,
    "movmatrix": _move_matrix,
    "wmma.load": _load_tile,
    "wmma.store": _store_tile,
}
